"""The detectors and the backbones, by name. Each is imported when it is asked for, so `minidet --help` is quick."""

import importlib.util
import pkgutil
import sys
from pathlib import Path
from typing import Any

from detection.errors import InputError

MODELS = {
    "dino": "detection.models.dino:Dino",
    "center": "detection.models.center:Center",
    "grid": "detection.models.grid:Grid",
    "box": "detection.models.box:Box",
    "yolov1": "detection.models.yolov1:YOLOv1",
    "ssd": "detection.models.ssd:SSD",
    "rcnn": "detection.models.rcnn.rcnn:RCNN",
    "fast-rcnn": "detection.models.rcnn.fast_rcnn:FastRCNN",
    "faster-rcnn": "detection.models.rcnn.faster_rcnn:FasterRCNN",
    "detr": "detection.models.detr:DETR",
}
BACKBONES = {
    "resnet18": "detection.backbones.resnet:ResNet18",
    "resnet50": "detection.backbones.resnet:ResNet50",
    "vgg16": "detection.backbones.vgg:VGG16Features",
    "dinov2-small": "detection.backbones.dinov2:DINOv2Small",
    "darknet": "detection.backbones.darknet:Darknet",
}
WRITTEN_FORMATS = ("voc", "yolo", "coco", "labelme", "label-studio", "cvat")  # see `data/formats/`
COCO, COCO_WEIGHTS = "coco", "detr-resnet50"  # the checkpoint that needs no training, and the name of its file


def look_up(table: dict[str, str], name: str, what: str) -> Any:
    """The class of this name. A name may come from a file, so nothing outside the table is ever imported."""
    if name not in table:
        raise InputError(f"unknown {what} {name!r}; choose from {', '.join(table)}")
    return pkgutil.resolve_name(table[name])


def class_in_file(place: str) -> Any:
    """The class that the user names as FILE.py:CLASS. This runs the file."""
    file, _, name = place.rpartition(":")
    path = Path(file).resolve()
    spec = importlib.util.spec_from_file_location(f"minidet_{path.stem}", path)
    if not (spec and spec.loader and path.is_file()):
        raise InputError(f"{file}: no such Python file")
    sys.path.append(str(path.parent))  # so that it can import its neighbours, as a script can
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    if not hasattr(module, name):
        raise InputError(f"{file} has no class {name!r}")
    return getattr(module, name)
