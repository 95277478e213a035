"""A checkpoint is one HDF5 file with all that prediction needs: the weights, and notes that describe the detector."""

import math
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from detection.backbones import Neck
from detection.errors import InputError
from detection.models import MODELS, Detector, coco, model_named
from detection.registry import COCO
from detection.settings import SMALLEST_TILE
from detection.training.progress import quoted
from minigrad import Parameter, WeightsError, backend, pretrained, serializers

NOTES = {"model": str, "backbone": str, "classes": list, "size": int, "threshold": float, "nms_iou": float}


def describe(detector: Detector) -> dict[str, Any]:
    return {
        "model": detector.name,
        "backbone": detector.backbone_name,
        "classes": detector.classes,
        "size": int(detector.size),
        "threshold": float(detector.threshold),
        "nms_iou": float(detector.nms_iou),
        "overlapping": detector.overlapping,
        "tile": int(detector.tile),
    }


def save(path: str | Path, detector: Detector, state: Mapping[str, Any] | None = None, **extra: Any) -> None:
    """`state` holds arrays that are not weights, and `extra` goes into the notes."""
    preprocessing = {  # for other programs: all of ours take the same input
        "resize": "stretch" if detector.stretches else "longer side",
        "channels": "RGB from 0 to 1",
        "mean": pretrained.MEAN.tolist(),
        "deviation": pretrained.DEVIATION.tolist(),
    }
    notes = describe(detector) | {"single_class": detector.single_class, "preprocessing": preprocessing}
    if fault := _fault(detector):  # such a file would not open, and would take the place of one that does
        raise InputError(f"{path} was not written: {fault}")
    weights = {name: param.data for name, param in detector.named_params().items()}
    serializers.save_arrays(path, weights, notes | {"own_class": own_class(type(detector))} | extra, state)


def own_class(kind: type[Detector]) -> str | None:
    """The class's name if it is the user's, and None if it is one of ours."""
    return None if f"{kind.__module__}:{kind.__name__}" == MODELS.get(kind.name) else kind.__name__


def model_option(kind: type[Detector]) -> str:
    """What a command needs besides, to open a checkpoint of this class."""
    file = getattr(sys.modules.get(kind.__module__), "__file__", None) or "FILE.py"
    return f" --model {quoted(f'{file}:{kind.__name__}')}" if own_class(kind) else ""


def class_for(notes: dict[str, Any], model: str | type | None, path: str | Path) -> type[Detector]:
    """The class that a file's notes name. The user's own code is run only if they name it again, as `model`."""
    if model is None and (notes.get("own_class") or notes["model"] not in MODELS):
        hint = f"--model FILE.py:{name if str(name := notes.get('own_class') or '').isidentifier() else 'CLASS'}"
        kind = "a detector of your own" if notes.get("own_class") else f"the unknown model {notes['model']!r}"
        raise InputError(f"{path} has {kind}: to run its code, pass {hint}")
    if (named := model_named(model or notes["model"])).name != notes["model"]:
        raise InputError(f"{path} has model {notes['model']!r}, not {named.name!r}")
    return named


def is_coco(path: str | Path) -> bool:
    """A file of that name comes first. A folder does not, since many a dataset is called so."""
    return str(path) == COCO and not Path(path).is_file()


def load(path: str | Path, device: str = "cpu", model: str | type | None = None) -> Detector:
    """The detector in a checkpoint. One of your own needs its `model`: the class, or FILE.py:CLASS.

    "coco" names DETR with COCO's 80 classes, which is downloaded once. No other checkpoint needs the network.
    """
    with _naming(path):
        path = coco.weights_file() if (is_ours := is_coco(path)) else path
    notes = read_notes(path)
    kind = class_for(notes, model, path)
    with _naming(path):
        blank = Blank(room=Path(path).stat().st_size // 2)  # twice as many weights as the file can hold
        detector = kind(notes["classes"], notes["backbone"], notes["size"], pretrained=False, seed=blank)
    detector.to_device(device)
    load_into(detector, path, notes, try_out=not is_ours)
    detector.overlapping, detector.tile = notes.get("overlapping"), notes.get("tile", 0)
    return detector


def load_into(detector: Detector, path: str | Path, notes: dict[str, Any], try_out: bool = True) -> None:
    with _naming(path):
        serializers.load_weights(path, stored_params(detector, path))
        detector.threshold, detector.nms_iou = notes["threshold"], notes["nms_iou"]
        detector.single_class = bool(notes.get("single_class"))
        if fault := _fault(detector):
            raise InputError(fault)
        try:
            if try_out:  # a layer that learns its width has taken whatever width the file gave it
                call_every_layer(detector)
        except ValueError as error:
            raise InputError(f"its layers do not fit together: {error}") from error


def stored_params(detector: Detector, path: str | Path) -> dict[str, Parameter]:
    """The parameters under the names that they have in this file. In format 1, a neck's layers were the detector's."""
    params, neck = detector.named_params(), getattr(detector, "neck", None)
    if not isinstance(neck, Neck) or serializers.format_version(path) > 1:
        return params
    now, then = ("^neck/outputs/0", "blend") if len(neck.outputs) == 1 else ("^neck/outputs", "tower")
    return {re.sub(now, then, name).removeprefix("neck/"): param for name, param in params.items()}


def read_notes(path: str | Path) -> dict[str, Any]:
    """A checkpoint's notes. Those that describe the detector are sure to be there, and to make sense."""
    with _naming(path):
        notes = serializers.read_notes(path)
    if not notes.keys() >= NOTES.keys():
        raise InputError(f"{path} holds weights, but not a detector: a run's last.h5 and best.h5 do")
    for key, kind in (NOTES | {"overlapping": tuple}).items():
        if not _makes_sense(notes.get(key), kind):
            raise InputError(f"{path}: its notes give {repr(notes[key])[:60]} for {key}")
    if type(tile := notes.get("tile", 0)) is not int or (tile and tile < SMALLEST_TILE):
        raise InputError(f"{path}: its notes give {repr(tile)[:60]} for tile")
    return notes


def _makes_sense(value: Any, kind: type) -> bool:
    if kind is float:
        return isinstance(value, int | float) and 0 <= value <= 1
    if kind is list:
        return isinstance(value, list) and value != [] and all(isinstance(name, str) for name in value)
    if kind is tuple:  # pairs of class numbers, or none
        pairs = value if isinstance(value, list) else [] if value is None else [value]
        return all(isinstance(pair, list) and list(map(type, pair)) == [int, int] for pair in pairs)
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


def call_every_layer(detector: Detector) -> None:
    with np.errstate(all="ignore"):
        detector.predict(np.full((1, 64, 3), 127, np.uint8), conf=1.0)  # a thin picture costs the least


class Blank(np.random.Generator):
    """Gives zeros for new weights, which a file is about to replace; but no more than there is `room` for.

    Otherwise a few bytes of notes, with a long list of classes or a large size, could build a model of any size.
    """

    def __init__(self, room: float) -> None:
        super().__init__(np.random.PCG64(0))
        self.room = room

    def standard_normal(self, size: Any, *_: Any, **__: Any) -> np.ndarray:
        self.room -= math.prod(size)
        if self.room < 0:
            raise InputError("its notes describe a detector with more weights than the file holds")
        return np.zeros(size, np.float32)
