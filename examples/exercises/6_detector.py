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
        raise NotImplementedError

    def forward(self, images):
        """Images (N, 3, 64, 64) to outputs (N, 5, 8, 8)."""
        raise NotImplementedError


def encode(boxes):
    """One picture's boxes (cars, 4) to the array (5, 8, 8) that a perfect Net would give."""
    raise NotImplementedError


def decode(output):
    """One picture's array (5, 8, 8) to a box for each cell (64, 4), and their scores (64,) from 0 to 1."""
    raise NotImplementedError


def loss(outputs, targets):
    """Net's outputs and the array of their targets, both (N, 5, 8, 8), to a Variable with one number."""
    raise NotImplementedError
