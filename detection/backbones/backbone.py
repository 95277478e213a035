"""What a detector may expect of a backbone."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import minigrad.functions as F
from minigrad import Layer, Variable
from minigrad.layers import BatchNorm


class Backbone(Layer):
    """Five stages, each of which halves the picture. Images (N, 3, H, W) give the maps at strides 8, 16 and 32."""

    weights_file: Callable[[], Path]  # the pretrained weights, fetched if need be

    def __init__(self, rng: np.random.Generator | None = None) -> None:
        raise NotImplementedError

    def stage(self, stage: int, x: Any) -> Variable:
        """Run one stage, from 1 to 5. Its output has a stride of 2 ** stage."""
        raise NotImplementedError

    def stage_layers(self, stage: int) -> list[Any]:
        raise NotImplementedError

    def forward(self, x: Any) -> list[Variable]:
        maps = []
        for stage in range(1, 6):
            x = self.stage(stage, x)
            maps += [x] if stage >= 3 else []
        return maps

    def shorten(self) -> None:
        """Drop layers from the last stage, if it can spare any. They hold many weights, and matter least."""

    def freeze_stages(self, count: int) -> None:
        """Early stages find edges and textures, which suit any photo, and their large maps cost the most to train."""
        for stage in range(1, count + 1):
            for layer in self.stage_layers(stage):
                layer.freeze()

    def freeze_norms(self) -> None:
        """Keep batch norm as it was pretrained. Small batches would give it noisy statistics, and cost time."""
        for layer in self.sublayers():
            if isinstance(layer, BatchNorm):
                layer.freeze()

    def load_pretrained(self) -> None:
        self.load_weights(self.weights_file(), allow_extra=True)  # the file holds the classifier too


def halve(x: Variable) -> Variable:
    """2×2 max pooling in "ceil mode": an odd last row or column is kept, so that 75 becomes 38."""
    if x.shape[2] % 2:
        x = F.concat([x, x[:, :, -1:]], axis=2)
    if x.shape[3] % 2:
        x = F.concat([x, x[:, :, :, -1:]], axis=3)
    return F.pooling(x, 2, 2)
