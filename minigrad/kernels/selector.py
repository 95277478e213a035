"""The one place that picks a kernel. A kernel is a module, and those for one job have the same functions."""

from types import ModuleType

from minigrad import backend
from minigrad.backend import Array
from minigrad.config import Config
from minigrad.kernels import cuda, im2col, plain, tiles
from minigrad.kernels.cpu import channels, columns, pool, sums, updates, winograd
from minigrad.kernels.cuda import self_check
from minigrad.kernels.elementwise import CHUNK, SMALL
from minigrad.kernels.windows import Window


def conv_kernel(images: Array, in_channels: int, window: Window) -> ModuleType:
    """The fastest kernel that can take these images, which are a convolution's input or its output's gradient."""
    if tiles.suits(window) and in_channels >= columns.FEW_CHANNELS:  # with fewer, it costs more than it saves
        return _pick(images, im2col, winograd, cuda.winograd, self_check.convolve)
    return _pick(images, im2col, columns, cuda.columns, self_check.convolve_with_strides)


def pool_kernel(x: Array) -> ModuleType:
    return _pick(x, plain, pool, cuda.pool, self_check.pool)


def sum_kernel(x: Array) -> ModuleType:
    return plain if x.size < SMALL else _pick(x, plain, sums, cuda.sums, self_check.add_up)


def channel_kernel(x: Array) -> ModuleType:
    return _pick(x, plain, channels, cuda.channels, self_check.normalise)


def update_kernel(w: Array) -> ModuleType | None:
    """None where the optimiser's own formula is to run, which is as quick for weights that fit a CPU's cache."""
    if not backend.on_gpu(w):
        return None if w.size < CHUNK or _must_be_plain(w) else updates
    kernel = _pick(w, updates, updates, cuda.updates, self_check.update)
    return kernel if kernel is cuda.updates else None


def _must_be_plain(x: Array) -> bool:
    return Config.force_im2col or x.size == 0 or x.dtype.char not in "fd"


def _pick(x: Array, oracle: ModuleType, on_cpu: ModuleType, on_gpu: ModuleType, trial: self_check.Trial) -> ModuleType:
    """The fast kernel of x's device, or else the plain one. A GPU's kernel must first agree with that in a trial."""
    if _must_be_plain(x):
        return oracle
    if not backend.on_gpu(x):
        return on_cpu
    return on_gpu if self_check.passes(on_gpu, oracle, trial, x.dtype, Config.tf32) else oracle
