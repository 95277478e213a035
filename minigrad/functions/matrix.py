"""Matrix products."""

import math
from typing import Any

from minigrad.backend import Array
from minigrad.core import Function, Operand, Variable
from minigrad.functions.dtypes import alike
from minigrad.functions.reduce import Sum
from minigrad.kernels.selector import product_kernel, token_gradient_kernel


class MatMul(Function):
    """y = a @ b + bias, on the last two axes. ga = gy @ bᵀ, and gb = aᵀ @ gy.

    Either matrix can be taken transposed, so that those gradients are this op again, and one step each.
    """

    def __init__(self, trans_a: bool = False, trans_b: bool = False) -> None:
        self.trans_a, self.trans_b = trans_a, trans_b

    def forward(self, a: Array, b: Array, bias: Array | None = None) -> Array:
        self.save_for_backward(a if self.wants(1) else None, b if self.wants(0) else None)
        self.shares_b = a.ndim > b.ndim == 2 and not (self.trans_a or self.trans_b)
        a, b = a.swapaxes(-1, -2) if self.trans_a else a, b.swapaxes(-1, -2) if self.trans_b else b
        if a.shape[-1] != b.shape[-2]:
            raise ValueError(f"cannot multiply matrices of shapes {a.shape} and {b.shape}")
        self.bias_shape = None if bias is None else bias.shape
        return product_kernel(a, b).matmul(a, b, bias)

    def backward(self, gy: Variable) -> Any:
        (a, b), ga, gb = self.saved_variables, None, None
        if self.shares_b and self.wants(0) and self.wants(1) and (kernel := token_gradient_kernel(a.data, b.data)):
            ga, gb, g_bias = kernel.linear(gy.data, a.data, b.data)
            return ga, gb, g_bias if self.bias_shape == g_bias.shape else gy
        if self.wants(0):
            ga = MatMul(self.trans_b, True)(b, gy) if self.trans_a else MatMul(False, not self.trans_b)(gy, b)
        if self.wants(1) and self.shares_b:  # the sum over the stack is then part of one tall product
            gb = MatMul(trans_a=True)(*[x.reshape(1, math.prod(x.shape[:-1]), x.shape[-1]) for x in (a, gy)])[0]
        elif self.wants(1):
            gb = MatMul(True, self.trans_a)(gy, a) if self.trans_b else MatMul(not self.trans_a, False)(a, gy)
        is_row = self.wants(2) and self.bias_shape == gy.shape[1:]  # for any other, the engine finds the axes to sum
        return ga, gb, Sum(gy, 0)(gy) if is_row else gy


def matmul(a: Operand, b: Operand) -> Variable:
    """As in NumPy: leading axes broadcast, and a vector counts as a row on the left and as a column on the right."""
    left, right = alike(a, b)
    if right.ndim == 1:
        return matmul(left, right[:, None])[..., 0]
    if left.ndim == 1:
        return matmul(left[None], right)[..., 0, :]
    return MatMul()(left, right)


def linear(x: Operand, W: Operand, b: Operand | None = None) -> Variable:
    """x (..., in) @ W (in, out) + b (out,)."""
    if b is None:
        return matmul(x, W)
    rows, weights, bias = alike(x, W, b)
    return MatMul()(rows, weights, bias) if rows.ndim > 1 and weights.ndim > 1 else matmul(rows, weights) + bias
