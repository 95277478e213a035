"""Convolution. Its output, its input's gradient and its filters' gradient are each other's derivatives.

All three are derivatives of one number, Σ gy · conv(x, W), which is linear in each of x, W and gy. So the gradients
of any one of these ops are the other two, and convolution can be differentiated as often as you like.
"""

from typing import Any

from minigrad.backend import Array
from minigrad.core import Function, Operand, Variable, as_variable
from minigrad.functions.dtypes import floats
from minigrad.kernels.selector import conv_kernel
from minigrad.kernels.windows import Pair, Window, pair


class ConvFunction(Function):
    def __init__(self, window: Window, size: Pair, groups: int = 1) -> None:
        self.options = self.window, self.size, self.groups = window, size, groups  # the size is the input's

    def kernel(self, images: Array, other: Array) -> Any:
        """`other` is the filters or the input: without groups, both have the input's channels on axis 1."""
        return conv_kernel(images if other.size else other, other.shape[1], self.window, self.groups)


class Conv2d(ConvFunction):
    def forward(self, x: Array, W: Array, b: Array | None = None) -> Array:
        self.save_for_backward(x if self.wants(1) else None, W if self.wants(0) else None)
        return self.kernel(x, W).output(x, W, b, self.window)

    def backward(self, gy: Variable) -> Any:
        x, W = self.saved_variables
        gb = gy.sum((0, 2, 3)) if self.wants(2) else None
        return *self.gradients(x, W, gy), gb

    def gradients(self, x: Variable, W: Variable, gy: Variable) -> Any:
        if self.wants(0) and self.wants(1):
            return ConvGradients(*self.options)(x, W, gy)
        gx = ConvInputGradient(*self.options)(gy, W) if self.wants(0) else None
        return gx, ConvFilterGradient(*self.options)(x, gy) if self.wants(1) else None


class ConvInputGradient(ConvFunction):
    def forward(self, gy: Array, W: Array) -> Array:
        self.save_for_backward(gy if self.wants(1) else None, W if self.wants(0) else None)
        return self.kernel(gy, W).input_gradient(gy, W, self.size, self.window)

    def backward(self, ggx: Variable) -> Any:
        gy, W = self.saved_variables
        ggy = Conv2d(*self.options)(ggx, W) if self.wants(0) else None
        return ggy, ConvFilterGradient(*self.options)(ggx, gy) if self.wants(1) else None


class ConvFilterGradient(ConvFunction):
    def forward(self, x: Array, gy: Array) -> Array:
        self.save_for_backward(x if self.wants(1) else None, gy if self.wants(0) else None)
        return self.kernel(gy, x).filter_gradient(x, gy, self.window)

    def backward(self, ggW: Variable) -> Any:
        x, gy = self.saved_variables
        gx = ConvInputGradient(*self.options)(gy, ggW) if self.wants(0) else None
        return gx, Conv2d(*self.options)(x, ggW) if self.wants(1) else None


class ConvGradients(ConvFunction):
    """The two ops above as one step with two outputs, since a kernel can share work between them."""

    def forward(self, x: Array, W: Array, gy: Array) -> tuple[Array, Array]:
        return self.kernel(gy, W).gradients(x, W, gy, self.window)

    def backward(self, ggx: Variable, ggW: Variable) -> Any:
        (x, W, gy), options = self.inputs, self.options
        return *ConvGradients(*options)(ggx, ggW, gy), Conv2d(*options)(ggx, W) + Conv2d(*options)(x, ggW)


def conv2d(
    x: Operand,
    W: Operand,
    b: Operand | None = None,
    stride: int | Pair = 1,
    pad: int | Pair = 0,
    dilation: int | Pair = 1,
    groups: int = 1,
) -> Variable:
    """Slide filters W (K, C, kh, kw) over images x (N, C, H, W), and add b (K,). The result is (N, K, OH, OW).

    With groups, the channels and the filters are shared out equally among them, and W is (K, C / groups, kh, kw).
    One group for each channel is a depthwise convolution.
    """
    images, filters = as_variable(x).shape, as_variable(W).shape
    if len(images) != 4 or len(filters) != 4 or images[1] != filters[1] * groups:
        needs = f"filters (K, {'C' if groups == 1 else f'C / {groups}'}, kh, kw)"
        raise ValueError(f"conv2d needs images (N, C, H, W) and {needs}, not {images} and {filters}")
    if groups < 1 or filters[0] % groups:
        raise ValueError(f"{filters[0]} filters cannot be shared equally among {groups} groups")
    _check_bias(b, filters[0])
    op = Conv2d(Window(filters[2:], pair(stride), pair(pad), pair(dilation)), images[2:], groups)
    return op(*(floats(x, W) if b is None else floats(x, W, b)))


def deconv2d(
    x: Operand,
    W: Operand,
    b: Operand | None = None,
    stride: int | Pair = 1,
    pad: int | Pair = 0,
    outsize: int | Pair | None = None,
    dilation: int | Pair = 1,
) -> Variable:
    """Transposed convolution of x (N, C, H, W) by W (C, K, kh, kw), plus b (K,): `conv2d`'s gradient for its input.

    The result (N, K, OH, OW) is the smallest that `conv2d` would take to x's size, unless `outsize` names another.
    """
    images, filters = as_variable(x).shape, as_variable(W).shape
    if len(images) != 4 or len(filters) != 4 or images[1] != filters[0]:
        raise ValueError(f"deconv2d needs images (N, C, H, W) and filters (C, K, kh, kw), not {images} and {filters}")
    _check_bias(b, filters[1])
    window = Window(filters[2:], pair(stride), pair(pad), pair(dilation))
    smallest = [(n - 1) * s + d * (k - 1) + 1 - 2 * p for n, k, s, p, d in zip(images[2:], *window)]
    size = (smallest[0], smallest[1]) if outsize is None else pair(outsize)
    if min(size) < 1 or window.positions(size) != images[2:]:
        raise ValueError(f"deconv2d cannot make images of size {size} from {images[2:]} with {window}")
    y = ConvInputGradient(window, size)(*floats(x, W))
    return y if b is None else y + (b if isinstance(b, Variable) else as_variable(b).data).reshape(filters[1], 1, 1)


def _check_bias(b: Operand | None, channels: int) -> None:
    if b is not None and as_variable(b).shape != (channels,):
        raise ValueError(f"a convolution with {channels} filters got a bias of shape {as_variable(b).shape}")
