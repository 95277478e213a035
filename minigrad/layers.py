"""Layers: functions that own parameters."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

import minigrad.functions as F
from minigrad import serializers
from minigrad.config import Config
from minigrad.core import Variable, as_variable
from minigrad.functions.op import Operand
from minigrad.kernels.windows import Pair, Window, pair
from minigrad.parameter import Filters, Parameter


class Layer:
    """A subclass writes `forward`. Parameters and Layers among its attributes, also in lists and dicts, are its own."""

    forward: Callable[..., Any]

    def __call__(self, *inputs: Any, **options: Any) -> Any:
        return self.forward(*inputs, **options)

    def named_params(self) -> dict[str, Parameter]:
        """Each Parameter under its path, such as "conv1_1/W". One that is shared appears once."""
        return {"/".join(map(str, path)): member for path, member in _members(self) if isinstance(member, Parameter)}

    def sublayers(self) -> list[Layer]:
        """This layer and all those within it, at any depth."""
        return [member for _, member in _members(self) if isinstance(member, Layer)]

    def params(self) -> Iterator[Parameter]:
        return iter([member for _, member in _members(self) if isinstance(member, Parameter)])

    def cleargrads(self) -> None:
        for param in self.params():
            param.cleargrad()

    def freeze(self, frozen: bool = True) -> None:
        """Stop training this layer. Its gradients are no longer computed, and arrays are no longer kept for them."""
        for param in self.params():
            param.requires_grad, param.grad = not frozen, None

    def to_cpu(self) -> None:
        for param in self.params():
            param.to_cpu()

    def to_gpu(self) -> None:
        for param in self.params():
            param.to_gpu()

    def save_weights(self, path: str | Path) -> None:
        serializers.save_weights(path, self.named_params())

    def load_weights(self, path: str | Path, allow_extra: bool = False) -> None:
        """Load all of this layer's parameters, or none. With `allow_extra` the file may hold others too."""
        serializers.load_weights(path, self.named_params(), allow_extra)


_HOLDERS = (Parameter, Layer, dict, list, tuple)


def _members(layer: Layer) -> list[tuple[tuple[Any, ...], Any]]:
    """The layer and all that it holds, each once, with the keys that lead to it."""
    found: dict[int, tuple[tuple[Any, ...], Any]] = {}
    _walk(layer, (), found)
    return list(found.values())


def _walk(holder: Any, path: tuple[Any, ...], found: dict[int, Any]) -> None:
    found[id(holder)] = path, holder
    if isinstance(holder, Parameter):
        return
    members = vars(holder) if isinstance(holder, Layer) else holder
    for key, member in members.items() if isinstance(members, dict) else enumerate(members):
        if isinstance(member, _HOLDERS) and id(member) not in found:
            _walk(member, (*path, key), found)


class Model(Layer):
    """A whole network. It is a Layer; the name tells the reader which one is outermost."""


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
    """Images (N, in, H, W) to (N, out, OH, OW), through filters W (out, in, kh, kw) and a bias b (out,)."""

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
    ) -> None:
        self.window = Window(pair(kernel_size), pair(stride), pair(pad), pair(dilation))
        filters = Filters(None, "W", expected_shape=(out_channels, in_channels, *self.window.size))
        super().__init__(filters, out_channels, nobias, dtype, rng)
        if in_channels is not None:
            self.draw_weights(in_channels, in_channels * math.prod(self.window.size))

    def filters_for(self, x: Operand) -> Parameter:
        if self.W.data is None:
            shape = as_variable(x).shape
            if len(shape) != 4:
                raise ValueError(f"Conv2d needs images (N, C, H, W), not shape {shape}")
            self.draw_weights(shape[1], shape[1] * math.prod(self.window.size))
        return self.W

    def forward(self, x: Operand) -> Variable:
        return F.conv2d(x, self.filters_for(x), self.b, *self.window[1:])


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

    A fixed norm is folded into the convolution: conv(x, W) · scale + shift = conv(x, W · scale) + shift.
    """

    def __init__(
        self, out_channels: int, kernel_size: int, stride: int = 1, rng: np.random.Generator | None = None
    ) -> None:
        self.conv = Conv2d(out_channels, kernel_size, stride, kernel_size // 2, nobias=True, rng=rng)
        self.norm = BatchNorm(out_channels, eps=1e-5)

    def forward(self, x: Operand) -> Variable:
        W, window, shape = self.conv.filters_for(x), self.conv.window, as_variable(x).shape
        outputs = shape[0] * len(W) * math.prod(window.positions(shape[2:]))
        if not self.norm.is_fixed or W.size > outputs:  # scale whichever has fewer numbers
            return self.norm(self.conv(x))
        scale, shift = self.norm.as_affine()
        return F.conv2d(x, W * scale.reshape(-1, 1, 1, 1), shift, *window[1:])
