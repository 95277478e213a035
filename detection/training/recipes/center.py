"""The recipe of `center`."""

from collections.abc import Callable
from typing import Any

from numpy.random import Generator

from detection.data import augment
from detection.data.augment import Sample
from detection.training.recipes.recipe import FineTuning
from minigrad import optimizers


class CenterRecipe(FineTuning):
    """`center` from a few hundred photos. docs/center.md says what each choice was measured against.

    Nothing is mirrored or flipped, since that would make b into d, and left into right.
    """

    name, batch, pictures = "center", 8, 12_000
    lr, backbone_lr, head_lr, frozen_stages = 2e-3, 0.15, 4.0, 2
    crop, zoom, mosaic, colour = 0.8, 1.4, 0.5, 0.2
    whole = 0.7  # an object that a window cuts to less than this is taught neither as one nor as background

    def optimizer(self, model: Any) -> optimizers.Optimizer:
        optimizer = super().optimizer(model)
        optimizer.scale_lr(model.head, self.head_lr)
        return optimizer

    def sample(self, draw: Callable[[], Sample], rng: Generator, size: int) -> Sample:
        def view(canvas: tuple[int, int]) -> Sample:
            return augment.random_view(draw(), rng, canvas, size, self.zoom, self.whole)

        side = max(64, round(size * self.crop / 32) * 32)  # a crop costs less than the whole, and has less padding
        sample = augment.mosaic(view, rng, side) if rng.random() < self.mosaic else view((side, side))
        return augment.jitter_colour(sample, rng, self.colour)
