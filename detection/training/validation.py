"""Running a detector over labelled photos, to score it."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from detection import metrics
from detection.boxes import Boxes, area, intersection, without_second_guesses
from detection.data import augment
from detection.data.augment import Sample
from detection.data.files import fold
from detection.data.images import read_image
from detection.data.loader import Photos, prefetch
from detection.data.records import Record
from detection.errors import InputError
from detection.inference import tiles
from detection.models import coco
from detection.models.detector import AP_CONFIDENCE, Detector, scale_boxes
from detection.settings import Data
from detection.training.progress import say
from detection.training.reading import named, read_and_report, with_objects
from detection.training.views import Views
from minigrad import no_grad, test_mode

BATCH = 8
UNKNOWN = -1  # the number of a class that the detector lacks


@dataclass
class Validation:
    found: list[Boxes]  # for each photo, in its own pixels, with one class an object
    scores: metrics.Scores
    loss: float


class Pictures:
    """What `predict` would show the network of some photos: each one whole and, with tiles, its windows.

    `places` has the photo and the window of each. If the list is cut short, what is left of it is scored.
    """

    def __init__(self, model: Detector, photos: Photos) -> None:
        self.model, self.photos = model, photos
        self.places = [(i, frame) for i, record in enumerate(photos.records) for frame in _windows(record, model.tile)]
        self.workers = 1 if model.tile else None  # one thread takes the windows in order, so a photo is decoded once
        self.full_size = lru_cache(1)(lambda index: read_image(photos.records[index].image)[0])

    def __len__(self) -> int:
        return len(self.places)

    def make(self, number: int) -> Sample:
        index, frame = self.places[number]
        if self.model.tile:
            sample = augment.crop(Sample(self.full_size(index), self.photos.records[index].boxes), frame)
        else:
            sample = self.photos[index]
        return sample.resized(self.model.resize(sample.image))

    def batches(self, views: Views | None) -> Iterator[tuple[tuple[int, ...], list[Sample]]]:
        """Of one shape each: padding a picture to fit a larger one would change its boxes a little from `predict`'s."""

        def shape(number: int) -> tuple[int, int]:
            return self.model.resized_size(_size(self.places[number][1]))

        def load(numbers: tuple[int, ...]) -> list[Sample]:
            return [views[number] if views else self.make(number) for number in numbers]

        groups = itertools.groupby(sorted(range(len(self)), key=None if self.model.tile else shape), shape)
        count = max(1, BATCH // self.model.cores**2)  # small ones, where they go side by side
        batches = [batch for _, group in groups for batch in itertools.batched(group, count, strict=False)]
        return zip(batches, prefetch(load, batches, views.workers if views else self.workers))

    def cut_to(self, count: int) -> None:
        """Keep the photos that lie wholly among the first `count` pictures.

        If not even one does, a part of it is scored: the objects that its first windows lack are marked difficult.
        """
        if count >= len(self):
            return
        records, first_lost = self.photos.records, self.places[count][0]
        self.places = [place for place in self.places[:count] if place[0] < max(first_lost, 1)]
        self.photos.records = records[: max(first_lost, 1)]
        if first_lost == 0:
            boxes, frames = records[0].boxes, [frame for _, frame in self.places[1:]]
            is_lost = ~_holds(frames, boxes).any(axis=1)
            self.photos.records[0] = replace(records[0], boxes=boxes.replace(difficult=boxes.difficult | is_lost))


def _windows(record: Record, tile: int) -> list[tiles.Window]:
    """The whole photo, and then its windows: first those with the most objects, in case there is no time for all."""
    whole, *frames = tiles.windows(record.size, tile)
    return [whole] + [frames[i] for i in np.argsort(-_holds(frames, record.boxes).sum(axis=0), kind="stable")]


def _holds(frames: list[tiles.Window], boxes: Boxes) -> np.ndarray:
    """(boxes, windows): whether the window holds nearly all of the box."""
    return intersection(boxes.xyxy, np.reshape(frames, (-1, 4))) >= 0.9 * area(boxes.xyxy)[:, None]


def _size(frame: tiles.Window) -> tuple[int, int]:
    return frame[2] - frame[0], frame[3] - frame[1]


def validate(model: Detector, photos: Photos | Pictures, views: Views | None = None) -> Validation:
    """`views` has the kept features of those pictures, if there are any."""
    pictures = photos if isinstance(photos, Pictures) else Pictures(model, photos)
    truths, loss = [record.boxes for record in pictures.photos.records], 0.0
    found, wanted = [Boxes()] * len(truths), Counter(index for index, _ in pictures.places)
    waiting: dict[int, list[tuple[Boxes, tiles.Window]]] = defaultdict(list)  # for a photo's other windows
    model.rng = np.random.default_rng(0)  # a loss that samples draws the same numbers at each scoring

    def run(batch: tuple[tuple[int, ...], list[Sample]]) -> tuple[tuple[int, ...], float, list[Boxes]]:
        numbers, samples = batch
        loss, found = _loss_and_boxes(model, samples)
        sizes = [(sample.image.size, _size(pictures.places[number][1])) for number, sample in zip(numbers, samples)]
        return numbers, loss, [scale_boxes(boxes, *both) for boxes, both in zip(found, sizes)]

    for numbers, batch_loss, batch_found in model.side_by_side(run, pictures.batches(views)):
        loss += batch_loss * len(numbers) / len(pictures)
        for number, boxes in zip(numbers, batch_found):
            index, frame = pictures.places[number]
            waiting[index].append((boxes, frame))
            if len(waiting[index]) == wanted[index]:
                found[index] = tiles.merge(*map(list, zip(*waiting.pop(index))))
    shown = [without_second_guesses(boxes, model.overlapping) for boxes in found]
    return Validation(shown, metrics.evaluate(found, truths, model.classes, shown), loss)


def _loss_and_boxes(model: Detector, samples: list[Sample]) -> tuple[float, list[Boxes]]:
    with no_grad(), test_mode():
        outputs = model(model.inputs(samples))
        terms = model.losses(outputs, [sample.boxes for sample in samples])
        return sum(map(float, terms.values())), model.select(outputs, AP_CONFIDENCE)


def evaluate(model: Detector, data: Data, split: str = "val") -> metrics.Scores:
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
            raise InputError(f"{named(dataset)}: the detector has no class {', '.join(unknown)}; it knows {known}")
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
