"""Matrix products, straight from cuBLAS. For stacks, CuPy's own `matmul` may copy a transposed one, and skip TF32."""

import math
from typing import Any

import numpy as np

from minigrad.backend import Array, array_module
from minigrad.config import Config

TYPES = {"f": (0, 68), "d": (1, 70)}  # cuBLAS's numbers for the type of the data, and of the arithmetic
TF32, ANY_ALGORITHM = 77, -1
BUSY = 1 << 21  # numbers in a product that give each core of a large GPU a tile to work on
SHORTEST_SUM = 512


def matmul(a: Any, b: Any) -> Array:
    """a (B, M, L) @ b (B, L, N). Each stack is contiguous, or is the transpose of one that is."""
    cupy, (stack, rows, length), columns = array_module(a, b), a.shape, b.shape[2]
    if a.dtype != b.dtype or b.shape[:2] != (stack, length):
        raise TypeError(f"cannot multiply {a.dtype} {a.shape} by {b.dtype} {b.shape}")
    out, (kind, arithmetic) = cupy.empty((stack, rows, columns), a.dtype), TYPES[a.dtype.char]
    if Config.tf32 and a.dtype == np.float32 and int(cupy.cuda.Device().compute_capability) >= 80:
        arithmetic = TF32
    (trans_a, a_step), (trans_b, b_step) = _layout(a), _layout(b)
    one, zero = np.ones(1, a.dtype), np.zeros(1, a.dtype)
    # cuBLAS reads by columns, so it sees each of our matrices transposed. We ask it for outᵀ = bᵀ @ aᵀ.
    cupy.cuda.cublas.gemmStridedBatchedEx(
        cupy.cuda.get_cublas_handle(), trans_b, trans_a, columns, rows, length,
        one.ctypes.data, b.data.ptr, kind, b_step, length * columns, a.data.ptr, kind, a_step, rows * length,
        zero.ctypes.data, out.data.ptr, kind, columns, rows * columns,
        stack, arithmetic, ANY_ALGORITHM,
    )  # fmt: skip
    return out


def _layout(stack: Array) -> tuple[int, int]:
    """Whether the matrices are transposed views (1) or not (0), and the length of their rows in memory."""
    if stack.flags.c_contiguous:
        return 0, stack.shape[2]
    if stack.swapaxes(1, 2).flags.c_contiguous:
        return 1, stack.shape[1]
    raise TypeError(f"cuBLAS cannot read a stack {stack.shape} with strides {stack.strides}")


def long_product(a: Array, b: Array) -> Array:
    """aᵀ @ b for a (B, L, M) and b (B, L, N), as in a filter's gradient, where L counts pixels.

    An early layer sums half a million terms into a few thousand numbers, which would leave most of the GPU idle.
    So the sum is cut into equal parts, which are multiplied side by side and then added.
    """
    (stack, length, rows), columns = a.shape, b.shape[2]
    wanted = max(1, min(BUSY // (stack * rows * columns), length // SHORTEST_SUM))
    divisors = [parts for parts in range(1, 2 * wanted + 1) if length % parts == 0]
    parts = min(divisors, key=lambda parts: abs(math.log(parts / wanted)))
    products = matmul(a.reshape(stack * parts, -1, rows).swapaxes(1, 2), b.reshape(stack * parts, -1, columns))
    return products if parts == 1 else products.reshape(stack, parts, rows, columns).sum(axis=1)
