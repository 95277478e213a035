"""The rules of optimizers.py, a chunk at a time, so that their several passes find the arrays in the cache.

Each list has an array for each parameter.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from minigrad.backend import Array, on_gpu
from minigrad.kernels.cpu import threads
from minigrad.kernels.elementwise import CHUNK, dot, memory_order

type Arrays = Sequence[Array]


def sgd(w: Arrays, g: Arrays, lr: float) -> None:
    _update(lambda w, g: np.subtract(w, lr * g, out=w), w, g)


def momentum(w: Arrays, g: Arrays, v: Arrays, lr: float, momentum: float) -> None:
    def work(w: Array, g: Array, v: Array) -> None:
        v *= momentum
        v -= lr * g
        w += v

    _update(work, w, g, v)


def adagrad(w: Arrays, g: Arrays, h: Arrays, lr: float, eps: float) -> None:
    def work(w: Array, g: Array, h: Array) -> None:
        h += g * g
        _descend(w, lr, g, h, eps)

    _update(work, w, g, h)


def adam(
    w: Arrays, g: Arrays, m: Arrays, v: Arrays, lr: float, beta1: float, beta2: float, eps: float, shrink: float
) -> None:
    """The corrections for starting at zero are in `lr` and `eps` already. First w is multiplied by `shrink`."""

    def work(w: Array, g: Array, m: Array, v: Array) -> None:
        if shrink != 1:
            w *= shrink
        m *= beta1
        m += (1 - beta1) * g
        v *= beta2
        square = g * g
        square *= 1 - beta2
        v += square
        _descend(w, lr, m, v, eps)

    _update(work, w, g, m, v)


def squared_norm(g: Arrays) -> Any:
    return sum(_update(lambda g: dot(g, g), g))


def scale(g: Arrays, factor: Any) -> None:
    _update(lambda g: operator.imul(g, factor), g)


def _update(work: Callable[..., Any], *columns: Arrays) -> list[Any]:
    """The chunks of all parameters are shared out at once, since few parameters are worth a second thread alone."""
    jobs = [chunks for arrays in zip(*columns) for chunks in _in_chunks(arrays)]
    alone = sum(w.size for w in columns[0]) < threads.BRIEF or on_gpu(columns[0][0])
    return threads.run(lambda chunks: work(*chunks), jobs, alone)


def _in_chunks(arrays: Arrays) -> list[Arrays]:
    if arrays[0].size <= CHUNK or on_gpu(arrays[0]):
        return [arrays]
    order = memory_order(arrays[0])
    views = [array.transpose(order) for array in arrays]
    if all(view.flags.c_contiguous for view in views):
        views = [view.ravel() for view in views]
    rows = len(views[0])
    return [[view[part] for view in views] for part in threads.split(rows, CHUNK * rows // max(1, views[0].size))]


def _descend(w: Array, lr: float, direction: Array, squares: Array, eps: float) -> None:
    """w -= lr · direction / (√squares + eps)."""
    divisor = np.sqrt(squares)
    divisor += eps
    step = np.divide(direction, divisor, out=divisor)
    step *= lr
    w -= step
