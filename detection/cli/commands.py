"""What each `minidet` command does. Results go to standard output, and all else to standard error."""

import json
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

from PIL import Image
from tqdm import tqdm

import detection
from detection import report
from detection.backbones import make_backbone
from detection.backbones.vgg_files import import_vgg16
from detection.cli.info import info
from detection.cli.outputs import unused_name
from detection.cli.predict import label, predict
from detection.data import Dataset, Problem, read_dataset, write_dataset
from detection.errors import InputError, OptionError
from detection.export import Exported, is_onnx
from detection.inference.predictor import tuned
from detection.models import Detector, coco
from detection.registry import COCO_WEIGHTS


def train(**options: Any) -> int:
    detection.train(**options)
    return 0


def evaluate(detector: Detector, data: list[str], split: str, tile: int | None, as_json: bool) -> int:
    scores = detection.evaluate(tuned(detector, tile=tile), data, split)
    if as_json:
        print(json.dumps(scores.as_dict()))
        return 0
    columns = {"ap50": "AP50", "ap": "AP", "voc_ap_11": "VOC 11", "voc_ap_all": "VOC all"}
    columns |= {"precision": "precision", "recall": "recall"}
    print("".join(f"{title:>10}" for title in ("objects", *columns.values())) + "  class")
    rows = [(name, row.objects, row) for name, row in scores.per_class.items() if row.objects]
    for name, objects, row in [*rows, ("(all)", sum(objects for _, objects, _ in rows), scores)]:
        print(f"{objects:10}" + "".join(f"{getattr(row, key):10.3f}" for key in columns) + f"  {name}")
    print(f"Precision and recall are at a confidence of {scores.threshold:.3f}, which has the best F1: {scores.f1:.3f}")
    return 0


def check(data: list[str], model: list[str] | None, device: str, out: str | None, as_json: bool) -> int:
    """`model` is a checkpoint, and after it the code of a detector of the user's own."""
    from detection import suspects  # SciPy is slow to import, and the other commands do without it

    if model and len(model) > 2:
        raise OptionError("--model names one checkpoint; a second --model may name its code, as FILE.py:CLASS")
    detector = open_detector("check", model[0], device, *model[1:]) if model else None
    dataset = read_for_json(data) if as_json else read_dataset(data)
    folder = report.sheet_folder(dataset.roots, out) if dataset.records and (out or not as_json) else None
    if not as_json:
        print(report.as_text(dataset), flush=True)
    doubts = suspects.find_suspects(detector, dataset) if detector and dataset.records else []
    if as_json:
        print(json.dumps(report.as_dict(dataset) | ({"suspects": [s.as_dict() for s in doubts]} if model else {})))
    elif model:
        print(f"\n{suspects.as_text(doubts)}", flush=True)
    if folder:
        save_sheet(report.labels_sheet(dataset), folder, "labels")
    if folder and doubts:
        save_sheet(suspects.suspects_sheet(doubts), folder, "suspects")
    return 1 if dataset.problems else 0


def read_for_json(data: list[str]) -> Dataset:
    """A folder that cannot be read at all is a problem like any other, so that there is always JSON to parse."""
    try:
        return read_dataset(data)
    except InputError as error:
        folder = next((Path(each) for each in data if str(error).startswith(f"{Path(each)}: ")), Path(data[0]))
        return Dataset([], [], [Problem(folder, str(error).removeprefix(f"{folder}: "))])


def save_sheet(sheet: Image.Image, folder: Path, name: str) -> None:
    sheet.save(path := unused_name(folder, name), quality=90)
    print(f"See the {name} drawn in {path}", file=sys.stderr)


def convert(data: list[str], to: str, out: str) -> int:
    dataset = read_dataset(data)
    for problem in dataset.problems:
        print(problem, file=sys.stderr)
    for problem in write_dataset(dataset, to, out):
        print(problem, file=sys.stderr)
    print(f"Wrote {len(dataset.records)} photos and their labels to {out}")
    return 0


def export(detector: Detector, out: str) -> int:
    detector.export(out)
    print(f"Wrote {out}")
    return 0


def weights(name: str, source: str | None) -> int:
    if source and name != "vgg16":
        raise OptionError(f"--from converts files of vgg16, not of {name}")
    if name == COCO_WEIGHTS:
        print(coco.weights_file())
        return 0
    if not (backbone := make_backbone(name)).is_pretrained:
        raise OptionError(f"{name} has no pretrained weights")
    print(import_vgg16(Path(source)) if source else backbone.weights_file())
    return 0


def open_detector(command: str, checkpoint: str, device: str, model: str | None = None) -> Detector:
    if not is_onnx(checkpoint):
        return detection.load(checkpoint, device, model)
    if command not in ("predict", "label") or device == "gpu":
        raise OptionError(f"{checkpoint}: predict and label run it, on the CPU. For all else, name its .h5 checkpoint")
    return Exported(checkpoint)


def run(command: str, **options: Any) -> int:
    tqdm.set_lock(threading.RLock())  # its own is for many processes, and is reported as leaked after a SIGTERM
    if (checkpoint := options.pop("checkpoint", None)) is not None:
        options["detector"] = open_detector(command, checkpoint, options.pop("device"), options.pop("model"))
        options |= {"checkpoint": checkpoint} if command == "label" else {}  # its labels say who made them
    return COMMANDS[command](**options)


COMMANDS: dict[str, Callable[..., int]] = {
    "train": train, "eval": evaluate, "predict": predict, "label": label, "check": check,
    "convert": convert, "info": info, "export": export, "weights": weights,
}  # fmt: skip
