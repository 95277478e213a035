"""Batch normalisation (Ioffe and Szegedy, 2015) of (N, C) or (N, C, H, W): measure each channel, then rescale it."""

from typing import Any

from minigrad.backend import Array, array_module
from minigrad.config import Config
from minigrad.core import Function, Operand, Variable, as_variable
from minigrad.functions.dtypes import floats
from minigrad.functions.fusion import fuse
from minigrad.kernels.selector import channel_kernel, in_one_launch


class BatchNorm(Function):
    """y = gamma · x̂ + beta, where x̂ = (x - mean) / σ, with the mean and σ = √(variance + eps) of each channel.

    Over a channel's n values: g_beta = Σ gy, g_gamma = Σ gy · x̂, and gx = gamma/σ · (gy - g_beta/n - x̂ · g_gamma/n).
    """

    def __init__(self, eps: float) -> None:
        self.eps = eps

    def forward(self, x: Array, gamma: Array, beta: Array) -> Array:
        self.save_for_backward(x, gamma)
        self.mean, self.variance = channel_kernel(x).moments(x)
        return channel_kernel(x).affine(x, *norm_as_affine(gamma, beta, self.mean, self.variance, self.eps))

    def backward(self, gy: Variable) -> Any:
        x, gamma = self.saved_variables
        n = x.size // x.shape[1]
        mean, variance = Moments(self.mean, self.variance)(x)
        g_beta, dot = _channel_sum(gy), ChannelDot()(gy, x)
        g_gamma, scale, shift, slope = _gradient_as_affine(g_beta, dot, gamma, mean, variance, self.eps, n)
        return ChannelAffine()(gy, scale, shift, x, slope), g_gamma, g_beta


@fuse
def _gradient_as_affine(g_beta: Any, dot: Any, gamma: Any, mean: Any, variance: Any, eps: Any, n: Any) -> Any:
    """From Σ gy and Σ gy · x: g_gamma, and the three vectors for which gx = gy · scale + shift + x · slope."""
    sigma = (variance + eps) ** 0.5
    g_gamma = (dot - mean * g_beta) / sigma
    scale = gamma / sigma
    slope = scale * g_gamma / (sigma * -n)
    return g_gamma, scale, scale * g_beta / -n - slope * mean, slope


class Moments(Function):
    """The mean and variance that `BatchNorm` measured, as functions of x, with slopes 1/n and 2(x - mean)/n."""

    def __init__(self, mean: Array, variance: Array) -> None:
        self.mean, self.variance = mean, variance

    def forward(self, x: Array) -> tuple[Array, Array]:
        self.save_for_backward(x, self.mean)
        return self.mean, self.variance

    def backward(self, g_mean: Variable, g_variance: Variable) -> Variable:
        x, mean = self.saved_variables
        return ChannelAffine()(x, 2 * g_variance, g_mean - 2 * g_variance * mean) / (x.size // x.shape[1])


def _channel_sum(x: Variable) -> Variable:
    return x.sum((0, *range(2, x.ndim)))


class ChannelAffine(Function):
    """y = x · scale + shift, with one scale and one shift a channel. A second term, x2 · scale2, may follow."""

    def forward(self, x: Array, scale: Array, shift: Array | None = None, *second: Array) -> Array:
        self.save_for_backward(x if self.wants(1) else None, scale if self.wants(0) else None, *second)
        return channel_kernel(x).affine(x, scale, shift, *second)

    def backward(self, gy: Variable) -> Any:
        x, scale, *second = self.saved_variables
        gx = ChannelAffine()(gy, scale) if self.wants(0) else None
        gradients = [gx, ChannelDot()(gy, x) if self.wants(1) else None, _channel_sum(gy) if self.wants(2) else None]
        if second:
            x2, scale2 = second
            gradients += [ChannelAffine()(gy, scale2), ChannelDot()(gy, x2)]
        return gradients


class ChannelDot(Function):
    """y = Σ a · b over each channel."""

    def forward(self, a: Array, b: Array) -> Array:
        self.save_for_backward(a if self.wants(1) else None, b if self.wants(0) else None)
        return channel_kernel(a).dot(a, b)

    def backward(self, gy: Variable) -> Any:
        a, b = self.saved_variables
        return ChannelAffine()(b, gy) if self.wants(0) else None, ChannelAffine()(a, gy) if self.wants(1) else None


def channel_affine(x: Operand, scale: Operand, shift: Operand) -> Variable:
    """x (N, C, ...) · scale (C,) + shift (C,)."""
    _check_shapes(x, scale, shift)
    return ChannelAffine()(*floats(x, scale, shift))


def _check_shapes(x: Operand, scale: Operand, shift: Operand) -> None:
    shapes = [as_variable(value).shape for value in (x, scale, shift)]
    if len(shapes[0]) < 2 or not shapes[0][1:2] == shapes[1] == shapes[2]:
        raise ValueError(f"expected x (N, C, ...) with a scale and a shift (C,), not shapes {shapes}")


def norm_as_affine(gamma: Any, beta: Any, mean: Any, var: Any, eps: float) -> tuple[Any, Any]:
    """The scale and shift for which x · scale + shift = gamma · (x - mean) / √(var + eps) + beta."""
    return _as_affine(gamma, beta, mean, var, eps)


@in_one_launch
def _as_affine(gamma: Any, beta: Any, mean: Any, var: Any, eps: float) -> tuple[Any, Any]:
    scale = gamma * (var + eps) ** -0.5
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
    _check_shapes(x, gamma, beta)
    op = BatchNorm(float(eps))
    y, n = op(*floats(x, gamma, beta)), as_variable(x).size // len(mean)
    steps = _running_steps(mean, var, op.mean, op.variance, 1 - decay, n / max(n - 1, 1))
    mean += steps[0]
    var += steps[1]
    return y


@in_one_launch
def _running_steps(mean: Array, var: Array, new_mean: Array, new_var: Array, rate: float, unbiasing: float) -> Any:
    return rate * (new_mean - mean), rate * (new_var * unbiasing - var)
