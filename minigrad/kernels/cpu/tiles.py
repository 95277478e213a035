"""Winograd's transforms of image tiles. Each is two matrix products on strided views: no gather, no padded copy.

Images are (H, W, N, C). A tile covers m×m outputs and reads a×a inputs, where a = m + 2.
"""

from typing import NamedTuple

import numpy as np

from minigrad.kernels.cpu import memory, threads

RUN = 1 << 18  # elements that one transform works on: more would leave the cache, fewer would queue for the GIL


class Run(NamedTuple):
    """A rectangle of tiles: the first output pixel that it covers, and how many tiles it has down and across."""

    top: int
    left: int
    down: int
    across: int

    def pixels(self, m: int) -> tuple[slice, slice]:
        return slice(self.top, self.top + self.down * m), slice(self.left, self.left + self.across * m)


def runs(size: tuple[int, int], m: int, depth: int, at_least: int) -> list[Run]:
    """Runs that cover an output of this size, each of whose pixels holds `depth` numbers.

    A row of tiles that may reach over the top or the bottom edge is a run of its own.
    """
    rows, columns = -(-size[0] // m), -(-size[1] // m)
    most, inner = RUN // (depth * m * (m + 2)), max(0, (size[0] - 2) // m - 1)
    bands = [(part.start + 1, part.stop - part.start) for part in threads.split(inner, most // columns, at_least)]
    bands = [(0, 1), *bands, *[(row, 1) for row in range(inner + 1, rows)]]
    across = threads.split(columns, most, -(-at_least // rows))
    return [Run(row * m, part.start * m, down, part.stop - part.start) for row, down in bands for part in across]


def spread(x: np.ndarray, t: np.ndarray, m: int, pad: tuple[int, int], run: Run, out: np.ndarray) -> None:
    """out[:, :, i, j] = t · d · tᵀ for each tile d of the run, with t (a, k) and out (a, a, down, across, N·C).

    A tile is the k×k pixels from `pad` above and left of its first output. What lies outside the image counts as 0.
    """
    (a, k), depth = t.shape, out.shape[4]
    top, left, span = run.top - pad[0], run.left - pad[1], (run.across - 1) * m + k
    y0, y1, x0, x1 = max(top, 0), min(top + k, len(x)), max(left, 0), min(left + span, x.shape[1])
    half = memory.scratch("half", (run.down, a, span, depth), x.dtype)
    if x1 - x0 < span:
        half[:, :, : x0 - left] = half[:, :, x1 - left :] = 0
    item = x.itemsize  # x is contiguous, but NumPy lets an axis of length 1 have any stride, so they are worked out
    row, column = x.shape[1] * depth * item, depth * item
    shape, start = (run.down, y1 - y0, (x1 - x0) * depth), y0 * row + x0 * column
    bands = np.ndarray(shape, x.dtype, x, start, (m * row, row, item))
    inside = half[:, :, x0 - left : x1 - left].reshape(run.down, a, -1)
    np.matmul(t[:, y0 - top : y1 - top], bands, out=inside)  # down the columns
    band, row, column, item = half.strides
    overlapping = np.ndarray(
        (run.down, a, run.across, k, depth), x.dtype, half, 0, (band, row, m * column, column, item)
    )
    np.matmul(t, overlapping, out=out.transpose(2, 0, 3, 1, 4))  # along the rows


def collect(products: np.ndarray, t: np.ndarray, run: Run, y: np.ndarray) -> None:
    """Write t · p · tᵀ into y for each tile p of products (a, a, down, across, N·K), with t (m, a).

    What hangs over the edge of y is dropped.
    """
    (m, a), depth = t.shape, products.shape[4]
    into = y[run.pixels(m)]
    half = memory.scratch("half", (run.down, a, run.across, m, depth), y.dtype)
    np.matmul(t, products.transpose(2, 0, 3, 1, 4), out=half)  # along the rows
    rows, inside = len(into) // run.down, half.reshape(run.down, a, -1)[:, :, : into.shape[1] * depth]
    np.matmul(t[:rows], inside, out=into.reshape(run.down, rows, -1))  # down the columns
