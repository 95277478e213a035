"""VGG16 as a backbone: its 13 convolutions and five poolings, without the dense layers."""

import numpy as np

from detection.backbones.backbone import Backbone
from minigrad.models import VGG16


class VGG16Features(VGG16, Backbone):
    def __init__(self, rng: np.random.Generator | None = None) -> None:
        VGG16.__init__(self, dense=False, rng=rng)

    stage_layers = VGG16.convolutions
    forward = Backbone.forward
