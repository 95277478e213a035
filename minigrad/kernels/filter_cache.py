"""Transformed filters, kept from one prediction to the next. On small maps, transforming them is half of the work.

Anyone may write to `W.data` at any time. So a copy of the filters is kept as well, and compared with them at each
use. That costs a fraction of a transform, and no change can go unnoticed.
"""

import weakref
from collections.abc import Callable, Hashable
from typing import NamedTuple

import numpy as np

from minigrad.kernels import elementwise


class _Entry(NamedTuple):
    owner: weakref.ref  # its callback drops the entry when the filters are freed
    variant: Hashable
    filters: np.ndarray
    transformed: np.ndarray


_entries: dict[int, _Entry] = {}


def kept(w: np.ndarray, variant: Hashable, transform: Callable[[], np.ndarray]) -> np.ndarray:
    """`transform()`, or what it gave last time if `w` and the variant of the transform are as they were."""
    key, entry = id(w), _entries.get(id(w))
    if entry is None or entry.variant != variant or not _equal(entry.filters, w):
        owner = weakref.ref(w, lambda _: _entries.pop(key, None))
        entry = _entries[key] = _Entry(owner, variant, w.copy(order="K"), transform())
    return entry.transformed


def forget(w: np.ndarray) -> None:
    _entries.pop(id(w), None)


def _equal(a: np.ndarray, b: np.ndarray) -> bool:
    return a.shape == b.shape and all(elementwise.each_chunk(np.array_equal, a, b))
