"""What makes a Variable read like an array. Arithmetic calls an op; a question about its values asks the array."""

# mypy: disable-error-code="arg-type"

import operator
from collections.abc import Callable
from operator import attrgetter
from typing import TYPE_CHECKING, Any

import numpy as np

import minigrad.functions as F  # it builds on Variable, so it is still empty here, and complete when a method runs
from minigrad import backend

if TYPE_CHECKING:
    from minigrad.core import Operand, Variable


class Operators:
    data: Any
    grad: Variable | None
    shape, ndim = property(attrgetter("_data.shape")), property(attrgetter("_data.ndim"))
    size, dtype = property(attrgetter("_data.size")), property(attrgetter("_data.dtype"))
    __array_ufunc__ = None  # NumPy leaves `array + variable` to us, and refuses np.exp(variable), which has no gradient

    def __add__(self, other: Operand) -> Variable:
        return F.add(self, other)

    def __radd__(self, other: Operand) -> Variable:
        return F.add(other, self)

    def __sub__(self, other: Operand) -> Variable:
        return F.sub(self, other)

    def __rsub__(self, other: Operand) -> Variable:
        return F.sub(other, self)

    def __mul__(self, other: Operand) -> Variable:
        return F.mul(self, other)

    def __rmul__(self, other: Operand) -> Variable:
        return F.mul(other, self)

    def __truediv__(self, other: Operand) -> Variable:
        return F.div(self, other)

    def __rtruediv__(self, other: Operand) -> Variable:
        return F.div(other, self)

    def __matmul__(self, other: Operand) -> Variable:
        return F.matmul(self, other)

    def __rmatmul__(self, other: Operand) -> Variable:
        return F.matmul(other, self)

    def __pow__(self, exponent: float) -> Variable:
        return F.pow(self, exponent)

    def __neg__(self) -> Variable:
        return F.neg(self)

    def __abs__(self) -> Variable:
        return F.abs(self)

    def __getitem__(self, index: Any) -> Variable:
        return F.get_item(self, index)

    def reshape(self, *sizes: Any, shape: Any = None) -> Variable:
        return F.reshape(self, *sizes, shape=shape)

    def transpose(self, *order: Any, axes: Any = None) -> Variable:
        return F.transpose(self, *order, axes=axes)

    def astype(self, dtype: Any) -> Variable:
        return F.cast(self, dtype)

    def sum(self, axis: Any = None, keepdims: bool = False) -> Variable:
        return F.sum(self, axis, keepdims)

    def sum_to(self, shape: tuple[int, ...]) -> Variable:
        return F.sum_to(self, shape)

    def mean(self, axis: Any = None, keepdims: bool = False) -> Variable:
        return F.mean(self, axis, keepdims)

    def max(self, axis: Any = None, keepdims: bool = False) -> Variable:
        return F.max(self, axis, keepdims)

    def min(self, axis: Any = None, keepdims: bool = False) -> Variable:
        return F.min(self, axis, keepdims)

    T, dot = property(transpose), __matmul__

    def to_cpu(self) -> None:
        self._move(backend.to_cpu)

    def to_gpu(self) -> None:
        self._move(backend.to_gpu)

    def _move(self, move: Callable[[Any], Any]) -> None:
        for variable in list[Any]([self, self.grad]):
            if variable is not None and variable.data is not None:
                variable._data = move(variable.data)

    # What follows gives plain arrays and numbers, which have no gradient.
    def __eq__(self, other: object) -> Any:
        return self.data == _arrays(other)

    def __ne__(self, other: object) -> Any:
        return self.data != _arrays(other)

    def __lt__(self, other: Operand) -> Any:
        return F.arithmetic.compare(operator.lt, self.data, _arrays(other))

    def __le__(self, other: Operand) -> Any:
        return F.arithmetic.compare(operator.le, self.data, _arrays(other))

    def __gt__(self, other: Operand) -> Any:
        return F.arithmetic.compare(operator.gt, self.data, _arrays(other))

    def __ge__(self, other: Operand) -> Any:
        return F.arithmetic.compare(operator.ge, self.data, _arrays(other))

    __hash__ = object.__hash__  # in a set or a dict, a Variable still equals only itself

    def __len__(self) -> int:
        return len(self.data)

    def item(self) -> Any:
        return self.data.item()

    def tolist(self) -> Any:
        return self.data.tolist()

    def __bool__(self) -> bool:
        return bool(self.data)

    def __int__(self) -> int:
        return int(self.item())

    def __float__(self) -> float:
        return float(self.item())

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(backend.to_cpu(self.data), dtype, copy=copy)

    def __array_function__(self, function: Callable[..., Any], types: Any, args: Any, options: dict[str, Any]) -> Any:
        return function(*_arrays(args), **{name: _arrays(value) for name, value in options.items()})

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"creator": None, "slot": 0}  # a pickle or a copy takes the values, and not the graph

    def __format__(self, spec: str) -> str:
        return format(backend.to_cpu(self.data), spec) if spec else repr(self)

    def __repr__(self) -> str:
        return "variable(" + str(self.data).replace("\n", "\n" + " " * 9) + ")"


def _arrays(value: Any) -> Any:
    """The value, with each Variable in it replaced by its array."""
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(_arrays, value))
    return value.data if isinstance(value, Operators) else value


def plain_array(data: Any) -> backend.Array:
    """Numbers as an array. NumPy would convert Variables among them too, and so cut off their gradients unnoticed."""
    if _holds_a_variable(data):
        raise TypeError("expected numbers or an array, not Variables: join those with F.concat, or take their .data")
    return backend.as_array(data)


def _holds_a_variable(value: Any) -> bool:
    return any(map(_holds_a_variable, value)) if isinstance(value, list | tuple) else isinstance(value, Operators)
