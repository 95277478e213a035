"""What a recipe is, and the parts that several share."""

import math
from collections.abc import Callable
from typing import Any

from numpy.random import Generator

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

    def sample_in_epoch(self, draw: Callable[[], Sample], rng: Generator, epoch: int, size: int) -> Sample:
        """What the loader calls, with epochs counted from 0. A recipe may change its pictures as a run goes on."""
        return self.sample(draw, rng, size)

    def lr_factor(self, step: int, progress: float) -> float:
        """The learning rate as a share of its peak, at this step and this share of the run."""
        return 1.0

    def epochs(self, photos: int, on_gpu: bool) -> int:
        """How long to train when the user does not say."""
        raise NotImplementedError


class FineTuning(Recipe):
    """What suits a pretrained backbone and few photos: its early stages and its batch norm frozen, and AdamW."""

    lr: float
    backbone_lr: float  # a multiple of `lr`
    frozen_stages: int
    pictures: int  # to see, for 100 photos
    weight_decay, warmup = 0.05, 0.08

    def optimizer(self, model: Any) -> optimizers.Optimizer:
        model.backbone.freeze_stages(self.frozen_stages)
        model.backbone.freeze_norms()
        optimizer = optimizers.AdamW(self.lr, beta2=0.99, weight_decay=self.weight_decay).setup(model)
        optimizer.scale_lr(model.backbone, self.backbone_lr)
        optimizer.add_hook(optimizers.ClipGrad(10))
        return optimizer

    def lr_factor(self, step: int, progress: float) -> float:
        return rise_and_fall(progress, self.warmup)

    def epochs(self, photos: int, on_gpu: bool) -> int:
        return epochs_to_see(self.pictures, photos, on_gpu)


def epochs_to_see(pictures: int, photos: int, on_gpu: bool) -> int:
    """Epochs that show about this many pictures for 100 photos: more for a larger set, and four times on a GPU."""
    wanted = pictures * max(0.5, math.sqrt(photos / 100)) * (4 if on_gpu else 1)
    return max(3, round(wanted / photos))


def rise_and_fall(progress: float, warmup: float) -> float:
    """Straight up to 1 over the first share `warmup` of the run, then straight down to 0."""
    return min(max(progress / warmup, 0.02), (1 - progress) / (1 - warmup))
