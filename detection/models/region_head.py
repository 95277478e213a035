"""The second stage of all three R-CNNs: from a region's features to its class, and to a better box."""

import math

import numpy as np

import minigrad.functions as F
import minigrad.layers as L
from minigrad import Layer, Variable, backend

BACKGROUND_ODDS = 3  # against all the classes together, at the start
BOX_WEIGHT = 0.25


class RegionHead(Layer):
    """Two dense layers, named as VGG16's are, then four offsets and a logit for the background and each class."""

    def __init__(self, classes: int, width: int, dropout: float, rng: np.random.Generator) -> None:
        self.fc6, self.fc7, self.dropout = L.Linear(width, rng=rng), L.Linear(width, rng=rng), dropout
        self.last = L.Linear(4 + 1 + classes, in_size=width, rng=rng)
        self.last.W.data *= 0.1
        assert self.last.b is not None
        self.last.b.data[4] = math.log(BACKGROUND_ODDS * classes)

    def forward(self, features: Variable, rng: np.random.Generator) -> Variable:
        """Features (R, C, rows, columns) to (R, 4 + 1 + classes)."""
        x = F.flatten(features)
        for dense in self.fc6, self.fc7:
            x = F.relu(dense(x))
            x = F.dropout(x, self.dropout, rng) if self.dropout else x
        return self.last(x)


def region_losses(outputs: Variable, labels: np.ndarray, offsets: np.ndarray) -> dict[str, Variable]:
    """Fast R-CNN's loss, for outputs (R, 4 + 1 + classes), labels (R,) with 0 for background, and offsets (P, 4).

    It is the mean softmax loss of all R, and the mean smooth L1 loss of the P that are objects. The region proposal
    network has the same loss, with one class.
    """
    box = F.smooth_l1_loss(outputs[np.flatnonzero(labels), :4], backend.beside(offsets, outputs.data))
    return {"box": BOX_WEIGHT * box, "class": F.softmax_cross_entropy(outputs[:, 4:], labels)}
