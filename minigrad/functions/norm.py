"""Batch normalisation (Ioffe and Szegedy, 2015) of (N, C) or (N, C, H, W): measure each channel, then rescale it."""

from typing import Any

from minigrad.backend import Array, array_module
from minigrad.config import Config
from minigrad.core import Variable, as_variable
from minigrad.functions.op import Op, Operand
from minigrad.kernels import channels


class Moments(Op):
    """Each channel's mean and variance, over its n values. ∂mean/∂x = 1/n, and ∂variance/∂x = 2(x - mean)/n."""

    reads, reads_output = ((0,),), True

    def forward(self, x: Array) -> tuple[Array, Array]:
        return channels.moments(x)

    def backward(self, g_mean: Variable, g_variance: Variable) -> Variable:
        x, mean = self.inputs[0], self.output(0)
        n = x.size // x.shape[1]
        slope = g_variance * (2 / n)
        return ChannelAffine()(x, slope, g_mean / n - slope * mean)


class ChannelAffine(Op):
    """y = x · scale + shift, with one scale and one shift a channel."""

    reads = ((1,), (0,))

    def forward(self, x: Array, scale: Array, shift: Array | None = None) -> Array:
        return channels.affine(x, scale, shift)

    def backward(self, gy: Variable) -> Any:
        x, scale, *shift = self.inputs
        others = (0, *range(2, gy.ndim))
        gx = ChannelAffine()(gy, scale) if self.wants(0) else None
        g_scale = (gy * x).sum(others) if self.wants(1) else None
        return gx, g_scale, gy.sum(others) if shift and self.wants(2) else None


def channel_affine(x: Operand, scale: Operand, shift: Operand) -> Variable:
    """x (N, C, ...) · scale (C,) + shift (C,)."""
    shapes = [as_variable(value).shape for value in (x, scale, shift)]
    if len(shapes[0]) < 2 or not shapes[0][1:2] == shapes[1] == shapes[2]:
        raise ValueError(f"expected x (N, C, ...) with a scale and a shift (C,), not shapes {shapes}")
    return ChannelAffine()(x, scale, shift)


def norm_as_affine(gamma: Operand, beta: Operand, mean: Operand, var: Operand, eps: float) -> tuple[Variable, Variable]:
    """The scale and shift for which x · scale + shift = gamma · (x - mean) / √(var + eps) + beta."""
    scale = as_variable(gamma) * (var + eps) ** -0.5
    # `mean * 1` is a copy for the gradient to keep, since a running mean changes in place.
    return scale, beta - scale * (mean * 1)


def batch_norm(
    x: Operand, gamma: Operand, beta: Operand, mean: Array, var: Array, decay: float = 0.9, eps: float = 2e-5
) -> Variable:
    """y = gamma · (x - mean) / √(var + eps) + beta.

    Training uses the batch's own mean and variance, and moves the running arrays `mean` and `var` towards them, in
    place. Test mode uses the running ones.
    """
    if not Config.train or as_variable(x).size == 0:
        return channel_affine(x, *norm_as_affine(gamma, beta, mean, var, eps))
    array_module(as_variable(x).data, mean, var)  # raises if they are on different devices
    batch_mean, batch_var = Moments()(x)
    n = as_variable(x).size // len(mean)
    mean += (1 - decay) * (batch_mean.data - mean)
    var += (1 - decay) * (batch_var.data * (n / max(n - 1, 1)) - var)  # n/(n - 1) makes the estimate unbiased
    return channel_affine(x, *norm_as_affine(gamma, beta, batch_mean, batch_var, eps))
