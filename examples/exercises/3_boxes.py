"""Task 3, after lesson 9: IoU and NMS. A box is x0, y0, x1, y1. Use NumPy alone."""

import numpy as np


def iou(a, b):
    """Intersection over union of each box of a (N, 4) with each box of b (M, 4), as (N, M)."""
    raise NotImplementedError


def nms(boxes, scores, threshold):
    """The indices of the boxes to keep, best first. A kept box drops the worse ones with an IoU above `threshold`."""
    raise NotImplementedError
