"""Winograd's transforms of image tiles. Each is two matrix products on strided views: no gather, no padded copy.

Images are (H, W, N, C). A tile covers m×m outputs and reads a×a inputs, where a = m + 2.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from minigrad.kernels import memory, threads

POINTS = (0, 1, -1, 0.5, -2, 2, -0.5)  # small and well spread, which keeps rounding errors low
RUN = 1 << 18  # elements that one transform works on: more would leave the cache, fewer would queue for the GIL


class Transforms(NamedTuple):
    """F(m, 3): m outputs of a 3-tap filter g over inputs d are Aᵀ[(G g) ⊙ (Bᵀ d)], with only a multiplications."""

    A: np.ndarray  # (a, m)
    B: np.ndarray  # (a, a)
    GG: np.ndarray  # (a·a, 9): G along both axes of a flattened 3×3 filter


@cache
def transforms(m: int, dtype: np.dtype) -> Transforms:
    """Convolving is multiplying polynomials: evaluate both at a points (A, G), multiply, and interpolate (B)."""

    def evaluation(terms: int) -> np.ndarray:
        at_infinity = np.eye(terms)[-1]  # the leading coefficient serves as the last point
        return np.vstack([np.vander(POINTS[: m + 1], terms, increasing=True), at_infinity])

    matrices = evaluation(m), np.linalg.inv(evaluation(m + 2)), np.kron(evaluation(3), evaluation(3))
    return Transforms(*[matrix.astype(dtype) for matrix in matrices])


class Run(NamedTuple):
    """Tiles that stand side by side, by the first output pixel that they cover."""

    top: int
    left: int
    tiles: int


def runs(size: tuple[int, int], m: int, depth: int) -> list[Run]:
    """Runs that cover an output of this size, each of whose pixels holds `depth` numbers."""
    across = threads.split(-(-size[1] // m), RUN // (depth * m * (m + 2)))
    return [Run(top, part.start * m, part.stop - part.start) for top in range(0, size[0], m) for part in across]


def spread(x: np.ndarray, t: np.ndarray, m: int, pad: tuple[int, int], run: Run, out: np.ndarray) -> None:
    """out[:, :, i] = t · d · tᵀ for each tile d of the run, with t (a, k) and out (a, a, tiles, N·C).

    A tile is the k×k pixels from `pad` above and left of its first output. What lies outside the image counts as 0.
    """
    (a, k), depth = t.shape, out.shape[3]
    top, left, span = run.top - pad[0], run.left - pad[1], (run.tiles - 1) * m + k
    y0, y1, x0, x1 = max(top, 0), min(top + k, len(x)), max(left, 0), min(left + span, x.shape[1])
    half = memory.scratch("half", (a, span, depth), x.dtype)
    if x1 - x0 < span:
        half[:, : x0 - left] = half[:, x1 - left :] = 0
    inside = half[:, x0 - left : x1 - left].reshape(a, -1)
    np.matmul(t[:, y0 - top : y1 - top], x[y0:y1, x0:x1].reshape(y1 - y0, -1), out=inside)  # down the columns
    row, column, item = half.strides
    overlapping = np.ndarray((a, run.tiles, k, depth), x.dtype, half, 0, (row, m * column, column, item))
    np.matmul(t, overlapping, out=out.swapaxes(1, 2))  # along the rows


def collect(products: np.ndarray, t: np.ndarray, run: Run, y: np.ndarray) -> None:
    """Write t · p · tᵀ into y for each tile p of products (a, a, tiles, N·K), with t (m, a). Overhang is dropped."""
    (m, a), depth = t.shape, products.shape[3]
    into = y[run.top : run.top + m, run.left : run.left + run.tiles * m]
    half = memory.scratch("half", (a, run.tiles, m, depth), y.dtype)
    np.matmul(t, products.swapaxes(1, 2), out=half)  # along the rows
    rows, columns = into.shape[:2]
    np.matmul(t[:rows], half.reshape(a, -1)[:, : columns * depth], out=into.reshape(rows, -1))  # down the columns
