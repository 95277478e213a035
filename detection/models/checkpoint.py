"""A checkpoint is one HDF5 file with all that prediction needs: the weights, and notes that describe the detector."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from detection.errors import InputError
from detection.models import Detector, model_named
from minigrad import WeightsError, backend, pretrained, serializers

NOTES = {"model": str, "backbone": str, "classes": list, "size": int, "threshold": float, "nms_iou": float}


def save(path: str | Path, detector: Detector, state: Mapping[str, Any] | None = None, **extra: Any) -> None:
    """`state` holds arrays that are not weights, and `extra` goes into the notes."""
    notes = {
        "model": detector.name,
        "backbone": detector.backbone_name,
        "classes": detector.classes,
        "single_class": detector.single_class,
        "size": int(detector.size),
        "threshold": float(detector.threshold),
        "nms_iou": float(detector.nms_iou),
        "preprocessing": {  # for other programs: all of ours take the same input
            "resize": "stretch" if detector.stretches else "longer side",
            "channels": "RGB from 0 to 1",
            "mean": pretrained.MEAN.tolist(),
            "deviation": pretrained.DEVIATION.tolist(),
        },
    }
    if fault := _fault(detector):  # such a file would not open, and would take the place of one that does
        raise InputError(f"{path} is left as it was: {fault}")
    weights = {name: param.data for name, param in detector.named_params().items()}
    serializers.save_arrays(path, weights, notes | extra, state)


def load(path: str | Path, device: str = "cpu") -> Detector:
    """The detector in a checkpoint. It needs no other file and no network."""
    notes = read_notes(path)
    with _naming(path):
        blank: Any = _Blank(room=Path(path).stat().st_size // 2)  # twice as many weights as the file can hold
        kind = model_named(notes["model"])
        detector = kind(notes["classes"], notes["backbone"], notes["size"], pretrained=False, seed=blank)
    detector.rng = np.random.default_rng(0)
    detector.to_device(device)
    load_into(detector, path, notes)
    return detector


def load_into(detector: Detector, path: str | Path, notes: dict[str, Any]) -> None:
    with _naming(path):
        detector.load_weights(path)
        detector.threshold, detector.nms_iou = notes["threshold"], notes["nms_iou"]
        detector.single_class = bool(notes.get("single_class"))
        if fault := _fault(detector):
            raise InputError(fault)
        try:
            _call_every_layer(detector)  # a layer that learns its width has taken whatever width the file gave it
        except ValueError as error:
            raise InputError(f"its layers do not fit together: {error}") from error


def start_from(detector: Detector, path: str | Path) -> list[str]:
    """Take a checkpoint's weights, to fine-tune them. Returns the names of those that have another shape there."""
    theirs, kept_new = load(path).named_params(), []
    _call_every_layer(detector)
    for name, param in detector.named_params().items():
        if name in theirs and theirs[name].shape == param.shape:
            param.assign(theirs[name].data)
        else:
            kept_new.append(name)
    return kept_new


def read_notes(path: str | Path) -> dict[str, Any]:
    """A checkpoint's notes. Those that describe the detector are sure to be there, and to make sense."""
    with _naming(path):
        notes = serializers.read_notes(path)
    if not notes.keys() >= NOTES.keys():
        raise InputError(f"{path} holds weights, but not a detector: a run's last.h5 and best.h5 do")
    for key, kind in NOTES.items():
        if not _makes_sense(notes[key], kind):
            raise InputError(f"{path}: its notes give {repr(notes[key])[:60]} for {key}")
    return notes


def _makes_sense(value: Any, kind: type) -> bool:
    if kind is float:
        return isinstance(value, int | float) and 0 <= value <= 1
    if kind is list:
        return isinstance(value, list) and value != [] and all(isinstance(name, str) for name in value)
    return isinstance(value, kind) and bool(value)


@contextmanager
def _naming(path: str | Path) -> Iterator[None]:
    try:
        yield
    except WeightsError as error:  # these name the file already
        raise InputError(str(error)) from error
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    except MemoryError as error:
        raise InputError(f"{path}: its detector does not fit in memory") from error


def _fault(detector: Detector) -> str | None:
    for name, param in detector.named_params().items():
        if param.data is None:
            return f"{name} has no weights, since its layer was never called"
        if param.dtype != np.float32 or not np.isfinite(backend.to_cpu(param.data)).all():
            return f"{name} holds something other than finite float32 numbers"
    return None


def _call_every_layer(detector: Detector) -> None:
    with np.errstate(all="ignore"):
        detector.predict(np.full((1, 64, 3), 127, np.uint8), conf=1.0)  # a thin picture costs the least


class _Blank(np.random.Generator):
    """Gives zeros for new weights, which a file is about to replace; but no more than there is `room` for.

    Otherwise a few bytes of notes, with a long list of classes or a large size, could build a model of any size.
    """

    def __init__(self, room: int) -> None:
        super().__init__(np.random.PCG64(0))
        self.room = room

    def standard_normal(self, size: Any, *_: Any, **__: Any) -> np.ndarray:  # type: ignore[override]
        self.room -= math.prod(size)
        if self.room < 0:
            raise InputError("its notes describe a detector with more weights than the file holds")
        return np.zeros(size, np.float32)
