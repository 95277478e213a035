"""The activations that most numbers pass through, each written straight into its result. For both devices."""

import numpy as np

from minigrad.backend import Array, array_module, on_gpu
from minigrad.kernels.elementwise import CHUNK, apply, empty, for_reducing, share
from minigrad.kernels.selector import in_one_launch


def relu(x: Array) -> Array:
    return apply(_positive_part, x)


def _positive_part(x: Array, out: Array | None = None) -> Array:
    """max(x, 0). NumPy's clip takes longer to start than its maximum, but then runs three times as fast."""
    if x.size < 1 << 13 or on_gpu(x):
        return array_module(x).maximum(x, 0, out=out)
    return x.clip(0, np.inf, out=out)


@in_one_launch
def relu_gradient(gy: Array, y: Array) -> Array:
    xp = array_module(y)
    return apply(lambda y, gy, out=None: xp.multiply(gy, y > 0, out=out), y, gy)


@in_one_launch
def sigmoid(x: Array) -> Array:
    def work(x: Array, out: Array | None = None) -> Array:
        xp = array_module(x)
        with np.errstate(over="ignore"):  # e⁻ˣ may overflow to ∞, which rightly gives 0
            denominator = xp.exp(xp.negative(x, out=out), out=out)
        denominator += 1
        return xp.divide(1, denominator, out=out)

    return apply(work, x, chunk=CHUNK)


@in_one_launch
def softplus(x: Array) -> Array:
    def work(x: Array, out: Array | None = None) -> Array:
        xp = array_module(x)
        small = xp.exp(-xp.abs(x))  # no exponent here can overflow
        total = 1 + small
        lost = small - (total - 1)  # by rounding. Adding it back gives log1p, which takes five times as long as log
        return xp.add(_positive_part(x), xp.log(total) + lost, out=out)

    return apply(work, x, chunk=CHUNK)


def softmax(x: Array, axis: int) -> tuple[Array, Array, Array]:
    """eˣ / Σ eˣ, with the largest x and Σ e^(x - largest), from which its logarithm follows without underflow."""
    y = for_reducing(x, axis)
    if y is x and x.size and axis % x.ndim and x.flags.c_contiguous and not on_gpu(x):
        return _softmax_in_parts(x, axis)
    return _softmax(y, axis, None if y is x else y)


def _softmax(x: Array, axis: int, out: Array | None) -> tuple[Array, Array, Array]:
    largest = x.max(axis=axis, keepdims=True) if x.size else x.sum(axis=axis, keepdims=True)  # nothing has no maximum
    y = array_module(x).subtract(x, largest, out=out)  # the result is the same, and nothing overflows
    total = array_module(x).exp(y, out=y).sum(axis=axis, keepdims=True)
    y /= total
    return y, largest, total


def _softmax_in_parts(x: Array, axis: int) -> tuple[Array, Array, Array]:
    y = empty(x.shape, x)
    _, largest, total = zip(*share(lambda rows: _softmax(x[rows], axis, y[rows]), len(x), x, CHUNK))
    return y, np.concatenate(largest), np.concatenate(total)
