"""The geometry that convolution and pooling share, and the order in which images and filters lie in memory.

Users see images as (N, C, H, W) and filters as (K, C, kh, kw). In memory they are (H, W, N, C) and (kh, kw, C, K):
a row of the whole batch is then one long vector, and all its pixels together are a matrix with a column a channel.
"""

import operator
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from minigrad.backend import Array
from minigrad.kernels.elementwise import contiguous

Pair = tuple[int, int]
Region = tuple[slice, slice]


def pair(value: int | Pair) -> Pair:
    """One number for both axes, or (rows, columns)."""
    rows, columns = value if isinstance(value, tuple | list) else (value, value)
    return operator.index(rows), operator.index(columns)


class Window(NamedTuple):
    """A window that slides over an image. Each field is (rows, columns)."""

    size: Pair
    stride: Pair = (1, 1)
    pad: Pair = (0, 0)
    dilation: Pair = (1, 1)

    @lru_cache(4096)  # noqa: B019 (it keeps nothing alive but a few numbers)
    def positions(self, image: Pair) -> Pair:
        """The output's size: (image + 2·pad - reach) // stride + 1, where reach = dilation·(size - 1) + 1."""
        if min(*self.size, *self.stride, *self.dilation) < 1 or min(self.pad) < 0:
            raise ValueError(f"sizes, strides and dilations must be positive, and padding not negative: {self}")
        rows, columns = ((n + 2 * p - d * (k - 1) - 1) // s + 1 for n, k, s, p, d in zip(image, *self))
        if min(rows, columns, *image) < 1:
            raise ValueError(f"{self} does not fit in an image of {image[0]}×{image[1]}")
        return rows, columns

    def taps(self, image: Pair, rows: slice, columns: int) -> Iterator[tuple[Pair, Region, Region]]:
        """For each place (i, j) in the window: the outputs, among `rows`, whose (i, j) is in the image, and its pixels.

        Outputs are counted from `rows.start`. Leaving out what falls in the padding saves a padded copy.
        """
        across = [self._overlap(1, j, image[1], slice(0, columns)) for j in range(self.size[1])]
        for i in range(self.size[0]):
            down = self._overlap(0, i, image[0], rows)
            for j, sideways in enumerate(across):
                if down and sideways:
                    yield (i, j), (down[0], sideways[0]), (down[1], sideways[1])

    def _overlap(self, axis: int, tap: int, length: int, outputs: slice) -> Region | None:
        stride, offset = self.stride[axis], tap * self.dilation[axis] - self.pad[axis]  # pixel = output·stride + offset
        first, stop = max(outputs.start, -(offset // stride)), min(outputs.stop, (length - 1 - offset) // stride + 1)
        if first >= stop:
            return None
        pixels = slice(first * stride + offset, (stop - 1) * stride + offset + 1, stride)
        return slice(first - outputs.start, stop - outputs.start), pixels


def to_hwnc(images: Array) -> Array:
    """(N, C, H, W) to a contiguous (H, W, N, C). This is a view for anything that a kernel has made."""
    return contiguous(images.transpose(2, 3, 0, 1))


def from_hwnc(images: Array) -> Array:
    return images.transpose(2, 3, 0, 1)


def to_hwck(filters: Array) -> Array:
    """(K, C, kh, kw) to a contiguous (kh, kw, C, K). This is a view for a layer's filters."""
    return contiguous(filters.transpose(2, 3, 1, 0))


def from_hwck(filters: Array) -> Array:
    return filters.transpose(3, 2, 0, 1)


def channels_last(x: Array) -> tuple[int, ...]:
    """The order in memory of the axes of (N, C, ...), however many there are."""
    return (*range(2, x.ndim), 0, 1)
