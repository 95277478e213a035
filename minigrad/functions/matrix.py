"""Matrix products."""

from typing import Any

from minigrad.backend import Array
from minigrad.core import Variable, as_variable
from minigrad.functions.op import Op, Operand


class MatMul(Op):
    """y = a @ b on the last two axes. ga = gy @ bᵀ, and gb = aᵀ @ gy."""

    reads, takes_integers = ((1,), (0,)), True

    def forward(self, a: Array, b: Array) -> Array:
        if a.shape[-1] != b.shape[-2]:
            raise ValueError(f"cannot multiply matrices of shapes {a.shape} and {b.shape}")
        return a @ b

    def backward(self, gy: Variable) -> Any:
        a, b = self.inputs
        return gy @ _swap(b) if self.wants(0) else None, _swap(a) @ gy if self.wants(1) else None


def _swap(x: Variable) -> Variable:
    return x.transpose(*range(x.ndim - 2), -1, -2)


def matmul(a: Operand, b: Operand) -> Variable:
    """As in NumPy: leading axes broadcast, and a vector counts as a row on the left and as a column on the right."""
    if as_variable(b).ndim == 1:
        return matmul(a, b[:, None])[..., 0]  # type: ignore[index]
    if as_variable(a).ndim == 1:
        return matmul(a[None], b)[..., 0, :]  # type: ignore[index]
    return MatMul()(a, b)


def linear(x: Operand, W: Operand, b: Operand | None = None) -> Variable:
    """x (N, in) @ W (in, out) + b (out,)."""
    y = matmul(x, W)
    return y if b is None else y + b
