"""Arithmetic, element by element. Inputs broadcast as in NumPy; the engine sums each gradient back to its shape.

`apply(f, a, b)` is f(a, b), shared among the cores if the arrays are large.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from minigrad import backend
from minigrad.backend import Array, array_module
from minigrad.config import Config
from minigrad.core import Function, Operand, Variable, as_variable
from minigrad.functions.dtypes import alike, floats
from minigrad.kernels import plain
from minigrad.kernels.elementwise import apply, evaluate
from minigrad.kernels.selector import formula_kernel


def fused(formula: Callable[..., Any], *xs: Variable) -> Variable:
    """`formula(*xs)`, for elementwise arithmetic. With no graph to record, it runs on the bare arrays as one step."""
    if Config.enable_backprop:
        return formula(*xs)
    arrays = [x.data for x in xs]
    if formula.__closure__ or (kernel := formula_kernel(*arrays)) is plain:  # a GPU's kernel would keep its numbers
        return as_variable(evaluate(formula, *arrays))
    return as_variable(kernel.evaluate(formula, *arrays))


class Add(Function):
    """∂(a + b)/∂a = ∂(a + b)/∂b = 1, so the gradient needs no array, and none is saved."""

    def forward(self, a: Array, b: Array) -> Array:
        self.save_for_backward()
        return apply(array_module(a).add, a, b)

    def backward(self, gy: Variable) -> Any:
        return gy, gy


class Sub(Function):
    def forward(self, a: Array, b: Array) -> Array:
        self.save_for_backward()
        return apply(array_module(a).subtract, a, b)

    def backward(self, gy: Variable) -> Any:
        return gy, -gy if self.wants(1) else None


class Neg(Function):
    def forward(self, x: Array) -> Array:
        self.save_for_backward()
        return apply(array_module(x).negative, x)

    def backward(self, gy: Variable) -> Variable:
        return -gy


class Mul(Function):
    """∂(ab)/∂a = b, and ∂(ab)/∂b = a. So each is saved only if the other's gradient is wanted."""

    def forward(self, a: Array, b: Array) -> Array:
        self.save_for_backward(a if self.wants(1) else None, b if self.wants(0) else None)
        return apply(array_module(a).multiply, a, b)

    def backward(self, gy: Variable) -> Any:
        a, b = self.saved_variables
        return gy * b if self.wants(0) else None, gy * a if self.wants(1) else None


class Div(Function):
    """∂(a/b)/∂a = 1/b, and ∂(a/b)/∂b = -a/b²."""

    def forward(self, a: Array, b: Array) -> Array:
        self.save_for_backward(a if self.wants(1) else None, b)
        return apply(array_module(a).divide, a, b)

    def backward(self, gy: Variable) -> Any:
        a, b = self.saved_variables
        ga = gy / b
        return ga, -ga * (a / b) if self.wants(1) else None


class Pow(Function):
    """∂xᶜ/∂x = c·xᶜ⁻¹, for a constant c."""

    def __init__(self, c: float) -> None:
        if isinstance(c, Variable):
            raise TypeError("an exponent must be a number: for x ** y with a Variable y, write F.exp(y * F.log(x))")
        self.c = float(c)  # a NumPy float64 would make float32 into float64

    def forward(self, x: Array) -> Array:
        self.save_for_backward(x)
        return x**self.c

    def backward(self, gy: Variable) -> Variable:
        (x,), c = self.saved_variables, self.c
        return fused(lambda x, gy: gy * c * x ** (c - 1), x, gy) if c else gy * 0


class Exp(Function):
    """∂eˣ/∂x = eˣ."""

    def forward(self, x: Array) -> Array:
        y = apply(array_module(x).exp, x)
        self.save_for_backward(y)
        return y

    def backward(self, gy: Variable) -> Variable:
        (y,) = self.saved_variables
        return gy * y


class Log(Function):
    """∂(ln x)/∂x = 1/x."""

    def forward(self, x: Array) -> Array:
        self.save_for_backward(x)
        return apply(array_module(x).log, x)

    def backward(self, gy: Variable) -> Variable:
        (x,) = self.saved_variables
        return gy / x


class Sin(Function):
    """∂(sin x)/∂x = cos x."""

    def forward(self, x: Array) -> Array:
        self.save_for_backward(x)
        return apply(array_module(x).sin, x)

    def backward(self, gy: Variable) -> Variable:
        (x,) = self.saved_variables
        return gy * cos(x)


class Cos(Function):
    """∂(cos x)/∂x = -sin x."""

    def forward(self, x: Array) -> Array:
        self.save_for_backward(x)
        return apply(array_module(x).cos, x)

    def backward(self, gy: Variable) -> Variable:
        (x,) = self.saved_variables
        return gy * -sin(x)


class Abs(Function):
    """∂|x|/∂x is the sign of x."""

    def forward(self, x: Array) -> Array:
        self.save_for_backward(x)
        return apply(array_module(x).abs, x)

    def backward(self, gy: Variable) -> Variable:
        (x,) = self.saved_variables
        return gy * array_module(x.data).sign(x.data)


class Extreme(Function):
    """The larger or the smaller of a and b. The gradient goes to the one that was chosen, and to a in a tie."""

    def __init__(self, largest: bool) -> None:
        self.largest = largest

    def forward(self, a: Array, b: Array) -> Array:
        xp = array_module(a)
        y = apply(xp.maximum if self.largest else xp.minimum, a, b)
        self.save_for_backward(a, y)
        return y

    def backward(self, gy: Variable) -> Any:
        a, y = self.saved_variables
        chose_a = a == y
        return gy * chose_a if self.wants(0) else None, gy * ~chose_a if self.wants(1) else None


class Clip(Function):
    """The gradient passes where x is within the bounds."""

    def __init__(self, low: float, high: float) -> None:
        self.low, self.high = float(low), float(high)

    def forward(self, x: Array) -> Array:
        self.save_for_backward(x)
        return evaluate(lambda x: x.clip(self.low, self.high), x)

    def backward(self, gy: Variable) -> Variable:
        (x,) = self.saved_variables
        return gy * ((x >= self.low) & (x <= self.high))


class Compare(Function):
    """`a < b` and the like give plain masks. They pass through an op so that an exported model computes them too."""

    def __init__(self, relation: Callable[[Array, Array], Array]) -> None:
        self.relation = relation

    def forward(self, a: Array, b: Array) -> Array:
        return self.relation(a, b)


def compare(relation: Callable[[Array, Array], Array], a: Array, b: Any) -> Array:
    return Compare(relation)(*alike(a, b)).data


class Where(Function):
    """The gradient goes to the one that was chosen."""

    def forward(self, mask: Array, a: Array, b: Array) -> Array:
        self.save_for_backward(mask)
        return array_module(mask, a, b).where(mask, a, b)

    def backward(self, gy: Variable) -> Any:
        (mask,) = self.saved_variables
        return None, where(mask, gy, 0) if self.wants(1) else None, where(mask, 0, gy) if self.wants(2) else None


def add(a: Operand, b: Operand) -> Variable:
    return Add()(*alike(a, b))


def sub(a: Operand, b: Operand) -> Variable:
    return Sub()(*alike(a, b))


def neg(x: Operand) -> Variable:
    return Neg()(*alike(x))


def mul(a: Operand, b: Operand) -> Variable:
    return Mul()(*alike(a, b))


def div(a: Operand, b: Operand) -> Variable:
    return Div()(*floats(a, b))


def pow(x: Operand, c: float) -> Variable:
    return Pow(c)(*floats(x))


def sqrt(x: Operand) -> Variable:
    return pow(x, 0.5)


def exp(x: Operand) -> Variable:
    return Exp()(*floats(x))


def log(x: Operand) -> Variable:
    return Log()(*floats(x))


def sin(x: Operand) -> Variable:
    return Sin()(*floats(x))


def cos(x: Operand) -> Variable:
    return Cos()(*floats(x))


def abs(x: Operand) -> Variable:
    return Abs()(*floats(x))


def maximum(a: Operand, b: Operand) -> Variable:
    return Extreme(largest=True)(*floats(a, b))


def minimum(a: Operand, b: Operand) -> Variable:
    return Extreme(largest=False)(*floats(a, b))


def clip(x: Operand, x_min: float, x_max: float) -> Variable:
    return Clip(x_min, x_max)(*floats(x))


def where(mask: Operand, a: Operand, b: Operand) -> Variable:
    """a where the mask is true, and b elsewhere. All three broadcast."""
    chosen = as_variable(mask).data
    if np.isscalar(a) and np.isscalar(b):  # then only the mask can tell the device, and nothing asks for float64
        a = backend.beside(np.array(a, np.float32 if float in (type(a), type(b)) else None), chosen)
    a, b = map(as_variable, alike(a, b))
    return Where()(backend.beside(chosen if chosen.dtype == bool else chosen != 0, a.data), a, b)
