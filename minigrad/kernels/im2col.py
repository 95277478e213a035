"""Convolution the plain way: copy each window into a row of a matrix, and multiply that by the filters.

It serves every shape on both devices, and each fast kernel is tested against it.
Images are x (N, C, H, W) and y (N, K, OH, OW), filters w (K, C, kh, kw).
"""

from collections.abc import Iterator

from minigrad.backend import Array, array_module
from minigrad.kernels.windows import Pair, Window


def output(x: Array, w: Array, b: Array | None, window: Window) -> Array:
    """y[n, k, r, c] = b[k] + Σ w[k, :, i, j] · x[n, :, r·stride + i·dilation - pad, c·stride + j·dilation - pad]"""
    y = array_module(x).tensordot(im2col(x, window), w, ((3, 4, 5), (1, 2, 3)))
    if b is not None:
        y += b
    return y.transpose(2, 3, 0, 1)


def input_gradient(gy: Array, w: Array, image: Pair, window: Window) -> Array:
    """Each output sends its gradient, weighted by the filters, back to the pixels of its window."""
    columns = array_module(gy).tensordot(gy.transpose(2, 3, 0, 1), w, (3, 0))
    return col2im(columns, image, window)


def filter_gradient(x: Array, gy: Array, window: Window) -> Array:
    """The sum of all windows, each weighted by the gradient of its output."""
    return array_module(x).tensordot(gy, im2col(x, window), ((2, 3, 0), (0, 1, 2)))


def gradients(x: Array, w: Array, gy: Array, window: Window) -> tuple[Array, Array]:
    """Both at once, for which a fast kernel may share work."""
    return input_gradient(gy, w, x.shape[2:], window), filter_gradient(x, gy, window)


def im2col(x: Array, window: Window, fill: float = 0) -> Array:
    """(N, C, H, W) to (OH, OW, N, C, kh, kw): the window at each output position. The padding holds `fill`."""
    xp, (top, left) = array_module(x), window.pad
    padded = xp.pad(x.transpose(2, 3, 0, 1), ((top, top), (left, left), (0, 0), (0, 0)), constant_values=fill)
    positions = window.positions(x.shape[2:])
    columns = xp.empty((*positions, *x.shape[:2], *window.size), x.dtype)
    for i, j, pixels in _places(window, positions):
        columns[..., i, j] = padded[pixels]
    return columns


def col2im(columns: Array, image: Pair, window: Window) -> Array:
    """The reverse of `im2col`. A pixel that is in several windows gets their sum."""
    (height, width), (top, left) = image, window.pad
    padded = array_module(columns).zeros((height + 2 * top, width + 2 * left, *columns.shape[2:4]), columns.dtype)
    for i, j, pixels in _places(window, columns.shape[:2]):
        padded[pixels] += columns[..., i, j]
    return padded[top : top + height, left : left + width].transpose(2, 3, 0, 1)


def _places(window: Window, positions: Pair) -> Iterator[tuple[int, int, tuple[slice, slice]]]:
    """Each place (i, j) in the window, with the pixels of the padded image that it visits as the window slides."""
    (down, across), (rows, columns) = window.stride, positions
    for i in range(window.size[0]):
        for j in range(window.size[1]):
            top, left = i * window.dilation[0], j * window.dilation[1]
            yield i, j, (slice(top, top + rows * down, down), slice(left, left + columns * across, across))
