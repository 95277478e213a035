"""3×3 convolution at stride 1 with a quarter of the multiplications, or fewer (Lavin and Gray, 2016).

    Y = Aᵀ [ Σ over channels of (G g Gᵀ) ⊙ (Bᵀ d B) ] A

A tile d of a×a pixels and a filter g are both transformed to a×a points. There, convolving is multiplying point by
point, and the sum over channels makes that one matrix product a point: (tiles, C) @ (C, K). An output tile of 4×4
costs 36 multiplications a pair of channels, where the direct way costs 144.

The functions have the signatures of `im2col`'s, and `output` may be given a `Finish`.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from minigrad.config import Config
from minigrad.kernels import elementwise
from minigrad.kernels.cpu import filters, memory, panels, threads, tiles
from minigrad.kernels.cpu.filters import Transformed, mix
from minigrad.kernels.cpu.finish import NOTHING, Finish
from minigrad.kernels.cpu.tiles import Run
from minigrad.kernels.tiles import full_padding, transforms
from minigrad.kernels.windows import Pair, Window, from_hwck, from_hwnc, to_hwck, to_hwnc

FILTER_COST = 50  # transforming the filters and reading them takes as long as the products of this many tiles
WIDE = 256 * 128  # C·K from which the transformed filters outgrow the cache
SMALL_BLOCK = 128  # tiles, at least, in a block that one thread works on
LARGE_BLOCK = 1 << 24  # elements in the transformed tiles of a block that all threads work on
FEW_TILES = 3 << 20  # elements in transformed tiles that can stay in the cache that the cores share
SOME_CHANNELS = 128  # whose filters' gradient is summed and mixed at a time


def output(x: np.ndarray, w: np.ndarray, b: np.ndarray | None, window: Window, finish: Finish = NOTHING) -> np.ndarray:
    plan = _plan(window.positions(x.shape[2:]), len(x), w.shape[:2], x.dtype, threads.count())
    if not Config.enable_backprop:
        u = filters.kept(plan.GG, w)
    else:
        filters.forget(w)  # in training they are about to change
        u = Transformed(plan.GG, to_hwck(w), lazily=plan.few_tiles)
    return plan.convolve(to_hwnc(x), u, b, window.pad, finish)


def input_gradient(gy: np.ndarray, w: np.ndarray, image: Pair, window: Window) -> np.ndarray:
    """A convolution of gy with the filters turned by 180°, and with their input and output channels swapped."""
    plan = _plan(image, len(gy), w.shape[:2], gy.dtype, threads.count())
    return plan.convolve(to_hwnc(gy), plan.turned_filters(w), None, full_padding(window), NOTHING)


def filter_gradient(x: np.ndarray, gy: np.ndarray, window: Window) -> np.ndarray:
    return gradients(x, None, gy, window)[1]


def gradients(x: np.ndarray, w: np.ndarray | None, gy: np.ndarray, window: Window) -> tuple[Any, np.ndarray]:
    """The gradients of the input (if `w` is given) and of the filters, which share the transform of gy.

    The input's gradient is Aᵀ[(G w̃ Gᵀ) ⊙ (Bᵀ gy B)]A, where w̃ is w turned by 180°. Run that backwards from x to w̃,
    and the gradient of w̃ is Gᵀ[Σ over tiles of (A x Aᵀ) ⊙ (Bᵀ gy B)]G.
    """
    plan = _plan(x.shape[2:], len(x), (gy.shape[1], x.shape[1]), x.dtype, threads.count())
    x, gy, pad = to_hwnc(x), to_hwnc(gy), full_padding(window)
    u, gx = (None, None) if w is None else (plan.turned_filters(w), memory.empty(x.shape, x.dtype))

    def transformed(block: list[Run]) -> tuple[np.ndarray, np.ndarray]:
        """The block's x as (a·a, C, tiles) and its gy as (a·a, tiles, K). Its part of gx is made on the way."""
        v = plan.spread("v", gy, plan.BT, pad, block)
        if u is not None and gx is not None:
            plan.collect(plan.multiply(v, u, block), block, gx, NOTHING)
        return plan.spread("p", x, plan.A, (0, 0), block).swapaxes(1, 2), v

    def total(blocks: list[list[Run]]) -> np.ndarray:
        return elementwise.add_up(_sum_over_tiles(*transformed(block)) for block in blocks)

    gw = memory.empty((3, 3, x.shape[3], gy.shape[3]), x.dtype)
    if plan.few_tiles:  # a few channels at a time, so that what is summed stays in the cache until it is mixed
        (d, v), parts = transformed(plan.blocks[0]), threads.split(x.shape[3], SOME_CHANNELS, threads.count())
        threads.run(lambda part: mix(plan.turned.T, _sum_over_tiles(d[:, part], v), gw[:, :, part]), parts)
    else:
        hands = [plan.blocks] if plan.together else threads.deal(plan.blocks)
        mix(plan.turned.T, elementwise.add_up(plan.each(total, hands)), gw)
    return None if gx is None else from_hwnc(gx), from_hwck(gw)


class Plan:
    """How one convolution is cut up: the tile size, and blocks of tiles that go through the three steps at once.

    In a narrow layer each thread takes small blocks of its own, which stay in its cache. In a wide one the cost is
    in reading the filters, so the threads work `together` on large blocks, sharing out each step.
    """

    def __init__(self, size: Pair, batch: int, channels: tuple[int, int], dtype: np.dtype, workers: int) -> None:
        def count_tiles(m: int) -> int:
            return -(-size[0] // m) * -(-size[1] // m) * batch

        self.size, self.batch, self.dtype = size, batch, dtype
        self.m = min(range(2, 8), key=lambda m: (m + 2) ** 2 * (count_tiles(m) + FILTER_COST))
        self.A, B, self.GG = transforms(self.m, dtype)
        self.AT, self.BT, self.turned = map(np.ascontiguousarray, (self.A.T, B.T, self.GG[:, ::-1]))
        a_tile = len(self.GG) * max(channels)
        self.together = channels[0] * channels[1] >= WIDE
        runs = tiles.runs(size, self.m, batch * max(channels), workers)
        per_block = LARGE_BLOCK // a_tile if self.together else max(SMALL_BLOCK, *channels)
        parts = threads.split(len(runs), per_block * len(runs) // count_tiles(self.m), 1 if self.together else workers)
        self.blocks = [runs[part] for part in parts]
        self.few_tiles = self.together and len(self.blocks) == 1 and count_tiles(self.m) * a_tile <= FEW_TILES

    def each(self, work: Callable[[Any], Any], jobs: list[Any]) -> list[Any]:
        return [work(job) for job in jobs] if self.together else threads.run(work, jobs)

    def turned_filters(self, w: np.ndarray) -> Transformed:
        return Transformed(self.turned, to_hwck(w).swapaxes(2, 3), lazily=self.few_tiles)

    def convolve(self, x: np.ndarray, u: Transformed, b: np.ndarray | None, pad: Pair, finish: Finish) -> np.ndarray:
        """x (H, W, N, C) to (N, K, OH, OW)."""
        y = memory.empty((*self.size, self.batch, u.outputs), self.dtype)

        def work(block: list[Run]) -> None:
            products = self.multiply(self.spread("v", x, self.BT, pad, block), u, block)
            if b is not None:
                products[len(self.A) + 1] += b  # the point (1, 1) reaches each output of its tile with weight 1
            self.collect(products, block, y, finish)

        self.each(work, self.blocks)
        return from_hwnc(y)

    def multiply(self, v: np.ndarray, u: Transformed, block: list[Run]) -> np.ndarray:
        """A block's transformed tiles times the filters, as (a·a, tiles·N, K)."""
        products = self.buffer("p", block, u.outputs)
        u.multiply(v, products)
        return products

    def collect(self, products: np.ndarray, block: list[Run], y: np.ndarray, finish: Finish) -> None:
        """Transform a block's products back, into y."""

        def work(part: tuple[Run, np.ndarray]) -> None:
            tiles.collect(part[1], self.AT, part[0], y)
            finish.apply(y, part[0].pixels(self.m))

        threads.run(work, self.by_run(products, block), products.size < filters.BRIEF)

    def spread(self, name: str, x: np.ndarray, t: np.ndarray, pad: Pair, block: list[Run]) -> np.ndarray:
        """The block's tiles of x, transformed by t, as (a·a, tiles·N, C)."""
        out = self.buffer(name, block, x.shape[3])
        threads.run(
            lambda part: tiles.spread(x, t, self.m, pad, *part), self.by_run(out, block), out.size < filters.BRIEF
        )
        return out

    def buffer(self, name: str, block: list[Run], channels: int) -> np.ndarray:
        shape = (len(self.GG), sum(run.down * run.across for run in block) * self.batch, channels)
        return memory.empty(shape, self.dtype) if self.together else memory.scratch(name, shape, self.dtype)

    def by_run(self, buffer: np.ndarray, block: list[Run]) -> list[tuple[Run, np.ndarray]]:
        """Each run with its part (a, a, down, across, N·C) of a block's buffer."""
        parts, start, a = [], 0, len(self.A)
        for run in block:
            stop = start + run.down * run.across * self.batch
            parts.append((run, buffer[:, start:stop].reshape(a, a, run.down, run.across, -1)))
            start = stop
        return parts


_plan = lru_cache(256)(Plan)


def _sum_over_tiles(d: np.ndarray, v: np.ndarray) -> np.ndarray:
    """d (a·a, C, tiles) @ v (a·a, tiles, K). Panels pay only in the small products that one thread makes."""
    out = memory.empty((*d.shape[:2], v.shape[2]), v.dtype)
    panels.multiply(d, panels.cut(v, panels.width(v.shape[2]) if threads.inside_job() else v.shape[2]), out)
    return out
