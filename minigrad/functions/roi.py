"""RoI pooling (Girshick, 2015): any region of a feature map, max-pooled to a grid of one fixed size.

The bins differ in size, and thousands of regions overlap. So the maximum of every window whose sides are powers of
two is found first. Any bin is covered by four such windows, one in each of its corners, and costs four look-ups.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from minigrad import backend
from minigrad.backend import Array, array_module
from minigrad.core import Variable, as_variable
from minigrad.functions.op import Op, Operand
from minigrad.functions.shape import AddAt
from minigrad.kernels import elementwise
from minigrad.kernels.windows import Pair, pair

Pick = Callable[[Array, Array], Array]  # the better of two, element by element


class RoiPool(Op):
    """A bin's gradient goes to its largest pixel. That is indexing's gradient, which gives the higher orders."""

    reads = ((0,),)

    def __init__(self, images: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> None:
        self.images, self.rows, self.columns = images, rows, columns  # (R,), and two from `_bins`

    def forward(self, x: Array) -> Array:
        return self.best(x.transpose(2, 3, 0, 1), array_module(x).maximum).transpose(0, 3, 1, 2)

    def backward(self, gy: Variable) -> Variable:
        x = self.inputs[0].data.transpose(2, 3, 0, 1)
        xp, values = array_module(x), x.ravel()
        places = xp.arange(x.size).reshape(x.shape)
        winners = self.best(places, lambda a, b: a + (b - a) * (values.take(b) > values.take(a)))
        gx = AddAt((winners.ravel(),), (x.size,), (0,))(gy.transpose(0, 2, 3, 1).reshape(-1))
        return gx.reshape(x.shape).transpose(2, 3, 0, 1)

    def best(self, x: Array, pick: Pick) -> Array:
        """The best of x (H, W, N, C) in each bin, as (R, rows, columns, C)."""
        (down, top, bottom), (across, left, right) = self.rows[..., None], self.columns[:, :, None]
        tall = _doubled(x, 0, down.max(initial=0), pick)
        windows = _doubled(tall, 2, across.max(initial=0), pick)  # (across, down, H, W, N, C)
        corners = [(across, down, i, j, self.images[:, None, None]) for i in (top, bottom) for j in (left, right)]
        lookups = backend.beside(np.stack([np.ravel_multi_index(corner, windows.shape[:5]) for corner in corners]), x)
        table, y = windows.reshape(-1, x.shape[3]), elementwise.empty((*lookups.shape[1:], x.shape[3]), x)

        def work(regions: slice) -> None:
            a, b, c, d = (table.take(lookup[regions], axis=0) for lookup in lookups)
            y[regions] = pick(pick(a, b), pick(c, d))

        elementwise.share(work, len(y), y, elementwise.CHUNK)
        return y


def _doubled(x: Array, axis: int, times: int, pick: Pick) -> Array:
    """A stack whose k-th member holds the best of the 2ᵏ elements from each place along the axis."""
    xp, levels = array_module(x), [x]
    for level in range(times):
        ahead = xp.minimum(xp.arange(x.shape[axis]) + 2**level, x.shape[axis] - 1)
        levels.append(pick(levels[-1], levels[-1].take(ahead, axis=axis)))
    return xp.stack(levels)


def _bins(low: np.ndarray, high: np.ndarray, count: int, limit: int) -> np.ndarray:
    """Cut spans (R,) into bins. For each bin, k and the starts of two windows of 2ᵏ that cover it: (3, R, count)."""
    first = np.floor(low + 0.5).clip(0, limit - 1).astype(int)[:, None]
    length = np.floor(high + 0.5)[:, None].clip(first + 1, limit).astype(int) - first
    edges = np.arange(count + 1) * length / count
    start, stop = first + np.floor(edges[:, :-1]).astype(int), first + np.ceil(edges[:, 1:]).astype(int)
    level = np.log2(stop - start).astype(int)
    return np.stack([level, start, stop - 2**level])


def roi_pooling(x: Operand, regions: ArrayLike, size: int | Pair, scale: float = 1.0) -> Variable:
    """Maps (N, C, H, W) and regions (R, 5), each `image number, x0, y0, x1, y1`, to (R, C, rows, columns) of `size`.

    A region times `scale` is rounded to whole pixels of the map, at least one, and is cut at the map's edges. Of n
    bins over L pixels, bin i runs from floor(i·L/n) to ceil((i+1)·L/n). Regions get no gradient.
    """
    shape, boxes, (rows, columns) = as_variable(x).shape, backend.to_cpu(regions).astype(np.float64), pair(size)
    if len(shape) != 4 or boxes.ndim != 2 or boxes.shape[1] != 5:
        raise ValueError(f"expected maps (N, C, H, W) and regions (R, 5), not shapes {shape} and {boxes.shape}")
    if not np.isin(boxes[:, 0], range(shape[0])).all() or not np.isfinite(boxes).all():
        raise ValueError(f"each region must be an image number from 0 to {shape[0] - 1}, then four finite numbers")
    if min(rows, columns) < 1 or not scale > 0:
        raise ValueError(f"roi_pooling needs a positive size and scale, not {size} and {scale}")
    x0, y0, x1, y1 = boxes[:, 1:].T * scale
    return RoiPool(boxes[:, 0].astype(int), _bins(y0, y1, rows, shape[2]), _bins(x0, x1, columns, shape[3]))(x)
