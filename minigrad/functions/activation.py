"""Activations, and dropout."""

from typing import Any

import numpy as np

from minigrad import backend
from minigrad.backend import Array, array_module
from minigrad.config import Config
from minigrad.core import Variable, as_variable
from minigrad.functions.arithmetic import exp
from minigrad.functions.op import Op, Operand, fused
from minigrad.kernels import elementwise, sums
from minigrad.kernels.elementwise import CHUNK, positive_part

LEAST_SLOPE = 1e-15


class ReLU(Op):
    """y = max(x, 0). The output tells where the gradient passes, and the next layer keeps it anyway."""

    reads_output = True

    def forward(self, x: Array) -> Array:
        return elementwise.apply(positive_part, x)

    def backward(self, gy: Variable) -> Variable:
        return WherePositive()(gy, self.output().data)


class WherePositive(Op):
    """g where y > 0, and 0 elsewhere."""

    reads = ((1,),)

    def forward(self, g: Array, y: Array) -> Array:
        xp = array_module(y)
        return elementwise.apply(lambda y, g, out=None: xp.multiply(g, y > 0, out=out), y, g)

    def backward(self, gy: Variable) -> Variable:
        return WherePositive()(gy, self.inputs[1])


class LeakyReLU(Op):
    """y = x where x > 0, and slope · x elsewhere."""

    reads = ((0,),)

    def __init__(self, slope: float) -> None:
        self.slope = float(slope)

    def forward(self, x: Array) -> Array:
        choose = array_module(x).maximum if self.slope <= 1 else array_module(x).minimum
        return elementwise.apply(lambda x, out=None: choose(x, x * self.slope, out=out), x, chunk=CHUNK)

    def backward(self, gy: Variable) -> Variable:
        passed = WherePositive()(gy, self.inputs[0].data)
        return fused(lambda gy, passed: passed + (gy - passed) * self.slope, gy, passed)


class Sigmoid(Op):
    """y = 1 / (1 + e⁻ˣ), and ∂y/∂x = y(1 - y)."""

    reads_output = True

    def forward(self, x: Array) -> Array:
        return elementwise.apply(_sigmoid, x, chunk=CHUNK)

    def backward(self, gy: Variable) -> Variable:
        return fused(lambda y, gy: gy * sigmoid_slope(y), self.output(), gy)


def _sigmoid(x: Array, out: Array | None = None) -> Array:
    xp = array_module(x)
    with np.errstate(over="ignore"):  # e⁻ˣ may overflow to ∞, which rightly gives 0
        denominator = xp.exp(xp.negative(x, out=out), out=out)
    denominator += 1
    return xp.divide(1, denominator, out=out)


def sigmoid_slope(y: Any) -> Any:
    """y(1 - y), kept above 0.

    Binary cross-entropy's gradient divides by this and the sigmoid's multiplies by it. With one floor for both they
    still cancel where y has rounded to 0 or 1, so a confident mistake keeps its gradient.
    """
    return y * (1 - y) + LEAST_SLOPE


class Tanh(Op):
    """y = tanh x, and ∂y/∂x = 1 - y²."""

    reads_output = True

    def forward(self, x: Array) -> Array:
        return elementwise.apply(array_module(x).tanh, x)

    def backward(self, gy: Variable) -> Variable:
        return fused(lambda y, gy: gy * (1 - y * y), self.output(), gy)


class Softplus(Op):
    """y = ln(1 + eˣ), and ∂y/∂x = sigmoid(x)."""

    reads = ((0,),)

    def forward(self, x: Array) -> Array:
        return elementwise.apply(_softplus, x, chunk=CHUNK)

    def backward(self, gy: Variable) -> Variable:
        return gy * sigmoid(self.inputs[0])


def _softplus(x: Array, out: Array | None = None) -> Array:
    xp = array_module(x)
    small = xp.exp(-xp.abs(x))  # no exponent here can overflow
    total = 1 + small
    lost = small - (total - 1)  # by rounding. Adding it back gives log1p, which takes five times as long as log
    return xp.add(positive_part(x), xp.log(total) + lost, out=out)


class Softmax(Op):
    """y = eˣ / Σ eˣ, and gx = y · (gy - Σ y·gy)."""

    reads_output = True

    def __init__(self, axis: int) -> None:
        self.axis = axis

    def shifted(self, x: Array) -> Array:
        """x less its largest value: the result is the same, and nothing overflows."""
        x = sums.for_reducing(x, self.axis)
        return x - x.max(axis=self.axis, keepdims=True)

    def forward(self, x: Array) -> Array:
        y = array_module(x).exp(self.shifted(x))
        y /= y.sum(axis=self.axis, keepdims=True)
        return y

    def backward(self, gy: Variable) -> Variable:
        y = self.output()
        weighted = y * gy
        return weighted - y * weighted.sum(self.axis, keepdims=True)


class LogSoftmax(Softmax):
    """y = x - ln Σ eˣ, and gx = gy - eʸ · Σ gy."""

    def forward(self, x: Array) -> Array:
        xp, y = array_module(x), self.shifted(x)
        y -= xp.log(xp.exp(y).sum(axis=self.axis, keepdims=True))
        return y

    def backward(self, gy: Variable) -> Variable:
        return gy - exp(self.output()) * gy.sum(self.axis, keepdims=True)


def relu(x: Operand) -> Variable:
    return ReLU()(x)


def leaky_relu(x: Operand, slope: float = 0.2) -> Variable:
    return LeakyReLU(slope)(x)


def sigmoid(x: Operand) -> Variable:
    return Sigmoid()(x)


def tanh(x: Operand) -> Variable:
    return Tanh()(x)


def softplus(x: Operand) -> Variable:
    return Softplus()(x)


def log_softmax(x: Operand, axis: int = 1) -> Variable:
    return LogSoftmax(axis)(x)


def softmax(x: Operand, axis: int = 1) -> Variable:
    return Softmax(axis)(x)


def dropout(x: Operand, dropout_ratio: float = 0.5, rng: np.random.Generator | None = None) -> Variable:
    """In training, zero a random share of x and scale up the rest, which keeps the mean. In test mode, x itself."""
    if not 0 <= dropout_ratio < 1:
        raise ValueError(f"dropout_ratio must be at least 0 and below 1, not {dropout_ratio}")
    x = as_variable(x)
    if not Config.train:
        return x
    kept = (rng or np.random).random(x.shape) >= dropout_ratio
    return x * backend.beside(kept / np.float32(1 - dropout_ratio), x.data)
