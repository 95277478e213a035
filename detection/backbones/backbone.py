"""What a detector may expect of a backbone."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

import numpy as np

import minigrad.functions as F
from minigrad import Layer, Variable
from minigrad.layers import BatchNorm

type Dense = Literal["dropped", "convolved", "handed over"]


class Backbone(Layer):
    """Images (N, 3, H, W) to a list of maps (N, channels, H / stride, W / stride), finest first.

    A subclass writes `build`, and `stage` for each of five stages that halve the picture. There are two options, and
    each applies only to a network that has such layers:

    short   drop the last layers, which hold many weights and matter least
    dense   what becomes of pretrained dense layers: "dropped"; "convolved" over the map, as in SSD; or "handed over"
            to an R-CNN's head, and then the only map is the one that they read, before its pooling
    """

    strides: tuple[int, ...] = (8, 16, 32)
    channels: tuple[int, ...]
    dense_width = 0  # of the dense layers that read its flattened last map in pretraining, if there were any
    is_pretrained = True
    has_batch_norm = True  # without it, a high learning rate kills many ReLUs
    weights_file: Callable[[], Path]  # the pretrained weights, fetched if need be
    build: Callable[..., None]  # (rng)
    stage: Callable[[int, Any], Variable]  # runs one, from 1 to 5; its output has a stride of 2 ** stage
    stage_layers: Callable[[int], list[Any]]

    def __init__(self, rng: np.random.Generator | None = None, short: bool = False, dense: Dense = "dropped") -> None:
        self.dense = dense
        self.build(rng)
        if short:
            self.shorten()

    def shorten(self) -> None:
        """Drop layers from the last stage, if it can spare any."""

    def forward(self, x: Any) -> list[Variable]:
        maps = []
        for stage in range(1, 6):
            x = self.stage(stage, x)
            maps += [x] if 2**stage in self.strides else []
        return maps

    def deep_map(self, images: Any) -> Variable:
        """The most that it can say at stride 16, in `deep_channels`."""
        return self(images)[1]

    @property
    def deep_channels(self) -> int:
        return self.channels[1]

    def last_layers(self, count: int) -> list[Any]:
        """Up to so many of the layers that `deep_map` ends with."""
        return self.stage_layers(4)[-count:]

    def freeze_stages(self, count: int) -> None:
        """Keep the first stages, and all batch norm, as they were pretrained.

        Early stages find edges and textures, which suit any photo, and their large maps cost the most to train. Small
        batches would give batch norm noisy statistics.
        """
        if self.is_pretrained:
            early = [layer for stage in range(1, count + 1) for layer in self.stage_layers(stage)]
            for layer in early + [layer for layer in self.sublayers() if isinstance(layer, BatchNorm)]:
                layer.freeze()

    def load_pretrained(self) -> None:
        if self.is_pretrained:
            self.load_weights(self.weights_file(), allow_extra=True)  # the file holds the classifier too


def halve(x: Variable) -> Variable:
    """2×2 max pooling in "ceil mode": an odd last row or column is kept, so that 75 becomes 38."""
    if x.shape[2] % 2:
        x = F.concat([x, x[:, :, -1:]], axis=2)
    if x.shape[3] % 2:
        x = F.concat([x, x[:, :, :, -1:]], axis=3)
    return F.pooling(x, 2, 2)
