"""Which way to convolve. Each kernel is a module with `output`, `input_gradient` and `filter_gradient`."""

from types import ModuleType

from minigrad import backend
from minigrad.backend import Array
from minigrad.config import Config
from minigrad.kernels import im2col, strips, winograd
from minigrad.kernels.windows import Window


def conv_kernel(images: Array, in_channels: int, window: Window) -> ModuleType:
    """The fastest kernel that can take these images, which are a convolution's input or its output's gradient."""
    if Config.force_im2col or backend.on_gpu(images) or images.size == 0 or images.dtype.char not in "fd":
        return im2col
    if winograd.suits(window) and in_channels >= strips.FEW_CHANNELS:  # with fewer, the transforms outweigh the gain
        return winograd
    return strips
