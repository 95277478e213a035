"""Which prior answers for which object, and which priors a step learns from.

A prior is an anchor or a proposal: a box that the network then corrects. Nearly all are background, and would drown
out the objects if all were used.
"""

import numpy as np

import minigrad.functions as F
from detection.boxes import Boxes, area, intersection, iou
from detection.models import coding
from minigrad import Variable, backend

BACKGROUND, IGNORED = -1, -2


def match(priors: np.ndarray, truth: Boxes, positive: float, negative: float, force_best: bool = True) -> np.ndarray:
    """For each of the priors (A, 4), the index of its object in `truth`, or BACKGROUND, or IGNORED.

    A prior belongs to the object that it overlaps most, if their IoU is at least `positive`. It is background if the
    IoU is below `negative`, and is ignored between the two. With `force_best` each object also takes its best prior,
    so that one which fits none well is still learned. Difficult and crowd boxes are neither objects nor background.
    """
    matches, objects = np.full(len(priors), BACKGROUND), np.flatnonzero(~truth.ignored)
    matches[on_ignored(priors, truth, negative)] = IGNORED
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


def on_ignored(priors: np.ndarray, truth: Boxes, negative: float) -> np.ndarray:
    """A mask (A,) of the priors that overlap a difficult object, or lie mostly within a crowd."""
    on_difficult = iou(truth.xyxy[truth.ignored], priors) >= negative
    in_crowd = intersection(truth.xyxy[truth.crowd], priors) > area(priors) / 2
    return on_difficult.any(axis=0) | in_crowd.any(axis=0)


def sample(matches: np.ndarray, count: int, most_positives: int, rng: np.random.Generator) -> np.ndarray:
    """The indices of random positives, then of random negatives: at most `count` in all."""
    positives = rng.permutation(np.flatnonzero(matches >= 0))[:most_positives]
    negatives = rng.permutation(np.flatnonzero(matches == BACKGROUND))
    return np.concatenate([positives, negatives])[:count]


def hard_examples(matches: np.ndarray, losses: np.ndarray, count: int, most_positives: int | None = None) -> np.ndarray:
    """The indices of the positives, then of the negatives with the highest `losses`: at most `count` in all."""
    positives, negatives = np.flatnonzero(matches >= 0)[:most_positives], np.flatnonzero(matches == BACKGROUND)
    if 0 < count < len(negatives):  # a step wants a few of thousands, so only those are sorted
        negatives = negatives[~(losses[negatives] < np.partition(losses[negatives], -count)[-count])]
    hardest_first = np.argsort(-losses[negatives], kind="stable")
    return np.concatenate([positives, negatives[hardest_first]])[:count]


def background_losses(predictions: Variable) -> np.ndarray:
    """The loss (...) that each of the predictions (..., 4 + 1 + classes) would have as background."""
    return -backend.to_cpu(F.log_softmax(predictions.data[..., 4:], axis=-1).data[..., 0])


def targets(priors: np.ndarray, matches: np.ndarray, truth: Boxes) -> tuple[np.ndarray, np.ndarray]:
    """For chosen priors (R, 4): their labels (R,), where 0 is background, and the offsets (P, 4) of the positives."""
    positive, labels = matches >= 0, np.zeros_like(matches)
    objects = truth[matches[positive]]
    labels[positive] = objects.labels + 1
    return labels, coding.encode(objects.xyxy, priors[positive])
