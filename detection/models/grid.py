"""`grid`: the simplest detector that finds several objects, and the one to read first.

The photo is stretched to 224×224 and cut into 7×7 cells of 32 pixels. The cell that holds an object's centre answers
for it, with five numbers from 0 to 1:

    0  objectness   1, where other cells have 0
    1  x, 2  y      where in the cell the centre is
    3  √(w / 224)   the roots make an error in a small box cost more than the same error in a large one
    4  √(h / 224)

With several classes, a score for each follows. A cell answers for one object only.
"""

import numpy as np

import minigrad.functions as F
import minigrad.layers as L
from detection.boxes import Boxes, area, xyxy_to_cxcywh
from detection.data.records import Record
from detection.models.cells import cell_corners, excused_cells, flatten_cells
from detection.models.detector import STRIDE, Detector
from minigrad import Variable, as_variable, backend

OBJECTNESS_WEIGHT = 0.1  # most cells are empty, and would otherwise drown out the boxes


class Grid(Detector):
    name, default_backbone, default_size = "grid", "vgg16", 224
    stretches, nms_iou = True, 0.3

    def build(self, rng: np.random.Generator) -> None:
        self.hidden = L.Conv2d(512, kernel_size=3, pad=1, rng=rng)
        self.head = L.Conv2d(channels(len(self.classes)), kernel_size=3, pad=1, in_channels=512, rng=rng)

    def forward(self, images: np.ndarray) -> Variable:
        """Images (N, 3, 224, 224) to logits (N, 5, 7, 7). The sigmoid is left to the loss and to `candidates`."""
        return self.head(F.relu(self.hidden(self.backbone(images)[-1])))

    def losses(self, outputs: Variable, truths: list[Boxes]) -> dict[str, Variable]:
        """Cross-entropy of the objectness in all cells, and squared error of the box in cells that hold an object."""
        target = np.stack([encode(boxes, self.size, len(self.classes)) for boxes in truths])
        excused = np.stack([excused_cells(boxes, target.shape[2:], STRIDE) for boxes in truths])
        counted = np.maximum(target[:, 0], ~excused)
        target, counted = backend.beside(target, outputs.data), backend.beside(counted, outputs.data)
        holds_object = target[:, :1]
        terms = {
            "objectness": OBJECTNESS_WEIGHT * F.sigmoid_cross_entropy(outputs[:, 0], target[:, 0], weight=counted),
            "box": F.mean_squared_error(F.sigmoid(outputs[:, 1:5]) * holds_object, target[:, 1:5]),
        }
        if len(self.classes) > 1:
            terms["class"] = OBJECTNESS_WEIGHT * F.sigmoid_cross_entropy(outputs[:, 5:], target[:, 5:], holds_object)
        return terms

    def candidates(self, outputs: Variable) -> tuple[Variable, Variable]:
        return decode(F.sigmoid(outputs))

    def heatmap(self, outputs: Variable) -> np.ndarray:
        return backend.to_cpu(F.sigmoid(outputs[:, 0]).data)

    def warnings(self, records: list[Record]) -> list[str]:
        return lost_objects(self.name, records, self.size // STRIDE)


def lost_objects(name: str, records: list[Record], cells: int) -> list[str]:
    """A warning if some objects share a cell, in a grid with this many a side."""
    size = cells * STRIDE
    truths = [record.boxes.moved(size / np.array(record.size)) for record in records]
    objects = sum(int((~boxes.ignored).sum()) for boxes in truths)
    lost = objects - sum(int(encode(boxes, size)[0].sum()) for boxes in truths)
    message = f"{lost} of {objects} objects ({lost / max(objects, 1):.1%}) lose their cell to a larger one"
    return [f"{message}: {name} learns one object a cell"] if lost else []


def channels(n_classes: int) -> int:
    return 5 + (n_classes if n_classes > 1 else 0)


def encode(boxes: Boxes, size: int = 224, n_classes: int = 1) -> np.ndarray:
    """The target (5, 7, 7), indexed [channel, row, column]. Of two objects in one cell, the larger wins."""
    cells = size // STRIDE
    target = np.zeros((channels(n_classes), cells, cells), np.float32)
    boxes = boxes[~boxes.ignored]
    boxes = boxes[np.lexsort([boxes.labels, *boxes.xyxy.T, area(boxes.xyxy)])]  # the winner is written last
    for (x, y, width, height), label in zip(xyxy_to_cxcywh(boxes.xyxy), boxes.labels):
        row, column = (min(int(position // STRIDE), cells - 1) for position in (y, x))  # the far edge is in the last
        box = [x / STRIDE - column, y / STRIDE - row, np.sqrt(width / size), np.sqrt(height / size)]
        target[:, row, column] = [1, *box, *(np.arange(len(target) - 5) == label)]
    return target


def decode(maps: Variable | np.ndarray) -> tuple[Variable, Variable]:
    """The reverse of `encode`: maps (N, 5, 7, 7) to each cell's box (N, 49, 4) and scores (N, 49, classes)."""
    maps = as_variable(maps)
    cells, size = flatten_cells(maps), maps.shape[2] * STRIDE
    centre = backend.beside(cell_corners(maps.shape[2:], STRIDE), maps.data) + cells[..., 1:3] * STRIDE
    half = cells[..., 3:5] ** 2 * (size / 2)
    scores = cells[..., :1] * cells[..., 5:] if maps.shape[1] > 5 else cells[..., :1]
    return F.concat([centre - half, centre + half], axis=2), scores
