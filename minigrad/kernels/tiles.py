"""Winograd's matrices. A tile covers m×m outputs and reads a×a inputs, where a = m + 2."""

from functools import cache
from typing import NamedTuple

import numpy as np

from minigrad.kernels.windows import Pair, Window

POINTS = (0, 1, -1, 0.5, -2, 2, -0.5)  # small and well spread, which keeps rounding errors low
# With one more of that kind, a tile of 7×7 errs by 5e-5. These, from a search for the least error, give a fifth of it.
POINTS_FOR_7 = (0.125, 1, -0.75, 0.625, -0.25, 2, -2.5, -1.25)


class Transforms(NamedTuple):
    """F(m, 3): m outputs of a 3-tap filter g over inputs d are Aᵀ[(G g) ⊙ (Bᵀ d)], with only a multiplications."""

    A: np.ndarray  # (a, m)
    B: np.ndarray  # (a, a)
    GG: np.ndarray  # (a·a, 9): G along both axes of a flattened 3×3 filter


@cache
def transforms(m: int, dtype: np.dtype) -> Transforms:
    """Convolving is multiplying polynomials: evaluate both at a points (A, G), multiply, and interpolate (B)."""

    def evaluation(terms: int) -> np.ndarray:
        at_infinity = np.eye(terms)[-1]  # the leading coefficient serves as the last point
        return np.vstack([np.vander(POINTS_FOR_7 if m == 7 else POINTS[: m + 1], terms, increasing=True), at_infinity])

    matrices = evaluation(m), np.linalg.inv(evaluation(m + 2)), np.kron(evaluation(3), evaluation(3))
    return Transforms(*[matrix.astype(dtype) for matrix in matrices])


def suits(window: Window) -> bool:
    return window == Window((3, 3), pad=window.pad) and max(window.pad) <= 2


def full_padding(window: Window) -> Pair:
    """The padding of gy that lets every output reach all the pixels that it read."""
    return 2 - window.pad[0], 2 - window.pad[1]
