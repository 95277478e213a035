"""Networks, mostly pretrained, that turn images into feature maps."""

import numpy as np

from detection.backbones.backbone import Backbone
from detection.backbones.darknet import Darknet
from detection.backbones.resnet import ResNet18, ResNet50
from detection.backbones.vgg import VGG16Features
from detection.errors import InputError

BACKBONES: dict[str, type[Backbone]] = {
    "resnet18": ResNet18,
    "resnet50": ResNet50,
    "vgg16": VGG16Features,
    "darknet": Darknet,
}


def make_backbone(name: str, rng: np.random.Generator | None = None) -> Backbone:
    if name not in BACKBONES:
        raise InputError(f"unknown backbone {name!r}; choose from {', '.join(BACKBONES)}")
    return BACKBONES[name](rng)
