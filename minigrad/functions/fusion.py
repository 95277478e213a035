"""Many elementwise ops as one. A GPU does each small op in less time than Python takes to ask for it."""

from collections.abc import Callable
from functools import cache, wraps
from typing import Any

import numpy as np

from minigrad.backend import Array, on_gpu
from minigrad.config import Config, using_config
from minigrad.core import BackwardPass, Function, Source, Variable, as_variable
from minigrad.functions.dtypes import floats
from minigrad.kernels import plain
from minigrad.kernels.selector import formula_kernel

type Formula = Callable[..., Any]  # Variables to a Variable, or to a tuple of them


def fuse[F: Formula](formula: F) -> F:
    """A decorator. On a GPU the formula becomes one kernel, and its gradient another. On a CPU it runs as written.

    It may use `+ - * / **`, abs, exp, log, maximum, minimum, relu, sigmoid, softplus and tanh. Its arguments broadcast
    to one shape, which each result has. Keyword arguments are settings, and each new set of them is compiled anew.
    """

    @wraps(formula)
    def run(*values: Any, **settings: Any) -> Any:
        first = values[0].data if isinstance(values[0], Variable) else values[0]
        if on_gpu(first) and not (Config.watch or Config.watch_backward):  # a watcher is to see each op
            xs = [as_variable(x) for x in floats(*values)]
            if formula_kernel(*[x.data for x in xs]) is not plain:
                ys = Fused(_with_settings(formula, **settings))(*xs)
                return tuple(ys) if isinstance(ys, list) else ys
        return formula(*values, **settings)

    return run  # type: ignore[return-value]


class Fused(Function):
    """The gradient of an elementwise formula is another, which backpropagation finds as the kernel is traced."""

    def __init__(self, formula: Formula) -> None:
        self.formula = formula

    def forward(self, *arrays: Array) -> Any:
        self.save_for_backward(*arrays)
        return formula_kernel(*arrays).evaluate(_on_arrays(self.formula), *arrays)

    def backward(self, *gys: Variable) -> Any:
        xs = self.saved_variables
        wanted = tuple(map(self.wants, range(len(xs))))
        gxs = iter(_several(Fused(_gradient(self.formula, wanted))(*xs, *gys)))
        return [next(gxs) if is_wanted else None for is_wanted in wanted]


# These three give the same function for the same arguments, so that it is traced only once.


@cache
def _with_settings(formula: Formula, **settings: Any) -> Formula:
    return lambda *xs: formula(*xs, **settings)


@cache
def _on_arrays(formula: Formula) -> Callable[..., tuple[Array, ...]]:
    def on_arrays(*arrays: Array) -> tuple[Array, ...]:
        with using_config("enable_backprop", True):
            return tuple(y.data for y in _several(formula(*map(Variable, arrays))))

    return on_arrays


@cache
def _gradient(formula: Formula, wanted: tuple[bool, ...]) -> Formula:
    """The formula that takes the inputs and then the outputs' gradients, and gives the wanted inputs' gradients."""

    def gradient(*values: Variable) -> list[Variable]:
        xs, gys = values[: len(wanted)], values[len(wanted) :]
        total: Any = sum(y * gy for y, gy in zip(_several(formula(*xs)), gys))
        _Tracing(retain_grad=False, retain_graph=True).run(Source.of(total), as_variable(np.ones((), total.dtype)))
        gxs = [x * 0 if x.grad is None else x.grad for x, is_wanted in zip(xs, wanted) if is_wanted]
        for value in values:
            value.cleargrad()  # for the pass that differentiates this formula in its turn
        return gxs

    return gradient


class _Tracing(BackwardPass):
    def unshared(self, gradient: Variable) -> Variable:
        return gradient  # a symbol has no memory to share


def _several(result: Any) -> Any:
    return result if isinstance(result, tuple | list) else [result]
