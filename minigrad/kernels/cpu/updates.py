"""The rules of optimizers.py, a chunk at a time, so that their several passes find the arrays in the cache."""

import numpy as np

from minigrad.backend import Array
from minigrad.kernels.elementwise import CHUNK, each_chunk


def sgd(w: Array, g: Array, lr: float) -> None:
    each_chunk(lambda w, g: np.subtract(w, lr * g, out=w), w, g, chunk=CHUNK)


def momentum(w: Array, g: Array, v: Array, lr: float, momentum: float) -> None:
    def work(w: Array, g: Array, v: Array) -> None:
        v *= momentum
        v -= lr * g
        w += v

    each_chunk(work, w, g, v, chunk=CHUNK)


def adagrad(w: Array, g: Array, h: Array, lr: float, eps: float) -> None:
    def work(w: Array, g: Array, h: Array) -> None:
        h += g * g
        _descend(w, lr, g, h, eps)

    each_chunk(work, w, g, h, chunk=CHUNK)


def adam(
    w: Array, g: Array, m: Array, v: Array, lr: float, beta1: float, beta2: float, eps: float, shrink: float
) -> None:
    """The corrections for starting at zero are in `lr` and `eps` already. First w is multiplied by `shrink`."""

    def work(w: Array, g: Array, m: Array, v: Array) -> None:
        if shrink != 1:
            w *= shrink
        m *= beta1
        m += (1 - beta1) * g
        v *= beta2
        v += (1 - beta2) * g * g
        _descend(w, lr, m, v, eps)

    each_chunk(work, w, g, m, v, chunk=CHUNK)


def _descend(w: Array, lr: float, direction: Array, squares: Array, eps: float) -> None:
    """w -= lr · direction / (√squares + eps)."""
    divisor = np.sqrt(squares)
    divisor += eps
    step = direction / divisor
    step *= lr
    w -= step
