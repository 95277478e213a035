"""Lesson 10: why Winograd is faster. It trades multiplications for additions that all the channels share."""

import timeit

import numpy as np
from lesson import Lesson

import minigrad.functions as F
from minigrad import using_config
from minigrad.kernels.tiles import transforms

lesson = Lesson(__doc__)
rng = np.random.default_rng(0)

# 1. Two outputs of a filter with three taps take six multiplications, or these four.
d, g = np.array([1.0, 2, 4, 3]), np.array([2.0, 1, 3])
inputs = np.array([d[0] - d[2], d[1] + d[2], d[2] - d[1], d[1] - d[3]])
taps = np.array([g[0], (g[0] + g[1] + g[2]) / 2, (g[0] - g[1] + g[2]) / 2, g[2]])
p = inputs * taps
by_four = np.array([p[0] + p[1] + p[2], p[1] - p[2] - p[3]])
print(f"{inputs} * {taps} = {p}")
print(f"Winograd {by_four}, direct {np.correlate(d, g)}")


# 2. In two dimensions, with channels, and with the matrices that the real kernel uses.
def winograd_tile(x, W):
    """One tile x (C, m + 2, m + 2) and filters W (K, C, 3, 3) to outputs (K, m, m)."""
    side = x.shape[-1]
    A, B, GG = transforms(side - 2, x.dtype)
    v = B.T @ x @ B  # once for each input channel
    u = (W.reshape(*W.shape[:2], 9) @ GG.T).reshape(*W.shape[:2], side, side)  # once for all tiles
    products = (u * v).sum(axis=1)  # the only step whose cost for each tile grows as K · C
    return A.T @ products @ A  # once for each output channel


# 3. Larger tiles save more, and round worse. The truth is im2col in float64.
sizes, multiplications, errors = range(1, 8), [], []
for m in sizes:
    x, W = rng.standard_normal((64, m + 2, m + 2)), rng.standard_normal((64, 64, 3, 3))
    with using_config("force_im2col", True):
        truth = F.conv2d(x[None], W).data[0]
    ours = winograd_tile(np.float32(x), np.float32(W))
    multiplications.append((m + 2) ** 2 / m**2)
    errors.append(np.linalg.norm(ours - truth) / np.linalg.norm(truth))
    print(f"tiles of {m}x{m}: {multiplications[-1]:.2f} multiplications an output, error {errors[-1]:.0e}")

# 4. The real kernels on your machine, for a layer from VGG16's third stage.
x = rng.standard_normal((1 if lesson.quick else 4, 256, 56, 56), np.float32)
W = rng.standard_normal((256, 256, 3, 3), np.float32)
for name, plain in ("im2col", True), ("Winograd", False):
    with using_config("force_im2col", plain):
        seconds = min(timeit.repeat(lambda: F.conv2d(x, W, pad=1), number=1, repeat=1 if lesson.quick else 5))
    print(f"{name}: {1000 * seconds:.0f} ms")

saving, rounding = lesson.panels(2, size=(3.6, 3))
saving.bar_label(saving.bar(sizes, multiplications), fmt="%.2f")
saving.set(xlabel="outputs along a tile's side", ylabel="multiplications an output", ylim=(0, 10))
rounding.semilogy(sizes, errors, "o-")
rounding.set(xlabel="outputs along a tile's side", ylabel="relative error in float32", ylim=(1e-8, 1e-4))
lesson.save()
