"""RoI pooling, for both devices.

The bins differ in size, and thousands of regions overlap. So the maximum of every window whose sides are powers of
two is found first. Any bin is covered by four such windows, one in each of its corners, and costs four look-ups.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from minigrad import backend
from minigrad.backend import Array, array_module
from minigrad.kernels import elementwise

Pick = Callable[[Array, Array], Array]  # the better of two, element by element


class Bins(NamedTuple):
    images: np.ndarray  # (R,): each region's image
    rows: np.ndarray  # as `cut` gives them
    columns: np.ndarray


def max_pool(x: Array, bins: Bins) -> Array:
    """The largest of x (H, W, N, C) in each bin, as (R, rows, columns, C)."""
    return _best(x, bins, array_module(x).maximum)


def argmax(x: Array, bins: Bins) -> Array:
    """Where in x, flattened, each value of `max_pool` lies."""
    places, values = array_module(x).arange(x.size).reshape(x.shape), x.ravel()
    return _best(places, bins, lambda a, b: a + (b - a) * (values.take(b) > values.take(a)))


def _best(x: Array, bins: Bins, pick: Pick) -> Array:
    (down, top, bottom), (across, left, right) = bins.rows[..., None], bins.columns[:, :, None]
    tall = _doubled(x, 0, down.max(initial=0), pick)
    windows = _doubled(tall, 2, across.max(initial=0), pick)  # (across, down, H, W, N, C)
    corners = [(across, down, i, j, bins.images[:, None, None]) for i in (top, bottom) for j in (left, right)]
    lookups = backend.beside(np.stack([np.ravel_multi_index(corner, windows.shape[:5]) for corner in corners]), x)
    table = windows.reshape(math.prod(windows.shape[:5]), x.shape[3])
    y = elementwise.empty((*lookups.shape[1:], x.shape[3]), x)

    def work(regions: slice) -> None:
        a, b, c, d = (table.take(lookup[regions], axis=0) for lookup in lookups)
        y[regions] = pick(pick(a, b), pick(c, d))

    elementwise.share(work, len(y), y, elementwise.CHUNK)
    return y


def _doubled(x: Array, axis: int, times: int, pick: Pick) -> Array:
    """A stack whose k-th member holds the best of the 2ᵏ elements from each place along the axis."""
    xp, levels = array_module(x), [x]
    for level in range(times):
        later = xp.minimum(xp.arange(x.shape[axis]) + 2**level, x.shape[axis] - 1)
        levels.append(pick(levels[-1], levels[-1].take(later, axis=axis)))
    return xp.stack(levels)


def cut(low: np.ndarray, high: np.ndarray, count: int, limit: int) -> np.ndarray:
    """Cut spans (R,) into bins. For each bin, k and the starts of two windows of 2ᵏ that cover it: (3, R, count)."""
    first = np.floor(low + 0.5).clip(0, limit - 1).astype(int)[:, None]
    length = np.floor(high + 0.5)[:, None].clip(first + 1, limit).astype(int) - first
    edges = np.arange(count + 1) * length / count
    start, stop = first + np.floor(edges[:, :-1]).astype(int), first + np.ceil(edges[:, 1:]).astype(int)
    level = np.log2(stop - start).astype(int)
    return np.stack([level, start, stop - 2**level])
