"""What all built-in ops share: they work in one dtype, and keep only the arrays that their gradients read."""

from collections.abc import Callable
from typing import Any

import numpy as np

from minigrad import backend
from minigrad.backend import Array
from minigrad.config import Config
from minigrad.core import Function, Variable, as_variable
from minigrad.kernels import elementwise

Operand = Variable | np.ndarray | float
Number = int | float | np.generic


class Op(Function):
    """A Function with one output."""

    reads: tuple[tuple[int, ...], ...] = ()  # for each input, the inputs that its gradient reads
    reads_output = False
    takes_integers = False  # other ops turn integers into float32

    def __call__(self, *values: Any) -> Any:
        arrays = _arrays_if_alike(values)
        if not arrays or Config.watch:
            return super().__call__(*_make_alike(values, self.takes_integers))
        y = Variable(self.forward(*arrays), None, False)
        if Config.enable_backprop:
            inputs = [x if isinstance(x, Variable) else Variable(a, None, False) for x, a in zip(values, arrays)]
            self._record(inputs, [y])
        return y

    def _keep(self, inputs: list[Variable], outputs: list[Array]) -> tuple[list[Any], list[Array]]:
        needed = {index for source, read in zip(self._sources, self.reads) if source for index in read}
        return [x if index in needed else None for index, x in enumerate(inputs)], outputs if self.reads_output else []

    def input_shape(self, index: int = 0) -> tuple[int, ...]:
        """The shape of an input whose gradient is wanted, kept or not."""
        source = self._sources[index]
        assert source is not None
        return source.shape


def fused(formula: Callable[..., Any], *xs: Variable) -> Variable:
    """`formula(*xs)`, for elementwise arithmetic that suits Variables and arrays alike.

    With no graph to record, it runs on the bare arrays as one step.
    """
    if Config.enable_backprop:
        return formula(*xs)
    return Variable(elementwise.evaluate(formula, *[x.data for x in xs]), None, False)


def _arrays_if_alike(values: tuple[Any, ...]) -> list[Array] | None:
    """The usual case, told quickly: NumPy arrays of one floating-point dtype, bare or in Variables, and numbers."""
    arrays, dtype, numbers = [], None, False
    for value in values:
        array = value.data if isinstance(value, Variable) else value
        if type(array) is np.ndarray and (dtype is None or array.dtype == dtype):
            dtype = array.dtype
        elif type(array) in (int, float):
            numbers = True
        else:
            return None
        arrays.append(array)
    if dtype is None or dtype.char not in "fd":
        return None
    return [np.asarray(array, dtype) for array in arrays] if numbers else arrays


def _make_alike(values: tuple[Any, ...], takes_integers: bool) -> list[Any]:
    """The values in one dtype, on one device. Constants follow the Variables: float32 stays float32."""
    arrays = [None if isinstance(value, Number) else as_variable(value) for value in values]
    dtype = _common_dtype(values, [x.data.dtype for x in arrays if x is not None], takes_integers)
    xp = backend.array_module(*[x.data for x in arrays if x is not None])
    return [
        xp.full((), value, dtype) if x is None else x if x.data.dtype == dtype else cast(x, dtype)
        for x, value in zip(arrays, values)
    ]


def _common_dtype(values: tuple[Any, ...], dtypes: list[np.dtype], takes_integers: bool) -> Any:
    floats = [x.data.dtype for x in values if isinstance(x, Variable) and x.data.dtype.kind == "f"]
    if floats := floats or [dtype for dtype in dtypes if dtype.kind == "f"]:
        return max(*floats, np.dtype(np.float32))  # sums and exponentials overflow float16
    dtype = np.result_type(*[as_variable(value).dtype for value in values])
    return dtype if dtype.kind == "f" or (takes_integers and dtype.kind != "b") else np.dtype(np.float32)


class Cast(Op):
    """The engine casts each gradient to its input's dtype, which is all that this op's gradient needs."""

    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype

    __call__ = Function.__call__

    def forward(self, x: Array) -> Array:
        return elementwise.copy(x) if x.dtype == self.dtype else x.astype(self.dtype)

    def backward(self, gy: Variable) -> Variable | None:
        return gy if gy.dtype.kind == "f" else None  # rounding to integers is flat


def cast(x: Operand, dtype: Any) -> Variable:
    return Cast(dtype)(x)
