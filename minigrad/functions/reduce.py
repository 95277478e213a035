"""Sums, means and extremes over axes."""

import math
from functools import cache

from numpy.lib.array_utils import normalize_axis_tuple

from minigrad.backend import Array
from minigrad.core import Variable, as_variable
from minigrad.functions.op import Op, Operand
from minigrad.functions.shape import broadcast_to
from minigrad.kernels import sums
from minigrad.kernels.selector import sum_kernel

Axis = int | tuple[int, ...] | None


class Reduction(Op):
    takes_integers = True

    def __init__(self, axis: Axis, keepdims: bool) -> None:
        self.axis, self.keepdims = tuple(axis) if isinstance(axis, list) else axis, keepdims

    def forward(self, x: Array) -> Array:
        self.axes, self.shape = _axes(self.axis, x.ndim), x.shape
        y = self.reduce(x, self.axes)
        return y.reshape(self.kept_shape) if self.keepdims else y

    @property
    def kept_shape(self) -> tuple[int, ...]:
        return tuple([1 if axis in self.axes else size for axis, size in enumerate(self.shape)])

    def reduce(self, x: Array, axes: tuple[int, ...]) -> Array:
        raise NotImplementedError


class Sum(Reduction):
    """Each term of a sum gets the sum's gradient."""

    def reduce(self, x: Array, axes: tuple[int, ...]) -> Array:
        return sum_kernel(x).total(x, axes)

    def backward(self, gy: Variable) -> Variable:
        return broadcast_to(gy.reshape(self.kept_shape), self.input_shape())


class Max(Reduction):
    """The gradient goes to the largest element. Ties share it equally."""

    reads, reads_output = ((0,),), True

    def reduce(self, x: Array, axes: tuple[int, ...]) -> Array:
        return _arranged(x, axes).max(axis=axes)

    def backward(self, gy: Variable) -> Variable:
        x = _arranged(self.inputs[0].data, self.axes)
        chosen = (x == self.output().data.reshape(self.kept_shape)).astype(gy.dtype)
        return chosen * (gy.reshape(self.kept_shape) / chosen.sum(axis=self.axes, keepdims=True))


class Min(Max):
    def reduce(self, x: Array, axes: tuple[int, ...]) -> Array:
        return _arranged(x, axes).min(axis=axes)


def _arranged(x: Array, axes: tuple[int, ...]) -> Array:
    return sums.for_reducing(x, axes[0]) if len(axes) == 1 else x


@cache
def _axes(axis: Axis, ndim: int) -> tuple[int, ...]:
    return tuple(range(ndim)) if axis is None else normalize_axis_tuple(axis, ndim)


def sum(x: Operand, axis: Axis = None, keepdims: bool = False) -> Variable:
    return Sum(axis, keepdims)(x)


def mean(x: Operand, axis: Axis = None, keepdims: bool = False) -> Variable:
    shape, op = as_variable(x).shape, Sum(axis, keepdims)
    return op(x) / math.prod(shape[i] for i in _axes(op.axis, len(shape)))


def max(x: Operand, axis: Axis = None, keepdims: bool = False) -> Variable:
    return Max(axis, keepdims)(x)


def min(x: Operand, axis: Axis = None, keepdims: bool = False) -> Variable:
    return Min(axis, keepdims)(x)


def sum_to(x: Operand, shape: tuple[int, ...]) -> Variable:
    """Undo broadcasting: sum over the axes along which an array of this shape was repeated to match x."""
    x = as_variable(x)
    padded = (1,) * (x.ndim - len(shape)) + tuple(shape)
    if len(padded) != x.ndim or any(size not in (1, full) for size, full in zip(padded, x.shape)):
        raise ValueError(f"an array of shape {x.shape} cannot be summed to shape {tuple(shape)}")
    y = sum(x, tuple([axis for axis, size in enumerate(padded) if size == 1]))
    return y if y.shape == shape else y.reshape(shape)
