"""Passes over whole arrays, done in chunks that fit a core's cache, on all threads, in the arrays' memory order.

A GPU takes each pass whole, and gains only from the order.
"""

import operator
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from minigrad import backend
from minigrad.backend import Array
from minigrad.kernels.cpu import memory, threads

# All in elements.
CHUNK = 1 << 16  # for work of many passes, which should find it in the cache
PIECE = 1 << 18  # for work of one pass; with less, threads queue for the GIL
SMALL = 1 << 14  # below this, plain NumPy reduces as quickly
SHORT_AXIS = 100  # NumPy pays for each run along an axis


def memory_order(x: Array) -> list[int]:
    """The axes from the slowest to the fastest: `x.transpose(memory_order(x))` is read front to back."""
    return list(_orders(x.strides)[0])


@lru_cache(4096)
def _orders(strides: tuple[int, ...]) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The order in memory, and the transposition that undoes it."""
    order = sorted(range(len(strides)), key=lambda axis: -abs(strides[axis]))
    return tuple(order), tuple(_inverse(order))


def is_dense(x: Array) -> bool:
    """Whether x fills a stretch of memory, in whatever order."""
    return x.flags.c_contiguous or x.transpose(_orders(x.strides)[0]).flags.c_contiguous


def lie_alike(a: Array, b: Array) -> bool:
    """Whether arrays of one shape have each element at the same place. The stride of an axis of length 1 is moot."""
    return a.strides == b.strides or all(i == j or n == 1 for i, j, n in zip(a.strides, b.strides, a.shape))


def in_memory_order(work: Callable[..., Any], *values: Any) -> Any:
    """`work(*values)` on a GPU. CuPy walks arrays in C order, so all are turned until the largest is in that."""
    arrays = [x for x in values if type(x) is type(values[0])]
    model = max(arrays, key=lambda x: 0 if 0 in x.strides else x.size)
    if model.flags.c_contiguous or 0 in model.strides or any(x.ndim > model.ndim for x in arrays):
        return work(*values)
    (order, back), axes = _orders(model.strides), model.ndim
    whole = [x[(None,) * (axes - x.ndim)] if 0 < getattr(x, "ndim", 0) < axes else x for x in values]
    result = work(*[x.transpose(order) if getattr(x, "ndim", 0) else x for x in whole])
    return tuple([y.transpose(back) for y in result]) if type(result) is tuple else result.transpose(back)


def empty(shape: Sequence[int], like: Array, order: Sequence[int] | None = None) -> Array:
    """An array with the dtype and device of `like`, whose axes lie in memory in this order."""
    allocate = memory.empty if (xp := backend.array_module(like)) is np else xp.empty
    if order is None:
        return allocate(tuple(shape), like.dtype)
    return allocate(tuple(shape[axis] for axis in order), like.dtype).transpose(_inverse(order))


def zeros(shape: Sequence[int], like: Array, order: Sequence[int] | None = None) -> Array:
    """As `empty`. NumPy fills bytes twice as fast as floats."""
    out = empty(shape, like, order)
    whole = (out if order is None else out.transpose(order)).reshape(-1)
    each_chunk(lambda chunk: chunk.fill(0), whole if backend.on_gpu(out) else whole.view(np.uint8), chunk=4 * PIECE)
    return out


def share(work: Callable[[slice], Any], rows: int, array: Array, most: int = PIECE, overlap: int = 0) -> list[Any]:
    """Call `work` on slices of range(rows), each worth about `most` elements of `array`. A GPU takes all at once.

    If a row writes where the next `overlap` rows do, slices that are neighbours never run at the same time.
    """
    if array.size < min(threads.BRIEF, 2 * most) or backend.on_gpu(array):
        return [work(slice(0, rows))]
    if overlap:
        slices = threads.split(rows, max(2 * overlap, most * rows // array.size // 2))
        return threads.run(work, slices[::2]) + threads.run(work, slices[1::2])
    return threads.run(work, threads.split(rows, most * rows // array.size, threads.count()))


def each_chunk(work: Callable[..., Any], *arrays: Array, chunk: int = PIECE) -> list[Any]:
    """Call `work` on matching chunks of the arrays, which broadcast to the first. Its results, in order."""
    first = arrays[0]
    if first.size < CHUNK and not backend.on_gpu(first):
        return [work(*arrays)]
    order, widen = memory_order(first), backend.array_module(first).broadcast_to
    views = [(a if a.shape == first.shape else widen(a, first.shape)).transpose(order) for a in arrays]
    if backend.on_gpu(first):  # CuPy walks arrays in C order, whatever their strides
        return [work(*views)]
    if all(view.flags.c_contiguous for view in views):
        views = [view.ravel() for view in views]
    while views[0].ndim > 1 and all(_can_merge(view) for view in views):
        views = [view.reshape(-1, *view.shape[2:]) for view in views]
    return share(lambda rows: work(*[view[rows] for view in views]), len(views[0]), first, chunk)


def _can_merge(x: Array) -> bool:
    """Whether the first two axes can be viewed as one."""
    return 1 in x.shape[:2] or x.strides[0] == x.shape[1] * x.strides[1]


def apply(work: Callable[..., Any], *arrays: Array, chunk: int = PIECE) -> Array:
    """`work(*arrays)`, for a function that takes `out` as a ufunc does. The result has the order of the largest."""
    if backend.on_gpu(arrays[0]):
        return in_memory_order(work, *arrays)
    if arrays[0].size < CHUNK and arrays[-1].size < CHUNK:
        return work(*arrays)
    shapes = {a.shape for a in arrays} - {()}
    shape = shapes.pop() if len(shapes) == 1 else np.broadcast_shapes(*shapes)
    model = next((a for a in arrays if a.shape == shape and 0 not in a.strides), None)
    if model is None or model.flags.c_contiguous:
        out = empty(shape, arrays[0])
    else:
        out = empty(shape, model, memory_order(model))
    each_chunk(lambda into, *chunks: work(*chunks, out=into), out, *arrays, chunk=chunk)
    return out


def evaluate(formula: Callable[..., Array], *arrays: Array) -> Array:
    """`formula(*arrays)`, a chunk at a time, so that the arrays between its steps never leave the cache."""

    def work(*chunks: Array, out: Array | None = None) -> Array:
        if out is None:
            return formula(*chunks)
        out[...] = formula(*chunks)
        return out

    is_small = max(array.size for array in arrays) < threads.BRIEF and not backend.on_gpu(arrays[0])
    return formula(*arrays) if is_small else apply(work, *arrays, chunk=CHUNK)


def contiguous(x: Array) -> Array:
    """`x` in C order, copied only if it is not."""
    return x if x.flags.c_contiguous else copy(x, range(x.ndim))


def copy(x: Array, order: Sequence[int] | None = None) -> Array:
    out = empty(x.shape, x, memory_order(x) if order is None else order)
    each_chunk(backend.array_module(x).copyto, out, x)
    return out


def for_reducing(x: Array, *axes: int) -> Array:
    """`x`. If its fastest axis is short and the only one to be reduced, a copy in which that axis is the slowest."""
    if x.size < SMALL or len(axes) != 1 or backend.on_gpu(x):
        return x
    if x.shape[axis := axes[0]] > SHORT_AXIS or memory_order(x)[-1] != axis % x.ndim:
        return x
    return np.moveaxis(copy(np.moveaxis(x, axis, 0), range(x.ndim)), 0, axis)


def add_up(arrays: Iterable[Array]) -> Array:
    """The sum of arrays that nobody else holds, made in the first."""
    arrays = iter(arrays)
    result = next(arrays)
    for array in arrays:
        each_chunk(operator.iadd, result, array)
    return result


def dot(a: Array, b: Array) -> Any:
    """Σ a · b over all elements."""
    order = memory_order(a)
    left, right = a.transpose(order).reshape(-1), b.transpose(order).reshape(-1)
    product = operator.matmul if backend.on_gpu(a) else np.dot  # NumPy's `@` would keep the GIL
    return sum(share(lambda part: product(left[part], right[part]), len(left), left))


def add_at(values: Array, index: tuple[Any, ...], shape: Sequence[int], order: Sequence[int]) -> Array:
    """Zeros, with the values added at `index`."""
    y = zeros(shape, values, order)
    if all(part is None or part is Ellipsis or isinstance(part, int | slice) for part in index):
        y[index] = values  # slices cannot repeat an element, and assigning is much quicker
    else:
        backend.array_module(values).add.at(y, index, values)
    return y


def _inverse(order: Sequence[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)
