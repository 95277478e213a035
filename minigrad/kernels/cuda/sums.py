"""Sums over many pixels, such as a bias's gradient. CuPy gives 32 channels to a core, and leaves the others idle."""

import math

from minigrad.backend import Array
from minigrad.kernels import elementwise
from minigrad.kernels.cuda.launch import launch

RUN = 32  # rows that a thread adds up
FEW_ROWS = 1024


def total(x: Array, axes: tuple[int, ...]) -> Array:
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    shape = [x.shape[axis] for axis in kept]
    if not kept or x.size <= FEW_ROWS * math.prod(shape):
        return x.sum(axes)
    rows = x.transpose([axis for axis in elementwise.memory_order(x) if axis in axes] + kept)
    if not rows.flags.c_contiguous:
        return x.sum(axes)
    matrix = rows.reshape(-1, math.prod(shape))
    while len(matrix) > FEW_ROWS:
        folded = elementwise.empty((-(-len(matrix) // RUN), matrix.shape[1]), matrix)
        launch("sums", "fold", folded.size, matrix, folded, matrix.size)
        matrix = folded
    return matrix.sum(axis=0).reshape(shape)
