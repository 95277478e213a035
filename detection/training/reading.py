"""Reading labelled photos to train or score on, and saying beforehand what cannot be learned from them."""

import math

import numpy as np

from detection import report
from detection.boxes import Boxes
from detection.data import Dataset, Record, read_dataset
from detection.errors import InputError
from detection.metrics import COCO_LIMIT
from detection.models.detector import MAX_SIZE, STRIDE, Detector
from detection.settings import Data
from detection.training.progress import say
from detection.training.tiling import as_windows

PROBLEMS_SHOWN = 10  # of each kind
TINY = 4  # pixels; half of the finest map's stride


def read_and_report(path: Data, single_class: str | None) -> Dataset:
    dataset = read_dataset(path, single_class)
    if dataset.problems:
        say("\n".join([*report.problem_groups(dataset, PROBLEMS_SHOWN), report.summary(dataset)]))
    return dataset


def read_training_data(path: Data, single_class: str | None = None) -> Dataset:
    """Read a dataset and report what was wrong with it. It is an error only if little or nothing is left."""
    dataset = read_and_report(path, single_class)
    if len(dataset.records) == 1:
        raise InputError(
            f"{named(dataset)}: there is one usable photo, and it takes two: one to train on and one to score"
        )
    for split in ("train", "val"):
        with_objects(dataset, split)
    return dataset


def named(dataset: Dataset) -> str:
    return ", ".join(map(str, dataset.sources)) or "the dataset"


def with_objects(dataset: Dataset, split: str) -> list[Record]:
    """The photos of a split. With no object among them there would be nothing to learn, and every score would be 0."""
    records = dataset.split(split)
    if all(record.boxes.ignored.all() for record in records):
        raise InputError(f"{named(dataset)}: none of the {len(records)} photos in split {split!r} has a usable box")
    return records


def warnings(model: Detector, records: list[Record]) -> list[str]:
    """Each reason that these training photos give for a low score, with its remedy."""
    seen, each = as_windows(records, model.tile), [record.boxes[~record.boxes.ignored] for record in records]
    scales = [np.divide(model.resized_size(window.size), window.size) for window in seen]
    objects, found = Boxes.concatenate(list(map(Boxes.moved, each, scales))), model.warnings(seen)
    if unseen := [name for label, name in enumerate(model.classes) if label not in objects.labels]:
        found.append(f"No training photo has a box of {', '.join(unseen)}: label some, or they will never be found")
    sides = (objects.xyxy[:, 2:] - objects.xyxy[:, :2]).min(axis=1)
    if len(tiny := sides[sides < TINY]):
        size = STRIDE * math.ceil(model.size * 2 * TINY / np.median(tiny) / STRIDE)
        remedy = (f"use --size {size}, or " if size <= MAX_SIZE else "") + "see smaller windows with --tile"
        found.append(f"{len(tiny)} of {len(sides)} objects are under {TINY} px wide or tall at this size: {remedy}")
    if any(np.bincount(boxes.labels).max(initial=0) > COCO_LIMIT for boxes in each):
        found.append(f"AP counts only {COCO_LIMIT} boxes of a class in a photo, and these have more: judge by recall")
    return found
