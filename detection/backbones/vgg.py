"""VGG16 as a backbone: its 13 convolutions and five poolings, without the dense layers; and SSD's form of it."""

from typing import Any

import numpy as np

import minigrad.functions as F
import minigrad.layers as L
from detection.backbones.backbone import Backbone, halve
from minigrad import Parameter, Variable
from minigrad.models import VGG16


class VGG16Features(VGG16, Backbone):
    def __init__(self, rng: np.random.Generator | None = None) -> None:
        VGG16.__init__(self, dense=False, rng=rng)

    stage_layers = VGG16.convolutions
    forward = Backbone.forward


class DilatedVGG16(VGG16Features):
    """VGG16 as SSD changes it. It gives two maps: conv4_3 at stride 8, and fc7 at stride 16.

    A dense layer on a 7×7 map is a 7×7 convolution. Here fc6 keeps 3×3 of those taps and, like fc7, a quarter of its
    outputs. The last pooling no longer halves the map, so taps that were 3 cells apart are now 6.
    """

    def __init__(self, rng: np.random.Generator | None = None) -> None:
        super().__init__(rng)
        self.scale = Parameter(np.full((512, 1, 1), 20, np.float32))
        self.conv6, self.conv7 = L.Conv2d(1024, 3, pad=6, dilation=6, rng=rng), L.Conv2d(1024, 1, rng=rng)

    def forward(self, x: Any) -> list[Variable]:
        for stage in range(1, 6):
            for conv in self.convolutions(stage):
                x = F.relu(conv(x))
            if stage == 4:  # its values are on another scale than the later maps', so each cell's length is set to 1
                fine = x * ((x * x).sum(axis=1, keepdims=True) + 1e-10) ** -0.5 * self.scale
            x = halve(x) if stage < 5 else F.pooling(x, 3, 1, 1)
        return [fine, F.relu(self.conv7(F.relu(self.conv6(x))))]

    def load_pretrained(self) -> None:
        """The weights that are kept are scaled up to stand for those dropped, or fc7 would be little but its bias."""
        full = VGG16(pretrained=True)
        weights = {name: param.data for name, param in full.named_params().items()}
        weights["conv6/W"] = weights["fc6/W"].T.reshape(4096, 512, 7, 7)[::4, :, ::3, ::3] * (49 / 9)
        weights["conv7/W"] = weights["fc7/W"].T[::4, ::4, None, None] * 4
        weights |= {"conv6/b": weights["fc6/b"][::4], "conv7/b": weights["fc7/b"][::4], "scale": self.scale.data}
        for name, param in self.named_params().items():
            param.assign(weights[name].copy())
