"""NumPy or CuPy: the only place that asks which. An op runs on the device that holds its arrays."""

import sys
from functools import cache
from typing import Any

import numpy as np

type Array = np.ndarray  # or a CuPy array, which offers the same methods


class DeviceError(RuntimeError):
    """The GPU cannot be used as asked."""


class OutOfMemory(DeviceError, MemoryError):
    """The GPU's memory is full."""


def on_gpu(array: Any) -> bool:
    # Nobody can hold a CuPy array before CuPy is imported, so users without a GPU never pay for the import.
    cupy = sys.modules.get("cupy")
    return cupy is not None and isinstance(array, cupy.ndarray)


def array_module(*arrays: Any) -> Any:
    """`numpy` or `cupy`, whichever made these arrays. By custom the result is called `xp`."""
    if "cupy" not in sys.modules or not any(map(on_gpu, arrays)):
        return np
    if any(isinstance(array, np.ndarray) for array in arrays):
        raise DeviceError("one op got arrays on the CPU and on the GPU: call to_gpu() on both the model and its input")
    return sys.modules["cupy"]


def require_gpu() -> Any:
    """The `cupy` module, or an error that says what is missing."""
    try:
        import cupy
    except ImportError as error:
        if error.name != "cupy":
            cause = str(error).strip("=\n ").rpartition("\n")[2].strip()  # the last line of CuPy's long message
            raise DeviceError(f"CuPy does not load ({cause}): uninstall each cupy package, and install one") from error
        raise DeviceError('the GPU needs CuPy: in the checkout, run pip install ".[cuda12]" or ".[cuda13]"') from error
    if not cupy.cuda.is_available():
        raise DeviceError("CuPy finds no GPU: check that an NVIDIA driver is installed, with nvidia-smi")
    _explain_lack_of_memory(cupy)
    return cupy


@cache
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


def as_array(data: Any) -> Array:
    """An array as it is; a number or a list as a NumPy array."""
    return data if type(data) is np.ndarray or on_gpu(data) else np.asarray(data)


def to_cpu(array: Any) -> np.ndarray:
    return array.get() if on_gpu(array) else np.asarray(array)


def to_gpu(array: Any) -> Array:
    return require_gpu().asarray(array)


def beside(array: Any, other: Array) -> Array:
    """`array` on the device that holds `other`."""
    return to_gpu(array) if on_gpu(other) else to_cpu(array)


def memory_id(array: Array) -> int:
    """The same number for an array and all its views."""
    return id(array if array.base is None else array.base)


def is_writable(array: Array) -> bool:
    """Whether each element can be changed on its own. CuPy has no read-only arrays, but it has broadcast ones."""
    return 0 not in array.strides and (on_gpu(array) or array.flags.writeable)
