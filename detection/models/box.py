"""`box`: one box a picture, by plain regression. It is where detection starts: a classifier with four more outputs.

The photo is stretched to 224×224. The backbone's last map goes through dense layers of 128, 64 and 32 with ReLU, and
then gives the box's corners as fractions of the picture, taught by squared error. Beside them stand a score for the
background and one for each class. Of several objects it learns the largest.

With `vgg16` it is the classic network: the map is flattened, and the corners come from a sigmoid. Those dense layers
have other weights for each cell, so they must see every kind of object in every place. With other backbones, the
default ResNet18 among them, the same layers run on each cell in turn. Each cell proposes a box around itself and a
vote, and the answer is their mean, weighted by the softmax of the votes. That learns from far fewer photos.
"""

from typing import Any

import numpy as np

import minigrad.functions as F
import minigrad.layers as L
from detection.boxes import Boxes, area
from detection.data.records import Record
from detection.models.anchors import tile_anchors
from detection.models.cells import flatten_cells
from detection.models.detector import Detector
from detection.models.recipe import FineTuning
from minigrad import Layer, Variable, backend, optimizers

BOX_WEIGHT = 100.0  # errors in fractions of the picture are small beside the class loss
FIRST_GUESS = 0.3  # the side of a cell's box, before its offsets


class BoxRecipe(FineTuning):
    name, batch, pictures, backbone_lr = "box", 8, 10_000, 0.4

    def optimizer(self, model: Any) -> optimizers.Optimizer:
        optimizer = super().optimizer(model)
        if isinstance(model.head, Flattened):  # Adam moves each weight alike, which is too much for 25,088 inputs
            optimizer.scale_lr(model.head.dense.hidden[0], 0.05)
        return optimizer


class Box(Detector):
    name, backbone_options, recipes = "box", {"short": True}, [BoxRecipe()]

    def build(self, rng: np.random.Generator) -> None:
        """A backbone that was pretrained under dense layers keeps that form."""
        self.head = (Flattened if self.backbone.dense_width else Voting)(len(self.classes), rng)

    def forward(self, images: np.ndarray) -> Variable:
        """Images (N, 3, 224, 224) to (N, 4 + 1 + classes): corners from 0 to 1, then logits, the background's first."""
        return self.head(self.backbone(images)[-1])

    def candidates(self, outputs: Variable) -> tuple[Variable, Variable]:
        return outputs[:, None, :4] * self.size, F.softmax(outputs[:, 4:])[:, None, 1:]

    def losses(self, outputs: Variable, truths: list[Boxes]) -> dict[str, Variable]:
        """A picture with no object teaches the background score. One with only difficult objects teaches nothing."""
        objects = [largest(truth) for truth in truths]
        labels = np.array([one.labels[0] + 1 if len(one) else 0 for one in objects])
        counted = np.flatnonzero([label or not len(truth) for label, truth in zip(labels, truths)])
        corners = backend.beside((Boxes.concatenate(objects).xyxy / self.size).astype(outputs.dtype), outputs.data)
        return {
            "box": BOX_WEIGHT * F.mean_squared_error(outputs[np.flatnonzero(labels), :4], corners),
            "class": F.softmax_cross_entropy(outputs[counted, 4:], labels[counted]),
        }

    def warnings(self, records: list[Record]) -> list[str]:
        several = sum((~record.boxes.ignored).sum() > 1 for record in records)
        message = f"{several} of {len(records)} photos have several objects: box learns only the largest of each"
        return [message] if several else []


class DenseLayers(Layer):
    def __init__(self, outputs: int, rng: np.random.Generator) -> None:
        self.hidden = [L.Linear(width, rng=rng) for width in (128, 64, 32)]
        self.last = L.Linear(outputs, in_size=32, rng=rng)
        self.last.W.data *= 0.1

    def forward(self, x: Variable) -> Variable:
        for layer in self.hidden:
            x = F.relu(layer(x))
        return self.last(x)


class Flattened(Layer):
    """The classic head: the whole map as one vector."""

    def __init__(self, n_classes: int, rng: np.random.Generator) -> None:
        self.dense = DenseLayers(4 + 1 + n_classes, rng)

    def forward(self, maps: Variable) -> Variable:
        x = self.dense(F.flatten(maps))
        return F.concat([F.sigmoid(x[:, :4]), x[:, 4:]])


class Voting(Layer):
    """Each cell proposes corners, as offsets from a box around itself, and logits. The answer is a weighted mean."""

    def __init__(self, n_classes: int, rng: np.random.Generator) -> None:
        self.dense = DenseLayers(4, rng)
        self.logits, self.vote = L.Linear(1 + n_classes, rng=rng), L.Linear(1, nobias=True, rng=rng)

    def forward(self, maps: Variable) -> Variable:
        cells, side = flatten_cells(maps), maps.shape[2]
        around = tile_anchors(np.full((1, 2), FIRST_GUESS), (side, side), 1 / side)
        corners = backend.beside(around, maps.data) + FIRST_GUESS * self.dense(cells)
        return (F.softmax(self.vote(cells), axis=1) * F.concat([corners, self.logits(cells)], axis=2)).sum(axis=1)


def largest(truth: Boxes) -> Boxes:
    """The largest object, or none."""
    objects = truth[~truth.ignored]
    return objects[np.argsort(-area(objects.xyxy), kind="stable")[:1]]
