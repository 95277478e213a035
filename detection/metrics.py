"""How good detections are: COCO's and Pascal VOC's average precision (AP), the best threshold, and the mistakes.

Every score is made in the same three steps.

1. Match. In each picture, from the most confident detection down, each is a true (TP) or false positive (FP).
2. Rank. Sort all detections by confidence. After each one, precision = TP / (TP + FP) and recall = TP / objects.
3. Average the precision over recall from 0 to 1.
"""

from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple

import numpy as np

from detection.boxes import Boxes, area, intersection, iou

FALSE_POSITIVE, TRUE_POSITIVE, IGNORED = 0, 1, 2  # a detection of a difficult or crowd box is ignored

COCO_IOUS = np.linspace(0.5, 0.95, 10)
COCO_RECALLS = np.linspace(0, 1, 101)
COCO_LIMIT = 100  # detections a picture and class
VOC_RECALLS = np.arange(11) / 10
FALLBACK_THRESHOLD = 0.25  # with no true positive, every threshold has an F1 of 0


@dataclass
class ClassScores:
    """The scores of one class; None where it has no object to find."""

    objects: int = 0
    ap50: float | None = None
    ap: float | None = None
    voc_ap_11: float | None = None
    voc_ap_all: float | None = None
    precision: float | None = None
    recall: float | None = None


@dataclass
class Scores:
    """The APs are means over the classes that have objects. Precision, recall and F1 pool all classes."""

    ap50: float  # COCO's AP at IoU 0.5
    ap: float  # COCO's AP, the mean over IoU 0.50, 0.55, … 0.95
    voc_ap_11: float
    voc_ap_all: float
    threshold: float  # the confidence with the best F1, at which the next three are measured
    precision: float
    recall: float
    f1: float
    per_class: dict[str, ClassScores]
    curves: dict[str, np.ndarray] = field(repr=False, compare=False)  # precision (101,) at COCO_RECALLS and IoU 0.5

    def as_dict(self) -> dict[str, Any]:
        """All but the curves, ready for JSON."""
        return {name: value for name, value in asdict(self).items() if name != "curves"}


class Mistakes(NamedTuple):
    true_positives: Boxes  # detections
    false_positives: Boxes  # detections
    misses: Boxes  # true boxes: the false negatives


def evaluate(found: list[Boxes], truth: list[Boxes], classes: list[str], shown: list[Boxes] | None = None) -> Scores:
    """Score the detections against the true boxes. Both lists hold one Boxes a picture.

    If only some of `found` would be `shown` to a user, the threshold, precision and recall are those of these.
    """
    ranked = _rank(found, truth)
    counted = ranked if shown is None else _rank(shown, truth)
    objects = np.bincount(_object_labels(truth), minlength=len(classes))
    threshold = _best_threshold(counted.scores, counted.coco[:, 0], int(objects.sum()))
    kept = counted.scores >= threshold

    per_class = {name: ClassScores() for name in classes}
    curves = {}
    for label in np.flatnonzero(objects):
        name, count, own = classes[label], int(objects[label]), ranked.labels == label
        by_iou = ranked.coco[own & ranked.within_limit].T
        precisions = np.array([_precision_at(COCO_RECALLS, outcomes, count) for outcomes in by_iou])  # (10, 101)
        curves[name] = precisions[0]
        per_class[name] = ClassScores(
            count,
            float(precisions[0].mean()),
            float(precisions.mean()),
            *_voc_aps(ranked.voc[own], count),
            *_precision_recall(counted.coco[(counted.labels == label) & kept, 0], count),
        )

    def mean(score: str) -> float:
        return sum(getattr(per_class[name], score) for name in curves) / max(len(curves), 1)

    precision, recall = _precision_recall(counted.coco[kept, 0], int(objects.sum()))
    f1 = 2 * precision * recall / (precision + recall or 1)
    aps = mean("ap50"), mean("ap"), mean("voc_ap_11"), mean("voc_ap_all")
    return Scores(*aps, threshold, precision, recall, f1, per_class, curves)


def voc_ap(found: list[Boxes], truth: list[Boxes], min_iou: float = 0.5) -> tuple[float, float]:
    """Pascal VOC's 11-point and all-point AP at any IoU, each a mean over the classes that have objects."""
    ranked = _rank(found, truth, voc_iou=min_iou)
    labels, counts = np.unique(_object_labels(truth), return_counts=True)
    aps = [_voc_aps(ranked.voc[ranked.labels == label], int(count)) for label, count in zip(labels, counts)]
    eleven_point, all_point = np.mean(aps or [(0, 0)], axis=0)
    return float(eleven_point), float(all_point)


def mistakes(found: Boxes, truth: Boxes, threshold: float) -> Mistakes:
    """What is right and wrong in one picture at IoU 0.5, among the detections with a score of at least `threshold`."""
    found = _best_first(found[found.scores >= threshold])
    partners = _match_coco(_ious(found, truth), truth, 0.5)
    outcomes = _outcomes(partners, truth)
    missed = ~truth.ignored & ~np.isin(np.arange(len(truth)), partners)
    return Mistakes(found[outcomes == TRUE_POSITIVE], found[outcomes == FALSE_POSITIVE], truth[missed])


def confusion_matrix(found: list[Boxes], truth: list[Boxes], n_classes: int, threshold: float) -> np.ndarray:
    """Counts (n_classes + 1, n_classes + 1) by [true class, predicted class]. The last row and column are background.

    The diagonal holds the true positives. A false positive on a missed object is one confusion of their two classes.
    """
    matrix = np.zeros((n_classes + 1, n_classes + 1), np.int64)
    background = n_classes
    for picture in zip(found, truth, strict=True):
        true_positives, false_positives, misses = mistakes(*picture, threshold)
        partners = _match_coco(iou(false_positives.xyxy, misses.xyxy), misses, 0.5)
        mistaken = np.append(misses.labels, background)[partners]  # "no partner", -1, picks the background
        unseen = np.delete(misses.labels, partners[partners >= 0])
        np.add.at(matrix, (true_positives.labels, true_positives.labels), 1)
        np.add.at(matrix, (mistaken, false_positives.labels), 1)
        np.add.at(matrix[:, background], unseen, 1)
    return matrix


# Step 1: match the D detections of one picture, best first, to its T true boxes.


def _best_first(found: Boxes) -> Boxes:
    return found[np.argsort(-found.scores, kind="stable")]


def _ious(found: Boxes, truth: Boxes) -> np.ndarray:
    """(D, T) IoU, or -1 where the classes differ. With a crowd it is the share of the detection that lies inside."""
    ious = iou(found.xyxy, truth.xyxy)
    inside = intersection(found.xyxy, truth.xyxy[truth.crowd])
    ious[:, truth.crowd] = inside / np.maximum(area(found.xyxy)[:, None], 1e-12)
    return np.where(found.labels[:, None] == truth.labels, ious, -1)


def _match_coco(ious: np.ndarray, truth: Boxes, min_iou: float) -> np.ndarray:
    """COCO's rule: each detection takes the best true box that is still free. (D,) indices into `truth`, -1 for none.

    An ignored box is the last resort, and is never used up.
    """
    ignored = truth.ignored
    rows, columns = np.nonzero(ious >= min_iou)  # few of the D × T pairs, which keeps the loop short
    # By detection; then objects before ignored boxes, the larger IoU, and in a tie the later box, as COCO does.
    order = np.lexsort((-columns, -ious[rows, columns], ignored[columns], rows))
    partners: dict[int, int] = {}
    taken = set()
    for row, column in zip(rows[order].tolist(), columns[order].tolist()):
        if row not in partners and column not in taken:
            partners[row] = column
            if not ignored[column]:
                taken.add(column)
    indices = np.full(len(ious), -1)
    indices[list(partners)] = list(partners.values())
    return indices


def _match_voc(ious: np.ndarray, truth: Boxes, min_iou: float) -> np.ndarray:
    """VOC's rule: each detection tries only its best true box, and fails if that is taken. Returns as `_match_coco`."""
    partners = np.full(len(ious), -1)
    # VOC has no crowds. As in COCO, a crowd takes only the detections that find no other partner.
    rows, columns = np.nonzero((ious >= min_iou) & truth.crowd)
    partners[rows] = columns
    ious = np.where(truth.crowd, -1, ious)
    taken = set()
    for row in np.flatnonzero((ious >= min_iou).any(axis=1)):
        column = ious[row].argmax()
        if truth.difficult[column] or column not in taken:
            partners[row] = column
            taken.add(column)
    return partners


def _outcomes(partners: np.ndarray, truth: Boxes) -> np.ndarray:
    """The outcome for each index into `truth`; "no partner", -1, picks the one appended."""
    return np.append(np.where(truth.ignored, IGNORED, TRUE_POSITIVE), FALSE_POSITIVE).astype(np.int8)[partners]


# Step 2: rank the N detections of all pictures.


class _Ranked(NamedTuple):
    scores: np.ndarray  # (N,) falling
    labels: np.ndarray  # (N,)
    within_limit: np.ndarray  # (N,) True for the best COCO_LIMIT of a picture and class
    coco: np.ndarray  # (N, 10) the outcome at each of COCO_IOUS
    voc: np.ndarray  # (N,) the outcome by VOC's rule


def _rank(found: list[Boxes], truth: list[Boxes], voc_iou: float = 0.5) -> _Ranked:
    pictures = list(zip(found, truth, strict=True)) or [(Boxes(), Boxes())]
    parts = [_rank_picture(*picture, voc_iou) for picture in pictures]
    joined = _Ranked(*map(np.concatenate, zip(*parts)))
    order = np.argsort(-joined.scores, kind="stable")  # equal scores keep their order, as in COCO's own code
    return _Ranked(*(column[order] for column in joined))


def _rank_picture(found: Boxes, truth: Boxes, voc_iou: float) -> _Ranked:
    found = _best_first(found)
    ious = _ious(found, truth)
    coco = np.stack([_match_coco(ious, truth, min_iou) for min_iou in COCO_IOUS], axis=1)
    voc = _match_voc(ious, truth, voc_iou)
    within_limit = np.ones(len(found), bool)
    for label in np.flatnonzero(np.bincount(found.labels) > COCO_LIMIT):
        within_limit[np.flatnonzero(found.labels == label)[COCO_LIMIT:]] = False
    return _Ranked(found.scores, found.labels, within_limit, _outcomes(coco, truth), _outcomes(voc, truth))


def _object_labels(truth: list[Boxes]) -> np.ndarray:
    """The class of each object that has to be found."""
    boxes = Boxes.concatenate(truth)
    return boxes.labels[~boxes.ignored]


# Step 3: from ranked outcomes (N,) and the number of objects to scores.


def _precision_at(recalls: np.ndarray, outcomes: np.ndarray, objects: int) -> np.ndarray:
    """The best precision reached at each of these recalls or beyond it; 0 for a recall that is never reached."""
    places = np.flatnonzero(outcomes[outcomes != IGNORED] == TRUE_POSITIVE) + 1  # precision peaks at each TP
    tp = np.arange(1, len(places) + 1)
    precision = np.append(tp / places, 0)
    best_beyond = np.maximum.accumulate(precision[::-1])[::-1]
    return best_beyond[np.searchsorted(tp / objects, recalls)]


def _voc_aps(outcomes: np.ndarray, objects: int) -> tuple[float, float]:
    """The mean precision at recall 0, 0.1, … 1 (VOC 2007), and at every step of recall (VOC 2010 and later)."""
    every_step = np.arange(1, objects + 1) / objects
    eleven_point = _precision_at(VOC_RECALLS, outcomes, objects).mean()
    all_point = _precision_at(every_step, outcomes, objects).mean()
    return float(eleven_point), float(all_point)


def _precision_recall(outcomes: np.ndarray, objects: int) -> tuple[float, float]:
    tp, counted = np.sum(outcomes == TRUE_POSITIVE), np.sum(outcomes != IGNORED)
    return float(tp / max(counted, 1)), float(tp / max(objects, 1))


def _best_threshold(scores: np.ndarray, outcomes: np.ndarray, objects: int) -> float:
    """The confidence with the best F1 = 2 TP / (detections kept + objects)."""
    if TRUE_POSITIVE not in outcomes:
        return FALLBACK_THRESHOLD
    counted = outcomes != IGNORED
    scores, tp = scores[counted], np.cumsum(outcomes[counted] == TRUE_POSITIVE)
    f1 = 2 * tp / (np.arange(1, len(tp) + 1) + objects)
    f1[:-1][scores[:-1] == scores[1:]] = 0  # no threshold parts two equal scores
    last_kept = f1.argmax()
    # The middle of the gap leaves room on both sides for the slightly different scores of new photos.
    return float(scores[last_kept] + np.append(scores, 0)[last_kept + 1]) / 2
