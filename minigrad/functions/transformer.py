"""The two ops that a transformer adds to dense layers. Both work on tokens: vectors along the last axis."""

import math
from typing import Any

import numpy as np

from minigrad import backend
from minigrad.backend import Array, array_module
from minigrad.core import Function, Operand, Variable, as_variable
from minigrad.functions.activation import softmax, softmax_gradient
from minigrad.functions.arithmetic import where
from minigrad.functions.dtypes import floats
from minigrad.functions.matrix import MatMul
from minigrad.kernels.selector import token_gradient_kernel, token_kernel


class Attention(Function):
    """y = p v, where p = softmax(q kᵀ / √D + bias) says how well each key matches each query (Vaswani et al., 2017).

    p has a number for every pair of tokens. So it is never kept: the gradient computes it again.
    """

    def forward(self, *arrays: Array) -> Array:
        self.save_for_backward(*arrays)
        stacks = _as_stacks(*arrays)
        return token_kernel(*stacks).attention(*stacks)[0]

    def backward(self, gy: Variable) -> Any:
        q, k, v, *bias = self.saved_variables
        stacks = _as_stacks(*[x.data for x in (q, k, v, *bias)])
        if not self.wants(3) and (kernel := token_gradient_kernel(*stacks)):
            return [gx[0] for gx in kernel.attention(gy.data[None], *stacks)]
        scale = 1 / math.sqrt(q.shape[-1])
        scores = MatMul(trans_b=True)(q * scale, k)
        p = softmax(scores + bias[0] if bias else scores, -1)
        g_scores = softmax_gradient(p, MatMul(trans_b=True)(gy, v), -1)
        gq = g_scores @ k * scale if self.wants(0) else None
        gk = MatMul(trans_a=True)(g_scores, q) * scale if self.wants(1) else None
        return gq, gk, MatMul(trans_a=True)(p, gy) if self.wants(2) else None, g_scores


def _as_stacks(*arrays: Array) -> list[Array]:
    """q, k, v and perhaps a bias, with the same leading axes, of which there is at least one."""
    xp, (q, k, *_) = array_module(*arrays), arrays
    leading = np.broadcast_shapes(*[x.shape[:-2] for x in arrays])
    sizes = [x.shape[-2:] for x in arrays[:3]] + [(q.shape[-2], k.shape[-2])]
    shapes = [(*leading, *size) for size in sizes]
    return [(x if x.shape == shape else xp.broadcast_to(x, shape))[None] for x, shape in zip(arrays, shapes)]


def attention(q: Operand, k: Operand, v: Operand, mask: Operand | None = None) -> Variable:
    """Each query q (N, heads, L, D) takes a weighted mean of the values v (N, heads, S, E), by their keys k (…, S, D).

    The result is (N, heads, L, E). A mask broadcasts to (N, heads, L, S). A boolean one is True where a query may look,
    and a float one is added to the scores. A query that may look nowhere gets zeros.
    """
    shapes = queries, keys, values = [as_variable(x).shape for x in (q, k, v)]
    if min(map(len, shapes)) < 2 or queries[-1] != keys[-1] or keys[-2] != values[-2] or 0 in keys[-2:]:
        raise ValueError(f"attention needs q (…, L, D), k (…, S, D) and v (…, S, E), with S, D > 0, not {shapes}")
    q, k, v = map(as_variable, floats(q, k, v))
    if mask is None:
        return Attention()(q, k, v)
    bias = _as_bias(mask, q.data)
    if any(given not in (1, full) for given, full in zip(bias.shape[::-1], (keys[-2], queries[-2]))):
        raise ValueError(f"a mask of shape {bias.shape} does not fit {queries[-2]} queries and {keys[-2]} keys")
    can_look = bias.max(-1, keepdims=True) > -math.inf  # the softmax of nothing would be 0 / 0
    return where(can_look, Attention()(q, k, v, where(can_look, bias, 0)), 0)


def _as_bias(mask: Operand, q: Array) -> Variable:
    """The mask as numbers to add to the scores, in q's dtype and on its device."""
    mask = mask if isinstance(mask, Variable) else as_variable(backend.beside(mask, q))
    mask = mask if mask.ndim else mask[None]
    if mask.dtype.kind == "b":
        return where(mask, array_module(q).zeros((), q.dtype), -math.inf)
    if mask.dtype.kind != "f":
        raise ValueError(f"a mask is boolean, to choose, or float, to add, and not {mask.dtype}: try mask == 1")
    return mask if mask.dtype == q.dtype else mask.astype(q.dtype)


class LayerNorm(Function):
    """y = gamma · x̂ + beta, where x̂ = (x - mean) / σ, with the mean and σ = √(variance + eps) of each token.

    With g = gamma · gy, and means over a token's features: gx = (g - mean(g) - x̂ · mean(g · x̂)) / σ (Ba et al., 2016).
    """

    def __init__(self, eps: float) -> None:
        self.eps = eps

    def forward(self, x: Array, gamma: Array, beta: Array) -> Array:
        self.save_for_backward(x, gamma)
        return token_kernel(x).layer_norm(x, gamma, beta, self.eps)

    def backward(self, gy: Variable) -> Any:
        x, gamma = self.saved_variables
        if kernel := token_gradient_kernel(x.data):
            return kernel.layer_norm(gy.data, x.data, gamma.data, self.eps)
        deviation = x - x.mean(-1, keepdims=True)
        sigma = ((deviation * deviation).mean(-1, keepdims=True) + self.eps) ** 0.5
        x_hat, g = deviation / sigma, gamma * gy
        gx = (g - g.mean(-1, keepdims=True) - x_hat * (g * x_hat).mean(-1, keepdims=True)) / sigma
        return gx, gy * x_hat if self.wants(1) else None, gy


def layer_norm(x: Operand, gamma: Operand, beta: Operand, eps: float = 1e-5) -> Variable:
    """Give each vector of x (..., D) a mean of 0 and a variance of 1. Then scale by gamma (D,) and add beta (D,)."""
    shapes = [as_variable(value).shape for value in (x, gamma, beta)]
    if not (shapes[0] and shapes[0][-1:] == shapes[1] == shapes[2]):
        raise ValueError(f"layer_norm needs x (..., D) with gamma and beta (D,), not shapes {shapes}")
    return LayerNorm(float(eps))(*floats(x, gamma, beta))
