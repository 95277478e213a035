"""A checkpoint is one HDF5 file with all that prediction needs: the weights, and notes that describe the detector."""

from pathlib import Path
from typing import Any

from detection.errors import InputError
from detection.models import Detector, model_named
from minigrad import WeightsError, pretrained, serializers


def save(path: str | Path, detector: Detector, **extra: Any) -> None:
    notes = {
        "model": detector.name,
        "backbone": detector.backbone_name,
        "classes": detector.classes,
        "single_class": detector.single_class,
        "size": detector.size,
        "threshold": detector.threshold,
        "nms_iou": detector.nms_iou,
        "preprocessing": {  # for other programs: all of ours take the same input
            "resize": "stretch" if detector.stretches else "longer side",
            "channels": "RGB from 0 to 1",
            "mean": pretrained.MEAN.tolist(),
            "deviation": pretrained.DEVIATION.tolist(),
        },
    }
    serializers.save_weights(path, detector.named_params(), notes | extra)


def load(path: str | Path, device: str = "cpu") -> Detector:
    """The detector in a checkpoint. It needs no other file and no network."""
    try:
        detector = _described_by(serializers.read_notes(path), path)
        detector.load_weights(path)
    except WeightsError as error:
        raise InputError(str(error)) from error
    detector.to_device(device)
    return detector


def _described_by(notes: dict[str, Any], path: str | Path) -> Detector:
    try:
        detector = model_named(notes["model"])(notes["classes"], notes["backbone"], notes["size"], pretrained=False)
        detector.threshold, detector.nms_iou = float(notes["threshold"]), float(notes["nms_iou"])
        detector.single_class = bool(notes["single_class"])
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} holds weights, but not a detector: a run's last.h5 and best.h5 do") from error
    return detector
