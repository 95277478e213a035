"""Layers that hold one array of weights."""

import math
from typing import Any

import numpy as np

import minigrad.functions as F
from minigrad.core import Operand, Variable, as_variable
from minigrad.kernels.windows import Pair, Window, pair
from minigrad.layers.base import Layer
from minigrad.parameter import Filters, Parameter


class Weighted(Layer):
    """A layer with weights W and a bias b. W is drawn when the input's width is known, unless it was loaded before."""

    def __init__(self, W: Parameter, outputs: int, nobias: bool, dtype: Any, rng: np.random.Generator | None) -> None:
        self.W = W
        self.b = None if nobias else Parameter(np.zeros(outputs, dtype), "b")
        self.dtype, self.rng = dtype, rng

    def draw_weights(self, width: int, fan_in: int) -> None:
        """Normal, with variance 1/fan-in, so that outputs start on the scale of the inputs."""
        shape = tuple(size or width for size in self.W.expected_shape or ())
        weights = (self.rng or np.random).standard_normal(shape) / math.sqrt(fan_in)
        self.W.assign(weights.astype(self.dtype))


class Linear(Weighted):
    """x (N, in) @ W (in, out) + b (out,)."""

    def __init__(
        self,
        out_size: int,
        nobias: bool = False,
        dtype: Any = np.float32,
        in_size: int | None = None,
        rng: np.random.Generator | None = None,
    ) -> None:
        super().__init__(Parameter(None, "W", expected_shape=(in_size, out_size)), out_size, nobias, dtype, rng)
        if in_size is not None:
            self.draw_weights(in_size, in_size)

    def forward(self, x: Operand) -> Variable:
        if self.W.data is None:
            width = as_variable(x).shape[-1]
            self.draw_weights(width, width)
        return F.linear(x, self.W, self.b)


class Conv2d(Weighted):
    """Images (N, in, H, W) to (N, out, OH, OW), through filters W (out, in / groups, kh, kw) and a bias b (out,)."""

    transposed = False

    def __init__(
        self,
        out_channels: int,
        kernel_size: int | Pair,
        stride: int | Pair = 1,
        pad: int | Pair = 0,
        nobias: bool = False,
        dtype: Any = np.float32,
        in_channels: int | None = None,
        dilation: int | Pair = 1,
        rng: np.random.Generator | None = None,
        groups: int = 1,
    ) -> None:
        if self.transposed and groups != 1:
            raise ValueError("Deconv2d has no groups")
        self.window, self.groups = Window(pair(kernel_size), pair(stride), pair(pad), pair(dilation)), groups
        width = None if in_channels is None else self.group_width(in_channels)
        channels = (width, out_channels) if self.transposed else (out_channels, width)
        filters = Filters(None, "W", expected_shape=(*channels, *self.window.size))
        super().__init__(filters, out_channels, nobias, dtype, rng)
        if width is not None:
            self.draw_weights(width, width * math.prod(self.window.size))

    def group_width(self, in_channels: int) -> int:
        """How many of the input's channels each filter sees."""
        if self.groups < 1 or in_channels % self.groups:
            raise ValueError(f"{in_channels} channels cannot be shared equally among {self.groups} groups")
        return in_channels // self.groups

    def filters_for(self, x: Operand) -> Parameter:
        if self.W.data is None:
            shape = as_variable(x).shape
            if len(shape) != 4:
                raise ValueError(f"{type(self).__name__} needs images (N, C, H, W), not shape {shape}")
            width = self.group_width(shape[1])
            self.draw_weights(width, width * math.prod(self.window.size))
        return self.W

    def forward(self, x: Operand) -> Variable:
        return F.conv2d(x, self.filters_for(x), self.b, *self.window[1:], self.groups)


class Deconv2d(Conv2d):
    """A transposed convolution, which a stride makes enlarge its images. Its filters are (in, out, kh, kw)."""

    transposed = True

    def forward(self, x: Operand) -> Variable:
        _, stride, pad, dilation = self.window
        return F.deconv2d(x, self.filters_for(x), self.b, stride, pad, dilation=dilation)


class EmbedID(Layer):
    """A learned vector of `out_size` numbers for each of `in_size` IDs, such as words."""

    def __init__(self, in_size: int, out_size: int, rng: np.random.Generator | None = None) -> None:
        self.W = Parameter((rng or np.random).standard_normal((in_size, out_size)).astype(np.float32), "W")

    def forward(self, x: Operand) -> Variable:
        return F.embed_id(x, self.W)
