"""Keeping what the frozen part of a detector makes of each picture, so that a step runs only the part that learns.

Features hold only for the very pixels that gave them. So augmentation is done once, to make a fixed set of views of
the photos, and the steps then go round that set. A recipe asks for this with `keeps_features`. Its detector writes
`encode_images`, for the frozen part, and takes a sample's `features` in `inputs`.
"""

import io
import math
import time
from collections.abc import Callable
from contextlib import closing

import numpy as np
from PIL import Image

from detection.data.augment import Sample, mirror
from detection.data.loader import Photos, prefetch
from detection.data.records import Record
from detection.models import Detector, Recipe
from detection.training.progress import ProgressBar
from minigrad import Variable, no_grad, test_mode

KEPT_BYTES = 1 << 30  # for the training views; the validation photos may take a quarter as much


class Views(Photos):
    """Pictures as the network sees them: `make(i)` gives the one of `records[i]`, the same at every call.

    One that was not kept comes without features, and the detector then computes the same ones again.
    """

    def __init__(self, records: list[Record], model: Detector, make: Callable[[int], Sample], room: int) -> None:
        super().__init__(records, model.size, room)
        self.model, self.make = model, make

    def __getitem__(self, index: int) -> Sample:
        return self.cache.get(index) or self.make(index)

    def keep(self, seconds: float = math.inf) -> float:
        """Compute features, in order, until the time or the room is used up. Returns the share of the time spent."""
        start, room = time.monotonic(), self.room
        with no_grad(), test_mode(), ProgressBar(0) as bar, closing(prefetch(self.make, range(len(self)))) as samples:
            for index, sample in enumerate(samples):
                features = self.model.encode_images(self.model.as_batch([sample.image]))
                sample.image.save(jpeg := io.BytesIO(), "JPEG")  # only for drawing; Pillow decodes it when asked to
                self.cache[index] = Sample(Image.open(jpeg), sample.boxes, features=features)
                self.room -= jpeg.tell() + sum(4 * part.size for part in features if isinstance(part, Variable))
                spent = (time.monotonic() - start) / seconds
                done = max(len(self.cache) / len(self), spent, 1 - self.room / room)
                bar.show(min(done, 1), f"features of {len(self.cache)} pictures")
                if done >= 1:
                    break
        return spent


def validation_views(photos: Photos, model: Detector) -> Views:
    def make(index: int) -> Sample:
        photo = photos.read(photos.records[index])
        return photo.resized(model.resize(photo.image))

    views = Views(photos.records, model, make, KEPT_BYTES // 4)
    views.keep()
    return views


def training_views(
    photos: Photos, model: Detector, recipe: Recipe, seed: int, mirrored: bool, most: int, seconds: float
) -> Views:
    """At most this many views, in about this time: each photo whole, in random order, then the recipe's of each."""
    order = np.resize(np.random.default_rng([seed, 3]).permutation(len(photos)), most).tolist()

    def make(index: int) -> Sample:
        photo, rng = photos[order[index]], np.random.default_rng([seed, 4, index])
        photo = mirror(photo, rng) if mirrored and rng.random() < 0.5 else photo
        if index < len(photos):
            return photo.resized(model.resize(photo.image))
        return recipe.sample(lambda: photo, rng, model.size)

    views = Views([photos.records[index] for index in order], model, make, KEPT_BYTES)
    spent = views.keep(seconds)
    # If the room ran out first, more photos are worth the wait for their features, but more views of one are not.
    affordable = len(views.cache) / spent if spent else math.inf
    del views.records[max(len(views.cache), int(min(affordable, len(photos)))) :]
    return views
