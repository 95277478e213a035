"""Training with tiles: whether the boxes call for them, and random windows on the training photos.

`inference/tiles.py` has the windows that prediction and scoring use.
"""

import math
from copy import replace

import numpy as np
from numpy.random import Generator
from PIL import Image

from detection.boxes import Boxes
from detection.data import augment
from detection.data.augment import Sample
from detection.data.images import read_image
from detection.data.loader import Photos
from detection.data.records import Record
from detection.inference.tiles import OVERLAP, Window
from detection.models import Detector
from detection.training.progress import say
from detection.training.store import Store, Stored

SMALL_SHARE = 0.25  # "the small objects" are as large as this quantile of the shorter sides
TOO_SMALL = 0.6  # of a recipe's `easy_side`: below that, tiles are worth their cost
DETAIL = 1.5  # a window keeps this many times the model's pixels a side, for zooming in
WHOLE_PHOTOS, ANYWHERE = 0.05, 0.25  # shares of the training pictures; the others are windows on an object
SPECK = 10  # pixels at the model's size. In a whole photo, a smaller object is left to the windows


def tile_for(kind: type[Detector], records: list[Record], size: int | None) -> int:
    """The largest window in which the small objects are easy to see, or 0 if whole photos will do. Says why."""
    each = [(record.boxes[~record.boxes.ignored].xyxy, max(record.size)) for record in records]
    sides = np.concatenate([(xyxy[:, 2:] - xyxy[:, :2]).min(axis=1) for xyxy, _ in each])
    photos = np.concatenate([np.full(len(xyxy), longer) for xyxy, longer in each])  # for each object
    usual, easy = max(size or 0, kind.default_size), kind.recipes[0].easy_side  # a small --size is no call for tiles
    small = np.quantile(sides * (usual if size else kind.size_for(records)) / photos, SMALL_SHARE)
    size, is_shrunk = size or usual, photos > 2 * usual  # in other photos, a window has little more to show
    if small >= TOO_SMALL * easy or is_shrunk.mean() < SMALL_SHARE:
        return 0
    tile = max(size, 32 * math.floor(size * np.quantile(sides[is_shrunk], SMALL_SHARE) / easy / 32))
    if tile >= np.median(photos[is_shrunk]):
        return 0
    say(f"Using tiles of {tile} px: in whole photos a quarter of the objects would be under {math.ceil(small)} px")
    return tile


def as_windows(records: list[Record], tile: int) -> list[Record]:
    """Labels as the network will meet them, to judge by: of each photo, a window on one of its objects."""

    def as_window(record: Record) -> Record:
        frame = window_on(record.boxes.xyxy[rng.integers(len(record.boxes))], record.size, tile, rng)
        return replace(record, size=(frame[2] - frame[0], frame[3] - frame[1]), boxes=augment.seen(record.boxes, frame))

    rng = np.random.default_rng(0)
    return [as_window(record) if tile and record.boxes else record for record in records]


def window_on(xyxy: np.ndarray, size: tuple[int, int], side: int, rng: Generator) -> Window:
    """A random window on a photo of this size that holds the box, or lies in it if that is the larger."""
    extent = np.minimum(side, size)
    ends = np.sort([xyxy[2:] - extent, xyxy[:2]], axis=0)
    x, y = np.clip(rng.uniform(*ends), 0, size - extent).round().astype(int).tolist()
    return x, y, x + int(extent[0]), y + int(extent[1])


class Windows(Photos):
    """Photos that are seen through a random window at each turn. Each is decoded once, while the store has room."""

    def __init__(self, records: list[Record], size: int, tile: int, store: Store) -> None:
        super().__init__(records, size)
        self.scale = min(1, DETAIL * size / tile)  # at which the photos are kept
        self.side, self.store = round(tile * self.scale), store
        self.pixels: dict[int, Stored] = {}
        self.counts = np.bincount(Boxes.concatenate([record.boxes for record in records]).labels)

    def decoded(self, index: int) -> Sample:
        record = self.records[index]
        width, height = size = tuple(math.ceil(side * self.scale) for side in record.size)
        if index in self.pixels:
            pixels = self.pixels[index].get()
        else:
            image, _ = read_image(record.image, at_least=min(size))
            pixels = np.asarray(image.resize((width, height), Image.Resampling.BILINEAR).convert("RGBX"))
            if not self.store.is_full:
                self.pixels[index] = self.store.put(pixels)
        image = Image.frombuffer("RGBX", (width, height), pixels)  # with four bytes a pixel, Pillow makes no copy
        return Sample(image, record.boxes.moved(np.divide(size, record.size)))

    def view(self, photo: Sample, rng: Generator) -> Sample:
        """Mostly a window on an object, and more often on one of a rare class. One that is too large comes whole."""
        objects, size, lot = photo.boxes[~photo.boxes.ignored], photo.image.size, rng.random()
        if lot < WHOLE_PHOTOS or max(size) <= self.side:
            return self.whole(photo)
        if lot < WHOLE_PHOTOS + ANYWHERE or not objects:
            return augment.crop(photo, window_on(np.tile(rng.uniform(0, size), 2), size, self.side, rng))
        weights = self.counts[objects.labels] ** -0.5
        box = rng.choice(objects.xyxy, p=weights / weights.sum())
        if rng.uniform(OVERLAP, 1) * self.side < max(box[2:] - box[:2]):  # about as likely as a seam is to cut it
            return self.whole(photo)
        frame = window_on(box, size, self.side, rng)
        return augment.crop(photo, frame)._replace(focus=augment.seen(Boxes(box), frame))

    def whole(self, photo: Sample) -> Sample:
        if (factor := max(photo.image.size) // (2 * self.size)) > 1:
            photo = photo.resized(photo.image.reduce(factor))
        boxes, longer = photo.boxes, max(photo.image.size)
        is_speck = (boxes.xyxy[:, 2:] - boxes.xyxy[:, :2]).max(axis=1) * self.size / longer < SPECK
        return Sample(photo.image.convert("RGB"), boxes.replace(difficult=boxes.difficult | is_speck))
