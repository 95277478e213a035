"""Pooling in one launch. Arguments and results are (N, C, H, W)."""

import math
from typing import Any

from minigrad.backend import Array
from minigrad.kernels import elementwise, pool
from minigrad.kernels.cuda.launch import axes, launch
from minigrad.kernels.windows import Pair, Window, from_hwnc, to_hwnc

from_winners = pool.from_winners  # only second derivatives need it


def maximum(x: Array, window: Window) -> Array:
    return _run("maximum", [x], window.positions(x.shape[2:]), -math.inf, *_geometry(x, x.shape[2:], window))


def total(x: Array, positions: Pair, window: Window) -> Array:
    return _run("total", [x], positions, *_geometry(x, x.shape[2:], window))


def spread(y: Array, image: Pair, window: Window) -> Array:
    return _run("spread", [y], image, *_geometry(y, image, window))


def to_winners(values: Array, x: Array, y: Array, window: Window) -> Array:
    return _run("to_winners", [values, x, y], x.shape[2:], *_geometry(x, x.shape[2:], window))


def _geometry(x: Array, image: Pair, window: Window) -> list[Any]:
    return [len(x) * x.shape[1], *axes(image, window)]


def _run(kernel: str, inputs: list[Array], size: Pair, *settings: Any) -> Array:
    out = elementwise.empty((*size, *inputs[0].shape[:2]), inputs[0])
    launch("pool", kernel, out.size, *map(to_hwnc, inputs), out, *settings)
    return from_hwnc(out)
