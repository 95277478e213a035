"""Pooling, as one pass over the image for each place in the window. Arguments and results are (N, C, H, W)."""

from collections.abc import Callable, Iterator

from minigrad.backend import Array, array_module
from minigrad.kernels import elementwise
from minigrad.kernels.windows import Pair, Region, Window, from_hwnc, to_hwnc


def maximum(x: Array, window: Window) -> Array:
    """The largest value in each window. The padding counts as -∞."""
    return _combine(array_module(x).maximum, -float("inf"), x, window.positions(x.shape[2:]), window)


def total(x: Array, positions: Pair, window: Window) -> Array:
    """The sum of each window."""
    return _combine(array_module(x).add, 0, x, positions, window)


def _combine(combine: Callable[..., Array], start: float, x: Array, positions: Pair, window: Window) -> Array:
    x = to_hwnc(x)
    y = elementwise.empty((*positions, *x.shape[2:]), x)

    def work(rows: slice) -> None:
        strip = y[rows]
        strip.fill(start)
        for _, outputs, pixels in window.taps(x.shape[:2], rows, positions[1]):
            combine(strip[outputs], x[pixels], out=strip[outputs])

    elementwise.share(work, len(y), x)
    return from_hwnc(y)


def spread(y: Array, image: Pair, window: Window) -> Array:
    """The reverse of `total`: each value is added to all the pixels of its window."""
    y = to_hwnc(y)

    def parts(rows: slice) -> Iterator[tuple[Region, Array]]:
        return ((pixels, y[rows][outputs]) for _, outputs, pixels in window.taps(image, rows, y.shape[1]))

    return _scatter(parts, y, image, window)


def to_winners(values: Array, x: Array, y: Array, window: Window) -> Array:
    """Add each window's value to the pixel of x that gave its maximum y."""
    values, x, y = to_hwnc(values), to_hwnc(x), to_hwnc(y)

    def parts(rows: slice) -> Iterator[tuple[Region, Array]]:
        return ((pixels, values[rows][outputs] * won) for outputs, pixels, won in _winners(x, y, window, rows))

    return _scatter(parts, values, x.shape[:2], window)


def from_winners(values: Array, x: Array, y: Array, window: Window) -> Array:
    """The reverse of `to_winners`: for each window, the value at the pixel that won it."""
    values, x, y = to_hwnc(values), to_hwnc(x), to_hwnc(y)
    picked = elementwise.zeros(y.shape, values)
    for outputs, pixels, won in _winners(x, y, window, slice(0, len(y))):
        picked[outputs] += values[pixels] * won
    return from_hwnc(picked)


def _winners(x: Array, y: Array, window: Window, rows: slice) -> Iterator[tuple[Region, Region, Array]]:
    """For each place in the window, a mask of the outputs that it won. A tie goes to the first place."""
    unclaimed = array_module(y).ones(y[rows].shape, bool)
    for _, outputs, pixels in window.taps(x.shape[:2], rows, y.shape[1]):
        won = x[pixels] == y[rows][outputs]
        won &= unclaimed[outputs]
        unclaimed[outputs] ^= won
        yield outputs, pixels, won


def _scatter(parts: Callable[[slice], Iterator[tuple[Region, Array]]], y: Array, image: Pair, window: Window) -> Array:
    """An image that is the sum of `parts(rows)`, each some pixels and their values, over all rows of y."""
    shape = (*image, *y.shape[2:])
    tiled = window == Window(window.size, window.size) and image == (
        len(y) * window.size[0],
        y.shape[1] * window.size[1],
    )
    x = elementwise.empty(shape, y) if tiled else elementwise.zeros(shape, y)

    def work(rows: slice) -> None:
        for pixels, values in parts(rows):
            if tiled:  # each pixel is in just one window
                x[pixels] = values
            else:
                x[pixels] += values

    elementwise.share(work, len(y), x, overlap=(window.size[0] - 1) // window.stride[0])
    return from_hwnc(x)
