"""`center`: a small, fast detector for cameras and for export, one-stage and without anchors.

The backbone's three maps are summed, from coarse to fine, into one with a cell for every 8×8 pixels (stride 8). Each
cell predicts the distances to the four sides of a box, and a score for each class. The cells nearest an object's centre
answer for it. Their score is taught to be their box's IoU (intersection over union) with the truth. So when
non-maximum suppression keeps the highest score among boxes that overlap, it keeps the box that fits best.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

import minigrad.functions as F
import minigrad.layers as L
from detection.backbones import Neck
from detection.boxes import Boxes, area, xyxy_to_cxcywh
from detection.data import augment
from detection.data.records import Record
from detection.models.cells import CellCentres, cell_centres, flatten_cells, ignored_cells
from detection.models.coding import iou_and_giou
from detection.models.detector import Detector, start_near
from detection.models.recipe import Draw, FineTuning, Recipe
from minigrad import Variable, backend, fuse, optimizers

STRIDE = 8
WIDTH = 64  # channels after the backbone
CELLS_AN_OBJECT = 9
LEAST_BOOST = 0.4  # so that the many cells of a large object are not drowned by the background
PRIOR = 0.01  # the score that every cell starts with; nearly all are background
MAX_LOG_DISTANCE = 6.0  # e⁶ strides is 3,200 pixels
BOX_WEIGHT = 2.0
EASY_SIDE = 3 * STRIDE  # pixels; a smaller object has fewer cells than it should
USUAL_IOU = 0.7  # the score loss is divided by about the sum of its targets, but steadily


class CenterRecipe(FineTuning):
    name, batch, pictures = "center", 8, 12_000  # pictures a step; and in a whole run, for 100 photos
    lr, backbone_lr, head_lr, frozen_stages = 2e-3, 0.15, 4.0, 2  # the two other rates are multiples of `lr`
    crop, zoom, mosaic, colour = 0.8, 1.4, 0.5, 0.2
    whole = 0.7  # an object that a window cuts to less than this is taught neither as one nor as background

    def optimizer(self, model: Any) -> optimizers.Optimizer:
        optimizer = super().optimizer(model)
        optimizer.scale_lr(model.head, self.head_lr)
        return optimizer

    def sample(self, draw: Draw, rng: np.random.Generator, size: int) -> augment.Sample:
        """A window on one photo, or on four. The hue never changes, since classes may differ by just that."""

        def view(canvas: tuple[int, int]) -> augment.Sample:
            return augment.random_view(draw(), rng, canvas, size, self.zoom, self.whole)

        side = max(64, round(size * self.crop / 32) * 32)  # a crop costs less than the whole, and has less padding
        sample = augment.mosaic(view, rng, side) if rng.random() < self.mosaic else view((side, side))
        return augment.jitter_colour(sample, rng, self.colour)


class Center(Detector):
    recipes: Sequence[Recipe] = [CenterRecipe()]
    is_stateless, onnx_rules = True, {"CellCentres": CellCentres.to_onnx}
    default_size, stretches = 320, False  # a photo keeps its shape, with its longer side at this size
    core = 0.0  # see `assign`
    backbone_options = {"short": True}  # without its last block

    @classmethod
    def size_for(cls, records: list[Record]) -> int:
        """Larger than usual if some class is small, but not beyond the photos' own size."""
        boxes = Boxes.concatenate([record.boxes.moved(cls.default_size / max(record.size)) for record in records])
        sides = np.sqrt(area(boxes.xyxy))
        small = min((np.quantile(sides[boxes.labels == label], 0.25) for label in set(boxes.labels)), default=EASY_SIDE)
        # Time grows with the square of the size, so go only part of the way to making them easy.
        wanted = cls.default_size * min(np.sqrt(EASY_SIDE / small), 2)
        photo = np.median([max(record.size) for record in records])
        return max(cls.default_size, 32 * round(min(wanted, photo) / 32))

    def build(self, rng: np.random.Generator) -> None:
        self.neck = Neck(self.backbone, WIDTH, depth=2, rng=rng)
        self.head = new_head(WIDTH, len(self.classes), rng)

    def forward(self, images: np.ndarray) -> Variable:
        """Images (N, 3, H, W) to (N, 4 + classes, H/8, W/8): log distances in strides, then logits."""
        return self.head(self.neck(self.backbone(images)))

    def candidates(self, outputs: Variable) -> tuple[Variable, Variable]:
        cells = flatten_cells(outputs)
        return decode(cells[..., :4], CellCentres(STRIDE)(outputs.data)), F.sigmoid(cells[..., 4:])

    def losses(self, outputs: Variable, truths: list[Boxes]) -> dict[str, Variable]:
        """Each object counts the same, whatever its size and however badly it is found so far."""
        cells, centres = flatten_cells(outputs), cell_centres(outputs.shape[2:], STRIDE)
        assigned = assign_batch(truths, centres, self.core)  # with NumPy; `positives` is on the outputs' device
        positives = Positives(*[backend.beside(column, outputs.data) for column in assigned])
        objects = max(1, sum(int((~truth.ignored).sum()) for truth in truths))

        # The box loss, 1 - GIoU, is for the positive cells only.
        chosen = cells[assigned.image, assigned.cell]
        boxes = decode(chosen[:, :4], backend.beside(centres[assigned.cell], outputs.data))
        iou, giou = iou_and_giou(boxes, positives.box)
        box = ((1 - giou) * positives.share).sum()

        # The score loss is for all cells. Its target is the IoU in a positive cell's class, and 0 everywhere else.
        logits, answers = cells[..., 4:], (positives.image, positives.cell, positives.label)
        target = backend.array_module(outputs.data).zeros(logits.shape, logits.dtype)
        weight = backend.beside(counted_cells(truths, outputs.shape[2:]), outputs.data) + target  # for each class
        target[answers], weight[answers] = iou.data * positives.fade, positives.boost
        # The focal loss is cross-entropy, in which cells that are nearly right already count for little.
        score = F.sigmoid_focal_loss(logits, target, weight=weight) * len(logits)  # the batch's sum, not its mean
        return {"box": BOX_WEIGHT * box / objects, "score": score / (objects * CELLS_AN_OBJECT * USUAL_IOU)}


def new_head(width: int, classes: int, rng: np.random.Generator) -> L.Conv2d:
    """The last layer. Each box starts 3 strides from its cell in every direction, and each score at PRIOR."""
    head = L.Conv2d(4 + classes, 1, in_channels=width, rng=rng)
    start_near(head, [np.log(4)] * 4 + [np.log(PRIOR / (1 - PRIOR))] * classes)
    return head


def counted_cells(truths: list[Boxes], shape: tuple[int, ...]) -> np.ndarray:
    """A mask (N, cells, 1) of the cells that may be taught as background."""
    return ~np.stack([ignored_cells(truth, shape, STRIDE).reshape(-1, 1) for truth in truths])


def decode(log_distances: Variable, centres: Variable | np.ndarray) -> Variable:
    """Log distances (..., 4) from the centres (..., 2) to the left, top, right and bottom, as corners (..., 4).

    distance = (eᶻ - 1) · stride. It may be a little negative, for a box so thin that it holds no cell's centre.
    """
    distances = _distances(log_distances)
    return F.concat([centres - distances[..., :2], centres + distances[..., 2:]], axis=-1)


@fuse
def _distances(log_distances: Variable) -> Variable:
    return (F.exp(F.minimum(log_distances, MAX_LOG_DISTANCE)) - 1) * STRIDE


class Positives(NamedTuple):
    """The P cells that answer for an object, as parallel arrays."""

    image: np.ndarray
    cell: np.ndarray
    box: np.ndarray  # (P, 4) the object's
    label: np.ndarray
    share: np.ndarray  # of the object's box loss; its cells' shares add up to 1
    boost: np.ndarray  # of the score loss, for an object with fewer cells than others
    fade: np.ndarray  # of the score's target: 1 for the nearest cells, so that one of those is the best


def assign_batch(truths: list[Boxes], centres: np.ndarray, core: float = 0) -> Positives:
    each = [assign(truth[~truth.ignored], centres, image, core) for image, truth in enumerate(truths)]
    return Positives(*map(np.concatenate, zip(*each)))


def assign(truth: Boxes, centres: np.ndarray, image: int = 0, core: float = 0) -> Positives:
    """Give each object the cells inside it that are nearest its centre. One that two want goes to the nearer.

    A large one gets all within the share `core` of the way to its edge. They look alike, so if only a few of them were
    taught as the object and the rest as background, none would get a high score.
    """
    middle, size = np.split(xyxy_to_cxcywh(truth.xyxy).astype(np.float32), 2, axis=1)
    half = np.maximum(size / 2, STRIDE / 2 + 0.01)  # so that the thinnest box still holds a row of cells
    dx, dy = ((centres[:, axis] - middle[:, axis, None]) / half[:, axis, None] for axis in (0, 1))  # (objects, cells)
    nearness = np.exp(-2 * np.minimum(dx * dx + dy * dy, 2)) * ((abs(dx) < 1) & (abs(dy) < 1))
    cutoff = np.partition(nearness, -CELLS_AN_OBJECT, axis=1)[:, -CELLS_AN_OBJECT, None]
    nearness *= nearness >= np.minimum(cutoff, np.exp(-2 * core**2))  # only each object's nearest cells are left
    cell = np.flatnonzero(nearness.any(axis=0))
    owner = nearness[:, cell].argmax(axis=0) if len(cell) else cell
    for left_out in np.setdiff1d(np.arange(len(truth)), owner):  # it shares its centre with a larger object
        spare = nearness[left_out, cell] * (np.bincount(owner)[owner] > 1)  # cells whose owner has others
        if spare.any():
            owner[spare.argmax()] = left_out
    near = nearness[owner, cell]
    fade = (near / np.maximum(near, cutoff[owner, 0])) ** 2
    share = near * fade / np.bincount(owner, near * fade)[owner]  # `bincount` sums, or counts, over each owner's cells
    boost = np.maximum(CELLS_AN_OBJECT / np.bincount(owner)[owner], LEAST_BOOST)
    return Positives(np.full_like(cell, image), cell, truth.xyxy[owner], truth.labels[owner], share, boost, fade)
