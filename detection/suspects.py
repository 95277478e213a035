"""Labels that may be wrong, for `minidet check --model`: of the wrong class, missing or badly placed.

Each label gets two opinions: the detector's, and a second one on its crop. Each is a doubt from 0 to 1.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image
from tqdm import tqdm

from detection import draw
from detection.boxes import Boxes, area, intersection, iou, nms
from detection.data import Dataset, Record, read_image
from detection.data.files import fold
from detection.data.shapes import bounds
from detection.errors import InputError
from detection.models import Detector
from detection.second_opinion import OWN, cut, decoys, describer, held_out_chances

SAME = 0.5  # the IoU from which two boxes are on one object
FAINT = 0.25  # of the detector's threshold. It was taught that an unlabelled object is none, so faint boxes count
TRUST = 0.25  # the weight of the detector's opinion beside the crop's, since it may have learned the very error
LEAST_DOUBT = 0.25  # to be listed
MOST_DECOYS = 1000
SHOWN, CELL = 20, 300  # suspects in the text and on the sheet; pixels a crop


@dataclass
class Suspect:
    """A label, or for "missing" the box that has none. What it should perhaps be is `likely_name` at `likely_xyxy`."""

    record: Record
    kind: str  # "wrong class", "missing" or "badly placed"
    score: float
    name: str
    xyxy: np.ndarray
    likely_name: str
    likely_xyxy: np.ndarray | None

    def __str__(self) -> str:
        instead = f", perhaps {self.likely_name}" if self.likely_name != self.name else ""
        corners = ", ".join(f"{x:.0f}" for x in self.xyxy)
        return f"{self.record.image}: {self.kind}: {self.name} at ({corners}){instead}"

    def as_dict(self) -> dict[str, Any]:
        likely = None if self.likely_xyxy is None else self.likely_xyxy.round(1).tolist()
        row = {"file": str(self.record.image), "kind": self.kind, "score": round(self.score, 3), "label": self.name}
        return row | {"box": self.xyxy.round(1).tolist(), "likely_label": self.likely_name, "likely_box": likely}


@dataclass
class Photo:
    """One photo's evidence. The scores of `found` are in units of the detector's threshold."""

    record: Record
    labels: Boxes  # but for difficult and crowd boxes, which are not judged
    found: Boxes  # with the dataset's labels; -1 from a detector of a single class
    extra: Boxes  # those of them that fit no label


def find_suspects(detector: Detector, dataset: Dataset) -> list[Suspect]:
    """The doubtful boxes in all splits, the most doubtful first."""
    if not any(record.boxes for record in dataset.records):
        return []
    label_of = labels_in(dataset, detector)
    threshold = max(detector.threshold, 0.05)
    results = detector.predict_each([record.image for record in dataset.records], FAINT * threshold)
    found = (Boxes(seen.xyxy, seen.labels, seen.scores / threshold) for seen in results)
    photos = [evidence(*both, label_of) for both in zip(progress(dataset.records, "Predicting"), found)]
    known = np.isin(range(len(dataset.classes)), list(label_of.values())) | detector.single_class
    suspects = []
    for photo, (class_chances, misfits) in zip(photos, judge_crops(photos, len(dataset.classes), detector.on_gpu)):
        count = len(photo.labels)
        doubted = doubted_labels(photo, class_chances[:count], misfits[:count], known, dataset.classes)
        suspects += doubted + missing_labels(photo, class_chances[count:], misfits[count:], doubted, dataset.classes)
    return sorted((each for each in suspects if each.score >= LEAST_DOUBT), key=lambda suspect: -suspect.score)


def progress(items: list[Any], doing: str) -> Any:
    return tqdm(items, doing, unit="photo", leave=False, disable=None)


def labels_in(dataset: Dataset, detector: Detector) -> dict[int, int]:
    """The dataset's label for each of the detector's that it has."""
    if detector.single_class:
        return {0: -1}
    names = [fold(name) for name in dataset.classes]
    label_of = {label: names.index(fold(name)) for label, name in enumerate(detector.classes) if fold(name) in names}
    if not label_of:
        raise InputError(f"the detector knows none of the dataset's classes: {', '.join(dataset.classes)}")
    return label_of


def evidence(record: Record, found: Boxes, label_of: dict[int, int]) -> Photo:
    found = found[np.isin(found.labels, list(label_of))]
    found = found.replace(labels=[label_of[label] for label in found.labels.tolist()])
    crowds = record.boxes.xyxy[record.boxes.crowd]
    in_a_crowd = intersection(found.xyxy, crowds).max(axis=1, initial=0) > SAME * area(found.xyxy)
    extra = found[(iou(found.xyxy, record.boxes.xyxy).max(axis=1, initial=0) < SAME) & ~in_a_crowd]
    extra = extra[nms(extra.replace(labels=0), 0.3, max(3, len(record.boxes), (extra.scores >= 1).sum()))]
    return Photo(record, record.boxes[~record.boxes.ignored], found, extra)


def judge_crops(photos: list[Photo], classes: int, on_gpu: bool) -> list[tuple[np.ndarray, np.ndarray]]:
    """For each photo's labels, extra boxes and decoys: each class's chance (N, K), and that of a bad fit (N,)."""
    describe, rng = describer(on_gpu), np.random.default_rng(0)
    decoys_a_label = min(2, MOST_DECOYS / max(1, sum(len(photo.labels) for photo in photos)))
    features, rows = [], []  # a row is a crop's photo, its class, and whether it fits badly; -1 for not known
    for place, photo in enumerate(progress(photos, "Judging crops")):
        bad = decoys(photo.record, rng.poisson(decoys_a_label * len(photo.labels)), rng)
        features.append(describe(photo.record, np.concatenate([photo.labels.xyxy, photo.extra.xyxy, bad])))
        rows += [(place, label, 0) for label in photo.labels.labels]
        rows += [(place, -1, 1 if score < 1 else -1) for score in photo.extra.scores]  # most faint ones are nothing
        rows += [(place, -1, 1)] * len(bad)
    crops, (places, labels, is_bad) = np.concatenate(features), np.array(rows, int).reshape(-1, 3).T
    class_chances = held_out_chances(crops[:, OWN], labels, places, classes)
    misfits = held_out_chances(crops, is_bad, places, 2)[:, 1]
    ends = np.cumsum([len(each) for each in features])[:-1]
    return list(zip(np.split(class_chances, ends), np.split(misfits, ends)))


def blend(detector: float, crop: float) -> float:
    """Two doubts as one. Either is NaN if it has no grounds."""
    if np.isnan(detector) or np.isnan(crop):
        return float(np.nan_to_num(np.fmax(detector, crop)))
    return float(TRUST * detector + (1 - TRUST) * crop)


def doubted_labels(
    photo: Photo, class_chances: np.ndarray, misfits: np.ndarray, known: np.ndarray, names: list[str]
) -> list[Suspect]:
    """Each label, under the graver of its two doubts. `known` marks the classes that the detector has learned."""
    suspects, found = [], photo.found
    overlaps = iou(photo.labels.xyxy, found.xyxy)
    for xyxy, label, overlap, chances, misfit in zip(
        photo.labels.xyxy, photo.labels.labels, overlaps, class_chances, misfits
    ):
        here = found[overlap >= SAME]
        unseen = 1 - min(1, here.scores.max(initial=0)) if known[label] else np.nan
        placing = blend(unseen, misfit)
        rival, naming = rival_class(label, here if known[label] else Boxes(), chances)
        if naming * (1 - placing) > placing:  # a crop that misses its object says little about the class
            kind, score, likely = "wrong class", naming, (names[rival], xyxy)
        else:
            near = photo.extra[np.isin(photo.extra.labels, (label, -1)) & (iou(xyxy[None], photo.extra.xyxy)[0] > 0.1)]
            kind, score, likely = "badly placed", placing, (names[label], near.xyxy[0] if near else None)
        suspects.append(Suspect(photo.record, kind, score, names[label], xyxy, *likely))
    return suspects


def rival_class(label: int, here: Boxes, chances: np.ndarray) -> tuple[int, float]:
    """The likeliest other class, and the doubt that it raises, from the boxes found here and the crop's chances."""
    votes = np.array([here.scores[here.labels == other].max(initial=0) for other in range(len(chances))])
    shares = votes / np.maximum(1, votes + votes[label]) if votes.any() else np.full(len(votes), np.nan)
    chances = chances / (chances + chances[label] + 1e-12)  # all NaN, if its own class was too rare to learn
    doubts = [0 if other == label else blend(*both) for other, both in enumerate(zip(shares, chances))]
    return int(np.argmax(doubts)), max(doubts)


def missing_labels(
    photo: Photo, class_chances: np.ndarray, misfits: np.ndarray, doubted: list[Suspect], names: list[str]
) -> list[Suspect]:
    """The extra boxes, but for those where a badly placed label belongs: that is one error, not two."""
    taken = [each.likely_xyxy for each in doubted if each.score > 0.5 and each.likely_xyxy is not None]
    is_free = iou(photo.extra.xyxy, np.reshape(taken, (-1, 4))).max(axis=1, initial=0) < SAME
    suspects, extra = [], photo.extra
    for i in np.flatnonzero(is_free):
        name = names[extra.labels[i] if extra.labels[i] >= 0 else np.nan_to_num(class_chances[i]).argmax()]
        alike = photo.labels.xyxy[(photo.labels.labels == extra.labels[i]) | (extra.labels[i] < 0)]
        covered = intersection(extra.xyxy[i, None], alike).max(initial=0) / area(extra.xyxy[i])
        score = blend(np.tanh(extra.scores[i]), 1 - misfits[i]) * (1 - covered**2)  # or it is a part of that object
        suspects.append(Suspect(photo.record, "missing", float(score), name, extra.xyxy[i], name, extra.xyxy[i]))
    return suspects


def as_text(suspects: list[Suspect]) -> str:
    if not suspects:
        return "Suspect labels: none."
    lines = [f"{rank:4}  {suspect.score:.2f}  {suspect}" for rank, suspect in enumerate(suspects[:SHOWN], 1)]
    more = [f"  and {len(suspects) - SHOWN} more, which --json lists"] if len(suspects) > SHOWN else []
    return "\n".join([f"Suspect labels, the most doubtful first ({len(suspects)}). They are guesses:", *lines, *more])


def suspects_sheet(suspects: list[Suspect]) -> Image.Image:
    """The first suspects, each with what is around it, its rank and its file's name."""
    captions = [f"{rank}. {each.kind}: {each.record.image.name}" for rank, each in enumerate(suspects[:SHOWN], 1)]
    return draw.sheet([picture_of(suspect) for suspect in suspects[:SHOWN]], 5, captions, CELL)


def picture_of(suspect: Suspect) -> Image.Image:
    """The label in red, and in green what it should perhaps be."""
    parts = [] if suspect.kind == "missing" else [(suspect.xyxy, suspect.name, draw.FALSE_ALARM_COLOUR)]
    if suspect.likely_xyxy is not None:
        parts.append((suspect.likely_xyxy, f"{suspect.likely_name}?", draw.HIT_COLOUR))
    corners, texts, colours = map(list, zip(*parts))
    low, high = np.reshape(bounds(np.reshape(corners, (-1, 2))), (2, 2))
    reach = max(0.75 * (high - low).max(), 16)
    window = np.concatenate([(low + high) / 2 - reach, (low + high) / 2 + reach]).round()
    crop = cut(read_image(suspect.record.image)[0], window)
    boxes = Boxes(corners).moved(shift=-window[:2]).moved(np.divide(CELL, crop.size))
    return draw._annotate(crop.resize((CELL, CELL)), boxes, texts, colours)
