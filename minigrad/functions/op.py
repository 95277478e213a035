"""What all built-in ops share: they work in one dtype, and keep only the arrays that their gradients read."""

from typing import Any

import numpy as np

from minigrad import backend
from minigrad.backend import Array
from minigrad.core import Function, Variable, as_variable

Operand = Variable | np.ndarray | float


class Op(Function):
    reads: tuple[tuple[int, ...], ...] = ()  # for each input, the inputs that its gradient reads
    reads_output = False
    takes_integers = False  # other ops turn integers into float32

    def __call__(self, *values: Any) -> Any:
        return super().__call__(*_alike(values, self.takes_integers))

    def keep(self, inputs: list[Variable], outputs: list[Array]) -> tuple[list[Any], list[Array]]:
        needed = {index for source, read in zip(self.sources, self.reads) if source for index in read}
        return [x if index in needed else None for index, x in enumerate(inputs)], outputs if self.reads_output else []

    def input_shape(self, index: int = 0) -> tuple[int, ...]:
        """The shape of an input whose gradient is wanted, kept or not."""
        source = self.sources[index]
        assert source is not None
        return source.shape


def _alike(values: tuple[Any, ...], takes_integers: bool) -> list[Variable]:
    """The values as Variables of one dtype on one device. Constants follow the Variables: float32 stays float32."""
    variables = [as_variable(value) for value in values]
    dtype = _common_dtype(values, variables, takes_integers)
    xp = backend.array_module(*[x.data for x, value in zip(variables, values) if not np.isscalar(value)])
    for index, (x, value) in enumerate(zip(variables, values)):
        if np.isscalar(value):
            variables[index] = as_variable(xp.full((), value, dtype))
        elif x.data.dtype != dtype:
            variables[index] = cast(x, dtype)
    return variables


def _common_dtype(values: tuple[Any, ...], variables: list[Variable], takes_integers: bool) -> Any:
    arrays = [x.data.dtype for x, value in zip(variables, values) if not np.isscalar(value)]
    floats = [x.data.dtype for x in values if isinstance(x, Variable) and x.data.dtype.kind == "f"]
    if floats := floats or [dtype for dtype in arrays if dtype.kind == "f"]:
        return max(floats)
    dtype = np.result_type(*[x.data.dtype for x in variables])
    return dtype if dtype.kind == "f" or takes_integers and dtype.kind != "b" else np.dtype(np.float32)


class Cast(Op):
    """The engine casts each gradient to its input's dtype, which is all that this op's gradient needs."""

    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype

    __call__ = Function.__call__

    def forward(self, x: Array) -> Array:
        return x.astype(self.dtype)

    def backward(self, gy: Variable) -> Variable | None:
        return gy if gy.dtype.kind == "f" else None  # rounding to integers is flat


def cast(x: Operand, dtype: Any) -> Variable:
    return Cast(dtype)(x)
