"""Compile and launch the kernels of the `.cu` files.

CuPy checks no argument of a raw kernel: a view goes as a bare pointer, and a Python number as eight bytes, whatever
the kernel expects. So `launch` reads the kernel's signature, and converts or refuses each argument.
"""

import re
from collections.abc import Callable
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from minigrad.backend import array_module, on_gpu
from minigrad.kernels.elementwise import is_dense
from minigrad.kernels.windows import Pair, Window

BLOCK = 256  # threads
ARRAYS = 64  # in one argument, as updates.cu has it. All arguments together must fit in 4 kB
HUGE = 1 << 30  # elements from which indices take 64 bits. With 32, dividing is several times as fast
C_TYPES: dict[type, str] = {np.float32: "float", np.float64: "double", np.int32: "int", np.int64: "long long"}


def launch(file: str, name: str, threads: int, *arguments: Any) -> None:
    """Run a kernel on this many threads. The first argument is an array or a list of them, whose dtype all share."""
    first = arguments[0][0] if type(arguments[0]) is list else arguments[0]
    for index in np.int32, np.int64:
        kernel, converters = _kernel(array_module(first), file, name, first.dtype.type, index)
        try:
            values = [convert(value) for convert, value in zip(converters, (threads, *arguments), strict=True)]
            break
        except OverflowError:
            if index is np.int64:
                raise
    if threads:
        kernel((-(-threads // BLOCK),), (BLOCK,), tuple(values))


@lru_cache(1024)
def axes(image: Pair, window: Window, positions: Pair | None = None) -> list[tuple[int, ...]]:
    """The two `Axis` structures of a window on an image: down, and across."""
    return list(zip(image, positions or window.positions(image), *window))


def source(file: str, real: type, index: type) -> str:
    texts = [Path(__file__).with_name(name).read_text("ascii") for name in ("common.cuh", f"{file}.cu")]
    return "\n".join([f"typedef {C_TYPES[real]} Real;", f"typedef {C_TYPES[index]} Index;", *texts])


@cache
def _kernel(cupy: Any, file: str, name: str, real: type, index: type) -> tuple[Any, list[Callable[[Any], Any]]]:
    """The kernel, which CuPy compiles at its first launch and keeps on disk, and a converter for each parameter."""
    code, converter = source(file, real, index), _Converter(cupy.ndarray, real, index)
    (parameters,) = re.findall(rf"KERNEL {name}\((.*?)\)", code, re.DOTALL)
    kinds = [parameter.split()[-2].replace("Real*", "pointer").lower() for parameter in parameters.split(",")]
    return cupy.RawKernel(code, name), [getattr(converter, kind) for kind in kinds]


class _Converter:
    """A method for each type of parameter. They raise OverflowError where 32-bit indices will not do."""

    def __init__(self, array: Any, real: type, index: type) -> None:
        self.array_type, self.real_type, self.index_type = array, real, index
        self.dtype, self.limit = np.dtype(real), HUGE if index is np.int32 else 1 << 62

    def pointer(self, x: Any) -> Any:
        if x is None:
            return x
        if not (isinstance(x, self.array_type) and x.dtype == self.dtype and x.flags.c_contiguous):
            raise self.refusal("Real*", x)
        if x.size >= self.limit:
            raise OverflowError
        return x

    def real(self, x: Any) -> Any:
        if not isinstance(x, (float, int, np.number)):
            raise self.refusal("Real", x)
        return self.real_type(x)

    def index(self, x: Any) -> Any:
        if not isinstance(x, (int, np.integer)):
            raise self.refusal("Index", x)
        if x >= self.limit:
            raise OverflowError
        return self.index_type(x)

    def axis(self, x: Any) -> Any:
        if not (isinstance(x, tuple) and len(x) == 6):
            raise self.refusal("Axis", x)
        return _structure(x, self.index_type)

    def starts(self, x: Any) -> Any:
        if not (isinstance(x, tuple) and len(x) == ARRAYS):
            raise self.refusal("Starts", x)
        return _structure(x, self.index_type)

    def arrays(self, xs: Any) -> Any:
        for x in xs:
            if not (isinstance(x, self.array_type) and x.dtype == self.dtype and is_dense(x)):
                raise self.refusal("Arrays", x)
        return _structure(tuple([x.data.ptr for x in xs] + [0] * (ARRAYS - len(xs))), np.uint64)

    def refusal(self, kind: str, x: Any) -> TypeError:
        given = f"{x.dtype} array with strides {x.strides}" if on_gpu(x) else type(x).__name__
        return TypeError(f"a {C_TYPES[self.real_type]} kernel's {kind} cannot be this {given}")


@lru_cache(1024)
def _structure(fields: tuple[int, ...], kind: type) -> np.ndarray:
    array: np.ndarray = np.array(fields, kind)
    return array.view(f"V{array.nbytes}")  # CuPy passes a host array of one element by value
