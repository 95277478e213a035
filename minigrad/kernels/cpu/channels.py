"""Passes that treat each channel of (N, C) or (N, C, H, W) on its own: the pieces of batch normalisation."""

import math

import numpy as np

from minigrad.backend import Array
from minigrad.kernels import elementwise
from minigrad.kernels.cpu import sums
from minigrad.kernels.windows import channels_last

ROW = 2048  # elements; NumPy is quick along rows of about this length, and slow along a few channels
PART = 2 * elementwise.CHUNK


def affine(
    x: Array, scale: Array, shift: Array | None = None, x2: Array | None = None, scale2: Array | None = None
) -> Array:
    y = elementwise.empty(x.shape, x, channels_last(x))
    rows, into, rows2 = _rows(x), _rows(y), None if x2 is None else _rows(x2)
    scale = _along(rows, scale)
    shift, scale2 = (None if values is None else _along(rows, values) for values in (shift, scale2))

    def work(part: slice) -> None:
        out = np.multiply(rows[part], scale, out=into[part])
        if shift is not None:
            out += shift
        if rows2 is not None:
            out += rows2[part] * scale2

    elementwise.share(work, len(rows), x, PART)
    return y


def dot(a: Array, b: Array) -> Array:
    left, right = _rows(a), _rows(b)
    return _by_channel(elementwise.share(lambda part: _column_dots(left[part], right[part]), len(left), a), a)


def moments(x: Array) -> tuple[Array, Array]:
    """In one pass over memory: the variance is that within the parts, plus that between their means."""
    pixels = _rows(x).reshape(-1, x.shape[1])

    def work(some: slice) -> tuple[int, Array, Array]:
        part = pixels[some]
        mean = sums.total(part, (0,)) / len(part)
        deviation = part - mean  # E[x²] - E[x]² would save this, but lose a small variance to rounding
        return len(part), mean, dot(deviation, deviation)

    counts, means, squares = (np.array(column, x.dtype) for column in zip(*elementwise.share(work, len(pixels), x)))
    mean = counts / len(pixels) @ means
    return mean, (squares.sum(axis=0) + counts @ (means - mean) ** 2) / len(pixels)


def _column_dots(a: Array, b: Array) -> Array:
    return np.einsum("ij,ij->j", a, b)


def _by_channel(rows: list[Array], x: Array) -> Array:
    return elementwise.add_up(rows).reshape(-1, x.shape[1]).sum(axis=0)


def _rows(x: Array) -> Array:
    """x as a matrix, each of whose rows holds some whole pixels."""
    pixels = math.gcd(x.size // x.shape[1], 1 << (ROW // x.shape[1]).bit_length())
    return elementwise.contiguous(x.transpose(channels_last(x))).reshape(-1, pixels * x.shape[1])


def _along(rows: Array, values: Array) -> Array:
    """One value a channel, repeated to the length of these rows."""
    return np.tile(values, rows.shape[1] // len(values))
