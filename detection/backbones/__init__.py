"""Networks, mostly pretrained, that turn images into feature maps; and the neck that joins those maps into one."""

from typing import Any

import numpy as np

from detection.backbones.backbone import Backbone
from detection.backbones.neck import Neck
from detection.registry import BACKBONES, look_up

__all__ = ["BACKBONES", "Backbone", "Neck", "make_backbone"]


def make_backbone(name: str, rng: np.random.Generator | None = None, **options: Any) -> Backbone:
    return look_up(BACKBONES, name, "backbone")(rng, **options)
