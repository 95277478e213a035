"""Pooling, as passes over strips of the image, a place of the window at a time. Images are (N, C, H, W)."""

from collections.abc import Callable, Iterator

import numpy as np

from minigrad.backend import Array
from minigrad.kernels import elementwise
from minigrad.kernels.windows import Pair, Region, Window, from_hwnc, to_hwnc

Part = tuple[Region, Array]  # some pixels, and what to add to them


def max_pool(x: Array, window: Window) -> Array:
    return _combine(np.maximum, -float("inf"), x, window)


def sum_pool(x: Array, window: Window) -> Array:
    return _combine(np.add, 0, x, window)


def _combine(combine: Callable[..., Array], start: float, x: Array, window: Window) -> Array:
    """Down the window first, along whole rows, and then across it: kh + kw passes in place of kh · kw."""
    positions, x = window.positions(x.shape[2:]), to_hwnc(x)
    y = elementwise.empty((*positions, *x.shape[2:]), x)
    down = Window(*[(pair[0], plain[1]) for pair, plain in zip(window, Window((1, 1)))])
    across = Window(*[(plain[0], pair[1]) for pair, plain in zip(window, Window((1, 1)))])

    def slide(window: Window, image: Array, rows: slice, out: Array) -> None:
        places = window.taps(image.shape[:2], rows, out.shape[1])
        taps = sorted([(out[outputs], image[pixels]) for _, outputs, pixels in places], key=lambda tap: -tap[0].size)
        if len(taps) > 1 and taps[1][0].size == out.size:  # two places that reach every output
            combine(taps.pop(0)[1], taps.pop(0)[1], out=out)
        else:
            out.fill(start)
        for outputs, pixels in taps:
            combine(outputs, pixels, out=outputs)

    def work(rows: slice) -> None:
        strip = elementwise.empty((len(y[rows]), *x.shape[1:]), x)
        slide(down, x, rows, strip)
        slide(across, strip, slice(0, len(strip)), y[rows])

    elementwise.share(work, len(y), x)
    return from_hwnc(y)


def upsample(y: Array, image: Pair, window: Window) -> Array:
    y = to_hwnc(y)
    if _side_by_side(window):
        return _fill_tiles(lambda rows, out: np.copyto(out, y[rows, None, :, None]), y, image, window)

    def parts(rows: slice) -> Iterator[Part]:
        return ((pixels, y[rows][outputs]) for _, outputs, pixels in window.taps(image, rows, y.shape[1]))

    return _scatter(parts, y, image, window)


def max_pool_gradient(gy: Array, x: Array, y: Array, window: Window) -> Array:
    gy, x, y = to_hwnc(gy), to_hwnc(x), to_hwnc(y)

    def fill(rows: slice, out: Array) -> None:
        won = _as_tiles(x, y, window)[rows] == y[rows, None, :, None]
        claimed = won[:, 0, :, 0].copy()
        for i, j in list(np.ndindex(window.size))[1:]:
            np.greater(won[:, i, :, j], claimed, out=won[:, i, :, j])  # a tie goes to the first place
            claimed |= won[:, i, :, j]
        np.multiply(gy[rows, None, :, None], won, out=out)

    def parts(rows: slice) -> Iterator[Part]:
        return ((pixels, gy[rows][outputs] * won) for outputs, pixels, won in _argmax_masks(x, y, window, rows))

    if _side_by_side(window):
        return _fill_tiles(fill, gy, x.shape[:2], window)
    return _scatter(parts, gy, x.shape[:2], window)


def _argmax_masks(x: Array, y: Array, window: Window, rows: slice) -> Iterator[tuple[Region, Region, Array]]:
    """For each place in the window, a mask of the outputs that it won. A tie goes to the first place."""
    unclaimed = np.ones(y[rows].shape, bool)
    for _, outputs, pixels in window.taps(x.shape[:2], rows, y.shape[1]):
        won = x[pixels] == y[rows][outputs]
        won &= unclaimed[outputs]
        unclaimed[outputs] ^= won
        yield outputs, pixels, won


def _scatter(parts: Callable[[slice], Iterator[Part]], y: Array, image: Pair, window: Window) -> Array:
    """An image that is the sum of `parts(rows)` over all rows of y."""
    x = elementwise.zeros((*image, *y.shape[2:]), y)

    def work(rows: slice) -> None:
        for pixels, values in parts(rows):
            x[pixels] += values

    elementwise.share(work, len(y), x, 2 * elementwise.PIECE, overlap=(window.size[0] - 1) // window.stride[0])
    return from_hwnc(x)


def _side_by_side(window: Window) -> bool:
    """Whether the windows lie side by side. Then no pixel is in two, and all places can be written in one pass."""
    return window == Window(window.size, window.size)


def _as_tiles(x: Array, y: Array, window: Window) -> Array:
    """A view (rows, kh, columns, kw, N, C) of the window of x for each output in y."""
    (rows, columns, *rest), (height, width) = y.shape, window.size
    return x[: rows * height, : columns * width].reshape(rows, height, columns, width, *rest)


def _fill_tiles(fill: Callable[[slice, Array], None], y: Array, image: Pair, window: Window) -> Array:
    """An image whose windows, for some rows of y at a time, are written by `fill(rows, windows)`."""
    x = elementwise.empty((*image, *y.shape[2:]), y)
    x[len(y) * window.size[0] :] = x[:, y.shape[1] * window.size[1] :] = 0  # the rim that no window reaches
    elementwise.share(lambda rows: fill(rows, _as_tiles(x, y, window)[rows]), len(y), x)
    return from_hwnc(x)
