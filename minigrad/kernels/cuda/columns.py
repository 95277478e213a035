"""im2col in one launch and one product, channels last, for what Winograd does not serve."""

from minigrad.backend import Array
from minigrad.kernels import elementwise
from minigrad.kernels.cuda import blas
from minigrad.kernels.cuda.launch import axes, launch
from minigrad.kernels.windows import Pair, Window, from_hwck, from_hwnc, to_hwck, to_hwnc

POINTWISE = Window((1, 1))  # its columns are the image itself


def output(x: Array, w: Array, b: Array | None, window: Window) -> Array:
    y = blas.matmul(_columns(x, window), _matrix(to_hwck(w)))
    if b is not None:
        y += b
    return from_hwnc(y.reshape(*window.positions(x.shape[2:]), len(x), len(w)))


def input_gradient(gy: Array, w: Array, image: Pair, window: Window) -> Array:
    columns = blas.matmul(_matrix(to_hwnc(gy)), _matrix(to_hwck(w)).swapaxes(1, 2))
    shape = (*image, len(gy), w.shape[1])
    if window == POINTWISE:
        return from_hwnc(columns.reshape(shape))
    gx = elementwise.empty(shape, gy)
    launch("columns", "col2im", gx.size, columns, gx, *shape[2:], *axes(image, window))
    return from_hwnc(gx)


def filter_gradient(x: Array, gy: Array, window: Window) -> Array:
    gw = blas.long_product(_columns(x, window), _matrix(to_hwnc(gy)))
    return from_hwck(gw.reshape(*window.size, x.shape[1], gy.shape[1]))


def gradients(x: Array, w: Array, gy: Array, window: Window) -> tuple[Array, Array]:
    return input_gradient(gy, w, x.shape[2:], window), filter_gradient(x, gy, window)


def _columns(x: Array, window: Window) -> Array:
    """Images (N, C, H, W) to (1, OH·OW·N, kh·kw·C): a row for each window."""
    if window == POINTWISE:
        return _matrix(to_hwnc(x))
    (batch, channels), (rows, across), (kh, kw) = x.shape[:2], window.positions(x.shape[2:]), window.size
    columns = elementwise.empty((1, rows * across * batch, kh * kw * channels), x)
    launch("columns", "im2col", columns.size, to_hwnc(x), columns, batch, channels, *axes(x.shape[2:], window))
    return columns


def _matrix(array: Array) -> Array:
    """A stack of one matrix, with a column for each place on the last axis."""
    return array.reshape(1, -1, array.shape[-1])
