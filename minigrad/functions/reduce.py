"""Sums, means and extremes over axes."""

import math
from functools import cache
from typing import Any

from numpy.lib.array_utils import normalize_axis_tuple

from minigrad.backend import Array
from minigrad.core import Function, Operand, Variable, as_variable
from minigrad.functions.dtypes import alike
from minigrad.functions.shape import broadcast_to
from minigrad.kernels.elementwise import for_reducing
from minigrad.kernels.selector import sum_kernel

Axis = int | tuple[int, ...] | None


class Reduction(Function):
    def __init__(self, x: Operand, axis: Axis, keepdims: bool = False) -> None:
        self.input_shape = as_variable(x).shape
        self.keepdims: Any = keepdims
        self.axes = _axes(tuple(axis) if isinstance(axis, list) else axis, len(self.input_shape))

    @property
    def kept_shape(self) -> tuple[int, ...]:
        """The input's shape, with a length of 1 for each axis that is reduced."""
        return tuple([1 if axis in self.axes else size for axis, size in enumerate(self.input_shape)])


class Sum(Reduction):
    """Each term of a sum gets the sum's gradient."""

    def forward(self, x: Array) -> Array:
        self.save_for_backward()
        y = sum_kernel(x).total(x, self.axes)
        return y.reshape(self.kept_shape) if self.keepdims else y

    def backward(self, gy: Variable) -> Variable:
        return broadcast_to(gy.reshape(self.kept_shape), self.input_shape)


class Max(Reduction):
    """The gradient goes to the largest element. Ties share it equally."""

    def forward(self, x: Array) -> Array:
        return for_reducing(x, *self.axes).max(axis=self.axes, keepdims=self.keepdims)

    def backward(self, gy: Variable) -> Variable:
        (x,), y = self.inputs, self.output()
        chosen = (for_reducing(x.data, *self.axes) == y.data.reshape(self.kept_shape)).astype(gy.dtype)
        return chosen * (gy.reshape(self.kept_shape) / chosen.sum(axis=self.axes, keepdims=True))


class Min(Max):
    def forward(self, x: Array) -> Array:
        return for_reducing(x, *self.axes).min(axis=self.axes, keepdims=self.keepdims)


@cache
def _axes(axis: Axis, ndim: int) -> tuple[int, ...]:
    return tuple(range(ndim)) if axis is None else normalize_axis_tuple(axis, ndim)


def sum(x: Operand, axis: Axis = None, keepdims: bool = False) -> Variable:
    return Sum(x, axis, keepdims)(*alike(x))


def mean(x: Operand, axis: Axis = None, keepdims: bool = False) -> Variable:
    op = Sum(x, axis, keepdims)
    return op(*alike(x)) / math.prod(op.input_shape[axis] for axis in op.axes)


def var(x: Operand, axis: Axis = None, keepdims: bool = False, ddof: int = 0) -> Variable:
    """The variance, Σ (x - mean)² / (n - ddof)."""
    op, deviation = Sum(x, axis, keepdims), -mean(x, axis, keepdims=True) + x
    return op(deviation * deviation) / (math.prod(op.input_shape[axis] for axis in op.axes) - ddof)


def max(x: Operand, axis: Axis = None, keepdims: bool = False) -> Variable:
    return Max(x, axis, keepdims)(*alike(x))


def min(x: Operand, axis: Axis = None, keepdims: bool = False) -> Variable:
    return Min(x, axis, keepdims)(*alike(x))


def sum_to(x: Operand, shape: tuple[int, ...]) -> Variable:
    """Undo broadcasting: sum over the axes along which an array of this shape was repeated to match x."""
    x = as_variable(x)
    padded = (1,) * (x.ndim - len(shape)) + tuple(shape)
    if len(padded) != x.ndim or any(size not in (1, full) for size, full in zip(padded, x.shape)):
        raise ValueError(f"an array of shape {x.shape} cannot be summed to shape {tuple(shape)}")
    y = sum(x, tuple([axis for axis, size in enumerate(padded) if size == 1]))
    return y if y.shape == shape else y.reshape(shape)
