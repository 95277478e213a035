"""Pooling, as one pass over the image for each place in the window. Arguments and results are (N, C, H, W)."""

from collections.abc import Callable, Iterator

from minigrad.backend import Array, array_module
from minigrad.kernels import elementwise
from minigrad.kernels.windows import Pair, Region, Window, from_hwnc, to_hwnc

Part = tuple[Region, Array, Array | None]  # some pixels, their values, and a mask of those that count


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
        strip, taps = y[rows], list(window.taps(x.shape[:2], rows, positions[1]))
        if window.pad == (0, 0) and len(taps) > 1:  # with no padding, the first two places reach every output
            combine(x[taps.pop(0)[2]], x[taps.pop(0)[2]], out=strip)
        else:
            strip.fill(start)
        for _, outputs, pixels in taps:
            combine(strip[outputs], x[pixels], out=strip[outputs])

    elementwise.share(work, len(y), x)
    return from_hwnc(y)


def spread(y: Array, image: Pair, window: Window) -> Array:
    """The reverse of `total`: each value is added to all the pixels of its window."""
    y = to_hwnc(y)
    if window == Window(window.size, window.size) and image == (len(y) * window.size[0], y.shape[1] * window.size[1]):
        blocks = (len(y), window.size[0], y.shape[1], window.size[1], *y.shape[2:])
        repeated = array_module(y).broadcast_to(y[:, None, :, None], blocks)
        return from_hwnc(elementwise.copy(repeated, range(6)).reshape(*image, *y.shape[2:]))

    def parts(rows: slice) -> Iterator[Part]:
        return ((pixels, y[rows][outputs], None) for _, outputs, pixels in window.taps(image, rows, y.shape[1]))

    return _scatter(parts, y, image, window)


def to_winners(values: Array, x: Array, y: Array, window: Window) -> Array:
    """Add each window's value to the pixel of x that gave its maximum y."""
    values, x, y = to_hwnc(values), to_hwnc(x), to_hwnc(y)

    def parts(rows: slice) -> Iterator[Part]:
        return ((pixels, values[rows][outputs], won) for outputs, pixels, won in _winners(x, y, window, rows))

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


def _scatter(parts: Callable[[slice], Iterator[Part]], y: Array, image: Pair, window: Window) -> Array:
    """An image that is the sum of `parts(rows)` over all rows of y."""
    xp, shape = array_module(y), (*image, *y.shape[2:])
    tiled = window == Window(window.size, window.size)  # then no pixel is in two windows, and there is nothing to add
    x = elementwise.empty(shape, y) if tiled else elementwise.zeros(shape, y)
    if tiled:
        x[len(y) * window.size[0] :] = x[:, y.shape[1] * window.size[1] :] = 0  # the rim that no window reaches

    def work(rows: slice) -> None:
        for pixels, values, mask in parts(rows):
            if not tiled:
                x[pixels] += values if mask is None else values * mask
            elif mask is None:
                x[pixels] = values
            else:
                xp.multiply(values, mask, out=x[pixels])

    elementwise.share(work, len(y), x, overlap=(window.size[0] - 1) // window.stride[0])
    return from_hwnc(x)
