"""Task 1, after lesson 4: an op with its gradient. y = ln(eᵃ + eᵇ) is a smooth maximum of a and b."""

import numpy as np

import minigrad.functions as F
from minigrad import Function


class SmoothMax(Function):
    def forward(self, a, b):
        """Arrays to an array. It must not overflow at a = 1000."""
        raise NotImplementedError

    def backward(self, gy):
        """The gradients of a and b, which are `self.inputs`. Use ops on Variables, so that they have gradients too."""
        raise NotImplementedError
