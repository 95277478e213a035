"""Pooling and upsampling of images (N, C, H, W). The ops come in pairs, each the other's gradient."""

from typing import Any

from minigrad.backend import Array
from minigrad.core import Variable, as_variable
from minigrad.functions.op import Op, Operand
from minigrad.kernels.selector import pool_kernel
from minigrad.kernels.windows import Pair, Window, pair


class WindowOp(Op):
    def __init__(self, window: Window, size: Any = None) -> None:
        self.window, self.size = window, size  # of the output, where the window does not settle it


class MaxPool(WindowOp):
    """A window's gradient goes to its largest pixel, which is found again from the input and the output."""

    reads, reads_output = ((0,),), True

    def forward(self, x: Array) -> Array:
        return pool_kernel(x).maximum(x, self.window)

    def backward(self, gy: Variable) -> Variable:
        return ToWinners(self.window)(gy, self.inputs[0].data, self.output().data)


class ToWinners(WindowOp):
    reads = ((1, 2),)

    def forward(self, values: Array, x: Array, y: Array) -> Array:
        return pool_kernel(x).to_winners(values, x, y, self.window)

    def backward(self, gy: Variable) -> Variable:
        return FromWinners(self.window)(gy, *self.inputs[1:])


class FromWinners(WindowOp):
    reads = ((1, 2),)

    def forward(self, values: Array, x: Array, y: Array) -> Array:
        return pool_kernel(x).from_winners(values, x, y, self.window)

    def backward(self, gy: Variable) -> Variable:
        return ToWinners(self.window)(gy, *self.inputs[1:])


class SumPool(WindowOp):
    def forward(self, x: Array) -> Array:
        return pool_kernel(x).total(x, self.size, self.window)

    def backward(self, gy: Variable) -> Variable:
        return Spread(self.window, self.input_shape()[2:])(gy)


class Spread(WindowOp):
    def forward(self, x: Array) -> Array:
        return pool_kernel(x).spread(x, self.size, self.window)

    def backward(self, gy: Variable) -> Variable:
        return SumPool(self.window, self.input_shape()[2:])(gy)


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
    return MaxPool(window)(x)


def average_pooling(x: Operand, kernel_size: int | Pair, stride: int | Pair = 1, pad: int | Pair = 0) -> Variable:
    """The mean of each window. The padding counts as zeros."""
    window = Window(pair(kernel_size), pair(stride), pair(pad))
    return SumPool(window, window.positions(_image_size(x)))(x) / (window.size[0] * window.size[1])


def upsample(x: Operand, scale: int | Pair = 2) -> Variable:
    """Repeat each pixel `scale` times down and across (nearest neighbour)."""
    (height, width), (down, across) = _image_size(x), pair(scale)
    if min(down, across) < 1:
        raise ValueError(f"upsample needs a positive scale, not {scale}")
    return Spread(Window((down, across), (down, across)), (height * down, width * across))(x)
