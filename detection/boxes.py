"""Boxes, their conversions, their overlap, and non-maximum suppression.

A box is `x0, y0, x1, y1` in pixels, with 0 at the picture's top left edge, so its width is `x1 - x0`.
"""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

SAME_OBJECT = 0.7  # the IoU from which two boxes of different classes are taken for one object
NMS_BLOCK = 64  # boxes that are compared at once, with each other and with those already kept


class Boxes:
    """The objects in one picture, true or predicted, as parallel arrays. Index it with a mask, a slice or indices.

    xyxy (N, 4)     corners
    labels (N,)     indices into a list of class names
    scores (N,)     confidence from 0 to 1; 1 for a true box
    difficult (N,)  Pascal VOC's mark for an object that is neither a hit nor a miss
    crowd (N,)      COCO's mark for a region of many objects, where any number of detections is ignored
    """

    def __init__(
        self,
        xyxy: ArrayLike = (),
        labels: ArrayLike = 0,
        scores: ArrayLike = 1.0,
        difficult: ArrayLike = False,
        crowd: ArrayLike = False,
    ) -> None:
        self.xyxy = np.array(xyxy, np.float64).reshape(-1, 4)
        self.labels = np.full(len(self), labels, np.int64)
        self.scores = np.full(len(self), scores, np.float64)
        self.difficult = np.full(len(self), difficult, bool)
        self.crowd = np.full(len(self), crowd, bool)

    def __len__(self) -> int:
        return len(self.xyxy)

    def __getitem__(self, which: Any) -> Boxes:
        return Boxes(**{name: column[which] for name, column in vars(self).items()})

    def __repr__(self) -> str:
        return f"Boxes(xyxy={self.xyxy.round(1).tolist()}, labels={self.labels}, scores={self.scores.round(3)})"

    @property
    def ignored(self) -> np.ndarray:
        """(N,) True for the boxes that a detector need not find."""
        return self.difficult | self.crowd

    def replace(self, **columns: ArrayLike) -> Boxes:
        """A copy with some columns changed."""
        return Boxes(**(vars(self) | columns))

    def moved(self, scale: ArrayLike = (1, 1), shift: ArrayLike = (0, 0)) -> Boxes:
        """The boxes after (x, y) → (x, y) · scale + shift. A negative scale mirrors them."""
        corners = self.xyxy.reshape(-1, 2, 2) * np.asarray(scale) + np.asarray(shift)
        return self.replace(xyxy=np.sort(corners, axis=1))

    def clipped(self, width: float, height: float) -> Boxes:
        """The boxes cut to a picture of this size."""
        return self.replace(xyxy=np.clip(self.xyxy, 0, [width, height, width, height]))

    @staticmethod
    def concatenate(parts: list[Boxes]) -> Boxes:
        parts = parts or [Boxes()]
        return Boxes(**{name: np.concatenate([vars(part)[name] for part in parts]) for name in vars(parts[0])})


def xyxy_to_cxcywh(xyxy: np.ndarray) -> np.ndarray:
    """Corners (..., 4) to centre and size (..., 4)."""
    low, high = xyxy[..., :2], xyxy[..., 2:]
    return np.concatenate([(low + high) / 2, high - low], axis=-1)


def cxcywh_to_xyxy(cxcywh: np.ndarray) -> np.ndarray:
    """Centre and size (..., 4) to corners (..., 4)."""
    centre, size = cxcywh[..., :2], cxcywh[..., 2:]
    return np.concatenate([centre - size / 2, centre + size / 2], axis=-1)


def xyxy_to_xywh(xyxy: np.ndarray) -> np.ndarray:
    """Corners (..., 4) to top left corner and size (..., 4), as COCO writes them."""
    low, high = xyxy[..., :2], xyxy[..., 2:]
    return np.concatenate([low, high - low], axis=-1)


def xywh_to_xyxy(xywh: np.ndarray) -> np.ndarray:
    """Top left corner and size (..., 4) to corners (..., 4)."""
    low, size = xywh[..., :2], xywh[..., 2:]
    return np.concatenate([low, low + size], axis=-1)


def area(xyxy: np.ndarray) -> np.ndarray:
    """(..., 4) → (...)."""
    return (xyxy[..., 2] - xyxy[..., 0]) * (xyxy[..., 3] - xyxy[..., 1])


def intersection(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """The area that each box of a (N, 4) shares with each box of b (M, 4), as (N, M)."""
    width = np.minimum(a[:, None, 2], b[:, 2]) - np.maximum(a[:, None, 0], b[:, 0])
    height = np.minimum(a[:, None, 3], b[:, 3]) - np.maximum(a[:, None, 1], b[:, 1])
    return np.maximum(width, 0) * np.maximum(height, 0)


def iou(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Intersection over union of each box of a (N, 4) with each box of b (M, 4), as (N, M). 0 for two empty boxes."""
    shared = intersection(a, b)
    return shared / np.maximum(area(a)[:, None] + area(b) - shared, 1e-12)


def nms(boxes: Boxes, threshold: float, limit: int | None = None) -> np.ndarray:
    """Greedy non-maximum suppression: the indices of the boxes to keep, best first, at most `limit` of them.

    The best box drops each box of its class that overlaps it with an IoU above `threshold`; then the best one left
    does the same. So a box that has been dropped drops no other.
    """
    order, kept = np.argsort(-boxes.scores, kind="stable"), np.zeros(0, np.int64)

    def drops(these: np.ndarray, those: np.ndarray) -> np.ndarray:
        same_class = boxes.labels[these, None] == boxes.labels[those]
        return (iou(boxes.xyxy[these], boxes.xyxy[those]) > threshold) & same_class

    for start in range(0, len(order), NMS_BLOCK):
        block = order[start : start + NMS_BLOCK]
        block = block[~drops(block, kept).any(axis=1)]
        block = block[_survivors(np.triu(drops(block, block), 1))]
        kept = np.concatenate([kept, block])
        if limit is not None and len(kept) >= limit:
            break
    return kept[:limit]


def overlapping_classes(truths: list[Boxes]) -> list[list[int]]:
    """The pairs of classes that do share a box somewhere in these labels, as a rider and a person may."""
    pairs = set()
    for truth in truths:
        for label in np.unique(truth.labels).tolist():
            own, later = truth[truth.labels == label], truth[truth.labels > label]
            shares = (iou(own.xyxy, later.xyxy) >= SAME_OBJECT).any(axis=0)
            pairs |= {(label, other) for other in later.labels[shares].tolist()}
    return sorted(map(list, pairs))


def without_second_guesses(boxes: Boxes, overlapping: list[list[int]] | None) -> Boxes:
    """Of boxes, best first, that claim one object for several classes, keep the best.

    Classes in an `overlapping` pair leave each other alone. If those pairs are not known, all do.
    """
    if overlapping is None:
        return boxes
    rivals = np.triu(iou(boxes.xyxy, boxes.xyxy) >= SAME_OBJECT) & (boxes.labels[:, None] != boxes.labels)
    for pair in overlapping:
        rivals[np.ix_(*[np.isin(boxes.labels, pair)] * 2)] = False
    return boxes[_survivors(rivals)]


def _survivors(drops: np.ndarray) -> np.ndarray:
    """A mask (N,) of the boxes that are left if each, best first, drops the later ones in its row of (N, N)."""
    alive = np.ones(len(drops), bool)
    for best in np.flatnonzero(drops.any(axis=1)):
        if alive[best]:
            alive[drops[best]] = False
    return alive
