"""Ops that move numbers without changing them. Each gradient moves them back."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from minigrad import backend
from minigrad.backend import Array, array_module
from minigrad.core import Function, Operand, Variable, as_variable
from minigrad.functions.dtypes import alike
from minigrad.kernels import elementwise


class Reshape(Function):
    def __init__(self, shape: Sequence[int]) -> None:
        self.shape = shape

    def forward(self, x: Array, *like: Array) -> Array:
        self.save_for_backward()
        self.input_shape = x.shape
        return x.reshape(self.shape)

    def backward(self, gy: Variable) -> Variable:
        return reshape(gy, self.input_shape)


class Transpose(Function):
    def __init__(self, axes: Sequence[int]) -> None:
        self.axes = axes

    def forward(self, x: Array) -> Array:
        self.save_for_backward()
        return x.transpose(self.axes)

    def backward(self, gy: Variable) -> Variable:
        return transpose(gy, np.argsort([axis % gy.ndim for axis in self.axes]).tolist())


class BroadcastTo(Function):
    def __init__(self, shape: Sequence[int]) -> None:
        self.shape = shape

    def forward(self, x: Array) -> Array:
        self.save_for_backward()
        return array_module(x).broadcast_to(x, self.shape)

    def backward(self, gy: Variable) -> Variable:
        return gy  # the engine sums it to the input's shape


class GetItem(Function):
    def __init__(self, index: tuple[Any, ...]) -> None:
        self.index = index

    def forward(self, x: Array) -> Array:
        self.save_for_backward()
        self.input_shape, self.order = x.shape, elementwise.memory_order(x)
        array_module(x, *filter(backend.on_gpu, self.index))  # raises for a GPU's index into a CPU's array
        if backend.on_gpu(x):  # CuPy would wrap an index array around, so NumPy tries it, on an array of no bytes
            np.empty(x.shape, [])[tuple(backend.to_cpu(part) if backend.on_gpu(part) else part for part in self.index)]
        return x[self.index]

    def backward(self, gy: Variable) -> Variable:
        return AddAt(self.index, self.input_shape, self.order)(gy)


class AddAt(Function):
    """Zeros, with the input added at `index`. An element that is picked twice gets both gradients."""

    def __init__(self, index: tuple[Any, ...], shape: Sequence[int], order: Sequence[int]) -> None:
        self.index, self.shape, self.order = index, shape, order

    def forward(self, values: Array) -> Array:
        self.save_for_backward()
        return elementwise.add_at(values, self.index, self.shape, self.order)

    def backward(self, gy: Variable) -> Variable:
        return gy[self.index]


class Pad(AddAt):
    """Zeros, with the input in their midst."""

    def __init__(self, x: Array, widths: list[list[int]]) -> None:
        self.widths = widths  # before and after, for each axis
        inside = tuple(slice(before, before + length) for length, (before, _) in zip(x.shape, widths))
        super().__init__(inside, [n + sum(both) for n, both in zip(x.shape, widths)], elementwise.memory_order(x))


class Concat(Function):
    def __init__(self, axis: int) -> None:
        self.axis = axis

    def forward(self, *xs: Array) -> Array:
        self.save_for_backward()
        y = array_module(*xs).concatenate(xs, self.axis)
        self.edges = [0, *itertools.accumulate(x.shape[self.axis] for x in xs)]
        return y

    def backward(self, gy: Variable) -> list[Variable]:
        before = (slice(None),) * (self.axis % gy.ndim)
        return [gy[(*before, slice(start, stop))] for start, stop in itertools.pairwise(self.edges)]


def _unpack(numbers: tuple[Any, ...]) -> Any:
    """Both f(x, 2, 3) and f(x, (2, 3)) mean (2, 3)."""
    return numbers[0] if len(numbers) == 1 and not np.isscalar(numbers[0]) else numbers


def reshape(x: Operand, *sizes: Any, shape: Sequence[int] | None = None) -> Variable:
    return Reshape(_unpack(sizes) if shape is None else shape)(*alike(x))


def reshape_like(x: Operand, other: Operand) -> Variable:
    """x in the shape of `other`. That is an input, so an exported model follows its shape from call to call."""
    return Reshape(as_variable(other).shape)(*alike(x), as_variable(other).data)


def transpose(x: Operand, *order: Any, axes: Sequence[int] | None = None) -> Variable:
    """With no axes given, their order is reversed."""
    given = _unpack(order) if axes is None else axes
    reverse = range(as_variable(x).ndim)[::-1]
    return Transpose(tuple(reverse if given is None or len(given) == 0 else given))(*alike(x))


def flatten(x: Operand) -> Variable:
    """(N, ...) to (N, D)."""
    batch, *rest = as_variable(x).shape
    return reshape(x, batch, math.prod(rest))


def expand_dims(x: Operand, axis: int) -> Variable:
    """A new axis of length 1, which is this axis of the result."""
    shape = as_variable(x).shape
    axis = normalize_axis_index(axis, len(shape) + 1)
    return reshape(x, (*shape[:axis], 1, *shape[axis:]))


def broadcast_to(x: Operand, shape: Sequence[int]) -> Variable:
    return BroadcastTo(shape)(*alike(x))


def get_item(x: Operand, index: Any) -> Variable:
    """`x[index]`, for any index that NumPy takes."""
    parts = [part.data if isinstance(part, Variable) else part for part in (index if type(index) is tuple else [index])]
    # The gradient needs the index later, by when the caller may have reused its array.
    copies = [part.copy() if isinstance(part, list | np.ndarray) or backend.on_gpu(part) else part for part in parts]
    return GetItem(tuple(copies))(*alike(x))


def embed_id(x: Operand, W: Operand) -> Variable:
    """The rows of W (IDs, D) that the integers x (...) name, as (..., D)."""
    return get_item(W, checked_ids(as_variable(x).data, len(as_variable(W)), "IDs"))


def checked_ids(ids: Array, count: int, kind: str) -> Array:
    """Integers that each name one of `count` things. As an index, -1 would silently name the last."""
    if ids.dtype.kind not in "iu":
        raise ValueError(f"{kind} must be integers, not {ids.dtype}")
    seen = backend.to_cpu(ids)
    if seen.size and seen.astype(np.uint64).max() >= count:  # without its sign, -1 is huge
        raise ValueError(f"{kind} must be from 0 to {count - 1}, not {seen.min()} to {seen.max()}")
    return ids


def concat(xs: Sequence[Operand], axis: int = 1) -> Variable:
    """Join along an axis, by default the channels."""
    return Concat(axis)(*alike(*xs))


def stack(xs: Sequence[Operand], axis: int = 0) -> Variable:
    """Join arrays of one shape along a new axis."""
    if len(shapes := {as_variable(x).shape for x in xs}) != 1:
        raise ValueError(f"stack needs one or more arrays of one shape, not shapes {sorted(shapes)}")
    axis = normalize_axis_index(axis, len(shapes.pop()) + 1)
    return concat([get_item(x, (slice(None),) * axis + (None,)) for x in alike(*xs)], axis)


def split(x: Operand, indices_or_sections: int | Sequence[int], axis: int = 0) -> list[Variable]:
    """Cut along an axis: into this many equal parts, or before each of these places."""
    length, cuts = as_variable(x).shape[axis], np.asarray(indices_or_sections).tolist()
    if isinstance(cuts, int):
        if cuts < 1 or length % cuts:
            raise ValueError(f"an axis of length {length} cannot be split into {cuts} equal parts")
        cuts = [length // cuts * part for part in range(1, cuts)]
    before = (slice(None),) * (axis % as_variable(x).ndim)
    return [get_item(x, (*before, slice(start, stop))) for start, stop in itertools.pairwise([0, *cuts, None])]


def pad(x: Operand, widths: Any) -> Variable:
    """Add zeros around x. As in NumPy: one width, (before, after), such a pair for each axis, or a dict by axis."""
    array = as_variable(x).data
    if isinstance(widths, dict):
        given = {normalize_axis_index(axis, array.ndim): width for axis, width in widths.items()}
        widths = [np.broadcast_to(given.get(axis, 0), 2) for axis in range(array.ndim)]
    pairs = np.broadcast_to(widths, (array.ndim, 2))
    if pairs.dtype.kind not in "iu" or (pairs < 0).any():
        raise ValueError(f"pad needs whole widths of 0 or more, not {widths}")
    return Pad(array, pairs.tolist())(*alike(x))
