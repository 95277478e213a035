"""What a run's time buys: its recipe, its size and, on kept features, how many views of which photos."""

import math
from collections import Counter

import numpy as np
from numpy.random import Generator

from detection.data.augment import Sample, mirror
from detection.data.loader import Photos
from detection.data.records import Record
from detection.models import Detector, Recipe
from detection.models.recipe import GPU_EFFORT
from detection.settings import Settings
from detection.training.store import Store
from detection.training.views import Views

MOST_VIEWS = 100  # of one photo
USUAL_MINUTES, SMALLEST, LARGEST = (5, 10), 256, 896  # on two cores; and the sizes that others may lead to
BACKGROUND_TURN = 4  # photos without objects come this much less often than those of a class


def effort(settings: Settings) -> float:
    """How much work a run can do, where a usual one on a CPU does 1."""
    minutes = settings.minutes or USUAL_MINUTES[0]
    return minutes / float(np.clip(minutes, *USUAL_MINUTES)) * (GPU_EFFORT if settings.device == "gpu" else 1)


def recipe_for_run(kind: type[Detector], settings: Settings) -> str:
    first, *others = kind.recipes
    return next((recipe for recipe in others if effort(settings) >= recipe.default_from), first).name


def size_for_run(kind: type[Detector], records: list[Record], settings: Settings) -> int:
    """The size that suits the photos. If the recipe `grows`, the number of pixels goes with the root of the effort."""
    size = kind.size_for(records)
    if not kind.recipes[0].grows:
        return size
    wanted, photo = size * effort(settings) ** 0.25, np.median([max(record.size) for record in records])
    return 32 * round(np.clip(wanted, min(size, SMALLEST), np.clip(photo, size, LARGEST)) / 32)


def training_views(
    photos: Photos, model: Detector, recipe: Recipe, settings: Settings, store: Store, left: float, count: int = 0
) -> Views:
    """The recipe's pictures of each photo in turn.

    A run of epochs has every photo among its views. A timed one has as many as its share of the seconds that are `left`
    gives, or the `count` that it had before it was resumed.
    """
    seed, most, seconds = settings.seed or 0, MOST_VIEWS * len(photos), math.inf
    if settings.epochs:
        most = int(np.clip(settings.epochs * len(photos) / recipe.showings, len(photos), most))
    elif count:
        most = count
    else:
        seconds = recipe.features_share * left
    order = np.resize(covering_order(photos.records, np.random.default_rng([seed, 3])), most).tolist()

    def make(index: int) -> Sample:
        rng, first = np.random.default_rng([seed, 4, index]), [order[index]]

        def draw() -> Sample:
            photo = photos.view(photos[first.pop() if first else int(rng.integers(len(photos)))], rng)
            return mirror(photo, rng) if settings.mirror and rng.random() < 0.5 else photo

        if index >= len(photos) or not recipe.starts_whole:
            return recipe.sample(draw, rng, model.size)
        return (photo := draw()).resized(model.resize(photo.image))

    views = Views([photos.records[index] for index in order], model, make, store)
    affordable = views.keep(seconds)
    # If the room ran out first, more photos are worth the wait for their features, but more views of one are not.
    del views.records[count or max(len(views.kept), min(affordable, len(photos))) :]
    return views


def covering_order(records: list[Record], rng: Generator) -> list[int]:
    """The photos in a random order in which the classes take turns, so that any first few show the rare ones too."""
    turns, shown = np.zeros(len(records)), Counter[int]()
    for index in (order := rng.permutation(len(records))):
        boxes = records[index].boxes
        shown.update(labels := set(boxes.labels[~boxes.ignored].tolist()) or {-1})
        turns[index] = min(shown[label] * (BACKGROUND_TURN if label < 0 else 1) for label in labels)
    return order[np.argsort(turns[order], kind="stable")].tolist()
