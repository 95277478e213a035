"""Resizing, on both devices. Along each axis, a new pixel is a weighted sum of a few old ones: a matrix product."""

import numpy as np

from minigrad import backend
from minigrad.backend import Array, array_module
from minigrad.kernels import elementwise
from minigrad.kernels.cpu import threads
from minigrad.kernels.windows import from_hwnc, to_hwnc

BAND = 32  # rows of a matrix that are multiplied at a time


def _tent(distance: np.ndarray) -> np.ndarray:
    return np.maximum(1 - distance, 0)


def _cubic(distance: np.ndarray, a: float = -0.75) -> np.ndarray:
    """Keys' curve (1981), with the `a` of PyTorch and ONNX."""
    near = (a + 2) * distance**3 - (a + 3) * distance**2 + 1
    return np.where(distance <= 1, near, a * (distance - 1) * (distance - 2) ** 2)


CURVES = {"bilinear": _tent, "bicubic": _cubic}  # an old pixel's weight, by its distance of up to 2


def weights(old: int, new: int, scale: float, mode: str) -> np.ndarray:
    """The matrix (new, old) for one axis. Pixel i has its centre at i + ½, and the border repeats outwards."""
    centres = (np.arange(new)[:, None] + 0.5) / scale - 0.5
    nearby = np.floor(centres).astype(int) + [-1, 0, 1, 2]
    matrix = np.zeros((new, old))
    np.add.at(matrix, (np.arange(new)[:, None], nearby.clip(0, old - 1)), CURVES[mode](abs(nearby - centres)))
    return matrix


def resample(x: Array, down: np.ndarray, across: np.ndarray) -> Array:
    """down (OH, H) @ x (N, C, H, W) @ across (OW, W)ᵀ."""
    n, c, height, width = x.shape
    x = _multiply(down, to_hwnc(x).reshape(1, height, width * n * c))
    x = _multiply(across, x.reshape(len(down), width, n * c))
    return from_hwnc(x.reshape(len(down), len(across), n, c))


def _multiply(matrix: np.ndarray, x: Array) -> Array:
    """matrix @ x (B, old, D). The matrix is zero away from its diagonal, so a CPU takes only a band along that."""
    matrix = matrix.astype(x.dtype)
    if backend.on_gpu(x):
        return array_module(x).matmul(backend.to_gpu(matrix), x)
    y = elementwise.empty((len(x), len(matrix), x.shape[2]), x)

    def work(rows: slice) -> None:
        used = np.flatnonzero(matrix[rows].any(axis=0))
        band = slice(used[0], used[-1] + 1) if used.size else slice(0)
        np.matmul(matrix[rows, band], x[:, band], out=y[:, rows])

    threads.run(work, threads.split(len(matrix), BAND, threads.count()))
    return y
