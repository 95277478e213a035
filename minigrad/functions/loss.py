"""Losses. As in the book, each is summed over all elements and divided by the batch size, the first axis's length."""

from typing import Any

import numpy as np

from minigrad import backend
from minigrad.backend import Array, array_module
from minigrad.config import Config
from minigrad.core import Variable, as_variable
from minigrad.functions.activation import Softmax, Softplus, sigmoid, sigmoid_slope, softmax
from minigrad.functions.arithmetic import clip, log, maximum
from minigrad.functions.op import Op, Operand, fused
from minigrad.kernels import elementwise, sums


class BinaryCrossEntropy(Op):
    """y = -t ln p - (1 - t) ln(1 - p), and ∂y/∂p = (p - t) / (p(1 - p)).

    The logarithms are kept finite, but that does not flatten the gradient, as clipping p would.
    """

    reads = ((0, 1), (0,))

    def forward(self, p: Array, t: Array) -> Array:
        xp, tiny = array_module(p), np.finfo(p.dtype).tiny
        return -t * xp.log(xp.maximum(p, tiny)) - (1 - t) * xp.log(xp.maximum(1 - p, tiny))

    def backward(self, gy: Variable) -> Any:
        p, t = self.inputs
        tiny = float(np.finfo(p.dtype).tiny)
        gp = fused(lambda p, t, gy: gy * (p - t) / sigmoid_slope(p), p, t, gy) if self.wants(0) else None
        return gp, gy * (log(maximum(1 - p, tiny)) - log(maximum(p, tiny))) if self.wants(1) else None


class SoftmaxCrossEntropy(Op):
    """y = -Σ ln p[t] / N, where p = softmax(x). ∂y/∂x is the error, p - one_hot(t), over N."""

    reads = ((0,),)

    def __init__(self, labels: Array) -> None:
        self.labels = labels

    def forward(self, x: Array) -> Array:
        xp, self.count = array_module(x), max(1, len(x))
        shifted, places = Softmax(1).shifted(x), (xp.arange(len(x)), self.labels)
        chosen, p = shifted[places], xp.exp(shifted, out=shifted)
        total = p.sum(axis=1)
        p /= total[:, None]
        p[places] -= 1
        self.error = p
        return (xp.log(total) - chosen).sum() / self.count

    def backward(self, gy: Variable) -> Variable:
        if not Config.enable_backprop:
            return as_variable(self.error * (gy.data / self.count))
        p = softmax(self.inputs[0])
        return (p - (p.data - self.error)) * (gy / self.count)  # the same, with p as a step of the graph


class SigmoidCrossEntropy(Op):
    """y = ln(1 + eˣ) - t·x, with ∂y/∂x = sigmoid(x) - t and ∂y/∂t = -x."""

    reads = ((0, 1), (0,))

    def forward(self, x: Array, t: Array) -> Array:
        return elementwise.evaluate(lambda x, t: Softplus().forward(x) - x * t, x, t)

    def backward(self, gy: Variable) -> Any:
        x, t = self.inputs
        gx = fused(lambda p, t, gy: (p - t) * gy, sigmoid(x), t, gy) if self.wants(0) else None
        return gx, -gy * x if self.wants(1) else None


class SumOfSquares(Op):
    """y = Σ x², and ∂y/∂x = 2x."""

    reads = ((0,),)

    def forward(self, x: Array) -> Array:
        return sums.sum_of_squares(x)

    def backward(self, gy: Variable) -> Variable:
        return self.inputs[0] * (gy + gy)


class SmoothL1(Op):
    """With c = clip(x, -beta, beta): y = Σ c·(x - c/2) / beta, and ∂y/∂x = c / beta."""

    reads = ((0,),)

    def __init__(self, beta: float) -> None:
        self.beta = float(beta)

    def forward(self, x: Array) -> Array:
        c = x.clip(-self.beta, self.beta)
        return (sums.dot(c, x) - sums.dot(c, c) / 2) / self.beta

    def backward(self, gy: Variable) -> Variable:
        return clip(self.inputs[0], -self.beta, self.beta) * (gy / self.beta)


def _matched(x: Operand, t: Any) -> tuple[Variable, Any]:
    """A prediction and its target in one shape. (N, 1) against (N,) would otherwise broadcast to (N, N) unnoticed."""
    x, t = as_variable(x), np.asarray(t) if isinstance(t, list | tuple) else t
    shape = as_variable(t).shape
    if shape in (x.shape, ()):
        return x, t
    if [size for size in shape if size != 1] != [size for size in x.shape if size != 1]:
        raise ValueError(f"a prediction of shape {x.shape} cannot be compared with a target of shape {shape}")
    return x, t.reshape(x.shape)


def _per_sample(losses: Variable) -> Variable:
    return losses.sum() / _batch_size(losses)


def _batch_size(x: Variable) -> int:
    return max(1, len(x)) if x.ndim else 1


def mean_squared_error(x0: Operand, x1: Operand) -> Variable:
    """Σ (x0 - x1)² / N."""
    x0, x1 = _matched(x0, x1)
    return SumOfSquares()(x0 - x1) / _batch_size(x0)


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
    (Li et al., 2020). `alpha` weights the positives, and 1 - alpha the negatives. `weight` scales each element.
    """
    x, t = _matched(x, t)
    losses = SigmoidCrossEntropy()(x, t)
    if gamma:
        error = sigmoid(x) - t
        # At 0, a power below 1 is infinitely steep.
        losses = losses * (error**2 if gamma == 2 else (error * error + 1e-24) ** (gamma / 2))
    if alpha is not None:
        losses = losses * (alpha * t + (1 - alpha) * (1 - t))
    return _per_sample(losses if weight is None else losses * weight)


def softmax_cross_entropy(x: Operand, t: Operand) -> Variable:
    """-Σ ln softmax(x)[t] / N, for logits x (N, classes) and class numbers t (N,)."""
    x, labels = as_variable(x), as_variable(t).data.ravel()
    if x.ndim != 2 or len(labels) != len(x) or labels.dtype.kind not in "iu":
        raise ValueError(f"expected logits (N, classes) and N integers, not {x.shape} and {len(labels)} {labels.dtype}")
    # On a GPU, looking at the labels would mean waiting for it.
    if not backend.on_gpu(labels) and len(labels) and not 0 <= labels.min() <= labels.max() < x.shape[1]:
        raise ValueError(f"class numbers must be from 0 to {x.shape[1] - 1}, not {labels.min()} to {labels.max()}")
    if backend.on_gpu(labels):
        array_module(x.data, labels)  # raises if the logits are on the CPU
    return SoftmaxCrossEntropy(labels.copy())(x)


def accuracy(y: Operand, t: Operand) -> Variable:
    """The share of the rows of y (N, classes) whose largest score is at class t (N,). It has no gradient."""
    scores, labels = as_variable(y).data, as_variable(t).data
    hits = scores.argmax(axis=1).reshape(labels.shape) == backend.beside(labels, scores)
    return as_variable(hits.mean())
