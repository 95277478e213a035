"""Deciding from the training photos whether they may be mirrored, so that a b never becomes a d.

If a class has no handedness, an object and its mirror image are equally like the class's objects in other photos. If it
has, the object itself is the more alike. They are compared by their edges, since pretrained features hardly tell left
from right. Where the photos are too few to tell, the answer is no.
"""

from collections import Counter
from typing import NamedTuple

import numpy as np
from PIL import Image

from detection.boxes import area
from detection.data.images import read_image
from detection.data.loader import prefetch
from detection.data.records import Record
from detection.models import Recipe
from detection.training.planning import covering_order
from detection.training.progress import say

SIDE, CELL, DIRECTIONS = 32, 4, 8  # of a crop, and of the cells in which its edges are summed by direction
ENOUGH, FEWEST = 60, 10  # objects of a class, to compare
A_PHOTO = 3  # objects of one class, at most
MOST_PHOTOS, MOST_PIXELS = 400, 3e8  # to decode; a limit on time would not give the same answer twice
NEIGHBOURS = 3  # the most alike, by which an object is judged
CLEAR = 0.01  # a difference in likeness that counts in full
SOME_LEAN, STRONG_LEAN = 0.5, 0.8  # from -1, if each mirror image is the more alike, to 1, if each object itself is
ONE_SIDE = 0.9  # a class with this share of its objects in one half of the photos may be named for that half


class Crop(NamedTuple):
    photo: int
    label: int
    grey: np.ndarray  # (SIDE, SIDE)
    is_left: bool


def choose(recipe: Recipe, records: list[Record], classes: list[str]) -> bool:
    """Whether to mirror, if the user has not said."""
    if recipe.mirrors is not None:
        return recipe.mirrors and len(classes) == 1
    mirrors, reason = may_mirror(records, classes)
    choice, other = ("Mirroring", "--no-mirror") if mirrors else ("Not mirroring", "--mirror")
    say(f"{choice} the photos: {reason} ({other} overrides)")
    return mirrors


def may_mirror(records: list[Record], classes: list[str]) -> tuple[bool, str]:
    """The answer, and its reason."""
    crops = [crop for some in prefetch(_crops, _chosen(records), workers=2) for crop in some]
    for label in sorted({label for record in records for label in record.boxes.labels[~record.boxes.ignored].tolist()}):
        own = [crop for crop in crops if crop.label == label]
        if len(own) < FEWEST or len({crop.photo for crop in own}) <= NEIGHBOURS:
            return False, f"there are too few photos of {classes[label]} to tell if that is safe"
        by_chance = np.sqrt(2 * np.log(len(classes)) / len(own))  # about the most that one of so many classes leans
        if lean(own) > np.clip(by_chance, SOME_LEAN, STRONG_LEAN):
            return False, f"{classes[label]} looks different in a mirror"
        if len(classes) > 1 and abs(np.mean([crop.is_left for crop in own]) - 0.5) >= ONE_SIDE - 0.5:
            return False, f"{classes[label]} keeps to one side of the photos"
    return True, "each class looks as much like itself in a mirror"


def lean(crops: list[Crop]) -> float:
    """How much more alike one class's objects are as they are than with one of them mirrored."""
    greys, photos = np.array([crop.grey for crop in crops]), np.array([crop.photo for crop in crops])
    edges, is_other = edge_histograms(greys), photos[:, None] != photos

    def likeness(these: np.ndarray) -> np.ndarray:
        return np.sort(these @ edges.T * is_other, axis=1)[:, -NEIGHBOURS:].mean(axis=1)

    return float(np.clip((likeness(edges) - likeness(edge_histograms(greys[:, :, ::-1]))) / CLEAR, -1, 1).mean())


def edge_histograms(greys: np.ndarray) -> np.ndarray:
    """Crops (N, SIDE, SIDE) as unit vectors: how much edge each cell has in each direction, dark on light or not."""
    from scipy.ndimage import gaussian_filter  # slow to import

    dy, dx = np.gradient(greys, axis=(1, 2))
    turned = np.arctan2(dy, dx)[..., None] - np.arange(DIRECTIONS, dtype=np.float32) * np.pi / DIRECTIONS
    edges = np.hypot(dy, dx)[..., None] * np.square(np.square(np.square(np.cos(turned))))
    cells = edges.reshape(len(greys), SIDE // CELL, CELL, SIDE // CELL, CELL, DIRECTIONS).sum(axis=(2, 4))
    vectors = np.sqrt(gaussian_filter(cells, 0.5, axes=(1, 2))).reshape(len(greys), -1)  # boxes are never exact
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-9)


def _chosen(records: list[Record]) -> list[tuple[int, Record, list[int]]]:
    """Photos with their numbers, and which of their boxes to cut out: the largest, until each class has enough."""
    chosen, counts, pixels = [], Counter[int](), 0
    for number in covering_order(records, np.random.default_rng(0)):
        boxes, picks = records[number].boxes, list[int]()
        for label in np.unique(boxes.labels).tolist():
            own = np.flatnonzero((boxes.labels == label) & ~boxes.ignored)
            own = own[np.argsort(-area(boxes.xyxy[own]), kind="stable")][: min(A_PHOTO, ENOUGH - counts[label])]
            counts[label], picks = counts[label] + len(own), picks + own.tolist()
        if picks:
            chosen.append((number, records[number], picks))
            pixels += records[number].size[0] * records[number].size[1]
        if len(chosen) >= MOST_PHOTOS or pixels >= MOST_PIXELS:
            break
    return chosen


def _crops(job: tuple[int, Record, list[int]]) -> list[Crop]:
    number, record, picks = job
    boxes, crops = record.boxes[picks], []
    smallest = (boxes.xyxy[:, 2:] - boxes.xyxy[:, :2]).min()
    image, _ = read_image(record.image, at_least=int(min(record.size) * min(1, SIDE / smallest)) + 1)
    boxes = boxes.moved(np.divide(image.size, record.size)).clipped(*image.size)
    for (x0, y0, x1, y1), label in zip(boxes.xyxy.tolist(), boxes.labels.tolist()):
        grey = image.resize((SIDE, SIDE), Image.Resampling.BILINEAR, (x0, y0, x1, y1)).convert("L")
        crops.append(Crop(number, label, np.asarray(grey, np.float32), x0 + x1 < image.width))
    return crops
