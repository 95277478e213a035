"""Before its first use, each kernel of the GPU must agree with the plain one on a small case.

Drivers, compilers and cards vary more than tests can cover, and a wrong gradient does not announce itself.
"""

import warnings
from collections.abc import Callable
from functools import cache
from types import ModuleType
from typing import Any

import numpy as np

from minigrad import backend
from minigrad.backend import Array
from minigrad.kernels.windows import Window

Draw = Callable[..., Array]  # a shape to random numbers, on the kernel's device
Trial = Callable[[Any, Draw], list[Array]]
TOLERANCE, TF32_TOLERANCE = 1e-4, 2e-2


@cache
def passes(fast: ModuleType, plain: ModuleType, trial: Trial, dtype: np.dtype, tf32: bool) -> bool:
    """Whether `fast` on the GPU gives what `plain` gives on the CPU. If not, this says so, once."""
    truths = _results(trial, plain, dtype, backend.to_cpu)
    try:
        results = _results(trial, fast, dtype, backend.to_gpu)
        error = np.max([np.linalg.norm(ours - truth) / np.linalg.norm(truth) for ours, truth in zip(results, truths)])
        if error <= (TF32_TOLERANCE if tf32 else TOLERANCE):
            return True
        problem = f"is off by {error:.1e} on this GPU"
    except backend.DeviceError:
        raise  # memory ran out, which is not the kernel's fault
    except Exception as failure:  # NVRTC, the driver and cuBLAS each raise their own
        problem = f"cannot run on this GPU ({type(failure).__name__}: {failure})"
    warnings.warn(f"{fast.__name__} {problem}; using the slower plain version", RuntimeWarning, stacklevel=1)
    return False


def _results(trial: Trial, kernel: ModuleType, dtype: np.dtype, move: Callable[[Array], Array]) -> list[np.ndarray]:
    rng = np.random.default_rng(0)
    return [backend.to_cpu(y) for y in trial(kernel, lambda *shape: move(rng.standard_normal(shape).astype(dtype)))]


def convolve(kernel: Any, draw: Draw, window: Window = Window((3, 3), pad=(1, 1))) -> list[Array]:  # noqa: B008
    image = 47, 45
    x, w, b, gy = draw(2, 9, *image), draw(5, 9, *window.size), draw(5), draw(2, 5, *window.positions(image))
    gradients = kernel.input_gradient(gy, w, image, window), kernel.filter_gradient(x, gy, window)
    return [kernel.output(x, w, b, window), *gradients]


def convolve_with_strides(kernel: Any, draw: Draw) -> list[Array]:
    return convolve(kernel, draw, Window((3, 2), stride=(2, 1), pad=(1, 2), dilation=(1, 2)))


def pool(kernel: Any, draw: Draw) -> list[Array]:
    x, gy, window = draw(2, 5, 9, 8), draw(2, 5, 5, 4), Window((3, 3), (2, 2), (1, 1))
    y = kernel.max_pool(x, window)
    gx = kernel.max_pool_gradient(gy, x, y, window)
    return [y, gx, kernel.sum_pool(x, window), kernel.upsample(gy, (9, 8), window)]


def add_up(kernel: Any, draw: Draw) -> list[Array]:
    return [kernel.total(draw(2001, 5), (0,))]


def normalise(kernel: Any, draw: Draw) -> list[Array]:
    x, x2 = draw(2, 5, 23, 29) + 1, draw(2, 5, 23, 29)
    return [*kernel.moments(x), kernel.dot(x, x2), kernel.affine(x, draw(5), draw(5), x2, draw(5))]


def transform(kernel: Any, draw: Draw) -> list[Array]:
    q, k, v = (draw(1, length, 3, 8).swapaxes(1, 2) for length in (5, 70, 70))
    x = kernel.matmul(draw(2, 5, 9), draw(70, 9).T, draw(70))
    attended = kernel.attention(q, k, v, draw(1, 3, 5, 70))
    return [x, attended, kernel.layer_norm(x, draw(70), draw(70), 0.1), kernel.gelu(x), kernel.normal_cdf(x)]


def update(kernel: Any, draw: Draw) -> list[Array]:
    w, g, v, squares = ([draw(size) ** 2 for size in (300, 1, 70)] for _ in range(4))
    kernel.scale(g, 9 / kernel.squared_norm(g) ** 0.5)
    kernel.sgd(w, g, 0.5)
    kernel.momentum(w, g, v, 0.5, 0.8)
    kernel.adagrad(w, g, squares, 0.5, 0.1)
    kernel.adam(w, g, v, squares, 0.5, 0.7, 0.6, 0.1, 0.9)
    return [*w, *g, *v, *squares]


def evaluate(kernel: Any, draw: Draw) -> list[Array]:
    def formula(x: Array, y: Array, c: float) -> tuple[Array, Array]:
        return np.log(abs(x) + c) * (y > 0) - np.exp(-y), np.maximum(x, y) / (x**2 + 0.1) ** 1.5

    return list(kernel.evaluate(formula, draw(7, 50).T, draw(7), 0.5))
