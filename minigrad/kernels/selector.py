"""The one place that picks a kernel. A kernel is a module, and those for one job have the same functions."""

from collections.abc import Callable
from functools import wraps
from types import ModuleType
from typing import Any

from minigrad import backend
from minigrad.backend import Array
from minigrad.config import Config
from minigrad.kernels import cuda, im2col, plain, tiles, tokens
from minigrad.kernels.cpu import channels, columns, pool, sums, token_gradients, updates, winograd
from minigrad.kernels.cpu import tokens as cpu_tokens
from minigrad.kernels.cuda import self_check
from minigrad.kernels.elementwise import CHUNK, SMALL
from minigrad.kernels.groups import Grouped
from minigrad.kernels.windows import Window


def conv_kernel(images: Array, in_channels: int, window: Window, groups: int = 1) -> ModuleType | Grouped:
    """The fastest kernel that can take these images, which are a convolution's input or its output's gradient."""
    if groups > 1:
        return Grouped(groups)
    if tiles.suits(window) and in_channels >= columns.FEW_CHANNELS:  # with fewer, it costs more than it saves
        return _pick(images, im2col, winograd, cuda.winograd, self_check.convolve)
    return _pick(images, im2col, columns, cuda.columns, self_check.convolve_with_strides)


def can_finish(images: Array, window: Window) -> bool:
    """Whether the kernel for these images takes a `cpu.finish.Finish`."""
    return conv_kernel(images, images.shape[1], window) in (winograd, columns)


def pool_kernel(x: Array) -> ModuleType:
    return _pick(x, plain, pool, cuda.pool, self_check.pool)


def sum_kernel(x: Array) -> ModuleType:
    return plain if x.size < SMALL else _pick(x, plain, sums, cuda.sums, self_check.add_up)


def channel_kernel(x: Array) -> ModuleType:
    return _pick(x, plain, channels, cuda.channels, self_check.normalise)


def token_kernel(*arrays: Array) -> ModuleType:
    """A CPU runs the plain one while the arrays are too small to share among its cores."""
    if any(_must_be_plain(x) for x in arrays):
        return tokens
    if backend.on_gpu(arrays[0]):
        return _pick(arrays[0], tokens, tokens, cuda.tokens, self_check.transform)
    return cpu_tokens if max(x.size for x in arrays) >= SMALL else tokens


def token_gradient_kernel(*arrays: Array) -> ModuleType | None:
    """None where the op's own formula is to run: only that can be differentiated again."""
    return token_gradients if not Config.enable_backprop and token_kernel(*arrays) is cpu_tokens else None


def product_kernel(a: Array, b: Array) -> ModuleType:
    """For a @ b. The plain one leaves a CPU's threads to BLAS, which suits a small dense network."""
    if backend.on_gpu(a) or _must_be_plain(a) or _must_be_plain(b):
        return token_kernel(a, b)
    multiplications, (least, most) = max(a.size * b.shape[-1], b.size * a.shape[-2]), cpu_tokens.FOR_BLAS_THREADS
    is_plain = multiplications <= cpu_tokens.BLAS_ALONE or (a.ndim == b.ndim == 2 and least < multiplications < most)
    return tokens if is_plain else cpu_tokens


def update_kernel(w: Array) -> ModuleType | None:
    """None where the optimiser's own formula is to run, which is as quick for weights that fit a CPU's cache."""
    if not backend.on_gpu(w):
        return None if w.size < CHUNK or _must_be_plain(w) else updates
    kernel = _pick(w, updates, updates, cuda.updates, self_check.update)
    return kernel if kernel is cuda.updates else None


def clip_kernel(gradients: list[Array]) -> ModuleType:
    """The CPU's serves as the plain one, on both devices."""
    if len({g.dtype for g in gradients}) != 1:
        return updates
    return _pick(gradients[0], updates, updates, cuda.updates, self_check.update)


def formula_kernel(first: Any, *others: Any) -> ModuleType:
    """For an elementwise formula. The GPU's takes arrays of one dtype, and after the first also Python's numbers."""
    if not backend.on_gpu(first):
        return plain
    for x in others:
        if not (x.dtype == first.dtype if type(x) is type(first) else type(x) in (int, float)):
            return plain
    return _pick(first, plain, plain, cuda.formulas, self_check.evaluate)


def in_one_launch[F: Callable[..., Any]](formula: F) -> F:
    """A decorator that makes one kernel of an elementwise formula, where its arguments are a GPU's arrays."""
    return wraps(formula)(lambda *values: formula_kernel(*values).evaluate(formula, *values))  # type: ignore[return-value]


def _must_be_plain(x: Array) -> bool:
    return Config.force_im2col or x.size == 0 or x.dtype.char not in "fd"


def _pick(x: Array, oracle: ModuleType, on_cpu: ModuleType, on_gpu: ModuleType, trial: self_check.Trial) -> ModuleType:
    """The fast kernel of x's device, or else the plain one. A GPU's kernel must first agree with that in a trial."""
    if _must_be_plain(x):
        return oracle
    if not backend.on_gpu(x):
        return on_cpu
    return on_gpu if self_check.passes(on_gpu, oracle, trial, x.dtype, Config.tf32) else oracle
