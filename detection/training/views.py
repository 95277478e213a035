"""Keeping what the frozen part of a detector makes of each picture, so that a step runs only the part that learns.

Features hold only for the very pixels that gave them. So augmentation is done once, to make a fixed set of views of
the photos, and the steps then go round that set. A recipe asks for this with `keeps_features`. Its detector writes
`encode_images`, for the frozen part, and takes a sample's `features` in `inputs`.
"""

import io
import math
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from detection.boxes import Boxes
from detection.data.augment import Sample
from detection.data.loader import Photos, prefetch
from detection.data.records import Record
from detection.models import Detector
from detection.training.progress import ProgressBar
from detection.training.store import Store, Stored
from minigrad import Variable, no_grad, parallel, test_mode

FEW_NUMBERS = 1024  # a part with no more, such as a picture's size, is not worth rounding
ROUNDS = 4  # pictures for each core between two looks at the clock
LARGEST_HALF = float(np.finfo(np.float16).max)


class View(NamedTuple):
    jpeg: Stored  # only for drawing
    boxes: Boxes
    features: tuple[Any, ...]  # with a Stored for each Variable


class Views(Photos):
    """Pictures with their features: `make(i)` gives the picture of `records[i]`, the same at every call.

    The features of one that was not kept are computed again, to the same bits.
    """

    workers = 0  # the model and its device belong to the main thread

    def __init__(self, records: list[Record], model: Detector, make: Callable[[int], Sample], store: Store) -> None:
        super().__init__(records, model.size)
        self.model, self.make, self.store = model, make, store
        self.kept: list[View] = []
        self.cores = parallel.cores() if model.is_stateless and not model.on_gpu else 1
        self.seconds_each = 0.0  # that it took to make one

    def __getitem__(self, index: int) -> Sample:
        view = self.kept[index] if index < len(self.kept) else self.encode_each([self.make(index)])[0]
        features = _changed(view.features, Stored, lambda part: Variable(_widened(part.get()), requires_grad=False))
        return Sample(Image.open(io.BytesIO(view.jpeg.get())), view.boxes, features=features)  # decoded if asked for

    def encode_each(self, samples: Sequence[Sample], put: Callable[[Any], Stored] = Stored) -> list[View]:
        """On a CPU, a picture on each core. The bits are then the same, however many pictures there are."""

        def encode(sample: Sample) -> View:
            with no_grad(), test_mode():
                features = self.model.encode_images(self.model.as_batch([sample.image]))
            sample.image.save(jpeg := io.BytesIO(), "JPEG")
            features = _changed(features, Variable, lambda part: put(_halved(part.data)))
            return View(put(np.frombuffer(jpeg.getvalue(), np.uint8)), sample.boxes, features)

        return parallel.run(encode, samples) if self.cores > 1 else list(map(encode, samples))

    def keep(self, seconds: float = math.inf, workers: int | None = None) -> int:
        """Compute features, in order, until the time or the room is used up. Returns how many there was time for."""
        start = time.monotonic()
        with ProgressBar(0) as bar, closing(prefetch(self.make, range(len(self)), workers)) as samples:
            while some := list(islice(samples, self.next_count(seconds - (time.monotonic() - start)))):
                self.kept += self.encode_each(some, self.store.put)
                spent = time.monotonic() - start
                done = max(len(self.kept) / len(self), spent / max(seconds, 1e-9))
                bar.show(min(done, 1), f"features of {len(self.kept)} pictures")
                self.seconds_each = spent / len(self.kept)
                if done >= 1 or self.store.is_full or spent + self.seconds_each * self.of_next_photo() > seconds:
                    break
        return max(len(self.kept), int(min(len(self), seconds / max(self.seconds_each, 1e-9))))

    def next_count(self, left: float) -> int:
        """The first picture goes alone, since it may draw weights. Later, cores wait less for each other with more."""
        if not self.kept or self.cores == 1:
            return 1
        return self.cores * (ROUNDS if left > 2 * ROUNDS * self.cores * self.seconds_each else 1)

    def of_next_photo(self) -> int:
        """If the next picture starts a photo, how many that has: its windows are of no use unless all are kept."""
        first = end = len(self.kept)
        if self.records[first] is self.records[first - 1]:
            return 0
        while end < len(self) and self.records[end] is self.records[first]:
            end += 1
        return end - first


def _changed(features: Any, kind: type, change: Callable[[Any], Any]) -> tuple[Any, ...]:
    parts = [change(part) if isinstance(part, kind) else part for part in features]
    return features._make(parts) if hasattr(features, "_make") else tuple(parts)


def _halved(array: Any) -> Any:
    """As float16, which takes half the room and is off by at most 0.05%; unless that cannot hold its values."""
    fits = array.dtype == np.float32 and array.size > FEW_NUMBERS and float(abs(array).max()) <= LARGEST_HALF
    return array.astype(np.float16) if fits else array


def _widened(array: Any) -> Any:
    return array.astype(np.float32) if array.dtype == np.float16 else array
