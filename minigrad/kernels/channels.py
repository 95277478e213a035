"""Passes that treat each channel of (N, C) or (N, C, H, W) on its own: the two halves of batch normalisation."""

import math

from minigrad.backend import Array, array_module
from minigrad.kernels import elementwise, sums

ROW = 2048  # elements; NumPy is quick along rows of about this length, and slow along a few channels


def affine(x: Array, scale: Array, shift: Array | None) -> Array:
    """x · scale + shift, with one number of each (C,) a channel."""
    xp, (rows, repeats) = array_module(x), _rows(x)
    y = elementwise.empty(x.shape, x, _order(x))
    into, scale = y.transpose(_order(x)).reshape(rows.shape), xp.tile(scale, repeats)
    shift = None if shift is None else xp.tile(shift, repeats)

    def work(part: slice) -> None:
        xp.multiply(rows[part], scale, out=into[part])
        if shift is not None:
            into[part] += shift

    elementwise.share(work, len(rows), x, 2 * elementwise.CHUNK)
    return y


def moments(x: Array) -> tuple[Array, Array]:
    """The mean and the variance (C,) of each channel."""
    xp, (rows, repeats), count = array_module(x), _rows(x), x.size // x.shape[1]
    mean = sums.total(rows.reshape(count, -1), (0,)) / count
    centre = xp.tile(mean, repeats)

    def squares(part: slice) -> Array:
        deviation = rows[part] - centre  # E[x²] - E[x]² would save a pass, but lose a small variance to rounding
        deviation *= deviation
        return deviation.sum(axis=0)

    totals = sums.add_up(elementwise.share(squares, len(rows), x, 2 * elementwise.CHUNK))
    return mean, totals.reshape(repeats, -1).sum(axis=0) / count


def _order(x: Array) -> tuple[int, ...]:
    return (*range(2, x.ndim), 0, 1)


def _rows(x: Array) -> tuple[Array, int]:
    """x as a matrix, and how many pixels each of its rows holds."""
    pixels = x.size // x.shape[1]
    repeats = math.gcd(pixels, 1 << (ROW // x.shape[1]).bit_length())
    return elementwise.contiguous(x.transpose(_order(x))).reshape(-1, repeats * x.shape[1]), repeats
