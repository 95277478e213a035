"""Passes that treat each channel of (N, C) or (N, C, H, W) on its own: the pieces of batch normalisation."""

import math

import numpy as np

from minigrad.backend import Array
from minigrad.kernels import elementwise
from minigrad.kernels.cpu import sums
from minigrad.kernels.windows import channels_last

ROW = 2048  # elements; NumPy is quick along rows of about this length, and slow along a few channels
FAR_FROM_ZERO = 4  # standard deviations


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

    elementwise.share(work, len(rows), x)
    return y


def dot(a: Array, b: Array) -> Array:
    left, right = _rows(a), _rows(b)
    return _by_channel(elementwise.share(lambda part: _column_dots(left[part], right[part]), len(left), a), a)


def moments(x: Array) -> tuple[Array, Array]:
    """E[x²] - E[x]² saves a pass. It would lose a small variance to rounding, so such channels are done again."""
    count = x.size // x.shape[1]
    pixels = _rows(x).reshape(count, -1)
    mean = sums.total(pixels, (0,)) / count
    variance = dot(pixels, pixels) / count - mean * mean
    if (again := ~(mean * mean < FAR_FROM_ZERO**2 * variance)).any():
        deviation = pixels[:, again] - mean[again]
        variance[again] = dot(deviation, deviation) / count
    return mean, variance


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
