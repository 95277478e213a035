"""Running a detector over labelled photos, to score it."""

import itertools
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from detection import metrics
from detection.boxes import Boxes, without_second_guesses
from detection.data.augment import Sample
from detection.data.files import fold
from detection.data.loader import Photos, prefetch
from detection.data.records import Record
from detection.errors import InputError
from detection.models import coco
from detection.models.detector import AP_CONFIDENCE, Detector, scale_boxes
from detection.training.progress import say
from detection.training.reading import read_and_report, with_objects
from minigrad import no_grad, test_mode

BATCH = 8
UNKNOWN = -1  # the number of a class that the detector lacks


@dataclass
class Validation:
    found: list[Boxes]  # for each photo, in its own pixels, with one class an object
    scores: metrics.Scores
    loss: float


def validate(model: Detector, photos: Photos) -> Validation:
    def load(indices: tuple[int, ...]) -> list[Sample]:
        samples = [photos[index] for index in indices]
        return [sample if sample.features else sample.resized(model.resize(sample.image)) for sample in samples]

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
    """Score a detector on one split of a dataset. Classes are paired by name, in any case.

    COCO's classes were not chosen for this dataset, so with those only the classes that both have are scored.
    """
    dataset = read_and_report(data, model.classes[0] if model.single_class else None)
    numbers = {fold(name): number for number, name in enumerate(model.classes)}
    ours = np.array([numbers.get(fold(name), UNKNOWN) for name in dataset.classes])
    records, is_general = with_objects(dataset, split), model.classes == coco.CLASSES
    used = np.unique(np.concatenate([record.boxes.labels for record in records]))
    if unknown := [repr(dataset.classes[label]) for label in used if ours[label] == UNKNOWN]:
        if not is_general or len(unknown) == len(used):
            known = ", ".join(model.classes)
            raise InputError(f"{data}: the detector has no class {', '.join(unknown)}; it knows {known}")
        say(f"Not scored, since COCO has no class of that name: {', '.join(unknown)}")
    records = [_relabelled(record, ours) for record in records]
    result = validate(model, Photos(records, model.size, cache_bytes=0, propose=model.propose))
    if not is_general:
        return result.scores
    found = [boxes[np.isin(boxes.labels, ours)] for boxes in result.found]
    return metrics.evaluate(found, [record.boxes for record in records], model.classes)


def _relabelled(record: Record, ours: np.ndarray) -> Record:
    boxes = record.boxes.replace(labels=ours[record.boxes.labels])
    return replace(record, boxes=boxes[boxes.labels != UNKNOWN])
