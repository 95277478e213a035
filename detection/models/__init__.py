"""The detectors, one a file. `detector.py` holds what they share."""

from detection.errors import InputError
from detection.models.box import Box
from detection.models.center import Center
from detection.models.detector import Detector
from detection.models.fast_rcnn import FastRCNN
from detection.models.faster_rcnn import FasterRCNN
from detection.models.grid import Grid
from detection.models.rcnn import RCNN
from detection.models.ssd import SSD
from detection.models.yolov1 import YOLOv1

MODELS: dict[str, type[Detector]] = {
    model.name: model for model in (Center, Grid, Box, YOLOv1, SSD, RCNN, FastRCNN, FasterRCNN)
}


def model_named(name: str) -> type[Detector]:
    if name not in MODELS:
        raise InputError(f"unknown model {name!r}; choose from {', '.join(MODELS)}")
    return MODELS[name]
