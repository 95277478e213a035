"""Arithmetic, element by element. Inputs broadcast as in NumPy; the engine sums each gradient back to its shape."""

from typing import Any

from minigrad.backend import Array, array_module
from minigrad.core import Variable
from minigrad.functions.op import Op, Operand, fused
from minigrad.kernels.elementwise import apply


class Add(Op):
    takes_integers = True

    def forward(self, a: Array, b: Array) -> Array:
        return apply(array_module(a).add, a, b)

    def backward(self, gy: Variable) -> Any:
        return gy, gy


class Sub(Op):
    takes_integers = True

    def forward(self, a: Array, b: Array) -> Array:
        return apply(array_module(a).subtract, a, b)

    def backward(self, gy: Variable) -> Any:
        return gy, -gy if self.wants(1) else None


class Neg(Op):
    takes_integers = True

    def forward(self, x: Array) -> Array:
        return apply(array_module(x).negative, x)

    def backward(self, gy: Variable) -> Variable:
        return -gy


class Mul(Op):
    """∂(ab)/∂a = b, and ∂(ab)/∂b = a."""

    reads, takes_integers = ((1,), (0,)), True

    def forward(self, a: Array, b: Array) -> Array:
        return apply(array_module(a).multiply, a, b)

    def backward(self, gy: Variable) -> Any:
        a, b = self.inputs
        return gy * b if self.wants(0) else None, gy * a if self.wants(1) else None


class Div(Op):
    """∂(a/b)/∂a = 1/b, and ∂(a/b)/∂b = -a/b²."""

    reads = ((1,), (0, 1))

    def forward(self, a: Array, b: Array) -> Array:
        return apply(array_module(a).divide, a, b)

    def backward(self, gy: Variable) -> Any:
        a, b = self.inputs
        ga = gy / b
        return ga, -ga * (a / b) if self.wants(1) else None


class Pow(Op):
    """∂xᶜ/∂x = c·xᶜ⁻¹, for a constant c."""

    reads = ((0,),)

    def __init__(self, c: float) -> None:
        if isinstance(c, Variable):
            raise TypeError("an exponent must be a number: for x ** y with a Variable y, write F.exp(y * F.log(x))")
        self.c = float(c)  # a NumPy float64 would make float32 into float64

    def forward(self, x: Array) -> Array:
        return x**self.c

    def backward(self, gy: Variable) -> Variable:
        c = self.c
        return fused(lambda x, gy: gy * c * x ** (c - 1), self.inputs[0], gy) if c else gy * 0


class Exp(Op):
    """∂eˣ/∂x = eˣ."""

    reads_output = True

    def forward(self, x: Array) -> Array:
        return apply(array_module(x).exp, x)

    def backward(self, gy: Variable) -> Variable:
        return gy * self.output()


class Log(Op):
    """∂(ln x)/∂x = 1/x."""

    reads = ((0,),)

    def forward(self, x: Array) -> Array:
        return apply(array_module(x).log, x)

    def backward(self, gy: Variable) -> Variable:
        return gy / self.inputs[0]


class Sin(Op):
    """∂(sin x)/∂x = cos x."""

    reads = ((0,),)

    def forward(self, x: Array) -> Array:
        return apply(array_module(x).sin, x)

    def backward(self, gy: Variable) -> Variable:
        return gy * cos(self.inputs[0])


class Cos(Op):
    """∂(cos x)/∂x = -sin x."""

    reads = ((0,),)

    def forward(self, x: Array) -> Array:
        return apply(array_module(x).cos, x)

    def backward(self, gy: Variable) -> Variable:
        return gy * -sin(self.inputs[0])


class Abs(Op):
    """∂|x|/∂x is the sign of x."""

    reads = ((0,),)

    def forward(self, x: Array) -> Array:
        return apply(array_module(x).abs, x)

    def backward(self, gy: Variable) -> Variable:
        x = self.inputs[0].data
        return gy * array_module(x).sign(x)


class Extreme(Op):
    """The larger or the smaller of a and b. The gradient goes to the one that was chosen, and to a in a tie."""

    reads, reads_output = ((0,), (0,)), True

    def __init__(self, largest: bool) -> None:
        self.largest = largest

    def forward(self, a: Array, b: Array) -> Array:
        xp = array_module(a)
        return apply(xp.maximum if self.largest else xp.minimum, a, b)

    def backward(self, gy: Variable) -> Any:
        chose_a = self.inputs[0].data == self.output().data
        return gy * chose_a if self.wants(0) else None, gy * ~chose_a if self.wants(1) else None


class Clip(Op):
    """The gradient passes where x is within the bounds."""

    reads = ((0,),)

    def __init__(self, low: float, high: float) -> None:
        self.low, self.high = float(low), float(high)

    def forward(self, x: Array) -> Array:
        return apply(lambda x, out=None: x.clip(self.low, self.high, out=out), x)

    def backward(self, gy: Variable) -> Variable:
        x = self.inputs[0].data
        return gy * ((x >= self.low) & (x <= self.high))


def add(a: Operand, b: Operand) -> Variable:
    return Add()(a, b)


def sub(a: Operand, b: Operand) -> Variable:
    return Sub()(a, b)


def neg(x: Operand) -> Variable:
    return Neg()(x)


def mul(a: Operand, b: Operand) -> Variable:
    return Mul()(a, b)


def div(a: Operand, b: Operand) -> Variable:
    return Div()(a, b)


def pow(x: Operand, c: float) -> Variable:
    return Pow(c)(x)


def sqrt(x: Operand) -> Variable:
    return pow(x, 0.5)


def exp(x: Operand) -> Variable:
    return Exp()(x)


def log(x: Operand) -> Variable:
    return Log()(x)


def sin(x: Operand) -> Variable:
    return Sin()(x)


def cos(x: Operand) -> Variable:
    return Cos()(x)


def abs(x: Operand) -> Variable:
    return Abs()(x)


def maximum(a: Operand, b: Operand) -> Variable:
    return Extreme(largest=True)(a, b)


def minimum(a: Operand, b: Operand) -> Variable:
    return Extreme(largest=False)(a, b)


def clip(x: Operand, x_min: float, x_max: float) -> Variable:
    return Clip(x_min, x_max)(x)
