"""Running a detector over labelled photos, to score it."""

import itertools
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from detection import metrics
from detection.boxes import Boxes, without_second_guesses
from detection.data.augment import Sample
from detection.data.loader import Photos, prefetch
from detection.data.records import Record
from detection.errors import InputError
from detection.models.detector import AP_CONFIDENCE, Detector, scale_boxes
from detection.training.reading import read_and_report, with_objects
from minigrad import no_grad, test_mode

BATCH = 8


@dataclass
class Validation:
    found: list[Boxes]  # for each photo, in its own pixels, with one class an object
    scores: metrics.Scores
    loss: float


def validate(model: Detector, photos: Photos) -> Validation:
    def load(indices: tuple[int, ...]) -> list[Sample]:
        samples = [photos[index] for index in indices]
        return [sample.resized(model.resize(sample.image)) for sample in samples]

    found, loss, batches = [Boxes()] * len(photos), 0.0, _batches_of_one_shape(model, photos)
    model.rng = np.random.default_rng(0)  # a loss that samples draws the same numbers at each scoring
    with no_grad(), test_mode():
        for indices, samples in zip(batches, prefetch(load, batches)):
            outputs = model(model.inputs(samples))
            terms = model.losses(outputs, [sample.boxes for sample in samples])
            loss += sum(map(float, terms.values())) * len(indices) / len(photos)
            for index, sample, boxes in zip(indices, samples, model.select(outputs, AP_CONFIDENCE)):
                found[index] = scale_boxes(boxes, sample.image.size, photos.records[index].size)
    shown = [without_second_guesses(boxes, model.overlapping) for boxes in found]
    truths = [record.boxes for record in photos.records]
    return Validation(shown, metrics.evaluate(found, truths, model.classes, shown), loss)


def _batches_of_one_shape(model: Detector, photos: Photos) -> list[tuple[int, ...]]:
    """Padding a photo to fit a larger neighbour would change its boxes a little from those that `predict` gives."""

    def shape(index: int) -> tuple[int, int]:
        return model.resized_size(photos.records[index].size)

    groups = itertools.groupby(sorted(range(len(photos)), key=shape), shape)
    return [batch for _, group in groups for batch in itertools.batched(group, BATCH, strict=False)]


def evaluate(model: Detector, data: str | Path, split: str = "val") -> metrics.Scores:
    """Score a detector on one split of a dataset. Classes are paired by name."""
    dataset = read_and_report(data, model.classes[0] if model.single_class else None)
    records = [_relabelled(record, dataset.classes, model.classes) for record in with_objects(dataset, split)]
    return validate(model, Photos(records, model.size, cache_bytes=0, propose=model.propose)).scores


def _relabelled(record: Record, theirs: list[str], ours: list[str]) -> Record:
    numbers = {name.casefold(): number for number, name in enumerate(ours)}
    names = [theirs[label] for label in record.boxes.labels]
    if unknown := [name for name in names if name.casefold() not in numbers]:
        raise InputError(f"{record.image}: the detector has no class {unknown[0]!r}; it knows {', '.join(ours)}")
    return replace(record, boxes=record.boxes.replace(labels=[numbers[name.casefold()] for name in names]))
