"""`yolov1`: You Only Look Once (Redmon et al., 2016).

The photo is stretched to 448×448 and cut into S×S = 7×7 cells. As in `grid`, the cell that holds an object's centre
answers for it. But it offers B = 2 boxes, and only the one that fits better is taught, so that they come to specialise.
A cell has B·5 + C numbers, which is 30 for 20 classes:

    for each box   confidence (the IoU that it expects), x and y within the cell, √(w / 448), √(h / 448)
    once           the probability of each class, given that there is an object

All are plain outputs, with no sigmoid, and all are taught by squared error. A cell learns one object only, so small
objects that stand close together are missed.

With `darknet` the network is the paper's, 24 convolutions and two dense layers, with the batch norm that its authors
added later. That has no pretrained weights, so the default is ResNet18. After a pretrained backbone the four new
convolutions are a quarter as wide, and a 1×1 convolution stands for the dense layers: their 200 million weights must
learn each cell on its own, which a few hundred photos cannot teach.
"""

from typing import Any

import numpy as np

import minigrad.functions as F
import minigrad.layers as L
from detection.backbones.darknet import SLOPE, Block
from detection.boxes import Boxes, iou
from detection.data.records import Record
from detection.models import grid
from detection.models.cells import cell_corners, ignored_cells
from detection.models.detector import STRIDE, Detector, start_near
from detection.models.recipe import FineTuning
from minigrad import Variable, as_variable, backend, optimizers

B = 2
CELL = 64  # pixels
COORD_WEIGHT, NO_OBJECT_WEIGHT = 5.0, 0.5  # the paper's λcoord and λnoobj
FIRST_GUESSES = [0, 0.5, 0.5, 0.35, 0.35, 0, 0.5, 0.5, 0.6, 0.6]  # a small box and a large one, in the cell's middle


class YOLORecipe(FineTuning):
    name, pictures = "yolov1", 5000
    zoom, shift = 0.2, 0.2  # as in the paper

    def optimizer(self, model: Any) -> optimizers.Optimizer:
        optimizer = super().optimizer(model)
        if model.dense:  # Adam moves each weight alike, so layers with this many inputs would move far too much
            optimizer.scale_lr(model.dense, 0.01)
            optimizer.scale_lr(model.head, 0.05)
        return optimizer


class YOLOv1(Detector):
    name, default_size, backbone_options, recipes = "yolov1", 448, {"short": True}, [YOLORecipe()]

    def build(self, rng: np.random.Generator) -> None:
        self.S, values = -(-self.size // CELL), B * 5 + len(self.classes)
        as_published = not self.backbone.is_pretrained
        width = 1024 if as_published else 256
        self.blocks = [Block(width, 3, stride, rng) for stride in (1, 2, 1, 1)]
        self.dense = L.Linear(4096, rng=rng) if as_published else None
        inputs, outputs = (4096, self.S * self.S * values) if as_published else (width, values)
        self.head = L.Linear(outputs, in_size=inputs, rng=rng)
        start_near(self.head, FIRST_GUESSES + [1 / len(self.classes)] * len(self.classes))

    def forward(self, images: np.ndarray) -> Variable:
        """Images (N, 3, 448, 448) to (N, S, S, B·5 + C)."""
        x = self.backbone(images)[-1]
        for block in self.blocks:
            x = block(x)
        x = x.transpose(0, 2, 3, 1)
        if self.dense:
            x = F.dropout(F.leaky_relu(self.dense(F.flatten(x)), SLOPE), 0.5, self.rng)
        return self.head(x.reshape(-1, x.shape[-1])).reshape(len(images), self.S, self.S, -1)

    def candidates(self, outputs: Variable) -> tuple[Variable, Variable]:
        """S·S·B = 98 boxes. A score is the class's probability times the box's confidence."""
        boxes, classes = split(outputs)
        scores = F.clip(boxes[..., :1], 0, 1) * F.clip(classes, 0, 1)
        return self.decode(boxes).reshape(len(outputs), -1, 4), scores.reshape(len(outputs), -1, len(self.classes))

    def decode(self, boxes: Variable | np.ndarray) -> Variable:
        """Each cell's boxes (..., S·S, B, 5) as corners (..., S·S, B, 4)."""
        boxes = as_variable(boxes)
        corners = backend.beside(cell_corners((self.S, self.S), 1)[:, None], boxes.data)
        centre, half = (corners + boxes[..., 1:3]) * (self.size / self.S), boxes[..., 3:] ** 2 * (self.size / 2)
        return F.concat([centre - half, centre + half], axis=-1)

    def losses(self, outputs: Variable, truths: list[Boxes]) -> dict[str, Variable]:
        """The paper's equation 3: each term is a weighted sum of squared errors, over the batch size."""
        boxes, classes = split(outputs)
        each = [self.targets(guesses, truth) for guesses, truth in zip(backend.to_cpu(boxes.data), truths)]
        box_target, class_target, answers, empty = (
            backend.beside(np.stack(part).astype(outputs.dtype), outputs.data) for part in zip(*each)
        )
        errors = (boxes - box_target) ** 2
        terms = {
            "box": COORD_WEIGHT * answers * errors[..., 1:],
            "object": answers * errors[..., :1],
            "no_object": NO_OBJECT_WEIGHT * empty * errors[..., :1],
            "class": answers.sum(axis=2, keepdims=True) * (classes - class_target) ** 2,
        }
        return {name: term.sum() / len(truths) for name, term in terms.items()}

    def targets(self, guesses: np.ndarray, truth: Boxes) -> tuple[np.ndarray, ...]:
        """For one picture's boxes (S·S, B, 5): their targets, and those of the classes (S·S, 1, C). Then two masks
        (S·S, B, 1): the boxes that answer for an object, and those that are taught to have no confidence."""
        cells = self.encode(truth)
        target, answers = cells[:, None, :5].repeat(B, axis=1), np.zeros((len(cells), B), bool)
        held = np.flatnonzero(cells[:, 0])
        guessed, true = self.decode(guesses).data[held], self.decode(target).data[held, 0]
        overlaps = iou(true, guessed.reshape(-1, 4)).reshape(len(held), len(held), B).diagonal().T  # (objects, B)
        distances = ((guesses - target)[held, :, 1:] ** 2).sum(axis=2)
        best = np.where(overlaps > 0, overlaps, -distances).argmax(axis=1)  # if neither touches it, the nearer
        answers[held, best] = True
        target[held, :, 0] = overlaps * answers[held]
        ignored = ignored_cells(truth.moved(self.S * CELL / self.size), (self.S, self.S), CELL).reshape(-1, 1)
        return target, cells[:, None, 5:], answers[..., None], (~answers & ~ignored)[..., None]

    def encode(self, truth: Boxes) -> np.ndarray:
        """`grid`'s target for S×S cells, as (S·S, 5 + C). Of two objects in one cell, the larger wins."""
        size, count = self.S * STRIDE, len(self.classes)
        return grid.encode(truth.moved(size / self.size), size, max(count, 2))[: 5 + count].reshape(5 + count, -1).T

    def heatmap(self, outputs: Variable) -> np.ndarray:
        return backend.to_cpu(outputs.data)[..., : B * 5 : 5].max(axis=3)

    def warnings(self, records: list[Record]) -> list[str]:
        return grid.lost_objects(self.name, records, self.S)


def split(outputs: Variable) -> tuple[Variable, Variable]:
    """(N, S, S, B·5 + C) to boxes (N, S·S, B, 5) and classes (N, S·S, 1, C)."""
    cells = outputs.reshape(len(outputs), -1, 1, outputs.shape[3])
    return cells[..., : B * 5].reshape(len(outputs), -1, B, 5), cells[..., B * 5 :]
