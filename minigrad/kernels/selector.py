"""The one place that picks a kernel. A kernel is a module, and those for one job have the same functions."""

from types import ModuleType

from minigrad import backend
from minigrad.backend import Array
from minigrad.config import Config
from minigrad.kernels import channels, cuda, im2col, pool, strips, sums, updates, winograd
from minigrad.kernels.cuda import self_check
from minigrad.kernels.windows import Window


def conv_kernel(images: Array, in_channels: int, window: Window) -> ModuleType:
    """The fastest kernel that can take these images, which are a convolution's input or its output's gradient."""
    if _must_be_plain(images):
        return im2col
    transform = winograd.suits(window) and in_channels >= strips.FEW_CHANNELS  # with fewer, it costs more than it saves
    if not backend.on_gpu(images):
        return winograd if transform else strips
    if transform:
        return _checked(images, cuda.winograd, im2col, self_check.convolve)
    return _checked(images, cuda.columns, im2col, self_check.convolve_with_strides)


def pool_kernel(x: Array) -> ModuleType:
    return _checked(x, cuda.pool, pool, self_check.pool)


def sum_kernel(x: Array) -> ModuleType:
    return _checked(x, cuda.sums, sums, self_check.add_up)


def channel_kernel(x: Array) -> ModuleType:
    return _checked(x, cuda.channels, channels, self_check.normalise)


def update_kernel(w: Array) -> ModuleType:
    return _checked(w, cuda.updates, updates, self_check.update)


def _must_be_plain(x: Array) -> bool:
    return Config.force_im2col or x.size == 0 or x.dtype.char not in "fd"


def _checked(x: Array, fast: ModuleType, plain: ModuleType, trial: self_check.Trial) -> ModuleType:
    """The GPU's own kernel if x is there and the kernel has passed its trial. The plain one runs on either device."""
    if not backend.on_gpu(x) or _must_be_plain(x):
        return plain
    return fast if self_check.passes(fast, plain, trial, x.dtype, Config.tf32) else plain
