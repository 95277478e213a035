"""Object detectors that run on minigrad.

detector = detection.train("photos/", minutes=5)
detector = detection.load("runs/train/best.h5")
found = detector.predict("photo.jpg")
"""

import importlib
from typing import TYPE_CHECKING, Any

from detection.errors import InputError

if TYPE_CHECKING:
    from detection.boxes import Boxes
    from detection.training.checkpoint import load
    from detection.training.loop import train
    from detection.training.validation import evaluate

__all__ = ["Boxes", "InputError", "evaluate", "load", "train"]
_HOMES = {"Boxes": "boxes", "load": "training.checkpoint", "train": "training.loop", "evaluate": "training.validation"}


def __getattr__(name: str) -> Any:
    """Each name is imported when first used, so that `minidet --help` does not wait for NumPy."""
    if name not in _HOMES:
        raise AttributeError(f"module 'detection' has no attribute {name!r}")
    return getattr(importlib.import_module(f"detection.{_HOMES[name]}"), name)
