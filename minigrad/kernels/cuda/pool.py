"""Pooling in one launch. Arguments and results are (N, C, H, W)."""

import math
from typing import Any

from minigrad.backend import Array
from minigrad.kernels import elementwise
from minigrad.kernels.cuda.launch import axes, launch
from minigrad.kernels.windows import Pair, Window, from_hwnc, to_hwnc


def max_pool(x: Array, window: Window) -> Array:
    return _run("max_pool", [x], window.positions(x.shape[2:]), -math.inf, *_geometry(x, x.shape[2:], window))


def sum_pool(x: Array, window: Window) -> Array:
    return _run("sum_pool", [x], window.positions(x.shape[2:]), *_geometry(x, x.shape[2:], window))


def upsample(y: Array, image: Pair, window: Window) -> Array:
    return _run("upsample", [y], image, *_geometry(y, image, window))


def max_pool_gradient(gy: Array, x: Array, y: Array, window: Window) -> Array:
    return _run("max_pool_gradient", [gy, x, y], x.shape[2:], *_geometry(x, x.shape[2:], window))


def _geometry(x: Array, image: Pair, window: Window) -> list[Any]:
    return [len(x) * x.shape[1], *axes(image, window)]


def _run(kernel: str, inputs: list[Array], size: Pair, *settings: Any) -> Array:
    out = elementwise.empty((*size, *inputs[0].shape[:2]), inputs[0])
    launch("pool", kernel, out.size, *map(to_hwnc, inputs), out, *settings)
    return from_hwnc(out)
