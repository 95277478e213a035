"""`grid`: the simplest detector that finds several objects, and the one to read first.

The photo is stretched to 224×224 and cut into 7×7 cells of 32 pixels. The cell that holds an object's centre answers
for it, with five numbers from 0 to 1:

    0  objectness   1, where other cells have 0
    1  x, 2  y      where in the cell the centre is
    3  √(w / 224)   the roots make an error in a small box cost more than the same error in a large one
    4  √(h / 224)

With several classes, a score for each follows. A cell answers for one object only.
"""

import math
from functools import partial
from typing import Any

import numpy as np

import minigrad.functions as F
import minigrad.layers as L
from detection.boxes import Boxes, area, xyxy_to_cxcywh
from detection.data import augment
from detection.data.augment import Sample
from detection.data.records import Record
from detection.models.cells import cell_corners, flatten_cells, ignored_cells
from detection.models.detector import STRIDE, Detector
from detection.models.recipe import Draw, Recipe
from minigrad import Variable, as_variable, backend, optimizers

OBJECTNESS_WEIGHT = 0.1  # most cells are empty, and would otherwise drown out the boxes


class ModernRecipe(Recipe):
    """`grid` in minutes: early stages frozen, Adam with warm-up and decay, and small batches for many steps."""

    name, batch, mirrors = "modern", 4, True
    lr, backbone_lr, frozen_stages = 2e-4, 2.0, 3  # the backbone's rate is a multiple of the new layers'
    warmup = 0.15  # a quicker rise kills many of VGG's ReLUs for good
    mosaic = 0.5  # only a cell with an object learns a box, so more objects teach it sooner
    gentle_epochs = 50  # small changes teach soonest, but a long run would learn its photos by heart from them
    gentle_colours: augment.Steps = [(partial(augment.jitter_colour, strength=0.2), 0.5)]
    bold_colours: augment.Steps = [(augment.jitter_colour, 0.8), (augment.greyscale, 0.1)]

    def optimizer(self, model: Any) -> optimizers.Optimizer:
        model.backbone.freeze_stages(self.frozen_stages)
        model.head.W.data *= 0.1  # so that the sigmoids start where they are steep
        model.head.b.data[0] = math.log(3 / 46)  # about 3 of the 49 cells hold an object
        optimizer = optimizers.Adam(self.lr, beta2=0.99).setup(model)
        optimizer.scale_lr(model.backbone, self.backbone_lr)
        return optimizer

    def sample_in_epoch(self, draw: Draw, rng: np.random.Generator, epoch: int, size: int) -> Sample:
        bold = epoch >= self.gentle_epochs

        def view(canvas: tuple[int, int], scale: float = 0.8 if bold else 0.7) -> Sample:
            square = augment.resize(draw(), (size, size))
            return augment.random_view(square, rng, canvas, round(scale * size), zoom=1.5 if bold else 1.3)

        if rng.random() < self.mosaic:
            sample = augment.mosaic(view, rng, size)
        else:
            sample = view((size, size), 1) if bold else augment.zoom_and_shift(draw(), rng, size)
        return augment.apply(self.bold_colours if bold else self.gentle_colours, sample, rng)

    def epochs(self, photos: int, on_gpu: bool) -> int:
        return 200 if on_gpu else super().epochs(photos, on_gpu)


class ClassicRecipe(Recipe):
    """The original recipe, kept exact: every layer, AdaGrad at a constant rate, and nine augmentations."""

    name, batch, fills_batches = "classic", 10, False
    mirrors = False  # that is among its steps
    steps: augment.Steps = [
        (augment.greyscale, 0.2), (augment.jitter_colour, 0.4), (augment.erase, 0.5),
        (augment.shrink, 0.5), (augment.mirror, 0.5), (augment.flip, 0.5),
        (augment.blur, 0.5), (augment.sharpen, 0.5), (augment.posterise, 0.2),
    ]  # fmt: skip

    def optimizer(self, model: Any) -> optimizers.Optimizer:
        return optimizers.AdaGrad(lr=1e-4).setup(model)

    def sample(self, draw: Draw, rng: np.random.Generator, size: int) -> Sample:
        return augment.apply(self.steps, augment.resize(draw(), (size, size)), rng)

    def lr_factor(self, step: int, progress: float) -> float:
        return 1.0

    def epochs(self, photos: int, on_gpu: bool) -> int:
        return 200


class Grid(Detector):
    name, default_backbone, nms_iou = "grid", "vgg16", 0.3
    recipes = [ModernRecipe(), ClassicRecipe()]

    def build(self, rng: np.random.Generator) -> None:
        self.hidden = L.Conv2d(512, kernel_size=3, pad=1, rng=rng)
        self.head = L.Conv2d(channels(len(self.classes)), kernel_size=3, pad=1, in_channels=512, rng=rng)

    def forward(self, images: np.ndarray) -> Variable:
        """Images (N, 3, 224, 224) to logits (N, 5, 7, 7). The sigmoid is left to the loss and to `candidates`."""
        return self.head(F.relu(self.hidden(self.backbone(images)[-1])))

    def losses(self, outputs: Variable, truths: list[Boxes]) -> dict[str, Variable]:
        """Cross-entropy of the objectness in all cells, and squared error of the box in cells that hold an object."""
        target = np.stack([encode(boxes, self.size, len(self.classes)) for boxes in truths])
        ignored = np.stack([ignored_cells(boxes, target.shape[2:], STRIDE) for boxes in truths])
        counted = np.maximum(target[:, 0], ~ignored)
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
