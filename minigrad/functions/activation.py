"""Activations, and dropout."""

import math
from typing import Any

import numpy as np

from minigrad import backend
from minigrad.backend import Array, array_module
from minigrad.config import Config
from minigrad.core import Function, Operand, Variable, as_variable
from minigrad.functions.arithmetic import exp, fused
from minigrad.functions.dtypes import floats
from minigrad.kernels import activations, elementwise
from minigrad.kernels.selector import token_kernel

LEAST_SLOPE = 1e-15


class ReLU(Function):
    """y = max(x, 0). The output tells where the gradient passes, and the next layer keeps it anyway."""

    def forward(self, x: Array) -> Array:
        y = activations.relu(x)
        self.save_for_backward(y)
        return y

    def backward(self, gy: Variable) -> Variable:
        (y,) = self.saved_variables
        return ReLUGradient()(gy, y.data)


class ReLUGradient(Function):
    """g where y > 0, and 0 elsewhere."""

    def forward(self, g: Array, y: Array) -> Array:
        self.save_for_backward(y)
        return activations.relu_gradient(g, y)

    def backward(self, gy: Variable) -> Variable:
        (y,) = self.saved_variables
        return ReLUGradient()(gy, y)


class LeakyReLU(Function):
    """y = x where x > 0, and slope · x elsewhere."""

    def __init__(self, slope: float) -> None:
        self.slope = float(slope)

    def forward(self, x: Array) -> Array:
        self.save_for_backward(x)
        choose = array_module(x).maximum if self.slope <= 1 else array_module(x).minimum
        return elementwise.evaluate(lambda x: choose(x, x * self.slope), x)

    def backward(self, gy: Variable) -> Variable:
        (x,) = self.saved_variables
        passed = ReLUGradient()(gy, x.data)
        return fused(lambda gy, passed: passed + (gy - passed) * self.slope, gy, passed)


class Sigmoid(Function):
    """y = 1 / (1 + e⁻ˣ), and ∂y/∂x = y(1 - y)."""

    def forward(self, x: Array) -> Array:
        y = activations.sigmoid(x)
        self.save_for_backward(y)
        return y

    def backward(self, gy: Variable) -> Variable:
        (y,) = self.saved_variables
        return fused(lambda y, gy: gy * sigmoid_slope(y), y, gy)


def sigmoid_slope(y: Any) -> Any:
    """y(1 - y), kept above 0.

    Binary cross-entropy's gradient divides by this and the sigmoid's multiplies by it. With one floor for both they
    still cancel where y has rounded to 0 or 1, so a confident mistake keeps its gradient.
    """
    return y * (1 - y) + LEAST_SLOPE


class Tanh(Function):
    """y = tanh x, and ∂y/∂x = 1 - y²."""

    def forward(self, x: Array) -> Array:
        y = elementwise.apply(array_module(x).tanh, x)
        self.save_for_backward(y)
        return y

    def backward(self, gy: Variable) -> Variable:
        (y,) = self.saved_variables
        return fused(lambda y, gy: gy * (1 - y * y), y, gy)


class Softplus(Function):
    """y = ln(1 + eˣ), and ∂y/∂x = sigmoid(x)."""

    def forward(self, x: Array) -> Array:
        self.save_for_backward(x)
        return activations.softplus(x)

    def backward(self, gy: Variable) -> Variable:
        (x,) = self.saved_variables
        return gy * sigmoid(x)


class GELU(Function):
    """y = x · Φ(x), a smooth ReLU (Hendrycks and Gimpel, 2016). ∂y/∂x = Φ(x) + x · φ(x)."""

    def forward(self, x: Array) -> Array:
        self.save_for_backward(x)
        return token_kernel(x).gelu(x)

    def backward(self, gy: Variable) -> Variable:
        (x,) = self.saved_variables
        return fused(lambda gy, cdf, x, density: gy * (cdf + x * density), gy, NormalCDF()(x), x, _normal_density(x))


class NormalCDF(Function):
    """Φ(x) = (1 + erf(x / √2)) / 2: the chance that a normal number is below x. Its slope is the density φ(x)."""

    def forward(self, x: Array) -> Array:
        self.save_for_backward(x)
        return token_kernel(x).normal_cdf(x)

    def backward(self, gy: Variable) -> Variable:
        (x,) = self.saved_variables
        return gy * _normal_density(x)


def _normal_density(x: Variable) -> Variable:
    """φ(x) = e^(-x² / 2) / √(2π)."""
    return exp(fused(lambda x: -0.5 * (x * x + math.log(2 * math.pi)), x))


class Softmax(Function):
    """y = eˣ / Σ eˣ, and gx = y · (gy - Σ y·gy)."""

    def __init__(self, axis: int) -> None:
        self.axis = axis

    def forward(self, x: Array) -> Array:
        y, _, _ = activations.softmax(x, self.axis)
        self.save_for_backward(y)
        return y

    def backward(self, gy: Variable) -> Variable:
        (y,) = self.saved_variables
        return softmax_gradient(y, gy, self.axis)


def softmax_gradient(y: Variable, gy: Variable, axis: int) -> Variable:
    weighted = y * gy
    return weighted - y * weighted.sum(axis, keepdims=True)


class LogSoftmax(Softmax):
    """y = x - ln Σ eˣ, and gx = gy - eʸ · Σ gy."""

    def forward(self, x: Array) -> Array:
        _, largest, total = activations.softmax(x, self.axis)
        y = x - largest - array_module(x).log(total) if x.size else x
        self.save_for_backward(y)
        return y

    def backward(self, gy: Variable) -> Variable:
        (y,) = self.saved_variables
        return gy - exp(y) * gy.sum(self.axis, keepdims=True)


def relu(x: Operand) -> Variable:
    return ReLU()(*floats(x))


def leaky_relu(x: Operand, slope: float = 0.2) -> Variable:
    return LeakyReLU(slope)(*floats(x))


def sigmoid(x: Operand) -> Variable:
    return Sigmoid()(*floats(x))


def tanh(x: Operand) -> Variable:
    return Tanh()(*floats(x))


def softplus(x: Operand) -> Variable:
    return Softplus()(*floats(x))


def gelu(x: Operand) -> Variable:
    return GELU()(*floats(x))


def silu(x: Operand) -> Variable:
    """x · sigmoid(x), also called swish."""
    return sigmoid(x) * x


def log_softmax(x: Operand, axis: int = 1) -> Variable:
    return LogSoftmax(axis)(*floats(x))


def softmax(x: Operand, axis: int = 1) -> Variable:
    return Softmax(axis)(*floats(x))


def dropout(x: Operand, dropout_ratio: float = 0.5, rng: np.random.Generator | None = None) -> Variable:
    """In training, zero a random share of x and scale up the rest, which keeps the mean. In test mode, x itself."""
    if not 0 <= dropout_ratio < 1:
        raise ValueError(f"dropout_ratio must be at least 0 and below 1, not {dropout_ratio}")
    x = as_variable(x)
    if not Config.train:
        return x
    kept = (rng or np.random).random(x.shape) >= dropout_ratio
    return x * backend.beside(kept / np.float32(1 - dropout_ratio), x.data)
