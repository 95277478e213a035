"""Optimisers, hooks that adjust gradients before an update, and learning-rate schedules."""

import math
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, Self

from minigrad import backend
from minigrad.backend import Array, array_module
from minigrad.core import as_variable
from minigrad.kernels import elementwise, sums
from minigrad.kernels.selector import update_kernel
from minigrad.layers import Layer
from minigrad.parameter import Parameter


class Optimizer:
    """A subclass writes `rule`, which changes a weight and its state in place; or, as in the book, `update_one`."""

    state_size = 0  # arrays of state for each parameter, which start at zero
    rule: Callable[..., None]

    def __init__(self, lr: float = 0.01) -> None:
        self.lr = lr
        self.target: Layer | None = None
        self.hooks: list[Callable[[list[Parameter]], None]] = []
        self.lr_factors: dict[Parameter, float] = {}
        self.states: dict[Parameter, list[Array]] = {}
        self.steps: dict[Parameter, int] = {}

    def setup(self, target: Layer) -> Self:
        self.target = target
        return self

    def add_hook(self, hook: Callable[[list[Parameter]], None]) -> None:
        """`hook` gets the parameters that have gradients, before each update."""
        self.hooks.append(hook)

    def scale_lr(self, layer: Layer, factor: float) -> None:
        """Train this layer at `factor` times the learning rate."""
        self.lr_factors.update(dict.fromkeys(layer.params(), factor))

    def update(self) -> None:
        if self.target is None:
            raise RuntimeError("this optimiser has no model: call setup(model) first")
        params = list(self.target.params())
        for hook in self.hooks:
            hook(_with_gradients(params))
        for param in _with_gradients(params):
            self.update_one(param)

    def update_one(self, param: Parameter) -> None:
        if not backend.is_writable(param.data):
            param.data = param.data.copy(order="K")
        w = param.data
        if param not in self.states:
            self.states[param] = [array_module(w).zeros_like(w) for _ in range(self.state_size)]
        if self.state_size:  # the model may have changed device
            self.states[param] = [backend.beside(state, w) for state in self.states[param]]
        self.steps[param] = self.steps.get(param, 0) + 1
        rule = partial(self.rule, param, float(self.lr) * self.lr_factors.get(param, 1))
        elementwise.each_chunk(rule, w, _gradient(param), *self.states[param], chunk=elementwise.CHUNK)


def _with_gradients(params: Iterable[Parameter]) -> list[Parameter]:
    return [param for param in params if param.grad is not None and param.requires_grad]


def _gradient(param: Parameter) -> Array:
    return as_variable(param.grad).data


class SGD(Optimizer):
    """w -= lr · g."""

    def rule(self, param: Parameter, lr: float, w: Array, g: Array) -> None:
        update_kernel(w).sgd(w, g, lr)


class MomentumSGD(Optimizer):
    """v = momentum · v - lr · g;  w += v."""

    state_size = 1

    def __init__(self, lr: float = 0.01, momentum: float = 0.9) -> None:
        super().__init__(lr)
        self.momentum = momentum

    def rule(self, param: Parameter, lr: float, w: Array, g: Array, v: Array) -> None:
        update_kernel(w).momentum(w, g, v, lr, self.momentum)


class AdaGrad(Optimizer):
    """h += g²;  w -= lr · g / (√h + eps)."""

    state_size = 1

    def __init__(self, lr: float = 0.001, eps: float = 1e-8) -> None:
        super().__init__(lr)
        self.eps = eps

    def rule(self, param: Parameter, lr: float, w: Array, g: Array, h: Array) -> None:
        update_kernel(w).adagrad(w, g, h, lr, self.eps)


class AdaDelta(Optimizer):
    """Zeiler, 2012. w -= lr · step, where step = g · √((s + eps) / (h + eps)).

    h and s are running means of g² and of step².
    """

    state_size = 2

    def __init__(self, rho: float = 0.95, eps: float = 1e-6) -> None:
        super().__init__(lr=1.0)
        self.rho, self.eps = rho, eps

    def rule(self, param: Parameter, lr: float, w: Array, g: Array, h: Array, s: Array) -> None:
        h += (1 - self.rho) * (g * g - h)
        step = g * ((s + self.eps) / (h + self.eps)) ** 0.5
        s += (1 - self.rho) * (step * step - s)
        w -= lr * step


class Adam(Optimizer):
    """Kingma and Ba, 2015. m and v are running means of g and g², and m̂ and v̂ are corrected for starting at zero.

    w -= lr · m̂ / (√v̂ + eps). The paper and the book call the learning rate `alpha`; either name sets it.
    """

    state_size = 2

    def __init__(
        self,
        alpha: float = 0.001,
        beta1: float = 0.9,
        beta2: float = 0.999,
        eps: float = 1e-8,
        *,
        lr: float | None = None,
    ) -> None:
        super().__init__(alpha if lr is None else lr)
        self.beta1, self.beta2, self.eps = beta1, beta2, eps

    alpha = property(lambda self: self.lr, lambda self, value: setattr(self, "lr", value))

    def rule(self, param: Parameter, lr: float, w: Array, g: Array, m: Array, v: Array) -> None:
        # The corrections are applied to two numbers instead of two arrays.
        fix1, fix2 = 1 - self.beta1 ** self.steps[param], math.sqrt(1 - self.beta2 ** self.steps[param])
        update_kernel(w).adam(w, g, m, v, lr * fix2 / fix1, self.beta1, self.beta2, self.eps * fix2)


class AdamW(Adam):
    """Adam, after w -= lr · weight_decay · w (Loshchilov and Hutter, 2019)."""

    def __init__(self, *args: Any, weight_decay: float = 0.01, **options: Any) -> None:
        super().__init__(*args, **options)
        self.weight_decay = weight_decay

    def rule(self, param: Parameter, lr: float, w: Array, g: Array, m: Array, v: Array) -> None:
        w *= 1 - lr * self.weight_decay
        super().rule(param, lr, w, g, m, v)


class ClipGrad:
    """A hook that scales all gradients down alike, if need be, so that their joint L2 norm is at most `max_norm`."""

    def __init__(self, max_norm: float) -> None:
        self.max_norm = max_norm

    def __call__(self, params: list[Parameter]) -> None:
        gradients = [_gradient(param) for param in params]
        xp = array_module(*gradients)
        norm = xp.sqrt(sum(sums.sum_of_squares(gradient) for gradient in gradients))
        if not backend.on_gpu(norm) and norm <= self.max_norm:  # to ask a GPU would be to wait for it
            return
        rate = self.max_norm / xp.maximum(norm, self.max_norm)
        for gradient in gradients:
            elementwise.each_chunk(lambda chunk: xp.multiply(chunk, rate, out=chunk), gradient)


class WeightDecay:
    """A hook that adds rate · w to each gradient: an L2 penalty."""

    def __init__(self, rate: float) -> None:
        self.rate = rate

    def __call__(self, params: list[Parameter]) -> None:
        for param in params:
            param.grad = as_variable(_gradient(param) + self.rate * param.data)


class FreezeParam:
    """A hook that drops the gradients of some layers or parameters. `Layer.freeze` also saves computing them."""

    def __init__(self, *frozen: Layer | Parameter) -> None:
        self.frozen = frozen

    def __call__(self, params: list[Parameter]) -> None:
        for item in self.frozen:
            for param in item.params() if isinstance(item, Layer) else [item]:
                param.cleargrad()


def warmup(step: int, steps: int) -> float:
    """A factor for the learning rate that rises evenly to 1 over the first `steps` steps, counted from 0."""
    return min(1.0, (step + 1) / max(1, steps))


def cosine_decay(progress: float, floor: float = 0.0) -> float:
    """A factor for the learning rate that falls along half a cosine, from 1 at progress 0 to `floor` at progress 1."""
    return floor + (1 - floor) * (1 + math.cos(math.pi * min(progress, 1.0))) / 2
