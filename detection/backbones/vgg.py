"""VGG16 as a backbone: its 13 convolutions, and what each kind of detector makes of its dense layers."""

from typing import Any

import numpy as np

import minigrad.functions as F
import minigrad.layers as L
from detection.backbones.backbone import Backbone, halve
from minigrad import Parameter, Variable
from minigrad.models import VGG16


class VGG16Features(Backbone, VGG16):
    """A dense layer on a 7×7 map is a 7×7 convolution. "Convolved", fc6 keeps 3×3 of those taps and, like fc7, a
    quarter of its outputs. The last pooling then no longer halves the map, so taps that were 3 cells apart are 6."""

    dense_width, has_batch_norm = 4096, False
    stage_layers = VGG16.convolutions

    def build(self, rng: np.random.Generator | None) -> None:
        VGG16.__init__(self, dense=False, rng=rng)
        self.channels = (256, 512, 512)
        if self.dense == "handed over":
            self.strides, self.channels = (16,), (512,)
        if self.dense == "convolved":
            self.strides, self.channels = (8, 16), (512, 1024)
            self.scale = Parameter(np.full((512, 1, 1), 20, np.float32))
            self.conv6, self.conv7 = L.Conv2d(1024, 3, pad=6, dilation=6, rng=rng), L.Conv2d(1024, 1, rng=rng)

    def forward(self, x: Any) -> list[Variable]:
        if self.dense == "dropped":
            return super().forward(x)
        for stage in range(1, 6):
            conv4_3, x = x, halve(x) if stage > 1 else x
            for conv in self.convolutions(stage):
                x = F.relu(conv(x))
        if self.dense == "handed over":
            return [x]
        # conv4_3's values are on another scale than the later maps', so each cell's length is set to 1.
        fine = conv4_3 * ((conv4_3 * conv4_3).sum(axis=1, keepdims=True) + 1e-10) ** -0.5 * self.scale
        return [fine, F.relu(self.conv7(F.relu(self.conv6(F.pooling(x, 3, 1, 1)))))]

    def load_pretrained(self) -> None:
        """The dense weights that are kept are scaled up to stand for the others, or fc7 would be little but bias."""
        if self.dense != "convolved":
            return super().load_pretrained()
        weights = {name: param.data for name, param in VGG16(pretrained=True).named_params().items()}
        weights["conv6/W"] = weights["fc6/W"].T.reshape(4096, 512, 7, 7)[::4, :, ::3, ::3] * (49 / 9)
        weights["conv7/W"] = weights["fc7/W"].T[::4, ::4, None, None] * 4
        weights |= {"conv6/b": weights["fc6/b"][::4], "conv7/b": weights["fc7/b"][::4], "scale": self.scale.data}
        for name, param in self.named_params().items():
            param.assign(weights[name].copy())
