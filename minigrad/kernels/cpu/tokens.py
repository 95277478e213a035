"""A transformer's work in blocks that stay in a core's cache, on all threads. The signatures are the plain kernel's."""

import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from minigrad.kernels import tokens
from minigrad.kernels.cpu import memory, threads
from minigrad.kernels.cpu.rows import by_token, row_sums, standardised
from minigrad.kernels.elementwise import CHUNK, empty, evaluate, memory_order, share

# In multiplications:
BLAS_ALONE = 1 << 19  # up to here BLAS wakes no thread
FOR_BLAS_THREADS = 1 << 21, 1 << 24  # worth sharing, but over before one of our threads has woken
WORTH_A_THREAD = 1 << 22

SCORES = 1 << 18  # in one block of attention
SAFE_TOTALS = 1e-15, 1e25  # of a row of exponentials; between these, none has overflowed and none that matters is lost
# Φ(x) ≈ 1 / (1 + eᵘ), where u = x · (a·x² + b + c / (x² + d + e / (x² + f))). These a to f are a minimax fit, within
# 6e-8 of Φ, which is float32's own rounding. NumPy's exp is many times as fast as SciPy's erf.
FIT = -0.036277284, -2.3665516, 5.33165334, -23.6062093, 1383.41843, 45.3231834


def matmul(a: np.ndarray, b: np.ndarray, bias: np.ndarray | None = None) -> np.ndarray:
    """BLAS's own threads spin for a while after each product, on the cores that ours need next. So ours share it."""
    if bias is not None and bias.shape != b.shape[-1:]:
        return tokens.matmul(a, b, bias)
    if b.ndim == 2:  # all tokens meet the same weights, so together they are one tall matrix
        y = memory.empty((*a.shape[:-1], b.shape[-1]), a.dtype)
        a, out = a.reshape(-1, a.shape[-1]), y.reshape(-1, y.shape[-1])
    else:
        y = out = memory.empty((*np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1]), a.dtype)

    def work(block: tuple[slice, slice]) -> None:
        rows, columns = block
        part = np.matmul(a[..., rows, :], b[..., columns], out=out[..., rows, columns])
        if bias is not None:
            part += bias[columns]

    workers = min(threads.count(), 1 + y.size * a.shape[-1] // WORTH_A_THREAD)
    if bias is None and a.shape[:-2] == b.shape[:-2] != () and len(a) >= workers:  # a stack is dealt out whole
        threads.run(lambda some: np.matmul(a[some], b[some], out=y[some]), threads.split(len(a), len(a), workers))
        return y
    # Each thread copies all of the matrix that is not cut, so the larger one is cut.
    (rows, columns), whole = out.shape[-2:], slice(None)
    parts = threads.split(max(rows, columns), max(rows, columns), workers)
    threads.run(work, [(part, whole) if rows >= columns else (whole, part) for part in parts])
    return y


def attention(q: np.ndarray, k: np.ndarray, v: np.ndarray, bias: np.ndarray | None = None) -> np.ndarray:
    *leading, heads, length, depth = q.shape
    y, count = by_token((*q.shape[:-1], v.shape[-1]), q.dtype), k.shape[-2]

    def work(block: tuple[Any, ...]) -> None:
        queries, keys, values, out = q[block], k[block[:-1]], v[block[:-1]], y[block]
        weights = memory.scratch("weights", (*queries.shape[:-1], count), q.dtype)
        np.matmul(queries / math.sqrt(depth), keys.mT, out=weights)
        if bias is not None:
            weights += bias[block]
        # Softmax subtracts a row's largest score only to keep exp in range. The few rows that need it are done again.
        with np.errstate(all="ignore"):
            totals = row_sums(np.exp(weights, out=weights))
            np.divide(weights @ values, totals, out=out)
        if (again := ~((SAFE_TOTALS[0] < totals) & (totals < SAFE_TOTALS[1])).all(axis=(0, 2))).any():
            its_bias = None if bias is None else bias[block][:, again]
            out[:, again] = tokens.attention(queries[:, again], keys, values, its_bias)

    some_heads = threads.split(heads, SCORES // (length * count), threads.count())
    some_queries = threads.split(length, SCORES // count)
    threads.run(work, list(itertools.product(*map(range, leading), some_heads, some_queries)))
    return y


def layer_norm(x: np.ndarray, gamma: np.ndarray, beta: np.ndarray, eps: float) -> np.ndarray:
    rows = x.reshape(-1, x.shape[-1])
    y = memory.empty(rows.shape, x.dtype)

    def work(some: slice) -> None:
        out, _ = standardised(rows[some], eps, y[some])
        out *= gamma
        out += beta

    share(work, len(rows), rows)
    return y.reshape(x.shape)


def normal_cdf(x: np.ndarray) -> np.ndarray:
    return _times_cdf(x, lambda _: 1) if x.dtype == np.float32 else evaluate(tokens.normal_cdf, x)


def gelu(x: np.ndarray) -> np.ndarray:
    return _times_cdf(x, lambda x: x) if x.dtype == np.float32 else evaluate(tokens.gelu, x)


def _times_cdf(x: np.ndarray, factor: Callable[[np.ndarray], Any]) -> np.ndarray:
    """factor(x) · Φ(x). With so many passes, an array is worth sharing out long before `elementwise.apply` would."""
    order = memory_order(x)
    y = empty(x.shape, x, order)
    source, target = x.transpose(order).ravel(), y.transpose(order).ravel()

    def work(chunk: slice) -> None:
        np.divide(factor(source[chunk]), _one_over_cdf(source[chunk], target[chunk]), out=target[chunk])

    threads.run(work, threads.split(x.size, CHUNK, threads.count()))
    return y


@np.errstate(over="ignore")  # x² and eᵘ may overflow to ∞, which rightly gives 0 or 1
def _one_over_cdf(x: np.ndarray, out: np.ndarray) -> np.ndarray:
    """`FIT`'s formula, from the inside out, in place."""
    a, b, c, d, e, f = FIT
    square = x * x
    u = np.add(square, f, out=out)
    np.divide(e, u, out=u)
    u += square
    u += d
    np.divide(c, u, out=u)
    u += b
    square *= a
    u += square
    u *= x
    np.exp(u, out=u)
    u += 1
    return u
