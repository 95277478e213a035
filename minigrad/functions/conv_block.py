"""A convolution with all that follows it in a ResNet: a fixed batch norm, the residual sum and ReLU."""

import math
from typing import Any

import numpy as np

from minigrad.backend import Array
from minigrad.config import Config
from minigrad.core import Operand, Variable, as_variable
from minigrad.functions import activation
from minigrad.functions.conv import Conv2d, conv2d
from minigrad.functions.norm import ChannelAffine, channel_affine
from minigrad.kernels.cpu.finish import Finish
from minigrad.kernels.selector import can_finish
from minigrad.kernels.windows import Window, to_hwnc

IN_CACHE = 16  # outputs that a kernel scales in the time that it takes to scale one weight


def conv_block(
    x: Operand, W: Variable, window: Window, scale: Any, shift: Any, plus: Operand | None, relu: bool
) -> Variable:
    """conv(x, W) · scale + shift + plus, and then ReLU. A CPU does that as one op, with one pass over the output."""
    x, plus = as_variable(x), None if plus is None else as_variable(plus)
    shape = (len(x), len(W), *window.positions(x.shape[2:]))
    is_one_op = _can_be_one_op(x, W, window, scale, plus) and (plus is None or plus.shape == shape)
    learns = Config.enable_backprop and (x.requires_grad or W.requires_grad)
    if W.size * (IN_CACHE if is_one_op and not learns else 1) <= math.prod(shape):  # conv(x, W) · s = conv(x, W · s)
        W, scale = W * scale.reshape(-1, 1, 1, 1), None
    if is_one_op:
        return ConvBlock(window, x.shape[2:], Finish(scale, shift, None, relu))(x, W, *[] if plus is None else [plus])
    if scale is None:
        return add_and_rectify(conv2d(x, W, shift, *window[1:]), plus, relu)
    return add_and_rectify(channel_affine(conv2d(x, W, None, *window[1:]), scale, shift), plus, relu)


def add_and_rectify(y: Variable, plus: Operand | None, relu: bool) -> Variable:
    y = y if plus is None else y + plus
    return activation.relu(y) if relu else y


def _can_be_one_op(x: Variable, W: Variable, window: Window, scale: Any, plus: Variable | None) -> bool:
    """Only in the usual case. A watcher is to see each op, and whatever is amiss is for those to report."""
    arrays = [x.data, W.data, scale] + ([] if plus is None else [plus.data])
    if Config.watch or Config.watch_backward or x.ndim != 4 or x.shape[1] != W.shape[1]:
        return False
    return all(type(a) is np.ndarray and a.dtype == x.dtype for a in arrays) and can_finish(x.data, window)


class ConvBlock(Conv2d):
    """The scale and the shift are constants. The gradient goes back through ReLU, and then splits at the sum."""

    def __init__(self, window: Window, size: Any, finish: Finish) -> None:
        super().__init__(window, size)
        self.finish = finish

    def forward(self, x: Array, W: Array, plus: Array | None = None) -> Array:
        finish, bias = self.finish._replace(plus=None if plus is None else to_hwnc(plus)), None
        if finish.scale is None:  # a kernel may have a cheaper way to add a bias
            finish, bias = finish._replace(shift=None), finish.shift
        y = self.kernel(x, W).output(x, W, bias, self.window, finish)
        self.save_for_backward(x if self.wants(1) else None, W if self.wants(0) else None, y if finish.relu else None)
        return y

    def backward(self, gy: Variable) -> Any:
        (x, W, y), scale = self.saved_variables, self.finish.scale
        gy = gy if y is None else activation.ReLUGradient()(gy, y.data)
        return *self.gradients(x, W, gy if scale is None else ChannelAffine()(gy, scale)), gy
