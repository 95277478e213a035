"""Passes over whole arrays, done in chunks that fit a core's cache, on all threads, in the arrays' memory order."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from minigrad import backend
from minigrad.backend import Array
from minigrad.kernels import memory, threads

# All in elements.
CHUNK = 1 << 16  # for work of many passes, which should find it in the cache
PIECE = 1 << 19  # for work of one pass; with less, threads queue for the GIL. Anything smaller is not shared at all

_ZEROS = np.zeros(PIECE, np.float32)


def memory_order(x: Array) -> list[int]:
    """The axes from the slowest to the fastest: `x.transpose(memory_order(x))` is read front to back."""
    return sorted(range(x.ndim), key=lambda axis: -abs(x.strides[axis]))


def empty(shape: Sequence[int], like: Array, order: Sequence[int] | None = None) -> Array:
    """An array with the dtype and device of `like`, whose axes lie in memory in this order."""
    allocate = backend.array_module(like).empty if backend.on_gpu(like) else memory.empty
    if order is None:
        return allocate(tuple(shape), like.dtype)
    return allocate(tuple(shape[axis] for axis in order), like.dtype).transpose(_inverse(order))


def zeros(shape: Sequence[int], like: Array, order: Sequence[int] | None = None) -> Array:
    out = empty(shape, like, order)
    each_chunk(lambda chunk: chunk.fill(0), out)
    return out


def share(work: Callable[[slice], Any], rows: int, array: Array, most: int = PIECE, overlap: int = 0) -> list[Any]:
    """Call `work` on slices of range(rows), each worth about `most` elements of `array`. A GPU takes all at once.

    If a row writes where the next `overlap` rows do, slices that are neighbours never run at the same time.
    """
    if array.size < min(2 * most, PIECE) or backend.on_gpu(array):
        return [work(slice(0, rows))]
    if overlap:
        slices = threads.split(rows, max(2 * overlap, most * rows // array.size // 2))
        return threads.run(work, slices[::2]) + threads.run(work, slices[1::2])
    return threads.run(work, threads.split(rows, most * rows // array.size, threads.count()))


def each_chunk(work: Callable[..., Any], *arrays: Array, chunk: int = PIECE) -> list[Any]:
    """Call `work` on matching chunks of the arrays, which broadcast to the first. Its results, in order."""
    first = arrays[0]
    if first.size < min(2 * chunk, PIECE) or backend.on_gpu(first):
        return [work(*arrays)]
    order = memory_order(first)
    views = [(a if a.shape == first.shape else np.broadcast_to(a, first.shape)).transpose(order) for a in arrays]
    while views[0].ndim > 1 and all(_can_merge(view) for view in views):
        views = [view.reshape(-1, *view.shape[2:]) for view in views]
    return share(lambda rows: work(*[view[rows] for view in views]), len(views[0]), first, chunk)


def _can_merge(x: Array) -> bool:
    """Whether the first two axes can be viewed as one."""
    return 1 in x.shape[:2] or x.strides[0] == x.shape[1] * x.strides[1]


def apply(work: Callable[..., Any], *arrays: Array) -> Array:
    """`work(*arrays)`, for a ufunc of one or two arrays. The result has the memory order of the larger."""
    if max(arrays[0].size, arrays[-1].size) < CHUNK or backend.on_gpu(arrays[0]):
        return work(*arrays)
    shape = np.broadcast_shapes(*[a.shape for a in arrays])
    model = next((a for a in arrays if a.shape == shape and 0 not in a.strides), None)
    if model is None or model.flags.c_contiguous:
        out = empty(shape, arrays[0])
    else:
        out = empty(shape, model, memory_order(model))
    each_chunk(lambda into, *chunks: work(*chunks, out=into), out, *arrays)
    return out


def contiguous(x: Array) -> Array:
    """`x` in C order, copied only if it is not."""
    return x if x.flags.c_contiguous else copy(x, range(x.ndim))


def copy(x: Array, order: Sequence[int] | None = None) -> Array:
    out = empty(x.shape, x, memory_order(x) if order is None else order)
    each_chunk(backend.array_module(x).copyto, out, x)
    return out


def positive_part(x: Array, out: Array | None = None) -> Array:
    """max(x, 0). NumPy's maximum is several times as fast against an array as against a number."""
    like_zeros = isinstance(x, np.ndarray) and x.dtype == _ZEROS.dtype and x.size <= PIECE
    return backend.array_module(x).maximum(x, _zeros_like(x) if like_zeros else 0, out=out)


def _zeros_like(x: np.ndarray) -> np.ndarray:
    order = memory_order(x)
    return _ZEROS[: x.size].reshape(x.transpose(order).shape).transpose(_inverse(order))


def _inverse(order: Sequence[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)
