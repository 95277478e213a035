"""RoI pooling (Girshick, 2015): any region of a feature map, max-pooled to a grid of one fixed size."""

import numpy as np
from numpy.typing import ArrayLike

from minigrad import backend
from minigrad.backend import Array
from minigrad.core import Function, Operand, Variable, as_variable
from minigrad.functions.dtypes import floats
from minigrad.functions.shape import AddAt
from minigrad.kernels import roi
from minigrad.kernels.windows import Pair, pair


class RoiPool(Function):
    """A bin's gradient goes to its largest pixel. That is indexing's gradient, which gives the higher orders."""

    def __init__(self, bins: roi.Bins) -> None:
        self.bins = bins

    def forward(self, x: Array) -> Array:
        self.save_for_backward(x)
        return roi.max_pool(x.transpose(2, 3, 0, 1), self.bins).transpose(0, 3, 1, 2)

    def backward(self, gy: Variable) -> Variable:
        x = self.saved_variables[0].data.transpose(2, 3, 0, 1)
        gx = AddAt((roi.argmax(x, self.bins).ravel(),), (x.size,), (0,))(gy.transpose(0, 2, 3, 1).reshape(-1))
        return gx.reshape(x.shape).transpose(2, 3, 0, 1)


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
    bins = roi.Bins(boxes[:, 0].astype(int), roi.cut(y0, y1, rows, shape[2]), roi.cut(x0, x1, columns, shape[3]))
    return RoiPool(bins)(*floats(x))
