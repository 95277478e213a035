"""What the stand-in has in place of a card: kernels built by g++ and run thread by thread, and a model of cuBLAS.

It cannot show what needs threads to run at once: shared memory, barriers and warps. Our kernels use none of them.
"""

import ctypes
import hashlib
import re
import subprocess
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.lib.stride_tricks import as_strided

PRELUDE = """
#define __global__
#define __device__
#define __forceinline__ inline
struct Dimension { unsigned x; };
static Dimension blockIdx, blockDim, threadIdx;
#define MATH(F) inline float F(float x) { return __builtin_##F##f(x); } \\
                inline double F(double x) { return __builtin_##F(x); }
MATH(sqrt) MATH(exp) MATH(log) MATH(tanh) MATH(fabs) MATH(erfc)
inline float pow(float x, float y) { return __builtin_powf(x, y); }
inline double pow(double x, double y) { return __builtin_pow(x, y); }
#include <type_traits>
#include <utility>

// As the driver does, take each argument's bytes on trust, from an array of addresses.
template <class... T, std::size_t... I>
void call(void (*kernel)(T...), void** arguments, std::index_sequence<I...>) { kernel(*(T*)arguments[I]...); }

template <class... T>
void run(void (*kernel)(T...), long blocks, long block, bool backwards, void** arguments) {
    blockDim.x = block;
    for (long b = 0; b < blocks; b++)
        for (long t = 0; t < block; t++) {
            blockIdx.x = backwards ? blocks - 1 - b : b;
            threadIdx.x = backwards ? block - 1 - t : t;
            call(kernel, arguments, std::index_sequence_for<T...>());
        }
}

// Each parameter as three numbers: whether it is a pointer (p: to constants), NumPy's kind of number, and its size.
template <class... T>
const wchar_t* describe(void (*)(T...)) {
    static wchar_t text[3 * sizeof...(T) + 1];
    wchar_t* end = text;
    ((*end++ = !std::is_pointer_v<T> ? '-' : std::is_const_v<std::remove_pointer_t<T>> ? 'p' : 'P',
      *end++ = std::is_class_v<T> ? 'V' : std::is_floating_point_v<std::remove_pointer_t<T>> ? 'f' : 'i',
      *end++ = sizeof(std::remove_pointer_t<T>)), ...);
    return text;
}
"""
ENTRIES = """
extern "C" void run_NAME(long blocks, long block, bool backwards, void** a) { run(NAME, blocks, block, backwards, a); }
extern "C" const wchar_t* describe_NAME() { return describe(NAME); }
"""
MARGIN = 1024  # elements on each side of an array. They hold NaN, which spoils whatever is computed from them
GUARD = {4: 0x7FC0BEEF, 8: 0x7FF80000DEADBEEF}  # a NaN that no arithmetic makes, by the size of a number
SMALL = 1 << 15  # threads; a launch of fewer is run in both orders
FOLDER = tempfile.TemporaryDirectory()


class KernelFault(Exception):
    """What a card would let pass, with a wrong result."""


@cache
def build(code):
    entries = [ENTRIES.replace("NAME", name) for name in re.findall(r"^KERNEL (\w+)", code, re.MULTILINE)]
    path = Path(FOLDER.name) / f"{hashlib.sha256(code.encode()).hexdigest()}.so"
    command = ["g++", "-std=c++17", "-O1", "-shared", "-fPIC", "-Werror=uninitialized", "-xc++", "-", "-o", path]
    done = subprocess.run(command, input="\n".join([PRELUDE, code, *entries]), capture_output=True, text=True)
    if done.returncode:
        raise KernelFault(done.stderr)
    return ctypes.CDLL(str(path))


def elementwise_source(inputs, outputs, operation):
    """What CuPy makes of an ElementwiseKernel, but for contiguous arrays."""
    real = {"float32": "float", "float64": "double"}[inputs.split()[0]]
    xs, ys = ([part.split()[1] for part in text.split(",")] for text in (inputs, outputs))
    parameters = ", ".join([f"const {real}* {x}_" for x in xs] + [f"{real}* {y}_" for y in ys])
    names = [f"const {real} {x} = {x}_[i];" for x in xs] + [f"{real}& {y} = {y}_[i];" for y in ys]
    head = f"KERNEL formula(long long size, {parameters}) {{ long long i = threadIdx.x; if (i >= size) return;"
    return "\n".join(['#define KERNEL extern "C" __global__ void', head, *names, operation, "}"])


def run_kernel(code, name, blocks, block, arguments, on_device, addresses):
    """`arguments` are None, NumPy scalars and arrays. Those that are `on_device` go by address, the rest by value.

    A structure may hold the address of an array, which `addresses` then gives.
    """
    library = build(code)
    describe = library[f"describe_{name}"]
    describe.restype = ctypes.c_wchar_p
    parameters = re.findall(r"(.)(.)(.)", describe(), re.DOTALL)
    if len(parameters) != len(arguments):
        raise KernelFault(f"{name} takes {len(parameters)} arguments, not {len(arguments)}")
    for number, (parameter, value, is_pointer) in enumerate(zip(parameters, arguments, on_device)):
        if not _fits(value, is_pointer, *parameter):
            raise KernelFault(f"argument {number} of {name} does not have the type of its parameter")
    arrays = {f"argument {number}": value for number, value in enumerate(arguments) if on_device[number]}
    written = [f"argument {number}" for number, (pointer, _, _) in enumerate(parameters) if pointer == "P"]
    listed = {word: addresses[word] for value in arguments for word in _words(value) if word and word in addresses}
    arrays |= {word: as_strided(array, (array.size,), (array.itemsize,)) for word, array in listed.items()}
    orders = [False, True] if blocks * block < SMALL else [False]
    runs = [_run(library[f"run_{name}"], blocks, block, backwards, arguments, arrays) for backwards in orders]
    for key in *written, *listed:
        if runs[0][key].tobytes() != runs[-1][key].tobytes():
            raise KernelFault(f"the result of {name} depends on the order of its threads")
        arrays[key][...] = runs[0][key].reshape(arrays[key].shape)


def _words(value):
    return value.view(np.uint64).tolist() if value is not None and value.dtype.kind == "V" else []


def _fits(value, is_pointer, pointer, kind, size):
    if value is None:
        return pointer != "-"
    is_whole = value.flags.c_contiguous if is_pointer else value.size == 1
    return is_whole and (is_pointer, value.dtype.kind, value.dtype.itemsize) == (pointer != "-", kind, ord(size))


def _run(entry, blocks, block, backwards, arguments, arrays):
    """Run on copies of the arrays, each between margins, and return those copies."""
    padded = {key: _between_margins(array) for key, array in arrays.items()}
    places, values = {key: array[MARGIN:].ctypes.data for key, array in padded.items()}, []
    for number, value in enumerate(arguments):
        if words := _words(value):
            values.append(np.array([places.get(word, word) for word in words], np.uint64))
        else:
            values.append(np.array(places.get(f"argument {number}", 0 if value is None else value)))
    addresses = np.array([value.ctypes.data for value in values], np.uintp)
    entry(ctypes.c_long(blocks), ctypes.c_long(block), ctypes.c_bool(backwards), ctypes.c_void_p(addresses.ctypes.data))
    for key, array in padded.items():
        bits = array.view(f"u{array.itemsize}")
        if (np.concatenate([bits[:MARGIN], bits[-MARGIN:]]) != GUARD[array.itemsize]).any():
            raise KernelFault(f"a thread wrote outside {key}")
    return {key: array[MARGIN:-MARGIN] for key, array in padded.items()}


def _between_margins(array):
    margin = np.full(MARGIN, GUARD[array.itemsize], f"u{array.itemsize}").view(array.dtype)
    return np.concatenate([margin, array.ravel(), margin])


DATA_TYPES = {0: np.float32, 1: np.float64}
COMPUTE_TYPES = {68: np.float32, 77: np.float32, 70: np.float64}
TF32 = 77


def gemm(find, turn_a, turn_b, m, n, k, alpha, a, b, beta, c, count, compute_type):
    """C = alpha · op(A) @ op(B) + beta · C for `count` column-major matrices, where C is (m, n).

    Each of a, b and c is (address, type, leading dimension, step between matrices). `find` gives an address's array.
    """
    dtype = COMPUTE_TYPES[compute_type]

    def matrices(address, kind, leading, step, rows, columns, turn):
        rows, columns = (columns, rows) if turn else (rows, columns)
        array = find(address)
        if turn not in (0, 1) or leading < max(1, rows) or not DATA_TYPES[kind] == dtype == array.dtype:
            raise KernelFault("CUBLAS_STATUS_INVALID_VALUE")
        if ((count - 1) * step + (columns - 1) * leading + rows) * array.itemsize > byte_bounds(array)[1] - address:
            raise KernelFault("cuBLAS went past the end of an array")
        stack = as_strided(array, (count, rows, columns), np.multiply([step, 1, leading], array.itemsize))
        return stack.swapaxes(1, 2) if turn else stack

    a, b, c = matrices(*a, m, k, turn_a), matrices(*b, k, n, turn_b), matrices(*c, m, n, 0)
    alpha, beta = (np.ctypeslib.as_ctypes_type(dtype).from_address(address).value for address in (alpha, beta))
    if compute_type == TF32:
        a, b = (((x.view(np.uint32) + 0x1000) & 0xFFFFE000).view(np.float32) for x in (a, b))  # round to 10 bits
    c[...] = alpha * (a @ b) + (beta * c if beta else 0)
