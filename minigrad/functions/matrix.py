"""Matrix products."""

from typing import Any

from minigrad.backend import Array
from minigrad.core import Variable, as_variable
from minigrad.functions.op import Op, Operand
from minigrad.functions.shape import get_item


class MatMul(Op):
    """y = a @ b + bias, on the last two axes. ga = gy @ bᵀ, and gb = aᵀ @ gy.

    Either matrix can be taken transposed, so that those gradients are this op again, and one step each.
    """

    reads, takes_integers = ((1,), (0,)), True

    def __init__(self, turn_a: bool = False, turn_b: bool = False) -> None:
        self.turn_a, self.turn_b = turn_a, turn_b

    def forward(self, a: Array, b: Array, bias: Array | None = None) -> Array:
        a, b = a.swapaxes(-1, -2) if self.turn_a else a, b.swapaxes(-1, -2) if self.turn_b else b
        if a.shape[-1] != b.shape[-2]:
            raise ValueError(f"cannot multiply matrices of shapes {a.shape} and {b.shape}")
        y = a @ b
        if bias is not None:
            y += bias
        return y

    def backward(self, gy: Variable) -> Any:
        (a, b, *bias), ga, gb = self.inputs, None, None
        if self.wants(0):
            ga = MatMul(self.turn_b, True)(b, gy) if self.turn_a else MatMul(False, not self.turn_b)(gy, b)
        if self.wants(1):
            gb = MatMul(True, self.turn_a)(gy, a) if self.turn_b else MatMul(not self.turn_a, False)(a, gy)
        is_row = bias and self.wants(2) and self.input_shape(2) == gy.shape[1:]  # the engine would do the same, later
        return ga, gb, gy.sum(0) if is_row else gy


def matmul(a: Operand, b: Operand) -> Variable:
    """As in NumPy: leading axes broadcast, and a vector counts as a row on the left and as a column on the right."""
    if as_variable(b).ndim == 1:
        return matmul(a, _with_axis(b, (..., None)))[..., 0]
    if as_variable(a).ndim == 1:
        return matmul(_with_axis(a, None), b)[..., 0, :]
    return MatMul()(a, b)


def _with_axis(vector: Operand, index: Any) -> Any:
    """A bare array stays bare, so that it still takes the dtype of the Variable beside it."""
    return get_item(vector, index) if isinstance(vector, Variable) else as_variable(vector).data[index]


def linear(x: Operand, W: Operand, b: Operand | None = None) -> Variable:
    """x (N, in) @ W (in, out) + b (out,)."""
    if b is None:
        return matmul(x, W)
    return MatMul()(x, W, b) if as_variable(x).ndim > 1 and as_variable(W).ndim > 1 else matmul(x, W) + b
