"""Task 1, after lesson 4: an op with its gradient. y = ln(eᵃ + eᵇ) is a smooth maximum of a and b."""

import numpy as np

import minigrad.functions as F
from minigrad import Function


class SmoothMax(Function):
    def forward(self, a, b):
        """Arrays to an array. It must not overflow at a = 1000."""
        larger = np.maximum(a, b)
        return larger + np.log(np.exp(a - larger) + np.exp(b - larger))

    def backward(self, gy):
        """The gradients of a and b, which are `self.inputs`. Use ops on Variables, so that they have gradients too."""
        a, b = self.inputs
        share = F.sigmoid(a - b)  # eᵃ / (eᵃ + eᵇ)
        return gy * share, gy * (1 - share)
