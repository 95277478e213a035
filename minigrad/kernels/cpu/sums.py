"""Sums of large arrays. NumPy pays for each run along an axis, so a sum with many short runs goes to BLAS instead."""

import math

import numpy as np

from minigrad.backend import Array
from minigrad.kernels.cpu.threads import without_blas_threads
from minigrad.kernels.elementwise import SHORT_AXIS, memory_order, share

FEW_SUMS = 1 << 12


def total(x: Array, axes: tuple[int, ...]) -> Array:
    """The sum over these axes. Over the slowest or the fastest axes of a large array, it is a product with ones."""
    summed, kept = [axis for axis in memory_order(x) if axis in axes], [a for a in range(x.ndim) if a not in axes]
    shape = [x.shape[axis] for axis in kept]
    outputs = math.prod(shape)
    if outputs <= FEW_SUMS and (slow := x.transpose(summed + kept)).flags.c_contiguous:
        matrix = slow.reshape(-1, math.gcd(x.size, 1024) if outputs == 1 else outputs)
        parts = share(lambda rows: _column_sums(matrix[rows]), len(matrix), x)
        return np.reshape(parts, (-1, *shape)).sum(axis=0)
    if x.size // outputs <= SHORT_AXIS and (fast := x.transpose(kept + summed)).flags.c_contiguous:
        matrix = fast.reshape(outputs, -1)
        return np.concatenate(share(lambda rows: _column_sums(matrix[rows].T), outputs, x)).reshape(shape)
    return x.sum(axes)


@without_blas_threads
def _column_sums(matrix: np.ndarray) -> np.ndarray:
    """With so few results `@` would keep the GIL, which `dot` never does."""
    return np.dot(np.ones(len(matrix), matrix.dtype), matrix) if matrix.shape[1] > 1 else matrix.sum(axis=0)
