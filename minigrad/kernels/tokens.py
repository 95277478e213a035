"""What a transformer does to its tokens, the plain way, on both devices. The fast kernels are tested against these."""

import math

from minigrad import backend
from minigrad.backend import Array, array_module

MOST_SCORES = 1 << 24  # that attention holds at a time


def matmul(a: Array, b: Array, bias: Array | None = None) -> Array:
    y = a @ b
    if bias is not None:
        y += bias
    return y


def attention(q: Array, k: Array, v: Array, bias: Array | None = None) -> Array:
    """softmax(q kᵀ / √D + bias) v, for q (..., L, D), k (..., S, D), v (..., S, E) and a bias (..., L, S).

    All have the same leading axes. Queries do not depend on each other, so they go a block at a time.
    """
    xp = array_module(q, k, v)
    y = xp.empty((*q.shape[:-1], v.shape[-1]), q.dtype)
    step = max(1, MOST_SCORES // max(1, math.prod(k.shape[:-1])))
    for start in range(0, q.shape[-2], step):
        block = (..., slice(start, start + step), slice(None))
        scores = matmul(q[block] / math.sqrt(q.shape[-1]), k.swapaxes(-1, -2), None if bias is None else bias[block])
        scores -= scores.max(axis=-1, keepdims=True)
        weights = xp.exp(scores, out=scores)
        y[block] = weights @ v / weights.sum(axis=-1, keepdims=True)
    return y


def layer_norm(x: Array, gamma: Array, beta: Array, eps: float) -> Array:
    deviation = x - x.mean(axis=-1, keepdims=True)
    variance = (deviation * deviation).mean(axis=-1, keepdims=True)
    return deviation / (variance + eps) ** 0.5 * gamma + beta


def normal_cdf(x: Array) -> Array:
    """Φ(x) = (1 + erf(x / √2)) / 2."""
    return backend.special_functions(x).ndtr(x)


def gelu(x: Array) -> Array:
    return x * normal_cdf(x)
