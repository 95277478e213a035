"""The pieces of batch normalisation, for (N, C) or (N, C, H, W), each in one pass over its images."""

from minigrad.backend import Array
from minigrad.kernels import elementwise
from minigrad.kernels.cuda import sums
from minigrad.kernels.cuda.launch import launch
from minigrad.kernels.windows import channels_last


def affine(
    x: Array, scale: Array, shift: Array | None = None, x2: Array | None = None, scale2: Array | None = None
) -> Array:
    y = elementwise.empty(x.shape, x, channels_last(x))
    arrays = [None if array is None else _as_matrix(array) for array in (x, scale, shift, x2, scale2, y)]
    launch("channels", "affine", x.size, *arrays, x.shape[1])
    return y


def dot(a: Array, b: Array) -> Array:
    return _sum_of_products(_as_matrix(a), _as_matrix(b), None)


def moments(x: Array) -> tuple[Array, Array]:
    pixels = _as_matrix(x)
    mean = sums.total(pixels, (0,)) / len(pixels)
    return mean, _sum_of_products(pixels, pixels, mean) / len(pixels)


def _sum_of_products(a: Array, b: Array, centre: Array | None) -> Array:
    folded = elementwise.empty((-(-len(a) // sums.RUN), a.shape[1]), a)
    launch("channels", "fold_products", folded.size, a, b, centre, folded, a.size, a.shape[1])
    return sums.total(folded, (0,))


def _as_matrix(x: Array) -> Array:
    """Images as a contiguous matrix (pixels, C), or one number a channel as a contiguous vector."""
    if x.ndim == 1:
        return elementwise.contiguous(x)
    return elementwise.contiguous(x.transpose(channels_last(x))).reshape(-1, x.shape[1])
