"""Convolution. Its output, its input's gradient and its filters' gradient are each other's derivatives.

All three are derivatives of one number, Σ gy · conv(x, W), which is linear in each of x, W and gy. So the gradients
of any one of these ops are the other two, and convolution can be differentiated as often as you like.
"""

from typing import Any

from minigrad.backend import Array
from minigrad.config import Config
from minigrad.core import Variable, as_variable
from minigrad.functions.op import Op, Operand
from minigrad.kernels.selector import conv_kernel
from minigrad.kernels.windows import Pair, Window, pair


class Conv2d(Op):
    reads = ((1,), (0,))

    def __init__(self, window: Window) -> None:
        self.window = window

    def forward(self, x: Array, W: Array, b: Array | None = None) -> Array:
        return conv_kernel(x, W.shape[1], self.window).output(x, W, b, self.window)

    def backward(self, gy: Variable) -> Any:
        x, W, *bias = self.inputs
        gb = gy.sum((0, 2, 3)) if bias and self.wants(2) else None
        if self.wants(0) and self.wants(1) and not Config.enable_backprop:
            kernel = conv_kernel(x.data, W.shape[1], self.window)
            if hasattr(kernel, "gradients"):  # with no graph to record, a kernel may make both at once
                return *kernel.gradients(x.data, W.data, gy.data, self.window), gb
        gW = ConvFilterGradient(self.window)(x, gy) if self.wants(1) else None
        gx = ConvInputGradient(self.window, self.input_shape()[2:])(gy, W) if self.wants(0) else None
        return gx, gW, gb


class ConvInputGradient(Op):
    reads = ((1,), (0,))

    def __init__(self, window: Window, image: Any) -> None:
        self.window, self.image = window, image

    def forward(self, gy: Array, W: Array) -> Array:
        return conv_kernel(gy, W.shape[1], self.window).input_gradient(gy, W, self.image, self.window)

    def backward(self, ggx: Variable) -> Any:
        gy, W = self.inputs
        ggy = Conv2d(self.window)(ggx, W) if self.wants(0) else None
        return ggy, ConvFilterGradient(self.window)(ggx, gy) if self.wants(1) else None


class ConvFilterGradient(Op):
    reads = ((1,), (0,))

    def __init__(self, window: Window) -> None:
        self.window = window

    def forward(self, x: Array, gy: Array) -> Array:
        return conv_kernel(x, x.shape[1], self.window).filter_gradient(x, gy, self.window)

    def backward(self, ggW: Variable) -> Any:
        x, gy = self.inputs
        gx = ConvInputGradient(self.window, self.input_shape()[2:])(gy, ggW) if self.wants(0) else None
        return gx, Conv2d(self.window)(x, ggW) if self.wants(1) else None


def conv2d(
    x: Operand,
    W: Operand,
    b: Operand | None = None,
    stride: int | Pair = 1,
    pad: int | Pair = 0,
    dilation: int | Pair = 1,
) -> Variable:
    """Slide filters W (K, C, kh, kw) over images x (N, C, H, W), and add b (K,). The result is (N, K, OH, OW)."""
    images, filters = as_variable(x).shape, as_variable(W).shape
    if len(images) != 4 or len(filters) != 4 or images[1] != filters[1]:
        raise ValueError(f"conv2d needs images (N, C, H, W) and filters (K, C, kh, kw), not {images} and {filters}")
    if b is not None and as_variable(b).shape != filters[:1]:
        raise ValueError(f"conv2d with {filters[0]} filters got a bias of shape {as_variable(b).shape}")
    op = Conv2d(Window(filters[2:], pair(stride), pair(pad), pair(dilation)))
    return op(x, W) if b is None else op(x, W, b)
