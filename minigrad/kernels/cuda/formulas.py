"""An elementwise formula as one kernel, where its array operations would take a launch and a pass over memory each.

The formula runs once on `Symbol`s, which compute nothing and note what is done to them. The notes are lines of C.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from minigrad import backend
from minigrad.kernels import elementwise
from minigrad.kernels.cuda.launch import C_TYPES

type Step = tuple[Any, ...]  # a template of C, and then the steps that fill it

IN_C = {
    **{"add": "{0} + {1}", "subtract": "{0} - {1}", "multiply": "{0} * {1}", "divide": "{0} / {1}", "negative": "-{0}"},
    **{"maximum": "{0} > {1} || {0} != {0} ? {0} : {1}", "minimum": "{0} < {1} || {0} != {0} ? {0} : {1}"},  # NaN wins
    **{"absolute": "fabs({0})", "sign": "({0} > 0) - ({0} < 0)", "power": "pow({0}, {1})"},
    **{name: name + "({0})" for name in ("exp", "log", "tanh")},
    **{"less": "{0} < {1}", "less_equal": "{0} <= {1}", "greater": "{0} > {1}", "greater_equal": "{0} >= {1}"},
    **{"equal": "{0} == {1}", "invert": "!{0}"},  # a mask is made of the numbers 0 and 1
}
POWERS = {1: "{0}", 2: "{0} * {0}", 0.5: "sqrt({0})"}
_traced: dict[Any, Any] = {}


class Symbol(backend.Placeholder, NDArrayOperatorsMixin):
    """One number of an array. To the ops it looks like an array with no axes."""

    shape, strides, ndim, size, base, flags = (), (), 0, 1, None, None

    def __init__(self, step: Step, dtype: np.dtype) -> None:
        self.step, self.dtype = step, dtype

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, out: Any = None) -> Any:
        if method != "__call__" or (template := IN_C.get(ufunc.__name__)) is None:
            raise TypeError(f"a fused formula cannot use {ufunc.__name__}")
        if ufunc is np.power and not isinstance(operands[1], Symbol) and float(operands[1]) in POWERS:
            template, operands = POWERS[float(operands[1])], operands[:1]
        result = out[0] if out else Symbol((), self.dtype)
        result.step = template, *map(_step, operands)
        return result

    def __getitem__(self, everything: Any) -> Symbol:
        if everything is not Ellipsis:
            raise TypeError("a fused formula cannot index its arrays")
        return Symbol(self.step, self.dtype)


def _step(value: Any) -> Step:
    if isinstance(value, Symbol):
        return value.step
    return (repr(float(value)) if math.isfinite(value) else f"{np.sign(value)} / 0.".replace("nan", "0."),)


def evaluate(formula: Callable[..., Any], *values: Any) -> Any:
    """`formula(*values)`, for arrays of one dtype and numbers. The first is an array, and all broadcast.

    The formula is traced once, so whatever may change between calls must be among its arguments.
    """
    cupy, dtype = backend.array_module(*values), values[0].dtype
    key = cupy, dtype, len(values), formula if formula.__closure__ else formula.__code__  # a lambda is new each time
    if key not in _traced:
        _traced[key] = _kernel(cupy, *source(formula, len(values), dtype))
    return elementwise.in_memory_order(_traced[key], *values)


def source(formula: Callable[..., Any], count: int, dtype: np.dtype) -> tuple[str, str, str]:
    """The inputs, the outputs and the body of the kernel, as CuPy takes them."""
    results = formula(*[Symbol((f"x{number}",), dtype) for number in range(count)])
    results = results if isinstance(results, tuple) else (results,)
    names: dict[int, str] = {}  # of the steps, by their ids
    lines: dict[str, str] = {}  # each expression's name. One that comes twice is computed once

    def name(step: Step) -> str:
        if id(step) not in names:
            expression = step[0].format(*map(name, step[1:]))
            names[id(step)] = lines.setdefault(expression, f"v{len(lines)}")
        return names[id(step)]

    steps = [_step(result) for result in results]
    ends = [f"y{number} = {name(step)};" for number, step in enumerate(steps)]
    body = [f"const {C_TYPES[dtype.type]} {variable} = {expression};" for expression, variable in lines.items()]
    inputs, outputs = (", ".join(f"{dtype} {x}{i}" for i in range(n)) for x, n in (("x", count), ("y", len(ends))))
    return inputs, outputs, "\n".join(body + ends)


@cache
def _kernel(cupy: Any, inputs: str, outputs: str, body: str) -> Any:
    return cupy.ElementwiseKernel(inputs, outputs, body, "formula")
