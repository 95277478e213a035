"""Layers with batch normalisation."""

from typing import Any

import numpy as np

import minigrad.functions as F
from minigrad.config import Config
from minigrad.core import Operand, Variable, as_variable
from minigrad.functions.conv_block import add_and_rectify, conv_block
from minigrad.layers.base import Layer
from minigrad.layers.weighted import Conv2d
from minigrad.parameter import Parameter


class BatchNorm(Layer):
    """Batch normalisation. A frozen one (see `freeze`) uses its running statistics in training too, and keeps them."""

    def __init__(self, channels: int | None = None, decay: float = 0.9, eps: float = 2e-5) -> None:
        self.decay, self.eps = decay, eps
        self.gamma, self.beta, self.avg_mean, self.avg_var = (
            Parameter(None, name, expected_shape=(channels,)) for name in ("gamma", "beta", "avg_mean", "avg_var")
        )
        if channels is not None:
            self.start(channels)

    def start(self, channels: int) -> None:
        for param, value in ((self.gamma, 1), (self.beta, 0), (self.avg_mean, 0), (self.avg_var, 1)):
            param.assign(np.full(channels, value, np.float32))

    @property
    def is_fixed(self) -> bool:
        """Whether this is just a scale and a shift, the same for every batch."""
        return not (Config.train and self.gamma.requires_grad)

    def as_affine(self) -> tuple[Any, Any]:
        learns = Config.enable_backprop and (self.gamma.requires_grad or self.beta.requires_grad)
        gamma, beta = (self.gamma, self.beta) if learns else (self.gamma.data, self.beta.data)  # arrays are quicker
        return F.norm_as_affine(gamma, beta, self.avg_mean.data, self.avg_var.data, self.eps)

    def forward(self, x: Operand) -> Variable:
        if self.gamma.data is None:
            self.start(as_variable(x).shape[1])
        if self.is_fixed:
            return F.channel_affine(x, *self.as_affine())
        return F.batch_norm(x, self.gamma, self.beta, self.avg_mean.data, self.avg_var.data, self.decay, self.eps)


class ConvNorm(Layer):
    """A convolution without bias, then batch norm. At stride 1, an odd kernel keeps the image's size.

    A call may add `plus` to that, and then apply `relu`. With a fixed norm, all of it is one pass over the output.
    """

    def __init__(
        self, out_channels: int, kernel_size: int, stride: int = 1, rng: np.random.Generator | None = None
    ) -> None:
        self.conv = Conv2d(out_channels, kernel_size, stride, kernel_size // 2, nobias=True, rng=rng)
        self.norm = BatchNorm(out_channels, eps=1e-5)

    def forward(self, x: Operand, plus: Operand | None = None, relu: bool = False) -> Variable:
        if self.norm.is_fixed:
            return conv_block(x, self.conv.filters_for(x), self.conv.window, *self.norm.as_affine(), plus, relu)
        return add_and_rectify(self.norm(self.conv(x)), plus, relu)
