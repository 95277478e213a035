"""A box as four offsets from a prior (Girshick et al., 2014). With centres x, y and sizes w, h:

    (x - x_prior) / w_prior,  (y - y_prior) / h_prior,  ln(w / w_prior),  ln(h / h_prior)

They are the same for a small object as for a large one. Each is multiplied by a weight, which brings it near to 1.
"""

import math
from typing import Any

import numpy as np

import minigrad.functions as F
from detection.boxes import xyxy_to_cxcywh
from minigrad import Variable, backend, fuse

Weights = tuple[float, float, float, float]
WEIGHTS = (10.0, 10.0, 5.0, 5.0)
MAX_LOG_SIZE = math.log(1000 / 16)  # or an untrained network's exp() could overflow


def encode(boxes: np.ndarray, priors: np.ndarray, weights: Weights = WEIGHTS) -> np.ndarray:
    """The offsets (P, 4) that turn each of the priors (P, 4) into its box (P, 4)."""
    box, prior = xyxy_to_cxcywh(boxes), xyxy_to_cxcywh(priors)
    shift, growth = (box[:, :2] - prior[:, :2]) / prior[:, 2:], np.log(box[:, 2:] / prior[:, 2:])
    return (np.concatenate([shift, growth], axis=1) * weights).astype(np.float32)


def decode(offsets: Variable, priors: np.ndarray, weights: Weights = WEIGHTS) -> Variable:
    """The reverse of `encode`: offsets (..., 4) on either device, and NumPy priors (..., 4), to corners (..., 4)."""
    prior = backend.beside(xyxy_to_cxcywh(priors).astype(offsets.dtype), offsets.data)
    plain = offsets / backend.beside(np.array(weights, offsets.dtype), offsets.data)
    centre = prior[..., :2] + plain[..., :2] * prior[..., 2:]
    half = F.exp(F.minimum(plain[..., 2:], MAX_LOG_SIZE)) * (prior[..., 2:] / 2)
    return F.concat([centre - half, centre + half], axis=-1)


def iou_and_giou(boxes: Variable, truth: np.ndarray) -> tuple[Variable, Variable]:
    """IoU and generalised IoU (...) of boxes (..., 4) with their true boxes, as a loss needs them.

    GIoU = IoU - (hull - union) / hull, where the hull is the smallest box around both (Rezatofighi et al., 2019).
    """
    return _iou_and_giou(*[corners[..., side] for corners in (boxes, truth) for side in range(4)])


@fuse
def _iou_and_giou(*sides: Any) -> tuple[Variable, Variable]:
    def area(left: Any, top: Any, right: Any, bottom: Any) -> Variable:
        return F.relu(right - left) * F.relu(bottom - top)

    box, truth = sides[:4], sides[4:]
    true_area = (truth[2] - truth[0]) * (truth[3] - truth[1])
    shared = area(*map(F.maximum, box[:2], truth[:2]), *map(F.minimum, box[2:], truth[2:]))
    hull = area(*map(F.minimum, box[:2], truth[:2]), *map(F.maximum, box[2:], truth[2:])) + 1e-6
    union = area(*box) + true_area - shared + 1e-6
    iou = shared / union
    return iou, iou - (hull - union) / hull
