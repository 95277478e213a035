"""Winograd's transform of the filters. On small maps it is half of the work, so it is made late, or kept."""

import math
import weakref
from typing import NamedTuple

import numpy as np

from minigrad.kernels import elementwise
from minigrad.kernels.cpu import memory, panels, threads
from minigrad.kernels.windows import to_hwck

BRIEF = threads.BRIEF // 4  # elements; a transform takes four times as long as a plain pass


class Transformed:
    """Filters (3, 3, C, K), transformed by `matrix` to (a·a, C, K), and cut into panels.

    With `lazily`, each panel is made just before its use, and so never leaves the cache.
    """

    def __init__(self, matrix: np.ndarray, w: np.ndarray, lazily: bool = False) -> None:
        self.matrix, self.outputs = matrix, w.shape[3]
        plain = panels.cut(w.reshape(9, *w.shape[2:]), panels.width(self.outputs))
        self.is_lazy = lazily and plain.shape[1] >= threads.count()
        if self.is_lazy:
            self.panels = plain
        elif plain.shape[1] == 1 and self.outputs > panels.UNCUT and plain.mT.flags.c_contiguous:
            self.panels = _all_at_once(matrix, plain.mT).mT  # BLAS reads a large matrix as quickly transposed
        else:
            self.panels = _all_at_once(matrix, plain)

    def multiply(self, v: np.ndarray, out: np.ndarray) -> None:
        """One matrix product a point: v (a·a, tiles, C) to out (a·a, tiles, K)."""

        def transform_and_multiply(j: int) -> None:
            u = memory.scratch("u", (len(v), 1, *self.panels.shape[2:]), v.dtype)
            mix(self.matrix, self.panels[:, j], u)
            panels.multiply(v, u, panels.cut(out, u.shape[3])[:, j])

        if self.is_lazy:
            threads.run(transform_and_multiply, range(self.panels.shape[1]))
        else:
            panels.multiply(v, self.panels, out)


def _all_at_once(matrix: np.ndarray, plain: np.ndarray) -> np.ndarray:
    out = memory.empty((len(matrix), *plain.shape[1:]), plain.dtype)
    if plain.shape[1] == 1:
        mix(matrix, plain, out)  # which shares the one panel among the threads
    else:
        threads.run(lambda j: mix(matrix, plain[:, j], out[:, j]), range(plain.shape[1]), out.size < BRIEF)
    return out


def mix(matrix: np.ndarray, planes: np.ndarray, out: np.ndarray) -> None:
    """Weighted sums of planes: matrix (P, Q) with Q planes gives P planes of the same size."""
    flat, into = np.ascontiguousarray(planes).reshape(matrix.shape[1], -1), out.reshape(len(matrix), -1)
    width = math.gcd(flat.shape[1], 1024)
    flat, into = (panels.cut(array, width if width >= 64 else flat.shape[1]) for array in (flat, into))
    parts = threads.split(len(flat), 16, threads.count())
    threads.run(lambda part: np.matmul(matrix, flat[part], out=into[part]), parts, out.size < BRIEF)


class _Entry(NamedTuple):
    owner: weakref.ref  # its callback drops the entry when the filters are freed
    filters: np.ndarray
    transformed: Transformed


_entries: dict[int, _Entry] = {}


def kept(matrix: np.ndarray, w: np.ndarray) -> Transformed:
    """Filters (K, C, 3, 3), transformed, and kept for the next prediction.

    Anyone may write to `W.data` at any time. So a copy of the filters is kept as well, and compared with them at each
    use. That costs a fraction of a transform, and no change can go unnoticed.
    """
    key, entry = id(w), _entries.get(id(w))
    if entry is None or entry.transformed.matrix is not matrix or not _equal(entry.filters, w):
        owner = weakref.ref(w, lambda _: _entries.pop(key, None))
        entry = _entries[key] = _Entry(owner, w.copy(order="K"), Transformed(matrix, to_hwck(w)))
    return entry.transformed


def forget(w: np.ndarray) -> None:
    _entries.pop(id(w), None)


def _equal(a: np.ndarray, b: np.ndarray) -> bool:
    return a.shape == b.shape and all(elementwise.each_chunk(np.array_equal, a, b))
