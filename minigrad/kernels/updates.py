"""The optimisers' rules, which change weights w and their state in place, given the gradient g."""

from minigrad.backend import Array, array_module


def sgd(w: Array, g: Array, lr: float) -> None:
    w -= lr * g


def momentum(w: Array, g: Array, v: Array, lr: float, momentum: float) -> None:
    v *= momentum
    v -= lr * g
    w += v


def adagrad(w: Array, g: Array, h: Array, lr: float, eps: float) -> None:
    h += g * g
    _descend(w, lr, g, h, eps)


def adam(w: Array, g: Array, m: Array, v: Array, lr: float, beta1: float, beta2: float, eps: float) -> None:
    """The corrections for starting at zero are in `lr` and `eps` already."""
    m *= beta1
    m += (1 - beta1) * g
    v *= beta2
    v += (1 - beta2) * g * g
    _descend(w, lr, m, v, eps)


def _descend(w: Array, lr: float, direction: Array, squares: Array, eps: float) -> None:
    """w -= lr · direction / (√squares + eps)."""
    divisor = array_module(w).sqrt(squares)
    divisor += eps
    step = direction / divisor
    step *= lr
    w -= step
