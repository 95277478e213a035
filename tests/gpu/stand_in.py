"""A strict stand-in for CuPy 14, so that the GPU path can be run where there is no GPU.

Its arrays wrap NumPy's and refuse what CuPy's refuse. Only the names and keywords written here exist: before adding
one, check that CuPy has it. Where CuPy would go on with a wrong or undefined result, this raises: an index array out
of range, an element assigned twice, a write to a broadcast view. Fresh memory holds NaN.

It says nothing of CUDA itself: speed, memory use, rounding, or the order of atomic sums.
"""

from types import SimpleNamespace

import numpy as np

cuda = SimpleNamespace(is_available=lambda: True)


def _device(array):
    if not isinstance(array, ndarray):
        raise TypeError(f"Unsupported type {type(array)}")
    return array._host


def _operand(value):
    """Numbers, NumPy's too, go with a kernel's launch. Host arrays, even 0-d ones, and lists do not."""
    return value if isinstance(value, int | float | np.number | np.bool_) else _device(value)


def _new(result):
    """A result is an array even if it is one number, and need not keep its inputs' memory order."""
    return ndarray(np.asarray(result, order="C"))


def _index(index):
    """Lists and host arrays are uploaded. The added ellipsis makes a single element a 0-d view."""
    parts = index if isinstance(index, tuple) else (index,)
    parts = tuple(part._host if isinstance(part, ndarray) else part for part in parts)
    return parts if any(part is Ellipsis for part in parts) else (*parts, ...)


class ufunc:
    def __init__(self, function):
        self._function = function

    def __call__(self, *operands, out=None):
        operands = [_operand(operand) for operand in operands]
        if out is None:
            return _new(self._function(*operands))
        self._function(*operands, out=_device(out))
        return out

    def at(self, array, index, values):
        if self._function is not np.add:
            raise NotImplementedError("the stand-in has `at` for add only")
        if _device(array).dtype.kind != "f" and array.dtype.itemsize < 4:
            raise TypeError(f"add.at does not support {array.dtype}")
        np.add.at(array._host, _index(index), _operand(values))


def _binary(function, swapped=False):
    def method(self, other):
        if getattr(other, "__array_ufunc__", True) is None:
            return NotImplemented
        return ufunc(function)(*((other, self) if swapped else (self, other)))

    return method


def _operators(function):
    """The methods for `a + b`, `b + a` and `a += b`. The last does not defer to b."""
    return _binary(function), _binary(function, True), lambda self, other: ufunc(function)(self, other, out=self)


def _reduction(function):
    return lambda self, axis=None, *, keepdims=False: _new(function(self._host, axis=axis, keepdims=keepdims))


class ndarray:
    __slots__ = ("_host", "base")

    def __init__(self, host, base=None):
        self._host, self.base = host, base

    def _view(self, result):
        """A view's base is the array that owns the memory."""
        if not np.may_share_memory(result, self._host):
            return _new(result)
        return ndarray(result, self if self.base is None else self.base)

    shape = property(lambda self: self._host.shape)
    ndim = property(lambda self: self._host.ndim)
    size = property(lambda self: self._host.size)
    dtype = property(lambda self: self._host.dtype)
    strides = property(lambda self: self._host.strides)
    T = property(lambda self: self.transpose())

    @property
    def flags(self):
        return SimpleNamespace(c_contiguous=self._host.flags.c_contiguous, f_contiguous=self._host.flags.f_contiguous)

    __add__, __radd__, __iadd__ = _operators(np.add)
    __sub__, __rsub__, __isub__ = _operators(np.subtract)
    __mul__, __rmul__, __imul__ = _operators(np.multiply)
    __truediv__, __rtruediv__, __itruediv__ = _operators(np.divide)
    __pow__, __rpow__, __ipow__ = _operators(np.power)
    __and__, __rand__, __iand__ = _operators(np.bitwise_and)
    __or__, __ror__, __ior__ = _operators(np.bitwise_or)
    __xor__, __rxor__, __ixor__ = _operators(np.bitwise_xor)
    __eq__, __ne__, __matmul__ = map(_binary, (np.equal, np.not_equal, np.matmul))
    __lt__, __le__, __gt__, __ge__ = map(_binary, (np.less, np.less_equal, np.greater, np.greater_equal))
    sum, prod, mean, max, min, any, all = map(_reduction, (np.sum, np.prod, np.mean, np.max, np.min, np.any, np.all))

    def __neg__(self):
        return _new(-self._host)

    def __invert__(self):
        return _new(~self._host)

    def __array__(self, dtype=None, copy=None):
        raise TypeError("Implicit conversion to a NumPy array is not allowed: use .get()")

    def __array_ufunc__(self, function, method, *operands, **options):
        """NumPy's ufuncs, and so its scalars' operators, hand over to the device's."""
        return ufunc(function)(*operands, **options) if method == "__call__" and not options else NotImplemented

    def __len__(self):
        return len(self._host)

    def __iter__(self):
        return (self[row] for row in range(len(self)))

    def __bool__(self):
        return bool(self._host)

    def __float__(self):
        return float(self._host)

    def __int__(self):  # but no __index__
        return int(self._host)

    def __repr__(self):
        return str(self._host)

    def __getitem__(self, index):
        return self._view(self._host[_index(index)])

    def __setitem__(self, index, value):
        index = _index(index)
        if any(isinstance(part, list | np.ndarray) for part in index):
            places = np.arange(self.size).reshape(self.shape)[index]
            if np.unique(places).size < places.size:
                raise IndexError("an element is assigned twice, and on a GPU either value may win")
        self._host[index] = _operand(value)

    def get(self):
        return self._host.copy(order="C")

    def item(self):
        return self._host.item()

    def copy(self, order="C"):
        return ndarray(self._host.copy(order))

    def astype(self, dtype, *, copy=True):
        return self if not copy and self.dtype == dtype else ndarray(self._host.astype(dtype))

    def clip(self, min=None, max=None, out=None):
        return ufunc(np.minimum)(ufunc(np.maximum)(self, min), max, out=out)

    def fill(self, value):
        self._host.fill(_operand(value))

    def reshape(self, *shape):
        return self._view(self._host.reshape(*shape))

    def ravel(self):
        return self._view(self._host.ravel())

    def transpose(self, *axes):
        return self._view(self._host.transpose(*axes))

    def swapaxes(self, axis1, axis2):
        return self._view(self._host.swapaxes(axis1, axis2))


add, subtract, multiply, divide, negative = map(ufunc, (np.add, np.subtract, np.multiply, np.divide, np.negative))
exp, log, log1p, sqrt, abs, sign = map(ufunc, (np.exp, np.log, np.log1p, np.sqrt, np.abs, np.sign))
maximum, minimum = ufunc(np.maximum), ufunc(np.minimum)


def asarray(a):
    """An upload is a copy in C or Fortran order. Any other order of axes in memory is lost."""
    if isinstance(a, ndarray):
        return a
    host = np.asarray(a)
    if host.dtype.kind not in "biufc":
        raise ValueError(f"Unsupported dtype {host.dtype}")
    return ndarray(host.copy(order="A"))


def full(shape, fill_value, dtype=None):
    return ndarray(np.full(shape, _operand(fill_value), dtype))


def empty(shape, dtype=float):
    return full(shape, np.nan if np.dtype(dtype).kind == "f" else 99, dtype)


def zeros(shape, dtype=float):
    return full(shape, 0, dtype)


def ones(shape, dtype=float):
    return full(shape, 1, dtype)


def zeros_like(a):
    return ndarray(np.zeros_like(_device(a)))


def ones_like(a):
    return ndarray(np.ones_like(_device(a)))


def arange(stop):
    return ndarray(np.arange(stop))


def copyto(dst, src):
    np.copyto(_device(dst), _operand(src))


def broadcast_to(array, shape):
    return array._view(np.broadcast_to(_device(array), shape))


def concatenate(tup, axis=0):
    return _new(np.concatenate([_device(array) for array in tup], axis))


def tile(A, reps):
    return _new(np.tile(_device(A), reps))


def pad(array, pad_width):
    return _new(np.pad(_device(array), pad_width))


def tensordot(a, b, axes=2):
    return _new(np.tensordot(_device(a), _device(b), axes))
