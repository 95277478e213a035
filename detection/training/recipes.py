"""Recipes: how a detector is trained. Each settles the batch, the optimiser, its schedule and the augmentation."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from numpy.random import Generator

from detection.data import augment
from detection.data.augment import Sample
from minigrad import optimizers


class Recipe:
    name: str
    batch: int
    fills_batches = True  # else an epoch's last batch may be smaller

    def optimizer(self, model: Any) -> optimizers.Optimizer:
        """Get a new model ready to train, and make its optimiser."""
        raise NotImplementedError

    def sample(self, draw: Callable[[], Sample], rng: Generator, size: int) -> Sample:
        """One augmented training picture for a model of this size, from the photo that `draw()` gives."""
        raise NotImplementedError

    def lr_factor(self, step: int, progress: float) -> float:
        """The learning rate as a share of its peak, at this step and this share of the run."""
        return 1.0

    def epochs(self, photos: int, on_gpu: bool) -> int:
        """How long to train when the user does not say."""
        raise NotImplementedError


def epochs_to_see(pictures: int, photos: int, on_gpu: bool) -> int:
    """Epochs that show about this many pictures for 100 photos: more for a larger set, and four times on a GPU."""
    wanted = pictures * max(0.5, math.sqrt(photos / 100)) * (4 if on_gpu else 1)
    return max(3, round(wanted / photos))


def rise_and_fall(progress: float, warmup: float) -> float:
    """Straight up to 1 over the first share `warmup` of the run, then straight down to 0."""
    return min(max(progress / warmup, 0.02), (1 - progress) / (1 - warmup))


class ClassicGrid(Recipe):
    """The original recipe of `grid`, kept exact: every layer, AdaGrad at a constant rate, and nine augmentations."""

    name, batch, fills_batches = "classic", 10, False
    steps: list[tuple[augment.Step, float]] = [
        (augment.greyscale, 0.2),
        (augment.jitter_colour, 0.4),
        (augment.erase, 0.5),
        (augment.shrink, 0.5),
        (augment.mirror, 0.5),
        (augment.flip, 0.5),
        (augment.blur, 0.5),
        (augment.sharpen, 0.5),
        (augment.posterise, 0.2),
    ]

    def optimizer(self, model: Any) -> optimizers.Optimizer:
        return optimizers.AdaGrad(lr=1e-4).setup(model)

    def sample(self, draw: Callable[[], Sample], rng: Generator, size: int) -> Sample:
        return augment.apply(self.steps, augment.resize(draw(), (size, size)), rng)

    def epochs(self, photos: int, on_gpu: bool) -> int:
        return 200


class ModernGrid(Recipe):
    """`grid` in minutes: early stages frozen, Adam with warm-up and decay, and small batches for many steps."""

    name, batch = "modern", 4
    lr, backbone_lr, frozen_stages = 2e-4, 2.0, 3  # the backbone's rate is a multiple of the new layers'
    mosaic, mosaic_scale = 0.5, 0.7  # only a cell with an object learns a box, so more objects teach it sooner
    prior = 3 / 49  # the objectness that every cell starts with
    steps: list[tuple[augment.Step, float]] = [
        (augment.mirror, 0.5),
        (partial(augment.jitter_colour, strength=0.2), 0.5),
    ]

    def optimizer(self, model: Any) -> optimizers.Optimizer:
        model.backbone.freeze_stages(self.frozen_stages)
        model.backbone.freeze_norms()
        model.head.W.data *= 0.1  # so that the sigmoids start where they are steep
        model.head.b.data[0] = math.log(self.prior / (1 - self.prior))
        optimizer = optimizers.Adam(self.lr, beta2=0.99).setup(model)
        optimizer.scale_lr(model.backbone, self.backbone_lr)
        return optimizer

    def lr_factor(self, step: int, progress: float) -> float:
        return rise_and_fall(progress, 0.15)  # a quicker rise kills many of VGG's ReLUs for good

    def sample(self, draw: Callable[[], Sample], rng: Generator, size: int) -> Sample:
        def view(canvas: tuple[int, int]) -> Sample:
            square = augment.resize(draw(), (size, size))
            return augment.random_view(square, rng, canvas, round(self.mosaic_scale * size), 1.3)

        crowded = rng.random() < self.mosaic
        sample = augment.mosaic(view, rng, size) if crowded else augment.zoom_and_shift(draw(), rng, size)
        return augment.apply(self.steps, sample, rng)

    def epochs(self, photos: int, on_gpu: bool) -> int:
        return 200 if on_gpu else epochs_to_see(3000, photos, on_gpu)


class CenterRecipe(Recipe):
    """`center` from a few hundred photos. docs/center.md says what each choice was measured against.

    Nothing is mirrored or flipped, since that would make b into d, and left into right.
    """

    name, batch = "center", 8
    lr, backbone_lr, head_lr, weight_decay, frozen_stages = 2e-3, 0.15, 4.0, 0.05, 2
    crop, zoom, mosaic, colour = 0.8, 1.4, 0.5, 0.2

    def optimizer(self, model: Any) -> optimizers.Optimizer:
        model.backbone.freeze_stages(self.frozen_stages)
        model.backbone.freeze_norms()
        optimizer = optimizers.AdamW(self.lr, beta2=0.99, weight_decay=self.weight_decay).setup(model)
        optimizer.scale_lr(model.backbone, self.backbone_lr)
        optimizer.scale_lr(model.head, self.head_lr)
        optimizer.add_hook(optimizers.ClipGrad(10))
        return optimizer

    def lr_factor(self, step: int, progress: float) -> float:
        return rise_and_fall(progress, 0.08)

    def sample(self, draw: Callable[[], Sample], rng: Generator, size: int) -> Sample:
        def view(canvas: tuple[int, int]) -> Sample:
            return augment.random_view(draw(), rng, canvas, size, self.zoom)

        side = max(64, round(size * self.crop / 32) * 32)  # a crop costs less than the whole, and has less padding
        sample = augment.mosaic(view, rng, side) if rng.random() < self.mosaic else view((side, side))
        return augment.jitter_colour(sample, rng, self.colour)

    def epochs(self, photos: int, on_gpu: bool) -> int:
        return epochs_to_see(12_000, photos, on_gpu)


RECIPES: dict[str, dict[str, Recipe]] = {  # by model; the first is the default
    "center": {"center": CenterRecipe()},
    "grid": {"modern": ModernGrid(), "classic": ClassicGrid()},
}
