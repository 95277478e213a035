"""Smooth resizing of images (N, C, H, W)."""

import numpy as np

from minigrad.backend import Array
from minigrad.core import Function, Operand, Variable, as_variable
from minigrad.functions.dtypes import floats
from minigrad.kernels.resample import CURVES, resample, weights
from minigrad.kernels.windows import Pair, pair


class Resample(Function):
    """y = down @ x @ acrossᵀ, with a constant matrix for each axis. The gradient takes them transposed."""

    def __init__(self, down: np.ndarray, across: np.ndarray) -> None:
        self.down, self.across = down, across

    def forward(self, x: Array, *like: Array) -> Array:
        self.save_for_backward()
        return resample(x, self.down, self.across)

    def backward(self, gy: Variable) -> Variable:
        return Resample(self.down.T, self.across.T)(gy)


class Resize(Resample):
    def __init__(self, old: Pair, new: Pair, scale: float | None, mode: str) -> None:
        self.size, self.scale, self.mode = new, scale, mode
        super().__init__(*[weights(before, after, scale or after / before, mode) for before, after in zip(old, new)])


def resize(
    x: Operand, size: int | Pair | Variable | None = None, scale: float | None = None, mode: str = "bilinear"
) -> Variable:
    """Images x (N, C, H, W) at another `size`, which is (rows, columns) or that of other images, or else by a `scale`.

    The mode is "bilinear" or "bicubic". As in PyTorch's `interpolate` by default, the images' edges are what lines
    up, and shrinking does not average.
    """
    if mode not in CURVES or (size is None) == (scale is None):
        raise ValueError(f"resize needs either a size or a scale, and a mode from {', '.join(CURVES)}")
    # Other images are an input, though only their size is read, so that an exported model follows that size.
    old, like = as_variable(x).shape[2:], [size.data] if isinstance(size, Variable) else []
    if size is None:
        new = tuple(int(length * scale) for length in old)
    else:
        new = size.shape[2:] if isinstance(size, Variable) else pair(size)
    if len(old) != 2 or len(new) != 2 or min(*old, *new) < 1:
        raise ValueError(f"cannot resize images (N, C, H, W) of shape {as_variable(x).shape} to size {new}")
    return Resize(old, new, scale, mode)(*floats(x), *like)
