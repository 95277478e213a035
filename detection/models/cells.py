"""The cells of a feature map, as places in the picture. They are numbered row by row."""

import numpy as np

from detection.boxes import Boxes
from minigrad import Function, Variable, backend, onnx


def flatten_cells(maps: Variable) -> Variable:
    """(N, C, rows, columns) to (N, cells, C)."""
    return maps.transpose(0, 2, 3, 1).reshape(len(maps), -1, maps.shape[1])


def cell_corners(shape: tuple[int, ...], stride: int) -> np.ndarray:
    """The top left (x, y) of each cell of a map of (rows, columns), as (cells, 2)."""
    rows, columns = np.indices(shape, np.float32)
    return np.stack([columns.ravel(), rows.ravel()], axis=1) * stride


def cell_centres(shape: tuple[int, ...], stride: int) -> np.ndarray:
    return cell_corners(shape, stride) + stride / 2


class CellCentres(Function):
    """`cell_centres` of maps (N, C, rows, columns) as an op, so that an exported model works them out for any shape."""

    def __init__(self, stride: int) -> None:
        self.stride = stride

    def forward(self, maps: np.ndarray) -> np.ndarray:
        return backend.beside(cell_centres(maps.shape[2:], self.stride), maps)

    @staticmethod
    def to_onnx(graph: onnx.Graph, op: CellCentres, maps: Variable) -> str:
        """Cell number i is in column i mod columns and in row i div columns."""
        rows, columns = (graph.add("Gather", graph.add("Shape", maps), axis) for axis in (2, 3))
        cells = graph.add("Unsqueeze", graph.add("Range", 0, graph.add("Mul", rows, columns), 1), [1])
        places = graph.add("Concat", graph.add("Mod", cells, columns), graph.add("Div", cells, columns), axis=1)
        centres = graph.add("Add", graph.add("CastLike", places, maps), np.float32(0.5))
        return graph.add("Mul", centres, np.float32(op.stride))


def ignored_cells(truth: Boxes, shape: tuple[int, ...], stride: int) -> np.ndarray:
    """A mask (rows, columns) of the cells that touch a difficult or crowd box. They are not taught as background."""
    mask = np.zeros(shape, bool)
    for left, top, right, bottom in truth.xyxy[truth.ignored] / stride:
        mask[int(top) : int(np.ceil(bottom)), int(left) : int(np.ceil(right))] = True
    return mask
