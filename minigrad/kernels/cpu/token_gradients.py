"""The gradients of a transformer's ops, each in one turn of the threads. The ops' own formulas take a dozen."""

import itertools
import math
from typing import Any

import numpy as np

from minigrad.kernels.cpu import memory, threads
from minigrad.kernels.cpu.rows import by_token, row_dots, row_sums, standardised
from minigrad.kernels.cpu.tokens import SCORES
from minigrad.kernels.elementwise import CHUNK, share


def linear(gy: np.ndarray, x: np.ndarray, w: np.ndarray) -> Any:
    """Those of x, w and a bias, for y = x @ w + bias. The two products run side by side, on half the threads each."""
    rows, gy = x.reshape(-1, len(w)), gy.reshape(-1, w.shape[1])
    gx, gw, gb = (memory.empty(shape, x.dtype) for shape in (rows.shape, w.shape, (1, w.shape[1])))
    jobs, half = [], -(-threads.count() // 2)
    for a, b, out in (gy, w.T, gx), (rows.T, gy, gw), (np.ones((1, len(gy)), x.dtype), gy, gb):
        jobs += [(a[some], b, out[some]) for some in threads.split(len(a), len(a), half)]
    threads.run(lambda job: np.matmul(*job), jobs)
    return gx.reshape(x.shape), gw, gb[0]


def attention(gy: np.ndarray, q: np.ndarray, k: np.ndarray, v: np.ndarray, *bias: np.ndarray) -> Any:
    """Those of q, k and v, by the formulas of `Attention.backward`."""
    (*leading, heads, length, depth), count = q.shape, k.shape[-2]
    gq, gk, gv = (by_token(x.shape, x.dtype) for x in (q, k, v))

    def work(block: tuple[Any, ...]) -> None:
        gk[block] = gv[block] = 0
        for some in threads.split(length, SCORES // count):
            rows = (*block, some)
            queries = q[rows] / math.sqrt(depth)
            p, g = memory.scratch("weights", (2, *queries.shape[:-1], count), q.dtype)
            np.matmul(queries, k[block].mT, out=p)
            if bias:
                p += bias[0][rows]
            p -= p.max(axis=-1, keepdims=True)
            p *= 1 / row_sums(np.exp(p, out=p))
            np.matmul(gy[rows], v[block].mT, out=g)
            g -= row_dots(p, g)
            g *= p
            np.divide(g @ k[block], math.sqrt(depth), out=gq[rows])
            gk[block] += g.mT @ queries
            gv[block] += p.mT @ gy[rows]

    some_heads = threads.split(heads, SCORES // (2 * length * count), threads.count())
    threads.run(work, list(itertools.product(*map(range, leading), some_heads)))
    return gq, gk, gv


def layer_norm(gy: np.ndarray, x: np.ndarray, gamma: np.ndarray, eps: float) -> Any:
    """Those of x, gamma and beta, by the formulas of `LayerNorm.backward`."""
    rows, gy = x.reshape(-1, len(gamma)), gy.reshape(-1, len(gamma))
    gx = memory.empty(rows.shape, x.dtype)

    def work(some: slice) -> tuple[np.ndarray, np.ndarray]:
        x_hat, inverse_sigma = standardised(rows[some], eps, memory.scratch("tokens", rows[some].shape, x.dtype))
        sums = np.einsum("ij,ij->j", gy[some], x_hat), gy[some].sum(axis=0)
        g = np.multiply(gy[some], gamma, out=gx[some])
        x_hat *= row_dots(g, x_hat) / len(gamma)
        g -= row_sums(g) / len(gamma)
        g -= x_hat
        g *= inverse_sigma
        return sums

    g_gamma, g_beta = map(sum, zip(*share(work, len(rows), rows, CHUNK)))
    return gx.reshape(x.shape), g_gamma, g_beta
