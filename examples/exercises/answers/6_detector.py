"""Task 6, after lesson 9 or 14: a whole detector of cars, for pictures of 64×64 px, with 8×8 cells of 8 px.

The design is yours. The check trains it for 300 steps of Adam on eight scenes, and it must then find their cars.
"""

import numpy as np

import minigrad.functions as F
import minigrad.layers as L
from minigrad import Model

STRIDE, CELLS = 8, 8


class Net(Model):
    def __init__(self, rng):
        """Make the layers, with `rng` for their weights."""
        self.layers = [L.ConvNorm(width, 3, stride, rng) for width, stride in [(16, 2), (32, 2), (32, 2), (32, 1)]]
        self.head = L.Conv2d(5, 1, rng=rng)

    def forward(self, images):
        """Images (N, 3, 64, 64) to outputs (N, 5, 8, 8)."""
        for layer in self.layers:
            images = F.relu(layer(images))
        return F.sigmoid(self.head(images))


def encode(boxes):
    """One picture's boxes (cars, 4) to the array (5, 8, 8) that a perfect Net would give."""
    target = np.zeros((5, CELLS, CELLS), np.float32)
    for box in boxes:
        centre, size = (box[:2] + box[2:]) / 2 / STRIDE, (box[2:] - box[:2]) / (STRIDE * CELLS)
        target[:, int(centre[1]), int(centre[0])] = 1, *centre % 1, *np.sqrt(size)
    return target


def decode(output):
    """One picture's array (5, 8, 8) to a box for each cell (64, 4), and their scores (64,) from 0 to 1."""
    rows, columns = np.indices((CELLS, CELLS))
    centre, size = (output[1:3] + [columns, rows]) * STRIDE, output[3:] ** 2 * (STRIDE * CELLS)
    return np.concatenate([centre - size / 2, centre + size / 2]).reshape(4, -1).T, output[0].ravel()


def loss(outputs, targets):
    """Net's outputs and the array of their targets, both (N, 5, 8, 8), to a Variable with one number."""
    has_car = targets[:, :1]
    boxes = ((outputs[:, 1:] - targets[:, 1:]) ** 2 * has_car).sum() / len(targets)
    return 5 * boxes + F.binary_cross_entropy(outputs[:, :1], has_car)
