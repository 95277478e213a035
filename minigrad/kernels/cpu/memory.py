"""Large arrays on pages that were touched before.

NumPy gives each large array fresh pages, and the system's first touch of a page costs more than the pass that
fills it. So we keep large regions and lend out pieces. A piece comes back when the last view of it is gone.
"""

import math
import os
import threading
import weakref
from collections import deque
from collections.abc import Sequence
from typing import Any

import numpy as np

SMALL = 1 << 17  # bytes; below this, malloc reuses memory well enough
REGION = 1 << 28  # bytes reserved at a time; pages cost nothing until they are touched
ALIGNMENT = 64  # a cache line


class _Region:
    def __init__(self, size: int) -> None:
        raw = np.empty(size + ALIGNMENT, np.uint8)
        self.bytes = raw[-raw.ctypes.data % ALIGNMENT :][:size].data
        self.free = [(0, size)]  # (start, stop) of each gap, in order

    def take(self, size: int) -> int | None:
        """The start of the first gap that is large enough. Preferring low addresses keeps the touched pages few."""
        for index, (start, stop) in enumerate(self.free):
            if stop - start >= size:
                self.free[index : index + 1] = [(start + size, stop)] if stop - start > size else []
                return start
        return None

    def give_back(self, start: int, stop: int) -> None:
        gaps, self.free = sorted([*self.free, (start, stop)]), []
        for start, stop in gaps:
            if self.free and self.free[-1][1] == start:
                start = self.free.pop()[0]
            self.free.append((start, stop))

    def is_unused(self) -> bool:
        return self.free == [(0, len(self.bytes))]


_regions: list[_Region] = []
_returned: deque[tuple[_Region, int, int]] = deque()  # an array can die at any moment, so its finaliser takes no lock
_lock = threading.Lock()
_this_thread = threading.local()


def _start_afresh() -> None:
    """At a fork, another thread may have held the lock, and been halfway through changing a region."""
    global _lock
    _lock = threading.Lock()
    _regions.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_start_afresh)


def _lend(size: int) -> tuple[_Region, int]:
    while _returned:
        region, start, stop = _returned.popleft()
        region.give_back(start, stop)
    for region in _regions:
        if (found := region.take(size)) is not None:
            return region, found
    # Unused regions were too small. Dropping them keeps memory bounded when shapes keep growing.
    _regions[:] = [region for region in _regions if not region.is_unused()] + [_Region(max(size, REGION))]
    return _lend(size)


def empty(shape: Sequence[int], dtype: Any) -> np.ndarray:
    """Like `np.empty`."""
    count = math.prod(shape)
    size = -(-count * np.dtype(dtype).itemsize // ALIGNMENT) * ALIGNMENT
    if size < SMALL:
        return np.empty(shape, dtype)
    with _lock:
        region, start = _lend(size)
    piece = np.frombuffer(region.bytes, dtype, count, start)  # every view of this array keeps it alive, as its `base`
    weakref.finalize(piece, _returned.append, (region, start, start + size)).atexit = False
    return piece.reshape(shape)


def scratch(name: str, shape: Sequence[int], dtype: Any) -> np.ndarray:
    """This thread's small work buffer of that name, which stays in its cache. The next call reuses it."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    buffers = vars(_this_thread)
    if name not in buffers or len(buffers[name]) < size:
        buffers[name] = _Region(size).bytes
    return np.ndarray(shape, dtype, buffers[name])
