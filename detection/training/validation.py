"""Running a detector over labelled photos, to score it."""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from detection import metrics
from detection.boxes import Boxes
from detection.data.augment import Sample
from detection.data.loader import Photos, ahead
from detection.data.records import Dataset, Record
from detection.errors import InputError
from detection.models.detector import Detector, restore
from detection.training.progress import read_and_report
from minigrad import no_grad, test_mode

LOWEST_CONFIDENCE = 0.001
BATCH = 8


@dataclass
class Validation:
    found: list[Boxes]  # for each photo, in its own pixels
    scores: metrics.Scores
    loss: float


def validate(model: Detector, photos: Photos) -> Validation:
    def load(indices: list[int]) -> list[Sample]:
        samples = [photos[index] for index in indices]
        return [sample.resized(model.fit(sample.image)) for sample in samples]

    found, loss, batches = [Boxes()] * len(photos), 0.0, _batches_of_one_shape(model, photos)
    with no_grad(), test_mode(), _same_draws(model):
        for indices, samples in zip(batches, ahead(load, batches)):
            outputs = model(model.inputs(samples))
            terms = model.losses(outputs, [sample.boxes for sample in samples])
            loss += sum(map(float, terms.values())) * len(indices) / len(photos)
            for index, sample, boxes in zip(indices, samples, model.select(outputs, LOWEST_CONFIDENCE)):
                found[index] = restore(boxes, sample.image.size, photos.records[index].size)
    return Validation(found, metrics.evaluate(found, [record.boxes for record in photos.records], model.classes), loss)


@contextmanager
def _same_draws(model: Detector) -> Iterator[None]:
    """A loss that samples draws the same numbers at each scoring, and takes none from training."""
    before, model.rng = model.rng, np.random.default_rng(0)
    try:
        yield
    finally:
        model.rng = before


def _batches_of_one_shape(model: Detector, photos: Photos) -> list[list[int]]:
    """Padding a photo to fit a larger neighbour would change its boxes a little from those that `predict` gives."""

    def shape(index: int) -> tuple[int, int]:
        return model.fitted_size(photos.records[index].size)

    groups = [list(group) for _, group in itertools.groupby(sorted(range(len(photos)), key=shape), shape)]
    return [group[start : start + BATCH] for group in groups for start in range(0, len(group), BATCH)]


def evaluate(model: Detector, data: str | Path, split: str = "val") -> metrics.Scores:
    """Score a detector on one split of a dataset. Classes are paired by name."""
    dataset = read_and_report(data, model.classes[0] if model.single_class else None)
    records = [_relabelled(record, dataset.classes, model.classes) for record in with_objects(dataset, split)]
    return validate(model, Photos(records, model.size, cache_bytes=0, propose=model.propose)).scores


def with_objects(dataset: Dataset, split: str) -> list[Record]:
    """The photos of a split. With no object among them there would be nothing to learn, and every score would be 0."""
    records = dataset.split(split)
    if all(record.boxes.ignored.all() for record in records):
        raise InputError(f"{dataset.root}: none of the {len(records)} photos in split {split!r} has a usable box")
    return records


def _relabelled(record: Record, theirs: list[str], ours: list[str]) -> Record:
    numbers = {name.casefold(): number for number, name in enumerate(ours)}
    names = [theirs[label] for label in record.boxes.labels]
    if unknown := [name for name in names if name.casefold() not in numbers]:
        raise InputError(f"{record.image}: the detector has no class {unknown[0]!r}; it knows {', '.join(ours)}")
    return replace(record, boxes=record.boxes.replace(labels=[numbers[name.casefold()] for name in names]))
