"""Pooling and upsampling of images (N, C, H, W). The ops come in pairs, each the other's gradient."""

from typing import Any

from minigrad.backend import Array
from minigrad.core import Function, Operand, Variable, as_variable
from minigrad.functions.dtypes import floats
from minigrad.kernels import plain
from minigrad.kernels.selector import pool_kernel
from minigrad.kernels.windows import Pair, Window, pair


class WindowFunction(Function):
    def __init__(self, window: Window, size: Any = None) -> None:
        self.window, self.size = window, size  # of the larger image, which the window alone does not settle


class MaxPool(WindowFunction):
    """A window's gradient goes to its largest pixel, which is found again from the input and the output."""

    def forward(self, x: Array) -> Array:
        y = pool_kernel(x).max_pool(x, self.window)
        self.save_for_backward(x, y)
        return y

    def backward(self, gy: Variable) -> Variable:
        x, y = self.saved_variables
        return MaxPoolGradient(self.window)(gy, x.data, y.data)


class MaxPoolGradient(WindowFunction):
    def forward(self, g: Array, x: Array, y: Array) -> Array:
        self.save_for_backward(x, y)
        return pool_kernel(x).max_pool_gradient(g, x, y, self.window)

    def backward(self, gy: Variable) -> Variable:
        return TakeAtArgmax(self.window)(gy, *self.saved_variables)


class TakeAtArgmax(WindowFunction):
    def forward(self, values: Array, x: Array, y: Array) -> Array:
        self.save_for_backward(x, y)
        return plain.take_at_argmax(values, x, y, self.window)

    def backward(self, gy: Variable) -> Variable:
        return MaxPoolGradient(self.window)(gy, *self.saved_variables)


class SumPool(WindowFunction):
    def forward(self, x: Array) -> Array:
        self.save_for_backward()
        return pool_kernel(x).sum_pool(x, self.window)

    def backward(self, gy: Variable) -> Variable:
        return Upsample(self.window, self.size)(gy)


class Upsample(WindowFunction):
    """Each value is added to all the pixels of its window."""

    def forward(self, x: Array) -> Array:
        self.save_for_backward()
        return pool_kernel(x).upsample(x, self.size, self.window)

    def backward(self, gy: Variable) -> Variable:
        return SumPool(self.window, self.size)(gy)


def _image_size(x: Operand) -> Pair:
    shape = as_variable(x).shape
    if len(shape) != 4:
        raise ValueError(f"expected images (N, C, H, W), not shape {shape}")
    return shape[2:]


def pooling(x: Operand, kernel_size: int | Pair, stride: int | Pair = 1, pad: int | Pair = 0) -> Variable:
    """The largest value in each window. The padding counts as -∞, and a tie's gradient goes to the first pixel."""
    window = Window(pair(kernel_size), pair(stride), pair(pad))
    window.positions(_image_size(x))
    if any(margin >= size for margin, size in zip(window.pad, window.size)):
        raise ValueError(f"with pad={pad}, a window of {kernel_size} can hold nothing but padding")
    return MaxPool(window)(*floats(x))


def average_pooling(x: Operand, kernel_size: int | Pair, stride: int | Pair = 1, pad: int | Pair = 0) -> Variable:
    """The mean of each window. The padding counts as zeros."""
    window = Window(pair(kernel_size), pair(stride), pair(pad))
    return SumPool(window, _image_size(x))(*floats(x)) / (window.size[0] * window.size[1])


def upsample(x: Operand, scale: int | Pair = 2) -> Variable:
    """Repeat each pixel `scale` times down and across (nearest neighbour)."""
    (height, width), (down, across) = _image_size(x), pair(scale)
    if min(down, across) < 1:
        raise ValueError(f"upsample needs a positive scale, not {scale}")
    return Upsample(Window((down, across), (down, across)), (height * down, width * across))(*floats(x))
