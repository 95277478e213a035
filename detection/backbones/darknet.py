"""The first 20 of YOLO's 24 convolutions (Redmon et al., 2016): those that its authors pretrained on ImageNet.

There are no such weights to download, so this starts from random filters, and needs many photos and a long run.
"""

from typing import Any

import numpy as np

import minigrad.functions as F
import minigrad.layers as L
from detection.backbones.backbone import Backbone, halve
from minigrad import Variable

SLOPE = 0.1  # of the leaky ReLU
STAGES: list[list[Any]] = [  # each convolution's channels and kernel size, and the first one's stride
    [(64, 7, 2)],
    [(192, 3)],
    [(128, 1), (256, 3), (256, 1), (512, 3)],
    [(256, 1), (512, 3)] * 4 + [(512, 1), (1024, 3)],
    [(512, 1), (1024, 3)] * 2,
]


class Block(L.ConvNorm):
    """A convolution without bias, batch norm, and a leaky ReLU."""

    def forward(self, x: Any) -> Variable:  # type: ignore[override]
        return F.leaky_relu(super().forward(x), SLOPE)


class Darknet(Backbone):
    channels, is_pretrained = (512, 1024, 1024), False

    def build(self, rng: np.random.Generator | None) -> None:
        self.stages = [[Block(*shape, rng=rng) for shape in stage] for stage in STAGES]  # type: ignore[misc]

    def stage(self, stage: int, x: Any) -> Variable:
        x = halve(x) if stage > 1 else x
        for block in self.stages[stage - 1]:
            x = block(x)
        return x
