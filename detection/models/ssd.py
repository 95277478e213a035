"""`ssd`: the single shot multibox detector (Liu et al., 2016).

One pass gives six maps, of 38, 19, 10, 5, 3 and 1 cells a side for a picture of 300×300. Each cell has 4 or 6 default
boxes, small on the fine maps and large on the coarse ones: 8,732 in all. For each, a 3×3 convolution predicts four
offsets, and a score for the background and for each class. So this is a region proposal network that names the class
itself, with no second stage.

With `vgg16` the network is the paper's. It departs in these:
- The default backbone is ResNet18, which is several times quicker. Its last three maps are the first three of the six.
- The subsampled fc6 and fc7 are scaled up, to keep the size of their outputs.
- The default boxes have the sizes and spacing of the authors' released model, not of the paper's formula.
- A picture with no object still gives three hard negatives. In the paper it would teach nothing.
- Other sizes than 300 work too: the default boxes grow with the picture.
"""

import math
from typing import Any

import numpy as np
from numpy.random import Generator

import minigrad.functions as F
import minigrad.layers as L
from detection.boxes import Boxes, iou, xyxy_to_cxcywh
from detection.data import augment
from detection.data.augment import Sample
from detection.models import coding
from detection.models.anchors import anchor_shapes, tile_anchors
from detection.models.cells import flatten_cells
from detection.models.detector import Detector
from detection.models.matching import background_losses, hard_examples, match, targets
from detection.models.recipe import Draw, FineTuning
from minigrad import Layer, Variable, backend, optimizers

SCALES = np.array([30, 60, 111, 162, 213, 264, 315]) / 300  # a default box's side on each map, and on one more
FEW, MANY = (1, 2, 1 / 2), (1, 2, 1 / 2, 3, 1 / 3)
RATIOS = (FEW, MANY, MANY, MANY, FEW, FEW)  # width to height, on each map
EXTRA_WIDTHS = (512, 256, 256, 256)
MATCH_IOU = 0.5
NEGATIVES_A_MATCH = 3
BACKGROUND_ODDS = 50  # against all the classes together, at the start
CROP_TRIALS = 50


class SSDRecipe(FineTuning):
    name, pictures, frozen_stages = "ssd", 8000, 2

    def optimizer(self, model: Any) -> optimizers.Optimizer:
        optimizer = super().optimizer(model)
        optimizer.scale_lr(model.backbone, self.backbone_lr / (1 if model.backbone.has_batch_norm else 3))
        return optimizer

    def sample(self, draw: Draw, rng: Generator, size: int) -> Sample:
        """The paper's augmentation: zoom out to make small objects, then crop to make large ones."""
        photo = draw()
        window = random_crop(zoomed_out(photo.image.size, rng, most=4), photo.boxes, rng)
        return augment.jitter_colour(seen_through(photo, window, size), rng, self.colour)


class SSD(Detector):
    name, default_size, size_step, nms_iou = "ssd", 300, 1, 0.45
    backbone_options, recipes = {"short": True, "dense": "convolved"}, [SSDRecipe()]

    def build(self, rng: np.random.Generator) -> None:
        given = len(self.backbone.strides)  # of the six maps
        sides = map_sides(self.size)
        self.extras = [Extra(EXTRA_WIDTHS[i - 2], sides[i] == sides[i - 1] - 2, rng) for i in range(given, 6)]
        start = np.zeros(4 + 1 + len(self.classes), np.float32)
        start[4] = math.log(BACKGROUND_ODDS * len(self.classes))
        self.heads = [L.Conv2d((len(ratios) + 1) * len(start), 3, pad=1, rng=rng) for ratios in RATIOS]
        for head in self.heads:
            assert head.b is not None
            head.b.data.reshape(-1, len(start))[:] = start
        self.priors = default_boxes(self.size)

    def forward(self, images: np.ndarray) -> Variable:
        """Images (N, 3, 300, 300) to (N, 8732, 4 + 1 + classes): offsets, then logits with the background's first."""
        maps = self.backbone(images)
        for extra in self.extras:
            maps.append(extra(maps[-1]))
        values = 5 + len(self.classes)
        return F.concat([flatten_cells(head(x)).reshape(len(x), -1, values) for head, x in zip(self.heads, maps)], 1)

    def candidates(self, outputs: Variable) -> tuple[Variable, Variable]:
        return coding.decode(outputs[..., :4], self.priors), F.softmax(outputs[..., 4:], axis=2)[..., 1:]

    def losses(self, outputs: Variable, truths: list[Boxes]) -> dict[str, Variable]:
        """Softmax loss of the matches and the hard negatives, and smooth L1 of the matches, over their number."""
        each = [self.targets(truth, losses) for truth, losses in zip(truths, background_losses(outputs))]
        image = np.repeat(np.arange(len(truths)), [len(priors) for priors, _, _ in each])
        prior, label, offsets = map(np.concatenate, zip(*each))
        chosen, matches = outputs[image, prior], max(1, len(offsets))
        box = F.smooth_l1_loss(chosen[np.flatnonzero(label), :4], backend.beside(offsets, outputs.data))
        return {"box": box, "class": F.softmax_cross_entropy(chosen[:, 4:], label) * (len(label) / matches)}

    def targets(self, truth: Boxes, losses: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The default boxes that one picture teaches, their labels (0 is background), and the matched ones' offsets."""
        matches = match(self.priors, truth, MATCH_IOU, MATCH_IOU)
        positives = int((matches >= 0).sum())
        chosen = hard_examples(matches, losses, positives + NEGATIVES_A_MATCH * max(1, positives))
        return chosen, *targets(self.priors[chosen], matches[chosen], truth)


class Extra(Layer):
    """A 1×1 and a 3×3 convolution, which make the next map. It either halves the last, or trims off its border."""

    def __init__(self, width: int, trims: bool, rng: np.random.Generator) -> None:
        stride, pad = (1, 0) if trims else (2, 1)
        self.narrow, self.conv = L.Conv2d(width // 2, 1, rng=rng), L.Conv2d(width, 3, stride, pad, rng=rng)

    def forward(self, x: Variable) -> Variable:
        return F.relu(self.conv(F.relu(self.narrow(x))))


def map_sides(size: int) -> list[int]:
    """The cells along a side of each of the six maps."""
    sides = [math.ceil(size / stride) for stride in (8, 16, 32)]
    while len(sides) < 6:
        sides.append(sides[-1] - 2 if sides[-1] in (3, 5) else math.ceil(sides[-1] / 2))
    return sides


def default_boxes(size: int) -> np.ndarray:
    """(8732, 4). Each cell has a box in each of its map's ratios, and a square between its scale and the next."""
    boxes = []
    for level, (side, ratios) in enumerate(zip(map_sides(size), RATIOS)):
        scale, larger = SCALES[level : level + 2] * size
        shapes = np.concatenate([anchor_shapes(scale, ratios), anchor_shapes(math.sqrt(scale * larger), 1)])
        boxes.append(tile_anchors(shapes, (side, side), 8 * 2**level if side > 3 else size / side))
    return np.concatenate(boxes)


def zoomed_out(size: tuple[int, int], rng: Generator, most: float) -> np.ndarray:
    """A window (4,) in the photo's pixels: the photo itself or, half of the time, up to `most` times as wide."""
    extent = np.multiply(size, rng.uniform(1, most) if rng.random() < 0.5 else 1)
    corner = (size - extent) * rng.random(2)
    return np.concatenate([corner, corner + extent])


def random_crop(window: np.ndarray, truth: Boxes, rng: Generator) -> np.ndarray:
    """A part of the window that holds an object's centre, and has at least a randomly chosen IoU with that object.

    It has 0.3 to 1 of each side, and is stretched by at most 2. If no trial passes, the result is the whole window.
    """
    least = rng.choice([0, 0.1, 0.3, 0.5, 0.7, 0.9, np.inf])
    shares = rng.uniform(0.3, 1, (CROP_TRIALS, 2))
    low = (1 - shares) * rng.random((CROP_TRIALS, 2))
    crops = np.hstack([window[:2] + corner * (window[2:] - window[:2]) for corner in (low, low + shares)])
    holds = (holds_centres(crops, truth) & (iou(crops, truth.xyxy) >= least)).any(axis=1)
    passed = crops[holds & (shares.max(axis=1) <= 2 * shares.min(axis=1))]
    return passed[0] if len(passed) else window


def holds_centres(windows: np.ndarray, truth: Boxes) -> np.ndarray:
    """Whether each of the windows (N, 4) holds each box's centre, as (N, boxes)."""
    centres = xyxy_to_cxcywh(truth.xyxy)[:, :2]
    inside = (windows[:, None, :2] < centres) & (centres < windows[:, None, 2:])
    return inside[..., 0] & inside[..., 1]


def seen_through(photo: Sample, window: np.ndarray, side: int) -> Sample:
    """The window, stretched to a square, with the objects whose centres it holds."""
    photo = photo._replace(boxes=photo.boxes[holds_centres(window[None], photo.boxes)[0] | photo.boxes.crowd])
    scale = side / (window[2:] - window[:2])
    return augment.place(photo, (side, side), photo.image.size * scale, -window[:2] * scale)
