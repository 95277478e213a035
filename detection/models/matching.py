"""Which prior answers for which object. A prior is an anchor or a proposal: a box that the network then corrects."""

import numpy as np

from detection.boxes import Boxes, area, intersection, iou

BACKGROUND, IGNORED = -1, -2


def match(priors: np.ndarray, truth: Boxes, positive: float, negative: float, force_best: bool = True) -> np.ndarray:
    """For each of the priors (A, 4), the index of its object in `truth`, or BACKGROUND, or IGNORED.

    A prior belongs to the object that it overlaps most, if their IoU is at least `positive`. It is background if the
    IoU is below `negative`, and is ignored between the two. With `force_best` each object also takes its best prior,
    so that one which fits none well is still learned. Difficult and crowd boxes are neither objects nor background.
    """
    matches, objects = np.full(len(priors), BACKGROUND), np.flatnonzero(~truth.ignored)
    matches[_excused(priors, truth, negative)] = IGNORED
    if len(objects) == 0 or len(priors) == 0:
        return matches
    overlaps = iou(truth.xyxy[objects], priors)  # (objects, A)
    best = overlaps.max(axis=0)
    matches[best >= negative] = IGNORED
    matches[best >= positive] = objects[overlaps[:, best >= positive].argmax(axis=0)]
    if force_best:
        for row in np.argsort(-overlaps.max(axis=1), kind="stable"):  # of two that want one prior, the closer has it
            if overlaps[row, prior := overlaps[row].argmax()] > 0:
                matches[prior], overlaps[:, prior] = objects[row], 0
    return matches


def _excused(priors: np.ndarray, truth: Boxes, negative: float) -> np.ndarray:
    """A mask (A,) of the priors that overlap a difficult object, or lie mostly within a crowd."""
    on_difficult = iou(truth.xyxy[truth.ignored], priors) >= negative
    in_crowd = intersection(truth.xyxy[truth.crowd], priors) > area(priors) / 2
    return on_difficult.any(axis=0) | in_crowd.any(axis=0)
