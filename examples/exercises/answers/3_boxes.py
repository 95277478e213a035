"""Task 3, after lesson 9: IoU and NMS. A box is x0, y0, x1, y1. Use NumPy alone."""

import numpy as np


def iou(a, b):
    """Intersection over union of each box of a (N, 4) with each box of b (M, 4), as (N, M)."""
    sides = np.minimum(a[:, None, 2:], b[:, 2:]) - np.maximum(a[:, None, :2], b[:, :2])
    shared = sides.clip(min=0).prod(axis=2)
    area_a, area_b = ((boxes[:, 2:] - boxes[:, :2]).prod(axis=1) for boxes in (a, b))
    return shared / (area_a[:, None] + area_b - shared)


def nms(boxes, scores, threshold):
    """The indices of the boxes to keep, best first. A kept box drops the worse ones with an IoU above `threshold`."""
    overlaps, kept = iou(boxes, boxes), []
    for index in np.argsort(-scores):
        if not (overlaps[index, kept] > threshold).any():
            kept.append(index)
    return kept
