"""A recipe says how a detector is trained: the batch, the optimiser, its learning rate, and the augmentation."""

import math
from collections.abc import Callable
from typing import Any

from numpy.random import Generator

from detection.data import augment
from detection.data.augment import Sample
from minigrad import optimizers

GPU_EFFORT = 4  # how much more a run does on a GPU
type Draw = Callable[[], Sample]  # gives the photo whose turn it is and, if called again, random ones


class Recipe:
    name, batch = "default", 4
    pictures = 3000  # to see, for 100 photos
    warmup = 0.08  # the share of the run in which the learning rate rises
    zoom, shift, colour = 0.25, 0.15, 0.3
    mirrors: bool | None = None  # None leaves it to the photos. True mirrors them unasked if there is one class
    easy_side = 24  # pixels: an object whose shorter side has so many is easy to see. Tiles are chosen by it
    grows = False  # whether a longer run, or one on a GPU, takes larger pictures
    default_from = math.inf  # the effort from which it replaces the first recipe; see training/planning.py
    fills_batches = True  # else an epoch's last batch may be smaller
    keeps_features = False  # whether all that the model's `encode_images` runs is frozen; see training/views.py
    # If it keeps them:
    starts_whole = True  # whether the first view of each photo is as it would be predicted on
    features_share = 0.5  # of what is left of a timed run, that goes to computing them
    showings = 3  # the pictures that a run of epochs shows, for each view that it makes
    kept_until = 1.0  # the share of the run after which new pictures go through all layers, which may then learn
    optimizer: Callable[[Any], optimizers.Optimizer]  # gets a new model ready to train, and makes its optimiser

    def sample(self, draw: Draw, rng: Generator, size: int) -> Sample:
        """One augmented training picture for a model of this size."""
        return augment.jitter_colour(augment.zoom_and_shift(draw(), rng, size, self.zoom, self.shift), rng, self.colour)

    def sample_in_epoch(self, draw: Draw, rng: Generator, epoch: int, size: int) -> Sample:
        """What the loader calls, with epochs counted from 0. A recipe may change its pictures as a run goes on."""
        return self.sample(draw, rng, size)

    def lr_factor(self, step: int, progress: float) -> float:
        """The learning rate as a share of its peak, at this step and this share of the run."""
        return warmup_and_decay(progress, self.warmup)

    def epochs(self, photos: int, on_gpu: bool) -> int:
        """How long to train when the user does not say: more pictures for a larger set, and four times on a GPU."""
        wanted = self.pictures * max(0.5, math.sqrt(photos / 100)) * (GPU_EFFORT if on_gpu else 1)
        return max(3, round(wanted / photos))


class FineTuning(Recipe):
    """What suits a pretrained backbone and few photos: its early stages and its batch norm frozen, and AdamW."""

    lr, backbone_lr = 1e-3, 0.3  # the backbone's is a multiple of the other
    frozen_stages, weight_decay = 3, 0.05

    def optimizer(self, model: Any) -> optimizers.Optimizer:
        model.backbone.freeze_stages(self.frozen_stages)
        optimizer = optimizers.AdamW(self.lr, beta2=0.99, weight_decay=self.weight_decay).setup(model)
        optimizer.scale_lr(model.backbone, self.backbone_lr)
        optimizer.add_hook(optimizers.ClipGrad(10))
        return optimizer


def warmup_and_decay(progress: float, warmup: float) -> float:
    """Straight up to 1 over the first share `warmup` of the run, then straight down to 0."""
    return min(max(progress / warmup, 0.02), (1 - progress) / (1 - warmup))
