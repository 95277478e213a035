"""Optimisers, hooks that adjust gradients before an update, and learning-rate schedules."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any, Self

from minigrad import backend
from minigrad.backend import Array, array_module
from minigrad.core import as_variable
from minigrad.kernels.selector import clip_kernel, update_kernel
from minigrad.layers import Layer
from minigrad.parameter import Parameter
from minigrad.saved import note_change


class Optimizer:
    """A subclass writes `update_one`: the formula that changes one parameter, given its gradient."""

    state_size = 0  # arrays of state for each parameter, which start at zero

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
        params, is_fast = list(self.target.params()), type(self).update_one in FAST
        for hook in self.hooks:
            hook(_with_gradients(params))
        alike = defaultdict(list)  # parameters that one call of a kernel can serve
        for param in _with_gradients(params):
            if not backend.is_writable(param.data):
                param.data = param.data.copy(order="K")
            self.steps[param] = self.steps.get(param, 0) + 1
            if is_fast and (kernel := update_kernel(param.data)):
                arrays = [param.data, _gradient(param), *self.state_of(param)]
                alike[kernel, param.dtype, self.lr_of(param), self.steps[param]].append(arrays)
                note_change(param.data)
            else:
                self.update_one(param)
        for (kernel, _, lr, step), rows in alike.items():
            FAST[type(self).update_one](self, kernel, list(zip(*rows)), lr, step)

    def update_one(self, param: Parameter) -> None:
        raise NotImplementedError

    def lr_of(self, param: Parameter) -> float:
        return float(self.lr) * self.lr_factors.get(param, 1)

    def state_of(self, param: Parameter) -> list[Array]:
        """This parameter's arrays of state, to be changed in place. They follow it to another device."""
        w = param.data
        state = self.states.get(param) or [array_module(w).zeros_like(w) for _ in range(self.state_size)]
        self.states[param] = [backend.beside(array, w) for array in state]
        return self.states[param]


def _with_gradients(params: Iterable[Parameter]) -> list[Parameter]:
    return [param for param in params if param.grad is not None and param.requires_grad]


def _gradient(param: Parameter) -> Array:
    return as_variable(param.grad).data


class SGD(Optimizer):
    """Stochastic gradient descent: a step against the gradient."""

    def update_one(self, param: Parameter) -> None:
        param.data -= self.lr_of(param) * _gradient(param)


class MomentumSGD(Optimizer):
    """The step is a velocity v, which the gradient accelerates."""

    state_size = 1

    def __init__(self, lr: float = 0.01, momentum: float = 0.9) -> None:
        super().__init__(lr)
        self.momentum = momentum

    def update_one(self, param: Parameter) -> None:
        g, (v,) = _gradient(param), self.state_of(param)
        v *= self.momentum
        v -= self.lr_of(param) * g
        param.data += v


class AdaGrad(Optimizer):
    """Duchi et al., 2011. A weight's steps shrink as h, the sum of its squared gradients, grows."""

    state_size = 1

    def __init__(self, lr: float = 0.001, eps: float = 1e-8) -> None:
        super().__init__(lr)
        self.eps = eps

    def update_one(self, param: Parameter) -> None:
        g, (h,) = _gradient(param), self.state_of(param)
        h += g * g
        param.data -= self.lr_of(param) * g / (h**0.5 + self.eps)


class AdaDelta(Optimizer):
    """Zeiler, 2012. h and s are running means of g² and of step²."""

    state_size = 2

    def __init__(self, rho: float = 0.95, eps: float = 1e-6) -> None:
        super().__init__(lr=1.0)
        self.rho, self.eps = rho, eps

    def update_one(self, param: Parameter) -> None:
        g, (h, s) = _gradient(param), self.state_of(param)
        h += (1 - self.rho) * (g * g - h)
        step = g * ((s + self.eps) / (h + self.eps)) ** 0.5
        s += (1 - self.rho) * (step * step - s)
        param.data -= self.lr_of(param) * step


class Adam(Optimizer):
    """Kingma and Ba, 2015. m and v are running means of g and g², and m̂ and v̂ are corrected for starting at zero.

    The paper and the book call the learning rate `alpha`; either name sets it.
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

    def update_one(self, param: Parameter) -> None:
        g, (m, v), t = _gradient(param), self.state_of(param), self.steps[param]
        m += (1 - self.beta1) * (g - m)
        v += (1 - self.beta2) * (g * g - v)
        m_hat, v_hat = m / (1 - self.beta1**t), v / (1 - self.beta2**t)
        param.data -= self.lr_of(param) * m_hat / (v_hat**0.5 + self.eps)


class AdamW(Adam):
    """Adam, with weights that shrink apart from the gradient (Loshchilov and Hutter, 2019)."""

    def __init__(self, *args: Any, weight_decay: float = 0.01, **options: Any) -> None:
        super().__init__(*args, **options)
        self.weight_decay = weight_decay

    def update_one(self, param: Parameter) -> None:
        param.data *= 1 - self.lr_of(param) * self.weight_decay
        super().update_one(param)


def _fast_adam(adam: Adam, kernel: Any, arrays: list[Any], lr: float, t: int, weight_decay: float = 0) -> None:
    fix1, fix2 = 1 - adam.beta1**t, math.sqrt(1 - adam.beta2**t)  # they correct two numbers in place of two arrays
    kernel.adam(*arrays, lr * fix2 / fix1, adam.beta1, adam.beta2, adam.eps * fix2, 1 - lr * weight_decay)


# For large weights and on a GPU, a kernel does what these formulas do. A subclass's own formula always runs.
FAST: dict[Any, Callable[..., None]] = {
    SGD.update_one: lambda self, kernel, arrays, lr, t: kernel.sgd(*arrays, lr),
    MomentumSGD.update_one: lambda self, kernel, arrays, lr, t: kernel.momentum(*arrays, lr, self.momentum),
    AdaGrad.update_one: lambda self, kernel, arrays, lr, t: kernel.adagrad(*arrays, lr, self.eps),
    Adam.update_one: _fast_adam,
    AdamW.update_one: lambda self, kernel, arrays, lr, t: _fast_adam(self, kernel, arrays, lr, t, self.weight_decay),
}


class ClipGrad:
    """A hook that scales all gradients down alike, if need be, so that their joint L2 norm is at most `max_norm`."""

    def __init__(self, max_norm: float) -> None:
        self.max_norm = max_norm

    def __call__(self, params: list[Parameter]) -> None:
        gradients = [_gradient(param) for param in params]
        xp, kernel = array_module(*gradients), clip_kernel(gradients)
        norm = xp.sqrt(kernel.squared_norm(gradients))
        if not backend.on_gpu(norm) and norm <= self.max_norm:  # to ask a GPU would be to wait for it
            return
        kernel.scale(gradients, self.max_norm / xp.maximum(norm, self.max_norm))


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
