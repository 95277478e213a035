"""Winograd's F(4×4, 3×3), as `cpu.winograd` explains it: transform, multiply at each of 36 points, and go back.

The transformed tiles take 2.25 times the memory of their image, so none are kept from the forward pass.
"""

from typing import Any

from minigrad.backend import Array
from minigrad.kernels import elementwise
from minigrad.kernels.cuda import blas
from minigrad.kernels.cuda.launch import axes, launch
from minigrad.kernels.tiles import full_padding
from minigrad.kernels.windows import Pair, Window, from_hwck, from_hwnc, to_hwck, to_hwnc


def output(x: Array, w: Array, b: Array | None, window: Window) -> Array:
    size = window.positions(x.shape[2:])
    products = blas.matmul(_spread("spread_inputs", x, window.pad, size), _spread_filters(w, turn=False))
    return _collect(products, b, size, len(x))


def input_gradient(gy: Array, w: Array, image: Pair, window: Window) -> Array:
    return _input_gradient(_spread("spread_inputs", gy, full_padding(window), image), w, image, len(gy))


def filter_gradient(x: Array, gy: Array, window: Window) -> Array:
    return gradients(x, None, gy, window)[1]


def gradients(x: Array, w: Array | None, gy: Array, window: Window) -> tuple[Any, Array]:
    """The gradients of the input (if `w` is given) and of the filters, which share the transform of gy."""
    image = x.shape[2:]
    v = _spread("spread_inputs", gy, full_padding(window), image)
    points = blas.long_product(_spread("spread_outputs", x, (0, 0), image), v)
    gw = elementwise.empty((3, 3, *points.shape[1:]), x)
    launch("winograd", "collect_filters", gw.size // 9, points, gw)
    return None if w is None else _input_gradient(v, w, image, len(x)), from_hwck(gw)


def _input_gradient(v: Array, w: Array, image: Pair, batch: int) -> Array:
    return _collect(blas.matmul(v, _spread_filters(w, turn=True).swapaxes(1, 2)), None, image, batch)


def _tiling(image: Pair, pad: Pair, size: Pair) -> list[tuple[int, ...]]:
    """Tiles are windows at a stride of 4: as many as it takes to cover an output of this size."""
    return axes(image, Window((6, 6), (4, 4), pad), (-(-size[0] // 4), -(-size[1] // 4)))


def _spread(kernel: str, x: Array, pad: Pair, size: Pair) -> Array:
    """Images (N, C, H, W) to points (36, tiles·N, C)."""
    (batch, channels), (down, across) = x.shape[:2], _tiling(x.shape[2:], pad, size)
    points = elementwise.empty((36, down[1] * across[1] * batch, channels), x)
    launch("winograd", kernel, points.size // 36, to_hwnc(x), points, batch * channels, down, across)
    return points


def _spread_filters(w: Array, turn: bool) -> Array:
    """Filters (K, C, 3, 3) to points (36, C, K)."""
    points = elementwise.empty((36, w.shape[1], len(w)), w)
    launch("winograd", "spread_filters", w.size // 9, to_hwck(w), points, turn)
    return points


def _collect(points: Array, b: Array | None, size: Pair, batch: int) -> Array:
    """Points (36, tiles·N, K) to images (N, K, *size)."""
    channels, bias = points.shape[2], None if b is None else elementwise.contiguous(b)
    y, tiling = elementwise.empty((*size, batch, channels), points), _tiling(size, (0, 0), size)
    launch("winograd", "collect_outputs", points.size // 36, points, bias, y, channels, batch * channels, *tiling)
    return from_hwnc(y)
