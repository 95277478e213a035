"""From frames to their boxes, under the options of `predict`: in batches, through tiles, and with ids."""

import itertools
from collections.abc import Iterable, Iterator
from copy import copy
from numbers import Integral, Real
from typing import Any

import numpy as np
from PIL import Image

from detection.boxes import Boxes, without_second_guesses
from detection.data.files import fold
from detection.errors import InputError, OptionError
from detection.inference import tiles, tracking
from detection.inference.frames import Frame

AP_CONFIDENCE = 0.001  # AP ranks every guess down to this, and credits an object's second class if that is right
BATCH = 8  # pictures that go through the network together, at most
BATCH_PIXELS = 1_000_000  # of their inputs: beyond that a batch is no quicker, and only takes memory
WAITING_PIXELS = 20_000_000  # of the full photos that wait for their batch

type Found = tuple[Frame, Boxes, np.ndarray | None]  # the last is an id for each box


class Predictor:
    def __init__(self, detector: Any, conf: Any, iou: Any, classes: Any, size: Any, tile: Any) -> None:
        """An option that is None is as the detector has it."""
        self.detector = tuned(detector, iou, size, tile)
        self.cores = self.detector.cores
        self.conf = detector.threshold if conf is None else checked_fraction("conf", conf)
        self.labels = None if classes is None else labels_named(classes, detector.classes)

    def each(self, frames: Iterable[Frame], conf: float | None = None) -> Iterator[Found]:
        conf = self.conf if conf is None else conf
        for group in groups(frames, max(BATCH, self.cores)):
            windows = [tiles.windows(frame.size, self.detector.tile) for frame in group]
            views = (view(frame, window) for frame, own in zip(group, windows) for window in own)
            found = self.detect(views, conf)
            for frame, own in zip(group, windows):
                boxes = tiles.merge(list(itertools.islice(found, len(own))), own)
                if len(own) > 1 and conf > AP_CONFIDENCE:  # two windows may disagree on an object's class
                    boxes = without_second_guesses(boxes, self.detector.overlapping)
                # Classes are chosen last, or a bus would be listed as the car that was its second guess.
                yield frame, boxes if self.labels is None else boxes[np.isin(boxes.labels, self.labels)], None

    def tracked(self, frames: Iterable[Frame]) -> Iterator[Found]:
        """Each video is tracked on its own, and so is each run of photos. Boxes below `conf` only steer the tracks."""
        numbers = itertools.count(1)
        tracker, video = tracking.Tracker(self.conf, numbers), None
        for frame, boxes, _ in self.each(frames, min(self.conf, tracking.WEAK)):
            before, video = video, None if frame.index is None else frame.source
            if video != before or frame.index == 0:
                tracker = tracking.Tracker(self.conf, numbers)
            ids = tracker.update(boxes)
            shown = (ids != tracking.NO_ID) & (boxes.scores >= self.conf)
            yield frame, boxes[shown], ids[shown]

    def detect(self, images: Iterable[Image.Image], conf: float) -> Iterator[Boxes]:
        for found in self.detector.side_by_side(lambda batch: self.detector.detect(batch, conf), self.batches(images)):
            yield from found

    def batches(self, images: Iterable[Image.Image]) -> Iterator[tuple[Image.Image, ...]]:
        """Only pictures of one shape share a batch, since padding would move their boxes a little."""
        for (width, height), alike in itertools.groupby(images, lambda image: self.detector.resized_size(image.size)):
            count = min(BATCH, BATCH_PIXELS // (width * height)) // self.cores
            yield from itertools.batched(alike, max(1, count), strict=False)


def tuned(detector: Any, iou: Any = None, size: Any = None, tile: Any = None) -> Any:
    """A detector with the same weights, and with those of these settings that are not None."""
    if iou is None and size is None and tile is None:
        return detector  # not a copy, so that whatever its `forward` keeps on it stays
    if tile is not None and not (isinstance(tile, Integral) and (tile == 0 or int(tile) >= tiles.SMALLEST_TILE)):
        raise OptionError(f"tile must be at least {tiles.SMALLEST_TILE} pixels, or 0 for none, not {tile!r}")
    other = copy(detector) if size is None else detector.at_size(size)
    other.nms_iou = detector.nms_iou if iou is None else checked_fraction("iou", iou)
    other.tile = detector.tile if tile is None else int(tile)
    return other


def checked_fraction(name: str, value: Any) -> float:
    if not (isinstance(value, Real) and 0 <= float(value) <= 1):
        raise OptionError(f"{name} must be a number from 0 to 1, such as 0.5, not {value!r}")
    return float(value)


def view(frame: Frame, window: tiles.Window) -> Image.Image:
    return frame.picture() if window == (0, 0, *frame.size) else frame.picture().crop(window)


def groups(frames: Iterable[Frame], most: int) -> Iterator[list[Frame]]:
    """As many frames at a time as may wait for each other. Those before a bad one are still done."""
    group: list[Frame] = []
    try:
        for frame in frames:
            group.append(frame)
            pixels = sum(width * height for width, height in (each.size for each in group))
            if frame.is_live or len(group) == most or pixels >= WAITING_PIXELS:
                yield group
                group = []
    except InputError:
        yield group
        raise
    yield group


def labels_named(names: str | Iterable[str], classes: list[str]) -> list[int]:
    """The numbers of some classes, whatever their case."""
    numbers = {fold(name): number for number, name in enumerate(classes)}
    names = list(names) if isinstance(names, Iterable) and not isinstance(names, str) else [names]
    for name in names:
        if not isinstance(name, str) or fold(name.strip()) not in numbers:
            raise OptionError(f"the detector has no class {name!r}; it knows {', '.join(map(repr, classes))}")
    return [numbers[fold(name.strip())] for name in names]
