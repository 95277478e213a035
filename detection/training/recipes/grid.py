"""The two recipes of `grid`."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from numpy.random import Generator

from detection.data import augment
from detection.data.augment import Sample
from detection.training.recipes.recipe import Recipe, epochs_to_see, rise_and_fall
from minigrad import optimizers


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
    gentle_epochs = 50  # small changes teach soonest, but a long run would learn its photos by heart from them
    bold_steps: list[tuple[augment.Step, float]] = [(augment.jitter_colour, 0.8), (augment.greyscale, 0.1)]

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

    def bold_sample(self, draw: Callable[[], Sample], rng: Generator, size: int) -> Sample:
        """As `sample`, with more zoom, shift and colour, and with each photo of a mosaic mirrored on its own."""

        def view(canvas: tuple[int, int], scale: float = 0.8) -> Sample:
            square = augment.apply([(augment.mirror, 0.5)], augment.resize(draw(), (size, size)), rng)
            return augment.random_view(square, rng, canvas, round(scale * size), 1.5)

        sample = augment.mosaic(view, rng, size) if rng.random() < self.mosaic else view((size, size), 1)
        return augment.apply(self.bold_steps, sample, rng)

    def sample_in_epoch(self, draw: Callable[[], Sample], rng: Generator, epoch: int, size: int) -> Sample:
        return (self.sample if epoch < self.gentle_epochs else self.bold_sample)(draw, rng, size)

    def epochs(self, photos: int, on_gpu: bool) -> int:
        return 200 if on_gpu else epochs_to_see(3000, photos, on_gpu)
