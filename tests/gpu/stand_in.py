"""A strict stand-in for CuPy 14, so that the GPU path can be run where there is no GPU.

Its arrays wrap NumPy's and refuse what CuPy's refuse. Only the names and keywords written here exist: before adding
one, check that CuPy has it. Where CuPy would go on with a wrong or undefined result, this raises: an index array out
of range, an element assigned twice, a write to a broadcast view. Fresh memory holds NaN.

`counts` notes what costs time on a card: waits for the device, launches, and passes against an array's memory order.
It says nothing of CUDA itself: speed, rounding, or the order of atomic sums.
"""

import weakref
from collections import Counter
from types import SimpleNamespace

import numpy as np
import scipy.special

from tests.gpu import emulator

__version__ = "stand-in"
counts = Counter()
LARGE = 1 << 12  # elements from which a pass against the memory order is counted
_addresses = weakref.WeakValueDictionary()  # the arrays whose address was asked for


class MemoryPool:
    """Counts the bytes of living arrays. It keeps what it has been given, but knows no fragmentation."""

    def __init__(self):
        self._used = self._held = self._limit = 0

    def malloc(self, size):
        if self._limit and self._used + size > self._limit:
            raise MemoryError(f"Out of memory allocating {size:,} bytes")
        self._used += size
        self._held = max(self._held, self._used)
        return _Memory(self, size)

    def set_limit(self, size=None):
        self._limit = size or 0

    def free_all_blocks(self):
        self._held = self._used

    def used_bytes(self):
        return self._used

    def total_bytes(self):
        return self._held


class _Memory:
    def __init__(self, pool, size):
        self.pool, self.size = pool, size

    def __del__(self):
        self.pool._used -= self.size


_pool = MemoryPool()
_allocators = [_pool.malloc]


def get_default_memory_pool():
    return _pool


class RawKernel:
    def __init__(self, code, name):
        self.code, self.name = code, name

    def __call__(self, grid, block, args):
        """As in CuPy, a Python number goes as eight bytes, and a host array of one element goes by value."""
        (blocks,), (threads,) = grid, block
        if type(grid) is not tuple or type(block) is not tuple or threads > 1024:
            raise TypeError("a grid and a block are tuples, and a block has at most 1,024 threads")
        counts["launches"] += 1
        values = [x._host if isinstance(x, ndarray) else x if x is None else np.asarray(x) for x in args]
        on_device = [isinstance(x, ndarray) for x in args]
        emulator.run_kernel(self.code, self.name, blocks, threads, values, on_device, _addresses)


class ElementwiseKernel:
    """It broadcasts its inputs, gives numbers the declared type, and walks in C order."""

    def __init__(self, in_params, out_params, operation, name):
        self.code = emulator.elementwise_source(in_params, out_params, operation)
        self.types, self.outputs = [part.split()[0] for part in in_params.split(",")], out_params.count(",") + 1

    def __call__(self, *operands):
        operands = [_operand(x) for x in operands]
        if any(isinstance(x, np.ndarray) and x.dtype != dtype for x, dtype in zip(operands, self.types, strict=True)):
            raise TypeError("Type is mismatched")
        _launch(*operands)
        xs = [np.array(x, dtype, order="C") for x, dtype in zip(np.broadcast_arrays(*operands), self.types)]
        ys, size = [empty(xs[0].shape, xs[0].dtype) for _ in range(self.outputs)], xs[0].size
        values = [np.array(size), *xs, *map(_device, ys)]
        emulator.run_kernel(self.code, "formula", 1, size, values, [False] + [True] * (len(values) - 1), {})
        return ys[0] if len(ys) == 1 else tuple(ys)


def _gemm(handle, transa, transb, m, n, k, alpha, *rest):
    a, b, beta, c, (count, compute_type, algorithm) = rest[:4], rest[4:8], rest[8], rest[9:13], rest[13:]
    if handle != 1 or algorithm != -1 or (compute_type == emulator.TF32 and int(Device.compute_capability) < 80):
        raise emulator.KernelFault("CUBLAS_STATUS_NOT_SUPPORTED")
    counts["launches"] += 1
    emulator.gemm(_addresses.__getitem__, transa, transb, m, n, k, alpha, a, b, beta, c, count, compute_type)


def _wait():
    counts["waits"] += 1


def _launch(*arrays):
    """CuPy's own kernels walk their arrays in C order. That is slow if the last axis is not the fastest."""
    counts["launches"] += 1
    for array in arrays:
        if isinstance(array, np.ndarray) and array.size >= LARGE:
            steps = [np.abs(step) for step, size in zip(array.strides, array.shape) if step and size > 1]
            counts["elements against the order"] += array.size if steps and steps[-1] > min(steps) else 0


class Device:
    """One of two cards. With no number, it is the one in use."""

    in_use, compute_capability, synchronize = 0, "90", staticmethod(_wait)

    def __init__(self, device=None):
        self.id = Device.in_use if device is None else device

    def use(self):
        if self.id not in (0, 1):
            raise RuntimeError("cudaErrorInvalidDevice: invalid device ordinal")
        Device.in_use = self.id


cuda = SimpleNamespace(
    is_available=lambda: True,
    get_allocator=lambda: _allocators[-1],
    set_allocator=_allocators.append,
    Device=Device,
    get_cublas_handle=lambda: 1,
    cublas=SimpleNamespace(gemmStridedBatchedEx=_gemm),
    runtime=SimpleNamespace(
        getDeviceCount=lambda: 2,
        getDeviceProperties=lambda device: {"name": b"no card: the stand-in"},
        memGetInfo=lambda: ((_pool._limit or 1 << 32) - _pool._used, _pool._limit or 1 << 32),
    ),
)


def _device(array):
    if not isinstance(array, ndarray):
        raise TypeError(f"Unsupported type {type(array)}")
    return array._host


def _operand(value):
    """Numbers, NumPy's too, go with a kernel's launch. Host arrays, even 0-d ones, and lists do not."""
    return value if isinstance(value, int | float | np.number | np.bool_) else _device(value)


def _new(result):
    """A result is an array even if it is one number, and is in C order whatever the order of its inputs."""
    return ndarray(np.asarray(result, order="C"))


def _computed(function, *arrays, **options):
    counts["launches"] += 1
    return _new(function(*map(_device, arrays), **options))


def _index(index):
    """Lists and host arrays are uploaded, and a mask is counted. The ellipsis makes a single element a 0-d view."""
    parts = index if isinstance(index, tuple) else (index,)
    parts = tuple(part._host if isinstance(part, ndarray) else part for part in parts)
    if any(isinstance(part, list | np.ndarray) and np.asarray(part).dtype == bool for part in parts):
        _wait()
    return parts if any(part is Ellipsis for part in parts) else (*parts, ...)


class ufunc:
    def __init__(self, function):
        self._function = function

    def __call__(self, *operands, out=None):
        operands = [_operand(operand) for operand in operands]
        walked = [] if self._function is np.matmul else operands  # cuBLAS reads either way
        _launch(*walked, None if out is None else _device(out))
        if out is None:
            return _new(self._function(*operands))
        self._function(*operands, out=_device(out))
        return out

    def at(self, array, index, values):
        if self._function not in (np.add, np.maximum, np.minimum):
            raise NotImplementedError("the stand-in has `at` for add, maximum and minimum only")
        if _device(array).dtype.itemsize < 4:
            raise TypeError(f"`at` does not support {array.dtype}")
        _launch()
        self._function.at(array._host, _index(index), _operand(values))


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
    return lambda self, axis=None, *, keepdims=False: _computed(function, self, axis=axis, keepdims=keepdims)


class ndarray:
    __slots__ = ("_host", "base", "_memory")

    def __init__(self, host, base=None):
        self._host, self.base = host, base
        self._memory = _allocators[-1](host.nbytes) if base is None else None

    def _view(self, result):
        """A view's base is the array that owns the memory."""
        if not np.may_share_memory(result, self._host):
            _launch()
            return _new(result)
        return ndarray(result, self if self.base is None else self.base)

    shape = property(lambda self: self._host.shape)
    ndim = property(lambda self: self._host.ndim)
    nbytes = property(lambda self: self._host.nbytes)
    size = property(lambda self: self._host.size)
    dtype = property(lambda self: self._host.dtype)
    strides = property(lambda self: self._host.strides)
    T = property(lambda self: self.transpose())
    device = property(lambda self: Device())

    @property
    def data(self):
        _addresses[self._host.ctypes.data] = self._host
        return SimpleNamespace(ptr=self._host.ctypes.data)

    @property
    def flags(self):
        return SimpleNamespace(c_contiguous=self._host.flags.c_contiguous, f_contiguous=self._host.flags.f_contiguous)

    __add__, __radd__, __iadd__ = _operators(np.add)
    __sub__, __rsub__, __isub__ = _operators(np.subtract)
    __mul__, __rmul__, __imul__ = _operators(np.multiply)
    __truediv__, __rtruediv__, __itruediv__ = _operators(np.divide)
    __pow__, __rpow__, __ipow__ = _operators(np.power)
    __floordiv__, __rfloordiv__, __ifloordiv__ = _operators(np.floor_divide)
    __mod__, __rmod__, __imod__ = _operators(np.mod)
    __and__, __rand__, __iand__ = _operators(np.bitwise_and)
    __or__, __ror__, __ior__ = _operators(np.bitwise_or)
    __xor__, __rxor__, __ixor__ = _operators(np.bitwise_xor)
    __eq__, __ne__, __matmul__ = map(_binary, (np.equal, np.not_equal, np.matmul))
    __lt__, __le__, __gt__, __ge__ = map(_binary, (np.less, np.less_equal, np.greater, np.greater_equal))
    sum, prod, mean, max, min, any, all = map(_reduction, (np.sum, np.prod, np.mean, np.max, np.min, np.any, np.all))
    argmax, argmin = _reduction(np.argmax), _reduction(np.argmin)

    def __neg__(self):
        return negative(self)

    def __abs__(self):
        return ufunc(np.abs)(self)

    def __invert__(self):
        return ufunc(np.invert)(self)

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
        return bool(self.get())

    def __float__(self):
        return float(self.get())

    def __int__(self):  # but no __index__
        return int(self.get())

    def __repr__(self):
        return str(self.get())

    def __getitem__(self, index):
        try:
            return self._view(self._host[_index(index)])
        except IndexError as error:
            if "out of bounds" in str(error) and any(isinstance(part, list | np.ndarray) for part in _index(index)):
                raise emulator.KernelFault(f"CuPy would raise nothing, and wrap around: {error}") from error
            raise

    def __setitem__(self, index, value):
        index = _index(index)
        if any(isinstance(part, list | np.ndarray) for part in index):
            places = np.arange(self.size).reshape(self.shape)[index]
            if np.unique(places).size < places.size:
                raise IndexError("an element is assigned twice, and on a GPU either value may win")
        _launch(_operand(value))
        self._host[index] = _operand(value)

    def get(self):
        _wait()
        return self._host.copy(order="C")

    def item(self):
        return self.get().item()

    def tolist(self):
        return self.get().tolist()

    def copy(self, order="C"):
        _launch(self._host)
        return ndarray(self._host.copy(order))

    def astype(self, dtype, *, copy=True):
        if not copy and self.dtype == dtype:
            return self
        _launch(self._host)
        return ndarray(self._host.astype(dtype))

    def take(self, indices, axis=None):
        return _computed(np.take, self, indices=_index(indices)[0], axis=axis)

    def cumsum(self, axis=None):
        return _computed(np.cumsum, self, axis=axis)

    def clip(self, min=None, max=None, out=None):
        return ufunc(np.minimum)(ufunc(np.maximum)(self, min), max, out=out)

    def fill(self, value):
        _launch(self._host)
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
maximum, minimum, floor, ceil, square = map(ufunc, (np.maximum, np.minimum, np.floor, np.ceil, np.square))
equal, greater, less, tanh, isfinite = map(ufunc, (np.equal, np.greater, np.less, np.tanh, np.isfinite))
sin, cos = map(ufunc, (np.sin, np.cos))
special = SimpleNamespace(ndtr=ufunc(scipy.special.ndtr))  # cupyx.scipy.special
take, cumsum, argmax, argmin = ndarray.take, ndarray.cumsum, ndarray.argmax, ndarray.argmin


def asarray(a):
    """An upload is a copy in C or Fortran order. Any other order of axes in memory is lost.

    It does not wait for the device: CuPy copies the array to pinned memory, and queues the transfer from there.
    """
    if isinstance(a, ndarray):
        return a
    host = np.asarray(a)
    if host.dtype.kind not in "biufc":
        raise ValueError(f"Unsupported dtype {host.dtype}")
    return ndarray(host.copy(order="A"))


def full(shape, fill_value, dtype=None):
    _launch()
    return ndarray(np.full(shape, _operand(fill_value), dtype))


def empty(shape, dtype=float):
    return ndarray(np.full(shape, np.nan if np.dtype(dtype).kind == "f" else 99, dtype))


def zeros(shape, dtype=float):
    return full(shape, 0, dtype)


def ones(shape, dtype=float):
    return full(shape, 1, dtype)


def zeros_like(a):
    return ndarray(np.zeros_like(_device(a)))


def ones_like(a):
    return ndarray(np.ones_like(_device(a)))


def empty_like(prototype):
    return ndarray(np.full_like(_device(prototype), np.nan if prototype.dtype.kind == "f" else 99))


def arange(start, stop=None, step=1, dtype=None):
    return ndarray(np.arange(start, stop, step, dtype=dtype))


def copyto(dst, src):
    _launch(_device(dst), _operand(src))
    np.copyto(_device(dst), _operand(src))


def broadcast_to(array, shape):
    return array._view(np.broadcast_to(_device(array), shape))


def concatenate(tup, axis=0):
    counts["launches"] += len(tup) - 1 if len(tup) <= 8 else 0  # CuPy copies a few arrays one by one
    return _computed(lambda *arrays: np.concatenate(arrays, axis), *tup)


def stack(tup, axis=0):
    return _computed(lambda *arrays: np.stack(arrays, axis), *tup)


def ascontiguousarray(a):
    return a if _device(a).flags.c_contiguous else a.copy()


def where(condition, x, y):
    _device(condition)
    return ufunc(np.where)(condition, x, y)


def clip(a, a_min, a_max, out=None):
    return ndarray.clip(a, a_min, a_max, out)


def take_along_axis(a, indices, axis):
    return _computed(np.take_along_axis, a, indices, axis=axis)


def argsort(a, axis=-1, kind=None):
    return _computed(np.argsort, a, axis=axis, kind={None: "stable", "stable": "stable"}[kind])


def matmul(x1, x2, out=None):
    return ufunc(np.matmul)(x1, x2, out=out)


def tile(A, reps):
    return _computed(np.tile, A, reps=reps)


def pad(array, pad_width, constant_values=0):
    return _computed(np.pad, array, pad_width=pad_width, constant_values=constant_values)


def tensordot(a, b, axes=2):
    return _computed(np.tensordot, a, b, axes=axes)
