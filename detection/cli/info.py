"""`minidet info`: what a checkpoint says of itself. No detector is built, so one of your own needs no `--model`."""

import json
import math
from contextlib import suppress
from typing import Any

from detection.export import Exported, is_onnx
from detection.models import coco
from detection.training import checkpoint
from minigrad import WeightsError, serializers

KEYS = {  # in the JSON, and in the text
    "model": "Model", "backbone": "Backbone", "classes": "Classes", "size": "Size", "tile": "Tile",
    "threshold": "Threshold", "epochs": "Epochs", "ap50": "AP50", "ap": "AP",
}  # fmt: skip


def info(path: str, as_json: bool) -> int:
    if is_onnx(path):
        notes = Exported(path).notes
    else:
        notes = checkpoint.read_notes(coco.weights_file() if checkpoint.is_coco(path) else path)
    notes = {"tile": 0, "epochs": notes.get("epoch")} | last_scores(path, notes) | notes
    if as_json:
        print(json.dumps({key: notes.get(key) for key in KEYS}))
        return 0
    for key, title in KEYS.items():
        print(f"{title:<11}{as_text(notes.get(key))}")
    return 0


def last_scores(path: str, notes: dict[str, Any]) -> dict[str, float]:
    """best.h5 notes its scores. last.h5 has the run's table, whose last row is its own, and may not be scored."""
    with suppress(LookupError, TypeError, WeightsError):
        row = dict(zip(notes["training"]["columns"], serializers.read_state(path)["results"][-1].tolist()))
        if row["step"] == notes["step"] and not math.isnan(row["ap50"]):
            return {"ap50": row["ap50"], "ap": row["ap"]}
    return {}


def as_text(value: Any) -> str:
    if isinstance(value, list):
        return f"{len(value)}: {', '.join(map(str, value))}"
    return "not recorded" if value is None else f"{value:.3f}" if isinstance(value, float) else str(value)
