"""The cells of a feature map, as places in the picture. They are numbered row by row."""

import numpy as np

from detection.boxes import Boxes
from minigrad import Variable


def flatten_cells(maps: Variable) -> Variable:
    """(N, C, rows, columns) to (N, cells, C)."""
    return maps.transpose(0, 2, 3, 1).reshape(len(maps), -1, maps.shape[1])


def cell_corners(shape: tuple[int, ...], stride: int) -> np.ndarray:
    """The top left (x, y) of each cell of a map of (rows, columns), as (cells, 2)."""
    rows, columns = np.indices(shape, np.float32)
    return np.stack([columns.ravel(), rows.ravel()], axis=1) * stride


def excused_cells(truth: Boxes, shape: tuple[int, ...], stride: int) -> np.ndarray:
    """A mask (rows, columns) of the cells that touch a difficult or crowd box. They are not taught as background."""
    mask = np.zeros(shape, bool)
    for left, top, right, bottom in truth.xyxy[truth.ignored] / stride:
        mask[int(top) : int(np.ceil(bottom)), int(left) : int(np.ceil(right))] = True
    return mask
