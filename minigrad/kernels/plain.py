"""Pooling, sums and the pieces of batch normalisation, the plain way: for every shape, on both devices.

Each fast kernel is tested against these. Images are (N, C, H, W).
"""

import math
from collections.abc import Callable
from typing import Any

from minigrad.backend import Array, array_module
from minigrad.kernels.im2col import col2im, im2col
from minigrad.kernels.windows import Pair, Window, from_hwnc


def max_pool(x: Array, window: Window) -> Array:
    """The largest value in each window. The padding counts as -∞."""
    return from_hwnc(im2col(x, window, -math.inf).max(axis=(4, 5)))


def max_pool_gradient(gy: Array, x: Array, y: Array, window: Window) -> Array:
    """Add each window's gradient to the pixel of x that gave its maximum y."""
    return col2im(_is_argmax(x, y, window) * _per_window(gy), x.shape[2:], window)


def take_at_argmax(values: Array, x: Array, y: Array, window: Window) -> Array:
    """The reverse of `max_pool_gradient`: for each window, the value at the pixel of x that gave its maximum y."""
    return from_hwnc((im2col(values, window) * _is_argmax(x, y, window)).sum(axis=(4, 5)))


def _is_argmax(x: Array, y: Array, window: Window) -> Array:
    """A mask (OH, OW, N, C, kh, kw) of the first pixel in each window that equals its maximum."""
    ties = im2col(x, window, math.nan) == _per_window(y)
    return ties & (ties.reshape(*ties.shape[:4], math.prod(window.size)).cumsum(axis=4).reshape(ties.shape) == 1)


def sum_pool(x: Array, window: Window) -> Array:
    """The sum of each window."""
    return from_hwnc(im2col(x, window).sum(axis=(4, 5)))


def upsample(y: Array, image: Pair, window: Window) -> Array:
    """The reverse of `sum_pool`: each value is added to all the pixels of its window."""
    y = _per_window(y)
    return col2im(array_module(y).broadcast_to(y, (*y.shape[:4], *window.size)), image, window)


def _per_window(y: Array) -> Array:
    return y.transpose(2, 3, 0, 1)[..., None, None]


def evaluate(formula: Callable[..., Any], *values: Any) -> Any:
    return formula(*values)


def total(x: Array, axes: tuple[int, ...]) -> Array:
    return x.sum(axes)


def affine(x: Array, scale: Array, shift: Array | None = None, *second: Array) -> Array:
    """x · scale + shift + x2 · scale2, where the scales and the shift (C,) have one number a channel."""
    y = x * _per_channel(scale, x)
    y = y if shift is None else y + _per_channel(shift, x)
    return y + affine(*second) if second else y


def dot(a: Array, b: Array) -> Array:
    """Σ a · b over each channel, as (C,)."""
    return (a * b).sum((0, *range(2, a.ndim)))


def moments(x: Array) -> tuple[Array, Array]:
    """The mean and the variance (C,) of each channel."""
    axes = (0, *range(2, x.ndim))
    mean = x.mean(axes)
    return mean, ((x - _per_channel(mean, x)) ** 2).mean(axes)


def _per_channel(values: Array, x: Array) -> Array:
    return values.reshape(len(values), *[1] * (x.ndim - 2))
