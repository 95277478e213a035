"""im2col, a strip of output rows at a time, so that the copied windows stay in cache and each thread has its own.

It serves what Winograd does not: strides, dilation, 1×1 and large filters, and the first layer's three channels.
The functions have the signatures of `im2col`'s, and `output` may be given a `Finish`.
"""

import math
from functools import partial

import numpy as np
from numpy.lib.stride_tricks import as_strided

from minigrad.kernels import elementwise
from minigrad.kernels.cpu import memory, panels, threads
from minigrad.kernels.cpu.finish import NOTHING, Finish
from minigrad.kernels.windows import Pair, Window, from_hwck, from_hwnc, to_hwck, to_hwnc

FEW_CHANNELS = 8
STRIP = 1 << 18  # elements that a strip reads and writes
WORTH_A_THREAD = 1 << 24  # multiplications
LONG_PRODUCT = 400  # pixels; with fewer, a product spends its time reading the filters


def output(x: np.ndarray, w: np.ndarray, b: np.ndarray | None, window: Window, finish: Finish = NOTHING) -> np.ndarray:
    patches, filters = _patches(x, window), to_hwck(w).reshape(-1, len(w))
    y = memory.empty((*patches.shape[:3], len(w)), x.dtype)

    def work(rows: slice) -> None:
        panels.multiply(_matrix(patches[rows])[None], filters[None, None], y[rows].reshape(1, -1, len(w)))
        if b is not None:
            y[rows] += b
        finish.apply(y, rows)

    threads.run(work, _strips(y.shape, len(filters)))
    return from_hwnc(y)


def input_gradient(gy: np.ndarray, w: np.ndarray, image: Pair, window: Window) -> np.ndarray:
    gy, w = to_hwnc(gy), to_hwck(w)
    shape = (*image, gy.shape[2], w.shape[2])
    if window == Window((1, 1)):
        return output(from_hwnc(gy), from_hwck(w).swapaxes(0, 1), None, window)
    gx = elementwise.zeros(shape, gy)

    def work(filter_row: int, rows: slice) -> None:
        part = memory.scratch("part", (*gy[rows].shape[:3], shape[3]), gy.dtype)
        for (i, j), outputs, pixels in window.taps(image, rows, gy.shape[1]):
            if i == filter_row:
                np.matmul(gy[rows].reshape(-1, gy.shape[3]), w[i, j].T, out=part.reshape(-1, shape[3]))
                gx[pixels] += part[outputs]

    for filter_row in range(window.size[0]):  # within one row of the filter, no two strips write the same pixel
        threads.run(partial(work, filter_row), _strips(gy.shape, shape[3]))
    return from_hwnc(gx)


def filter_gradient(x: np.ndarray, gy: np.ndarray, window: Window) -> np.ndarray:
    patches, gy = _patches(x, window), to_hwnc(gy)
    shape = (math.prod(patches.shape[3:]), gy.shape[3])

    def product(rows: slice) -> np.ndarray:
        return np.matmul(_matrix(patches[rows]).T, gy[rows].reshape(-1, shape[1]), out=memory.empty(shape, x.dtype))

    def work(hand: list[slice]) -> np.ndarray:
        return elementwise.add_up(map(product, hand))

    gw = elementwise.add_up(threads.run(work, threads.deal(_strips(gy.shape, shape[0]))))
    return from_hwck(gw.reshape(*patches.shape[3:], -1))


def gradients(x: np.ndarray, w: np.ndarray, gy: np.ndarray, window: Window) -> tuple[np.ndarray, np.ndarray]:
    return input_gradient(gy, w, x.shape[2:], window), filter_gradient(x, gy, window)


def _patches(x: np.ndarray, window: Window) -> np.ndarray:
    """A view (OH, OW, N, kh, kw, C) of the window at each output position."""
    (n, c, height, width), (top, left) = x.shape, window.pad
    padded = x.transpose(2, 3, 0, 1)
    if top or left:
        # With few channels, pixels that are side by side lie side by side in memory, to be copied in longer runs.
        order = (0, 2, 1, 3) if c < FEW_CHANNELS else None
        padded = elementwise.zeros((height + 2 * top, width + 2 * left, n, c), x, order)
        elementwise.each_chunk(np.copyto, padded[top : top + height, left : left + width], x.transpose(2, 3, 0, 1))
    row, column, image, channel = padded.strides
    (down, across), (gap_down, gap_across) = window.stride, window.dilation
    strides = (row * down, column * across, image, row * gap_down, column * gap_across, channel)
    return as_strided(padded, (*window.positions((height, width)), n, *window.size, c), strides)


def _matrix(patches: np.ndarray) -> np.ndarray:
    """Some rows of `_patches` as a matrix (pixels, kh·kw·C). A plain 1×1 convolution needs no copy."""
    if not patches.flags.c_contiguous:
        copy = memory.scratch("patches", patches.shape, patches.dtype)
        _whole_runs(copy, patches)[:] = _whole_runs(patches, patches)
        patches = copy
    return patches.reshape(math.prod(patches.shape[:3]), -1)


def _whole_runs(array: np.ndarray, patches: np.ndarray) -> np.ndarray:
    """If each row of a window is one run of memory, `array` with such a row as one element, to be copied at once."""
    *_, columns, channels = patches.shape
    if patches.strides[-2:] != (channels * patches.itemsize, patches.itemsize):
        return array
    return array.reshape(*array.shape[:-2], -1).view(f"V{columns * channels * patches.itemsize}")


def _strips(shape: tuple[int, ...], depth: int) -> list[slice]:
    """Strips of an output (OH, OW, N, K), each of whose pixels is a product with `depth` numbers."""
    rows, columns, n, k = shape
    pixels = max(LONG_PRODUCT, STRIP // (depth + k))
    workers = min(threads.count(), 1 + math.prod(shape) * depth // WORTH_A_THREAD)
    return threads.split(rows, -(-pixels // (columns * n)), workers)
