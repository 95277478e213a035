"""Steps on the last axis of an array, which a transformer's kernels and their gradients share."""

import numpy as np

from minigrad.kernels.cpu import memory


def by_token(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """An array (..., heads, L, D) in which a token's heads lie side by side, so that joining them needs no copy."""
    *leading, heads, length, depth = shape
    return memory.empty((*leading, length, heads, depth), dtype).swapaxes(-2, -3)


def standardised(rows: np.ndarray, eps: float, out: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """(x - mean) / σ for each row, and 1 / σ."""
    np.subtract(rows, row_sums(rows) / rows.shape[1], out=out)
    inverse_sigma = (row_dots(out, out) / rows.shape[1] + eps) ** -0.5
    out *= inverse_sigma
    return out, inverse_sigma


# With under 500 results, `@` and `vecdot` keep the GIL. These two do not.


def row_sums(x: np.ndarray) -> np.ndarray:
    return np.dot(x.reshape(-1, x.shape[-1]), np.ones(x.shape[-1], x.dtype)).reshape(*x.shape[:-1], 1)


def row_dots(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.einsum("...i,...i->...", a, b)[..., None]
