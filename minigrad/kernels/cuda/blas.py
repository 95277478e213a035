"""Matrix products, straight from cuBLAS. For stacks, CuPy's own `matmul` may copy a transposed one, and skip TF32."""

import math
from functools import cache, lru_cache
from typing import Any

import numpy as np

from minigrad.backend import Array, array_module
from minigrad.config import Config

TYPES = {"f": (0, 68), "d": (1, 70)}  # cuBLAS's numbers for the type of the data, and of the arithmetic
TF32, ANY_ALGORITHM = 77, -1
BUSY = 1 << 21  # numbers in a product that give each core of a large GPU a tile to work on
SHORTEST_SUM = 512


def matmul(a: Any, b: Any, scale: float = 1) -> Array:
    """scale · a (B, M, L) @ b (B, L, N). In each stack, either the rows or the columns must have no gaps."""
    cupy, (stack, rows, length), columns = array_module(a), a.shape, b.shape[2]
    if a.dtype != b.dtype or b.shape[:2] != (stack, length):
        raise TypeError(f"cannot multiply {a.dtype} {a.shape} by {b.dtype} {b.shape}")
    if not ((of_a := layout(a)) and (of_b := layout(b))):
        raise TypeError(f"cuBLAS cannot read stacks {a.shape} and {b.shape} with strides {a.strides} and {b.strides}")
    out, (kind, arithmetic) = cupy.empty((stack, rows, columns), a.dtype), TYPES[a.dtype.char]
    if Config.tf32 and a.dtype == np.float32 and int(a.device.compute_capability) >= 80:
        arithmetic = TF32
    # cuBLAS reads by columns, so it sees each of our matrices transposed. We ask it for outᵀ = bᵀ @ aᵀ.
    cupy.cuda.cublas.gemmStridedBatchedEx(
        cupy.cuda.get_cublas_handle(), of_b[0], of_a[0], columns, rows, length,
        _in_memory(scale, a.dtype)[0], b.data.ptr, kind, *of_b[1:], a.data.ptr, kind, *of_a[1:],
        _in_memory(0, a.dtype)[0], out.data.ptr, kind, columns, rows * columns,
        stack, arithmetic, ANY_ALGORITHM,
    )  # fmt: skip
    return out


def layout(stack: Array) -> tuple[int, int, int] | None:
    """Whether the matrices are transposed views (1) or not (0), and the steps to the next row and matrix in memory."""
    return _layout(stack.shape, stack.strides, stack.dtype.itemsize)


@lru_cache(1024)
def _layout(shape: tuple[int, ...], strides: tuple[int, ...], itemsize: int) -> tuple[int, int, int] | None:
    steps = [stride // itemsize for stride in strides]
    for turned, (slow, fast) in enumerate([(1, 2), (2, 1)]):
        row = steps[slow] if shape[slow] > 1 else shape[fast]  # the stride of an axis of length 1 may be anything
        if (steps[fast] == 1 or shape[fast] == 1) and row >= shape[fast] and (steps[0] >= 0 or shape[0] == 1):
            return turned, row, steps[0] if shape[0] > 1 else 0
    return None


@cache
def _in_memory(number: float, dtype: np.dtype) -> tuple[int, np.ndarray]:
    """cuBLAS takes a number by its address. The array is kept, so that the address stays good."""
    array = np.full(1, number, dtype)
    return array.ctypes.data, array


def long_product(a: Array, b: Array) -> Array:
    """aᵀ @ b for a (B, L, M) and b (B, L, N), as in a filter's gradient, where L counts pixels.

    An early layer sums half a million terms into a few thousand numbers, which would leave most of the GPU idle.
    So the sum is cut into equal parts, which are multiplied side by side and then added.
    """
    (stack, length, rows), columns = a.shape, b.shape[2]
    parts = _parts(length, max(1, min(BUSY // (stack * rows * columns), length // SHORTEST_SUM)))
    products = matmul(a.reshape(stack * parts, -1, rows).swapaxes(1, 2), b.reshape(stack * parts, -1, columns))
    return products if parts == 1 else products.reshape(stack, parts, rows, columns).sum(axis=1)


@lru_cache(1024)
def _parts(length: int, wanted: int) -> int:
    divisors = [parts for parts in range(1, 2 * wanted + 1) if length % parts == 0]
    return min(divisors, key=lambda parts: abs(math.log(parts / wanted)))
