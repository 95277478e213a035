"""The dtype that an op computes in. Constants follow the Variables beside them, so float32 stays float32."""

from typing import Any

import numpy as np

from minigrad import backend
from minigrad.backend import Array
from minigrad.core import Function, Operand, Variable, as_variable
from minigrad.kernels import elementwise


def floats(*values: Any) -> Any:
    """An op's inputs in one floating-point dtype, on one device. Integers with no float beside them become float32."""
    return _if_usual(values) or _converted(values, keep_integers=False)


def alike(*values: Any) -> Any:
    """As `floats`, for an op that gives whole numbers for whole numbers: if all are integers, they stay so."""
    return _if_usual(values) or _converted(values, keep_integers=True)


def _if_usual(values: tuple[Any, ...]) -> Any:
    """The usual case, told quickly: arrays of one device and one float dtype, bare or in Variables, and numbers."""
    first, numbers = None, False
    for value in values:
        array = value._data if isinstance(value, Variable) else value
        if type(array) in (int, float):
            numbers = True
        elif first is None and (type(array) is np.ndarray or backend.on_gpu(array)):
            first = array
        elif first is None or type(array) is not type(first) or array.dtype is not first.dtype:
            return None
    if first is None or first.dtype.char not in "fd":
        return None
    if not numbers:
        return values
    return [backend.number_beside(x, first.dtype, first) if type(x) in (int, float) else x for x in values]


def _converted(values: tuple[Any, ...], keep_integers: bool) -> list[Any]:
    inputs = [None if isinstance(value, int | float | np.generic) else as_variable(value) for value in values]
    arrays = [x.data for x in inputs if x is not None]
    xp, dtype = backend.array_module(*arrays), _common_dtype(values, arrays, keep_integers)
    return [
        xp.full((), value, dtype) if x is None else x if x.dtype == dtype else cast(x, dtype)
        for x, value in zip(inputs, values)
    ]


def _common_dtype(values: tuple[Any, ...], arrays: list[Array], keep_integers: bool) -> Any:
    for deciding in [x.data for x in values if isinstance(x, Variable)], arrays:
        if dtypes := [array.dtype for array in deciding if array.dtype.kind == "f"]:
            return max(*dtypes, np.dtype(np.float32))  # sums and exponentials overflow float16
    dtype = np.result_type(*[as_variable(value).dtype for value in values])
    return dtype if dtype.kind == "f" or (keep_integers and dtype.kind != "b") else np.dtype(np.float32)


class Cast(Function):
    """The engine casts each gradient to its input's dtype, which is all that this op's gradient needs."""

    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype

    def forward(self, x: Array) -> Array:
        self.save_for_backward()
        self.rounds = x.dtype.kind == "f" and np.dtype(self.dtype).kind != "f"
        return elementwise.copy(x) if x.dtype == self.dtype else x.astype(self.dtype)

    def backward(self, gy: Variable) -> Variable | None:
        return None if self.rounds else gy  # rounding is flat


def cast(x: Operand, dtype: Any) -> Variable:
    return Cast(dtype)(x)
