"""Compile and launch the kernels of the `.cu` files.

CuPy checks no argument of a raw kernel: a view goes as a bare pointer, and a Python number as eight bytes, whatever
the kernel expects. So `launch` reads the kernel's signature, and converts or refuses each argument.
"""

import re
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from minigrad.backend import array_module, on_gpu
from minigrad.kernels.windows import Pair, Window

BLOCK = 256  # threads
HUGE = 1 << 30  # elements from which indices take 64 bits. With 32, dividing is several times as fast
C_TYPES: dict[type, str] = {np.float32: "float", np.float64: "double", np.int32: "int", np.int64: "long long"}


def launch(file: str, name: str, threads: int, *arguments: Any) -> None:
    """Run a kernel on this many threads. The first argument is an array, whose dtype the others must share."""
    real = arguments[0].dtype.type
    index = np.int64 if any(getattr(value, "size", 0) >= HUGE for value in arguments) else np.int32
    kernel, kinds = _kernel(array_module(arguments[0]), file, name, real, index)
    values = [_converted(value, kind, real, index) for value, kind in zip((threads, *arguments), kinds, strict=True)]
    if threads:
        kernel((-(-threads // BLOCK),), (BLOCK,), tuple(values))


def axes(image: Pair, window: Window, positions: Pair | None = None) -> list[tuple[int, ...]]:
    """The two `Axis` structures of a window on an image: down, and across."""
    return list(zip(image, positions or window.positions(image), *window))


def source(file: str, real: type, index: type) -> str:
    texts = [Path(__file__).with_name(name).read_text("ascii") for name in ("common.cuh", f"{file}.cu")]
    return "\n".join([f"typedef {C_TYPES[real]} Real;", f"typedef {C_TYPES[index]} Index;", *texts])


@cache
def _kernel(cupy: Any, file: str, name: str, real: type, index: type) -> tuple[Any, list[str]]:
    """The kernel, which CuPy compiles at its first launch and keeps on disk, and the type of each parameter."""
    code = source(file, real, index)
    (parameters,) = re.findall(rf"KERNEL {name}\((.*?)\)", code, re.DOTALL)
    return cupy.RawKernel(code, name), [parameter.split()[-2] for parameter in parameters.split(",")]


def _converted(value: Any, kind: str, real: type, index: type) -> Any:
    if kind == "Real*" and (value is None or (on_gpu(value) and value.dtype == real and value.flags.c_contiguous)):
        return value
    if kind == "Real" and isinstance(value, float | int | np.number):
        return real(value)
    if kind == "Index" and isinstance(value, int | np.integer):
        return index(value)
    if kind == "Axis" and isinstance(value, tuple) and len(value) == 6:
        fields: np.ndarray = np.array(value, index)
        return fields.view(f"V{fields.nbytes}")  # CuPy passes a host array of one element by value
    given = f"{value.dtype} array with strides {value.strides}" if on_gpu(value) else type(value).__name__
    raise TypeError(f"a {C_TYPES[real]} kernel's {kind} cannot be this {given}")
