"""NumPy or CuPy: the only place that asks which. An op runs on the device that holds its arrays."""

import importlib
import sys
from functools import cache, lru_cache
from typing import Any

import numpy as np

type Array = np.ndarray  # or a CuPy array, which offers the same methods
INSTALL = 'run pip install "cupy-cuda13x[ctk]", or "cupy-cuda12x[ctk]" for a GTX 10 card or an older driver'


class DeviceError(RuntimeError):
    """The GPU cannot be used as asked."""


class OutOfMemory(DeviceError, MemoryError):
    """The GPU's memory is full."""


class Placeholder:
    """What takes the place of an array while a formula is being turned into a kernel."""


def on_gpu(array: Any) -> bool:
    # Nobody can hold a CuPy array before CuPy is imported, so users without a GPU never pay for the import.
    cupy = sys.modules.get("cupy")
    return cupy is not None and isinstance(array, getattr(cupy, "ndarray", ()))  # a broken one has none


def array_module(*arrays: Any) -> Any:
    """`numpy` or `cupy`, whichever made these arrays. By custom the result is called `xp`."""
    if "cupy" not in sys.modules or not any(map(on_gpu, arrays)):
        return np
    if len(arrays) > 1 and any(isinstance(array, np.ndarray) for array in arrays):
        raise DeviceError("one op got arrays on the CPU and on the GPU: call to_gpu() on both the model and its input")
    return sys.modules["cupy"]


def special_functions(array: Array) -> Any:
    """`scipy.special`, or CuPy's twin of it for an array on the GPU. Each is imported on first use, as that is slow."""
    return importlib.import_module("cupyx.scipy.special" if on_gpu(array) else "scipy.special")


def require_gpu() -> Any:
    """The `cupy` module, or a DeviceError that says what is missing or broken."""
    try:
        import cupy
    except Exception as error:  # a broken installation fails in many ways
        if isinstance(error, ModuleNotFoundError) and error.name == "cupy":
            raise DeviceError(f"the GPU needs CuPy: {INSTALL}") from error
        advice = "uninstall each cupy package, and install one"
        raise DeviceError(f"CuPy does not load ({_cause(error)}): {advice}") from error
    try:
        if not cupy.cuda.is_available():
            raise DeviceError("CuPy finds no GPU: check that an NVIDIA driver is installed, with nvidia-smi")
        _start(cupy)
    except DeviceError:
        raise
    except Exception as error:  # the driver, NVRTC and cuBLAS each raise their own
        raise DeviceError(f"CuPy cannot use the GPU ({_cause(error)}): check nvidia-smi, or {INSTALL}") from error
    return cupy


def _cause(error: Exception) -> str:
    last_line = str(error).strip("=\n ").rpartition("\n")[2].strip()  # CuPy's messages are long
    return f"{type(error).__name__}: {last_line}"


@cache
def _start(cupy: Any) -> None:
    """CuPy loads its compiler and cuBLAS only at their first use, so a tiny kernel and a product try both."""
    ones = cupy.ones((2, 2), np.float32)
    float((ones @ ones + ones).sum())
    _explain_lack_of_memory(cupy)


def _explain_lack_of_memory(cupy: Any) -> None:
    """Any op may run out of memory, and all get theirs from one allocator, so that is where the advice is added."""
    allocate = cupy.cuda.get_allocator()

    def allocate_or_explain(size: int) -> Any:
        try:
            return allocate(size)
        except MemoryError as error:
            advice = "use a smaller batch (--batch) or smaller images, or close other programs that nvidia-smi lists"
            raise OutOfMemory(f"the GPU has no room for {size / 1e6:,.0f} MB more: {advice}") from error

    cupy.cuda.set_allocator(allocate_or_explain)


def gpu_available() -> bool:
    try:
        require_gpu()
    except DeviceError:
        return False
    return True


def choose_gpu(number: int) -> None:
    """Make this thread's new arrays on that card. Numbers past the last card start again from the first."""
    cuda = require_gpu().cuda
    cuda.Device(number % cuda.runtime.getDeviceCount()).use()


def free_gpu_memory() -> int:
    """In bytes."""
    return int(require_gpu().cuda.runtime.memGetInfo()[0])


def as_array(data: Any) -> Array:
    """An array as it is; a number or a list as a NumPy array."""
    return data if type(data) is np.ndarray or on_gpu(data) or isinstance(data, Placeholder) else np.asarray(data)


def to_cpu(array: Any) -> np.ndarray:
    return array.get() if on_gpu(array) else np.asarray(array)


def to_gpu(array: Any) -> Array:
    return array if on_gpu(array) else require_gpu().asarray(array)


def beside(array: Any, other: Array) -> Array:
    """`array` on the device that holds `other`."""
    return to_gpu(array) if on_gpu(other) else to_cpu(array)


def number_beside(value: float, dtype: np.dtype, other: Array) -> Array:
    """A number as an array with no axes, never to be written to. A GPU's is kept, since to fill one is a launch."""
    if not on_gpu(other):
        return np.asarray(value, dtype)
    return _kept_number(sys.modules["cupy"], other.device.id, dtype, value, str(value))  # -0.0 equals 0.0


@lru_cache(1024)
def _kept_number(cupy: Any, card: int, dtype: np.dtype, value: float, spelling: str) -> Array:
    return cupy.full((), value, dtype)


def memory_id(array: Array) -> int:
    """The same number for an array and all its views."""
    return id(array if (base := array.base) is None else base)


def is_writable(array: Array) -> bool:
    """Whether each element can be changed on its own. CuPy has no read-only arrays, but it has broadcast ones."""
    return 0 not in array.strides and getattr(array.flags, "writeable", True)
