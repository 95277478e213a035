"""Matrix products, cut to the size at which BLAS is quickest.

BLAS copies both matrices into an order of its own before it multiplies them. With few rows, or many small products,
that takes as long as the arithmetic. OpenBLAS on AVX-512 skips the copy for a product of up to a million
multiplications. So there a wide matrix is kept as narrow panels, and each meets a few rows at a time.
"""

from functools import cache

import numpy as np

from minigrad.kernels.cpu import threads

SMALL_PRODUCT = 10**6
WIDTHS = (64, 48, 32)  # whole vector registers, best first
UNCUT, WIDEST = 96, 128  # columns
JOB = 1 << 26  # multiplications that are worth a turn at the GIL
ROWS = 6  # that BLAS takes at once


@cache
def _skips_the_copy() -> bool:
    kernels = {getattr(library, "architecture", None) for library in threads.blas().lib_controllers}
    return bool(kernels & {"SkylakeX", "Cooperlake", "SapphireRapids"})


def width(columns: int) -> int:
    """The width of the panels for a matrix with this many columns."""
    if columns <= UNCUT or not _skips_the_copy():
        return columns
    return next((width for width in WIDTHS if columns % width == 0), columns)


def cut(b: np.ndarray, width: int) -> np.ndarray:
    """A view of (..., K, N) as (..., N / width, K, width)."""
    return b.reshape(*b.shape[:-1], -1, width).swapaxes(-2, -3)


def multiply(a: np.ndarray, panels: np.ndarray, out: np.ndarray) -> None:
    """out (P, M, N) = a (P, M, K) @ b (P, K, N), where `panels` is b, cut. The threads share the P products."""
    if threads.inside_job():
        return _multiply(a, panels, out)
    shares = threads.split(len(a), JOB // (out[0].size * a.shape[2]), threads.count())
    threads.run(lambda some: _multiply(a[some], panels[some], out[some]), shares)


def _multiply(a: np.ndarray, panels: np.ndarray, out: np.ndarray) -> None:
    (count, rows, depth), width = a.shape, panels.shape[3]
    step = SMALL_PRODUCT // (depth * width * ROWS) * ROWS if width <= WIDEST and _skips_the_copy() else 0
    whole = rows - rows % step if 0 < step < rows else 0
    into = cut(out, width)
    if whole:
        by_step = into[:, :, :whole].reshape(count, -1, whole // step, step, width)
        np.matmul(a[:, :whole].reshape(count, 1, -1, step, depth), panels[:, :, None], out=by_step)
    if whole < rows:
        np.matmul(a[:, None, whole:], panels, out=into[:, :, whole:])
