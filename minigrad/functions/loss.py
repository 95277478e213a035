"""Losses. As in the book, each is summed over all elements and divided by the batch size, the first axis's length."""

from typing import Any

import numpy as np

from minigrad import backend
from minigrad.backend import Array, array_module
from minigrad.core import Function, Operand, Variable, as_variable
from minigrad.functions.activation import sigmoid, sigmoid_slope, softmax, softmax_gradient
from minigrad.functions.arithmetic import clip, fused, log, maximum
from minigrad.functions.dtypes import floats
from minigrad.functions.fusion import fuse
from minigrad.functions.shape import checked_ids
from minigrad.kernels import activations, elementwise


class BinaryCrossEntropy(Function):
    """y = -t ln p - (1 - t) ln(1 - p), and ∂y/∂p = (p - t) / (p(1 - p)).

    The logarithms are kept finite, but that does not flatten the gradient, as clipping p would.
    """

    def forward(self, p: Array, t: Array) -> Array:
        self.save_for_backward(p, t if self.wants(0) else None)
        xp, tiny = array_module(p), np.finfo(p.dtype).tiny
        return -t * xp.log(xp.maximum(p, tiny)) - (1 - t) * xp.log(xp.maximum(1 - p, tiny))

    def backward(self, gy: Variable) -> Any:
        p, t = self.saved_variables
        tiny = float(np.finfo(p.dtype).tiny)
        gp = fused(lambda p, t, gy: gy * (p - t) / sigmoid_slope(p), p, t, gy) if self.wants(0) else None
        return gp, gy * (log(maximum(1 - p, tiny)) - log(maximum(p, tiny))) if self.wants(1) else None


class SoftmaxCrossEntropy(Function):
    """y = -Σ ln p[t] / N, where p = softmax(x). ∂y/∂x is the error, p - one_hot(t), over N."""

    def __init__(self, labels: Array) -> None:
        self.labels = labels

    def forward(self, x: Array) -> Array:
        self.save_for_backward(x)
        xp, self.count = array_module(x), max(1, len(x))
        places = xp.arange(len(x)), self.labels
        self.error, largest, total = activations.softmax(x, axis=1)
        self.error[places] -= 1
        return (xp.log(total[:, 0]) + (largest[:, 0] - x[places])).sum() / self.count

    def backward(self, gy: Variable) -> Variable:
        (x,) = self.saved_variables
        return SoftmaxError(self.error, self.count)(x, gy)


class SoftmaxError(Function):
    """The gradient above, error · g / N, as a function of x and g. The error's own gradient is softmax's."""

    def __init__(self, error: Array, count: int) -> None:
        self.error, self.count = error, count

    def forward(self, x: Array, g: Array) -> Array:
        return self.error * (g / self.count)

    def backward(self, gy: Variable) -> Any:
        x, g = self.inputs
        p, gy = softmax(x), gy / self.count
        return softmax_gradient(p, gy * g, axis=1), gy * (p - (p.data - self.error))


class SigmoidCrossEntropy(Function):
    """y = ln(1 + eˣ) - t·x, with ∂y/∂x = sigmoid(x) - t and ∂y/∂t = -x."""

    def forward(self, x: Array, t: Array) -> Array:
        self.save_for_backward(x, t if self.wants(0) else None)
        return elementwise.evaluate(lambda x, t: activations.softplus(x) - x * t, x, t)

    def backward(self, gy: Variable) -> Any:
        x, t = self.saved_variables
        gx = fused(lambda p, t, gy: (p - t) * gy, sigmoid(x), t, gy) if self.wants(0) else None
        return gx, -gy * x if self.wants(1) else None


class MeanSquare(Function):
    """y = Σ x² / N, and ∂y/∂x = 2x / N."""

    def forward(self, x: Array) -> Array:
        self.save_for_backward(x)
        return elementwise.dot(x, x) / _batch_size(x)

    def backward(self, gy: Variable) -> Variable:
        (x,) = self.saved_variables
        return x * (gy * (2 / _batch_size(x)))


class SmoothL1(Function):
    """With c = clip(x, -beta, beta): y = Σ c·(x - c/2) / beta, and ∂y/∂x = c / beta."""

    def __init__(self, beta: float) -> None:
        self.beta = float(beta)

    def forward(self, x: Array) -> Array:
        self.save_for_backward(x)
        c = x.clip(-self.beta, self.beta)
        return (elementwise.dot(c, x) - elementwise.dot(c, c) / 2) / self.beta

    def backward(self, gy: Variable) -> Variable:
        (x,) = self.saved_variables
        return clip(x, -self.beta, self.beta) * (gy / self.beta)


def _matched(x: Operand, t: Any) -> tuple[Variable, Variable]:
    """A prediction and its target, in one shape and as floats: in bytes, 10 - 30 would be 236."""
    x, t = map(as_variable, floats(as_variable(x), t))
    if t.shape not in (x.shape, ()) and (t := _aligned(t, x)).shape != x.shape:
        raise ValueError(f"a prediction of shape {x.shape} cannot be compared with a target of shape {t.shape}")
    return x, t


def _aligned(t: Any, x: Variable) -> Any:
    """t in x's shape, if they differ only in axes of length 1. (N, 1) with (N,) would broadcast to (N, N) unnoticed."""
    same_axes = [size for size in t.shape if size != 1] == [size for size in x.shape if size != 1]
    return t.reshape(x.shape) if same_axes and t.shape != x.shape else t


def _weighted(losses: Variable, weight: Operand) -> Variable:
    losses, weights = floats(losses, weight)
    weighted = losses * _aligned(weights, losses)
    if weighted.shape != losses.shape:
        raise ValueError(f"a weight of shape {weights.shape} does not fit predictions of shape {losses.shape}")
    return weighted


def _per_sample(losses: Variable) -> Variable:
    return losses.sum() / _batch_size(losses)


def _batch_size(x: Variable | Array) -> int:
    return max(1, len(x)) if x.ndim else 1


def mean_squared_error(x0: Operand, x1: Operand) -> Variable:
    """Σ (x0 - x1)² / N."""
    x0, x1 = _matched(x0, x1)
    return MeanSquare()(x0 - x1)


def smooth_l1_loss(x: Operand, t: Operand, beta: float = 1.0) -> Variable:
    """With d = |x - t|: d²/(2·beta) up to d = beta, then d - beta/2, so that a large error has a bounded gradient."""
    x, t = _matched(x, t)
    return SmoothL1(beta)(x - t) / _batch_size(x) if beta else _per_sample(abs(x - t))


def binary_cross_entropy(p: Operand, t: Operand) -> Variable:
    """-Σ [t ln p + (1 - t) ln(1 - p)] / N, for probabilities p. Where you have logits, use `sigmoid_cross_entropy`."""
    return _per_sample(BinaryCrossEntropy()(*_matched(p, t)))


def sigmoid_cross_entropy(x: Operand, t: Operand, weight: Operand | None = None) -> Variable:
    """The binary cross-entropy of sigmoid(x), from the logits: Σ weight · [ln(1 + eˣ) - t·x] / N."""
    return sigmoid_focal_loss(x, t, gamma=0, weight=weight)


def sigmoid_focal_loss(
    x: Operand, t: Operand, gamma: float = 2.0, alpha: float | None = None, weight: Operand | None = None
) -> Variable:
    """Binary cross-entropy from logits, weighted by |t - sigmoid(x)|^gamma so that easy cases count for little.

    For targets of 0 and 1 this is the focal loss (Lin et al., 2017); for those between, the quality focal loss
    (Li et al., 2020). `alpha` weights the positives, and 1 - alpha the negatives. `weight` scales each element:
    it has x's shape, or broadcasts to it.
    """
    losses = _focal_losses(*_matched(x, t), gamma=gamma, alpha=alpha)
    return _per_sample(losses if weight is None else _weighted(losses, weight))


@fuse
def _focal_losses(x: Variable, t: Variable, gamma: float, alpha: float | None) -> Variable:
    losses = SigmoidCrossEntropy()(x, t)
    if gamma:
        error = sigmoid(x) - t
        # At 0, a power below 1 is infinitely steep.
        losses = losses * (error**2 if gamma == 2 else (error * error + 1e-24) ** (gamma / 2))
    return losses if alpha is None else losses * (alpha * t + (1 - alpha) * (1 - t))


def softmax_cross_entropy(x: Operand, t: Operand) -> Variable:
    """-Σ ln softmax(x)[t] / N, for logits x (N, classes) and class numbers t (N,)."""
    x, labels = as_variable(x), as_variable(t).data.ravel()
    if x.ndim != 2 or len(labels) != len(x) or labels.dtype.kind not in "iu":
        raise ValueError(f"expected logits (N, classes) and N integers, not {x.shape} and {len(labels)} {labels.dtype}")
    if backend.on_gpu(labels):
        array_module(x.data, labels)  # raises if the logits are on the CPU
    return SoftmaxCrossEntropy(checked_ids(labels, x.shape[1], "class numbers").copy())(*floats(x))


def accuracy(y: Operand, t: Operand) -> Variable:
    """The share of the rows of y (N, classes) whose largest score is at class t (N,). It has no gradient."""
    scores, labels = as_variable(y).data, as_variable(t).data
    hits = scores.argmax(axis=1).reshape(labels.shape) == backend.beside(labels, scores)
    return as_variable(hits.mean())
