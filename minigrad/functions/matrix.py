"""Matrix products."""

from typing import Any

from minigrad.backend import Array
from minigrad.core import Function, Operand, Variable, as_variable
from minigrad.functions.dtypes import alike
from minigrad.functions.shape import get_item


class MatMul(Function):
    """y = a @ b + bias, on the last two axes. ga = gy @ bᵀ, and gb = aᵀ @ gy.

    Either matrix can be taken transposed, so that those gradients are this op again, and one step each.
    """

    def __init__(self, trans_a: bool = False, trans_b: bool = False) -> None:
        self.trans_a, self.trans_b = trans_a, trans_b

    def forward(self, a: Array, b: Array, bias: Array | None = None) -> Array:
        self.save_for_backward(a if self.wants(1) else None, b if self.wants(0) else None)
        a, b = a.swapaxes(-1, -2) if self.trans_a else a, b.swapaxes(-1, -2) if self.trans_b else b
        if a.shape[-1] != b.shape[-2]:
            raise ValueError(f"cannot multiply matrices of shapes {a.shape} and {b.shape}")
        y = a @ b
        if bias is not None:
            y += bias
        return y

    def backward(self, gy: Variable) -> Any:
        (a, b), ga, gb = self.saved_variables, None, None
        if self.wants(0):
            ga = MatMul(self.trans_b, True)(b, gy) if self.trans_a else MatMul(False, not self.trans_b)(gy, b)
        if self.wants(1):
            gb = MatMul(True, self.trans_a)(gy, a) if self.trans_b else MatMul(not self.trans_a, False)(a, gy)
        return ga, gb, gy


def matmul(a: Operand, b: Operand) -> Variable:
    """As in NumPy: leading axes broadcast, and a vector counts as a row on the left and as a column on the right."""
    if as_variable(b).ndim == 1:
        return matmul(a, _with_axis(b, (..., None)))[..., 0]
    if as_variable(a).ndim == 1:
        return matmul(_with_axis(a, None), b)[..., 0, :]
    return MatMul()(*alike(a, b))


def _with_axis(vector: Operand, index: Any) -> Any:
    """A bare array stays bare, so that it still takes the dtype of the Variable beside it."""
    return get_item(vector, index) if isinstance(vector, Variable) else as_variable(vector).data[index]


def linear(x: Operand, W: Operand, b: Operand | None = None) -> Variable:
    """x (N, in) @ W (in, out) + b (out,)."""
    if b is None:
        return matmul(x, W)
    return MatMul()(*alike(x, W, b)) if as_variable(x).ndim > 1 and as_variable(W).ndim > 1 else matmul(x, W) + b
