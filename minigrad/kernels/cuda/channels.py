"""The pieces of batch normalisation, for (N, C) or (N, C, H, W), each in one pass over its images."""

from minigrad.backend import Array
from minigrad.kernels import elementwise
from minigrad.kernels.cuda import sums
from minigrad.kernels.cuda.launch import launch


def affine(
    x: Array, scale: Array, shift: Array | None = None, x2: Array | None = None, scale2: Array | None = None
) -> Array:
    y = elementwise.empty(x.shape, x, _order(x))
    arrays = [None if array is None else _channels_last(array) for array in (x, scale, shift, x2, scale2, y)]
    launch("channels", "affine", x.size, *arrays, x.shape[1])
    return y


def dot(a: Array, b: Array) -> Array:
    return _sum_of_products(_channels_last(a), _channels_last(b), None)


def moments(x: Array) -> tuple[Array, Array]:
    pixels = _channels_last(x)
    mean = sums.total(pixels, (0,)) / len(pixels)
    return mean, _sum_of_products(pixels, pixels, mean) / len(pixels)


def _sum_of_products(a: Array, b: Array, centre: Array | None) -> Array:
    folded = elementwise.empty((-(-len(a) // sums.RUN), a.shape[1]), a)
    launch("channels", "fold_products", folded.size, a, b, centre, folded, a.size, a.shape[1])
    return sums.total(folded, (0,))


def _order(x: Array) -> tuple[int, ...]:
    return (*range(2, x.ndim), 0, 1)


def _channels_last(x: Array) -> Array:
    """Images as a contiguous matrix (pixels, C), or one number a channel as a contiguous vector."""
    if x.ndim == 1:
        return elementwise.contiguous(x)
    return elementwise.contiguous(x.transpose(_order(x))).reshape(-1, x.shape[1])
