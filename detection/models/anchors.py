"""Anchors: boxes of a few fixed shapes, centred on every cell of a feature map.

A network finds it easier to say how a nearby box should change than where a box is. SSD calls them default boxes.
"""

import numpy as np
from numpy.typing import ArrayLike

from detection.models.cells import cell_corners


def anchor_shapes(sides: ArrayLike, ratios: ArrayLike) -> np.ndarray:
    """Widths and heights (k, 2): for each side, a box of that square's area in each ratio of width to height."""
    stretch = np.sqrt(np.ravel(ratios))[:, None] ** [1, -1]
    return (np.reshape(sides, (-1, 1, 1)) * stretch).reshape(-1, 2)


def tile_anchors(shapes: np.ndarray, cells: tuple[int, ...], stride: float) -> np.ndarray:
    """Each of k shapes on each cell of a map of (rows, columns), as corners (cells · k, 4).

    They come in the order of `flatten_cells(maps).reshape(N, -1, values)` for maps (N, k · values, rows, columns).
    """
    centres = (cell_corners(cells, 1)[:, None] + 0.5) * stride
    return np.concatenate([centres - shapes / 2, centres + shapes / 2], axis=2, dtype=np.float32).reshape(-1, 4)
