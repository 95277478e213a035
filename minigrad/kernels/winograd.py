"""3×3 convolution at stride 1 with a quarter of the multiplications, or fewer (Lavin and Gray, 2016).

    Y = Aᵀ [ Σ over channels of (G g Gᵀ) ⊙ (Bᵀ d B) ] A

A tile d of a×a pixels and a filter g are both transformed to a×a points. There, convolving is multiplying point by
point, and the sum over channels makes that one matrix product a point: (tiles, C) @ (C, K). An output tile of 4×4
costs 36 multiplications a pair of channels, where the direct way costs 144.

The functions have the signatures of `im2col`'s.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from minigrad.config import Config
from minigrad.kernels import elementwise, filter_cache, memory, sums, threads, tiles
from minigrad.kernels.tiles import Run
from minigrad.kernels.windows import Pair, Window, from_hwck, from_hwnc, to_hwck, to_hwnc

FILTER_COST = 50  # transforming the filters and reading them takes as long as the products of this many tiles
WIDE = 256 * 128  # C·K from which the transformed filters outgrow the cache
LARGE_BLOCK = 1 << 24  # elements in the transformed tiles of a block that all threads work on
JOB = 1 << 24  # multiplications that are worth a turn at the GIL
FEW_TILES, PANEL = 60, 32  # see `_in_panels`


def suits(window: Window) -> bool:
    return window == Window((3, 3), pad=window.pad) and max(window.pad) <= 2


def output(x: np.ndarray, w: np.ndarray, b: np.ndarray | None, window: Window) -> np.ndarray:
    plan = Plan(window.positions(x.shape[2:]), len(x), w.shape[:2], x.dtype)
    if plan.together and not Config.enable_backprop:
        panel = PANEL if plan.tiles <= FEW_TILES and len(w) % PANEL == 0 else len(w)
        u = filter_cache.kept(w, (plan.m, panel), lambda: _in_panels(_transform_filters(plan.GG, w), panel))
    else:
        filter_cache.forget(w)  # in training they are about to change
        u = _transform_filters(plan.GG, w)
    return plan.convolve(to_hwnc(x), u, b, window.pad)


def input_gradient(gy: np.ndarray, w: np.ndarray, image: Pair, window: Window) -> np.ndarray:
    """A convolution of gy with the filters turned by 180°, and with their input and output channels swapped."""
    plan = Plan(image, len(gy), w.shape[:2], gy.dtype)
    u = _transform_filters(plan.GG[:, ::-1], w)
    return plan.convolve(to_hwnc(gy), u.swapaxes(1, 2), None, _full_padding(window))


def filter_gradient(x: np.ndarray, gy: np.ndarray, window: Window) -> np.ndarray:
    return gradients(x, None, gy, window)[1]


def gradients(x: np.ndarray, w: np.ndarray | None, gy: np.ndarray, window: Window) -> tuple[Any, np.ndarray]:
    """The gradients of the input (if `w` is given) and of the filters, which share the transform of gy.

    The input's gradient is Aᵀ[(G w̃ Gᵀ) ⊙ (Bᵀ gy B)]A, where w̃ is w turned by 180°. Run that backwards from x to w̃,
    and the gradient of w̃ is Gᵀ[Σ over tiles of (A x Aᵀ) ⊙ (Bᵀ gy B)]G.
    """
    plan = Plan(x.shape[2:], len(x), (gy.shape[1], x.shape[1]), x.dtype)
    x, gy, turned, pad = to_hwnc(x), to_hwnc(gy), plan.GG[:, ::-1], _full_padding(window)
    u = None if w is None else _transform_filters(turned, w).swapaxes(1, 2)
    gx = None if w is None else memory.empty(x.shape, x.dtype)

    def product(block: list[Run]) -> np.ndarray:
        v = plan.spread("v", gy, plan.B.T, pad, block)
        if u is not None and gx is not None:
            plan.finish(v, u, None, block, gx)
        d = plan.spread("p", x, plan.A, (0, 0), block)
        return _multiply(d.swapaxes(1, 2), v, memory.empty((len(v), x.shape[3], gy.shape[3]), x.dtype))

    hands = [plan.blocks] if plan.together else threads.deal(plan.blocks)
    gu = sums.add_up(plan.each(lambda hand: sums.add_up(map(product, hand)), hands))
    return None if gx is None else from_hwnc(gx), from_hwck(_mix(turned.T, gu).reshape(3, 3, *gu.shape[1:]))


def _full_padding(window: Window) -> Pair:
    """The padding of gy that lets every output reach all the pixels that it read."""
    return 2 - window.pad[0], 2 - window.pad[1]


class Plan:
    """How one convolution is cut up: the tile size, and blocks of tiles that go through the three steps at once.

    In a narrow layer each thread takes small blocks of its own, which stay in its cache. In a wide one the cost is
    in reading the filters, so the threads work `together` on large blocks, sharing out each step.
    """

    def __init__(self, size: Pair, batch: int, channels: tuple[int, int], dtype: np.dtype) -> None:
        def count_tiles(m: int) -> int:
            return -(-size[0] // m) * -(-size[1] // m) * batch

        self.size, self.batch, self.dtype = size, batch, dtype
        self.m = min(range(2, 7), key=lambda m: (m + 2) ** 2 * (count_tiles(m) + FILTER_COST))
        self.tiles = count_tiles(self.m)
        self.A, self.B, self.GG = tiles.transforms(self.m, dtype)
        self.together = channels[0] * channels[1] >= WIDE
        runs = tiles.runs(size, self.m, batch * max(channels))
        per_block = LARGE_BLOCK // (len(self.GG) * max(channels)) if self.together else max(128, *channels)
        parts = threads.split(len(runs), per_block * len(runs) // self.tiles, 1 if self.together else threads.count())
        self.blocks = [runs[part] for part in parts]

    def each(self, work: Callable[[Any], Any], jobs: list[Any]) -> list[Any]:
        return [work(job) for job in jobs] if self.together else threads.run(work, jobs)

    def convolve(self, x: np.ndarray, u: np.ndarray, b: np.ndarray | None, pad: Pair) -> np.ndarray:
        """x (H, W, N, C) with transformed filters u (a·a, C, K), as (N, K, OH, OW)."""
        y = memory.empty((*self.size, self.batch, u[0].size // x.shape[3]), self.dtype)
        self.each(lambda block: self.finish(self.spread("v", x, self.B.T, pad, block), u, b, block, y), self.blocks)
        return from_hwnc(y)

    def finish(self, v: np.ndarray, u: np.ndarray, b: np.ndarray | None, block: list[Run], y: np.ndarray) -> None:
        """Multiply a block's transformed tiles by the filters, and transform the products back into y."""
        products, back = _multiply(v, u, self.buffer("p", block, y.shape[3])), np.ascontiguousarray(self.A.T)
        if b is not None:
            products[len(self.A) + 1] += b  # the point (1, 1) reaches each output of its tile with weight 1
        threads.run(lambda part: tiles.collect(part[1], back, part[0], y), self.by_run(products, block))

    def spread(self, name: str, x: np.ndarray, t: np.ndarray, pad: Pair, block: list[Run]) -> np.ndarray:
        """The block's tiles of x, transformed by t, as (a·a, tiles·N, C)."""
        out, t = self.buffer(name, block, x.shape[3]), np.ascontiguousarray(t)
        threads.run(lambda part: tiles.spread(x, t, self.m, pad, *part), self.by_run(out, block))
        return out

    def buffer(self, name: str, block: list[Run], channels: int) -> np.ndarray:
        shape = (len(self.GG), sum(run.tiles for run in block) * self.batch, channels)
        return memory.empty(shape, self.dtype) if self.together else memory.scratch(name, shape, self.dtype)

    def by_run(self, buffer: np.ndarray, block: list[Run]) -> list[tuple[Run, np.ndarray]]:
        """Each run with its part (a, a, tiles, N·C) of a block's buffer."""
        points = buffer.reshape(len(self.A), len(self.A), -1, self.batch * buffer.shape[2])
        parts, start = [], 0
        for run in block:
            parts.append((run, points[:, :, start : start + run.tiles]))
            start += run.tiles
        return parts


def _multiply(a: np.ndarray, b: np.ndarray, out: np.ndarray) -> np.ndarray:
    """One matrix product a point, or one a panel. Nearly all the arithmetic is here."""
    into = out
    if b.ndim == 4:
        a, into = a[:, None], out.reshape(*out.shape[:2], b.shape[1], -1).swapaxes(1, 2)
    points = threads.split(
        len(a), len(a) if threads.inside_job() else JOB // (out[0].size * a.shape[-1]), threads.count()
    )
    threads.run(lambda some: np.matmul(a[some], b[some], out=into[some]), points)
    return out


def _transform_filters(matrix: np.ndarray, w: np.ndarray) -> np.ndarray:
    """Filters (K, C, 3, 3) to (a·a, C, K)."""
    return _mix(matrix, to_hwck(w).reshape(9, w.shape[1], -1))


def _in_panels(u: np.ndarray, width: int) -> np.ndarray:
    """(a·a, C, K) as (a·a, K/width, C, width). BLAS reads a narrow matrix in place, where it would copy a wide one
    first, and with few tiles that copy takes longer than the product."""
    return elementwise.contiguous(u.reshape(*u.shape[:2], -1, width).swapaxes(1, 2))


def _mix(matrix: np.ndarray, planes: np.ndarray) -> np.ndarray:
    """Weighted sums of planes: matrix (P, Q) with planes (Q, C, K) gives (P, C, K)."""
    matrix, flat = np.ascontiguousarray(matrix), planes.reshape(len(planes), -1)
    out = memory.empty((len(matrix), flat.shape[1]), planes.dtype)
    threads.run(lambda part: np.matmul(matrix, flat[:, part], out=out[:, part]), threads.split(flat.shape[1], 2048))
    return out.reshape(-1, *planes.shape[1:])
