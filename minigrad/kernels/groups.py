"""Convolution in groups, on both devices: each group of filters sees only its own share of the channels.

The filters are w (K, C / groups, kh, kw). They are too thin for im2col to pay, so each place in the window is applied
straight to the pixels that it visits. The methods have the signatures of `im2col`'s.
"""

from typing import NamedTuple

from minigrad.backend import Array, array_module
from minigrad.kernels import elementwise
from minigrad.kernels.windows import Pair, Window, from_hwck, from_hwnc, to_hwck, to_hwnc


class Grouped(NamedTuple):
    groups: int

    def output(self, x: Array, w: Array, b: Array | None, window: Window) -> Array:
        image, x, taps = x.shape[2:], to_hwnc(x), self.taps(w)
        y = elementwise.zeros((*window.positions(image), x.shape[2], len(w)), x)

        def work(rows: slice) -> None:
            strip = y[rows]
            for place, outputs, pixels in window.taps(image, rows, y.shape[1]):
                strip[outputs] += self.mix(x[pixels], taps[place])
            if b is not None:
                strip += b

        elementwise.share(work, len(y), y, elementwise.CHUNK)
        return from_hwnc(y)

    def input_gradient(self, gy: Array, w: Array, image: Pair, window: Window) -> Array:
        gy, taps = to_hwnc(gy), self.taps(w).swapaxes(-1, -2)
        gx = elementwise.zeros((*image, gy.shape[2], w.shape[1] * self.groups), gy)

        def work(rows: slice) -> None:
            for place, outputs, pixels in window.taps(image, rows, gy.shape[1]):
                gx[pixels] += self.mix(gy[rows][outputs], taps[place])

        elementwise.share(work, len(gy), gy, overlap=window.size[0] * window.dilation[0])
        return from_hwnc(gx)

    def filter_gradient(self, x: Array, gy: Array, window: Window) -> Array:
        image, x, gy = x.shape[2:], to_hwnc(x), to_hwnc(gy)
        inputs, filters = x.shape[3] // self.groups, gy.shape[3]

        def work(rows: slice) -> Array:
            gw = array_module(x).zeros((*window.size, inputs, filters), x.dtype)
            for place, outputs, pixels in window.taps(image, rows, gy.shape[1]):
                if inputs == 1 and filters == self.groups:
                    gw[place] = (x[pixels] * gy[rows][outputs]).sum(axis=(0, 1, 2))
                else:
                    products = self.by_group(x[pixels]).swapaxes(1, 2) @ self.by_group(gy[rows][outputs])
                    gw[place] = products.swapaxes(0, 1).reshape(inputs, filters)
            return gw

        first, *others = elementwise.share(work, len(gy), gy, elementwise.CHUNK)
        return from_hwck(sum(others, first))

    def gradients(self, x: Array, w: Array, gy: Array, window: Window) -> tuple[Array, Array]:
        return self.input_gradient(gy, w, x.shape[2:], window), self.filter_gradient(x, gy, window)

    def taps(self, w: Array) -> Array:
        """The filters as (kh, kw, groups, C / groups, K / groups): a small matrix for each place and group."""
        w = to_hwck(w)
        return w.reshape(*w.shape[:3], self.groups, -1).swapaxes(2, 3)

    def by_group(self, pixels: Array) -> Array:
        """(..., C) to (groups, pixels, C / groups)."""
        return pixels.reshape(-1, self.groups, pixels.shape[-1] // self.groups).swapaxes(0, 1)

    def mix(self, pixels: Array, matrices: Array) -> Array:
        """Pixels (..., groups · A) times each group's matrix (groups, A, B), as (..., groups · B)."""
        if matrices.size == self.groups:  # depthwise: each matrix is one number
            return pixels * matrices.ravel()
        mixed = (self.by_group(pixels) @ matrices).swapaxes(0, 1)
        return mixed.reshape(*pixels.shape[:-1], self.groups * matrices.shape[2])
