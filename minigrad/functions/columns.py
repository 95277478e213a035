"""im2col and col2im as steps of a graph, for building a convolution by hand. Each is the other's gradient."""

from minigrad.backend import Array
from minigrad.core import Operand, Variable, as_variable
from minigrad.functions.dtypes import floats
from minigrad.functions.pool import WindowFunction
from minigrad.functions.shape import reshape
from minigrad.kernels import im2col as kernel
from minigrad.kernels.windows import Pair, Window, pair


class Im2col(WindowFunction):
    def forward(self, x: Array) -> Array:
        self.save_for_backward()
        return kernel.im2col(x, self.window).transpose(2, 3, 4, 5, 0, 1)

    def backward(self, gy: Variable) -> Variable:
        return Col2im(self.window, self.size)(gy)


class Col2im(WindowFunction):
    def forward(self, columns: Array) -> Array:
        self.save_for_backward()
        return kernel.col2im(columns.transpose(4, 5, 0, 1, 2, 3), self.size, self.window)

    def backward(self, gy: Variable) -> Variable:
        return Im2col(self.window, self.size)(gy)


def im2col(
    x: Operand, kernel_size: int | Pair, stride: int | Pair = 1, pad: int | Pair = 0, to_matrix: bool = True
) -> Variable:
    """The windows of x (N, C, H, W), as a matrix (N·OH·OW, C·kh·kw) with a row each, or as (N, C, kh, kw, OH, OW)."""
    if as_variable(x).ndim != 4:
        raise ValueError(f"im2col needs images (N, C, H, W), not shape {as_variable(x).shape}")
    columns = Im2col(Window(pair(kernel_size), pair(stride), pair(pad)), as_variable(x).shape[2:])(*floats(x))
    N, C, kh, kw, OH, OW = columns.shape
    return columns.transpose(0, 4, 5, 1, 2, 3).reshape(N * OH * OW, C * kh * kw) if to_matrix else columns


def col2im(
    x: Operand,
    input_shape: tuple[int, int, int, int],
    kernel_size: int | Pair,
    stride: int | Pair = 1,
    pad: int | Pair = 0,
    to_matrix: bool = True,
) -> Variable:
    """Add the windows that `im2col` gave back into images of `input_shape`."""
    window = Window(pair(kernel_size), pair(stride), pair(pad))
    (N, C, H, W), (kh, kw) = input_shape, window.size
    OH, OW = window.positions((H, W))
    expected = (N * OH * OW, C * kh * kw) if to_matrix else (N, C, kh, kw, OH, OW)
    if as_variable(x).shape != expected:
        raise ValueError(f"col2im expected windows of shape {expected}, not {as_variable(x).shape}")
    columns = reshape(x, N, OH, OW, C, kh, kw).transpose(0, 3, 4, 5, 1, 2) if to_matrix else x
    return Col2im(window, (H, W))(*floats(columns))
