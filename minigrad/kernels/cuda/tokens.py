"""A transformer's work: products by cuBLAS, and softmax, layer norm and GELU in a launch or two each."""

import math

from minigrad.backend import Array
from minigrad.kernels import elementwise, tokens
from minigrad.kernels.cuda import blas
from minigrad.kernels.cuda.launch import launch

LANES = 32  # threads that share a row, as tokens.cu has it


def matmul(a: Array, b: Array, bias: Array | None = None) -> Array:
    if b.ndim == 2:  # all tokens meet the same weights, so together they are one tall matrix
        y = blas.matmul(_stack(a.reshape(1, -1, a.shape[-1])), _stack(b))
    elif a.shape[:-2] == b.shape[:-2]:
        y = blas.matmul(_stack(a), _stack(b))
    else:
        return tokens.matmul(a, b, bias)
    y = y.reshape(*a.shape[:-1], b.shape[-1])
    if bias is not None:
        y += bias
    return y


def attention(q: Array, k: Array, v: Array, bias: Array | None = None) -> Array:
    """Queries go a block at a time, as in the plain kernel."""
    step = max(1, tokens.MOST_SCORES // math.prod(k.shape[:-1]))
    if q.shape[-2] > step:
        y = elementwise.empty((*q.shape[:-1], v.shape[-1]), q)
        for start in range(0, q.shape[-2], step):
            block = (..., slice(start, start + step), slice(None))
            y[block] = attention(q[block], k, v, None if bias is None else bias[block])
        return y
    scores = blas.matmul(_stack(q), _stack(k).swapaxes(1, 2), scale=q.shape[-1] ** -0.5).reshape(*q.shape[:-1], -1)
    if bias is not None:
        scores += bias
    notes, width = _notes(scores), k.shape[-2]
    launch("tokens", "note_exponentials", notes.shape[1], scores, notes, width, -math.inf)
    launch("tokens", "softmax", notes.shape[1], scores, notes, width)
    return blas.matmul(_stack(scores), _stack(v)).reshape(*q.shape[:-1], -1)


def layer_norm(x: Array, gamma: Array, beta: Array, eps: float) -> Array:
    x, gamma, beta = map(elementwise.contiguous, (x, gamma, beta))
    notes, y = _notes(x), elementwise.empty(x.shape, x)
    launch("tokens", "note_moments", notes.shape[1], x, notes, len(gamma))
    launch("tokens", "layer_norm", notes.shape[1], x, notes, gamma, beta, y, len(gamma), eps)
    return y


def normal_cdf(x: Array) -> Array:
    return elementwise.in_memory_order(lambda x: _normal_cdf(x, times_x=False), x)


def gelu(x: Array) -> Array:
    return elementwise.in_memory_order(lambda x: _normal_cdf(x, times_x=True), x)


def _normal_cdf(x: Array, times_x: bool) -> Array:
    y = elementwise.empty(x.shape, x)
    launch("tokens", "normal_cdf", x.size, elementwise.contiguous(x), y, times_x)
    return y


def _notes(x: Array) -> Array:
    return elementwise.empty((2, x.size // x.shape[-1] * LANES), x)


def _stack(x: Array) -> Array:
    """(..., M, N) to a stack of matrices that cuBLAS can read. The heads of one picture's tokens need no copy."""
    stack = x.reshape(-1, *x.shape[-2:])
    return stack if blas.layout(stack) else elementwise.contiguous(stack)
