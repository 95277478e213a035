"""The top-down path of a feature pyramid network (FPN; Lin et al., 2017), with its finest level as the only output."""

import numpy as np

import minigrad.functions as F
import minigrad.layers as L
from detection.backbones.backbone import Backbone
from minigrad import Layer, Variable


class Neck(Layer):
    """Coarse maps know what is there, and fine ones where. Their sum, at the finest stride, knows both."""

    def __init__(self, backbone: Backbone, width: int, depth: int, rng: np.random.Generator) -> None:
        self.laterals = [L.ConvNorm(width, 1, rng=rng) for _ in backbone.strides]
        self.outputs = [L.ConvNorm(width, 3, rng=rng) for _ in range(depth)]

    def forward(self, maps: list[Variable]) -> Variable:
        """The backbone's maps, finest first, to one of `width` channels."""
        *finer, x = (lateral(level) for lateral, level in zip(self.laterals, maps))
        for level in reversed(finer):
            x = level + F.upsample(x)
        for conv in self.outputs:
            x = conv(x, relu=True)
        return x
