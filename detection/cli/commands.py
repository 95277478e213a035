"""What each `minidet` command does. Results go to standard output, and all else to standard error."""

import json
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tqdm import tqdm

import detection
from detection import report
from detection.backbones import make_backbone
from detection.backbones.vgg_files import import_vgg16
from detection.cli.predict import predict, unused_name
from detection.data import Dataset, Problem, read_dataset, write_dataset
from detection.errors import InputError, OptionError
from detection.export import export_onnx
from detection.models import Detector, coco
from detection.registry import COCO_WEIGHTS


def train(**options: Any) -> int:
    detection.train(**options)
    return 0


def evaluate(detector: Detector, data: str, split: str, as_json: bool) -> int:
    scores = detection.evaluate(detector, data, split)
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


def check(data: str, out: str | None, as_json: bool) -> int:
    try:
        dataset = read_dataset(data)
    except InputError as error:
        if not as_json:
            raise
        dataset = Dataset([], [], [Problem(Path(data), str(error).removeprefix(f"{Path(data)}: "))])
    print(json.dumps(report.as_dict(dataset)) if as_json else report.as_text(dataset), flush=True)
    if dataset.root and dataset.records and (out or not as_json):
        sheet = unused_name(report.sheet_folder(dataset.root, out), "labels")
        report.labels_sheet(dataset).save(sheet, quality=90)
        print(f"See the labels drawn in {sheet}", file=sys.stderr)
    return 1 if dataset.problems else 0


def convert(data: str, to: str, out: str) -> int:
    dataset = read_dataset(data)
    for problem in dataset.problems:
        print(problem, file=sys.stderr)
    for problem in write_dataset(dataset, to, out):
        print(problem, file=sys.stderr)
    print(f"Wrote {len(dataset.records)} photos and their labels to {out}")
    return 0


def export(detector: Detector, out: str) -> int:
    export_onnx(detector, out)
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


def run(command: str, **options: Any) -> int:
    tqdm.set_lock(threading.RLock())  # its own is for many processes, and is reported as leaked after a SIGTERM
    if "checkpoint" in options:
        options["detector"] = detection.load(options.pop("checkpoint"), options.pop("device"), options.pop("model"))
    return COMMANDS[command](**options)


COMMANDS: dict[str, Callable[..., int]] = {
    "train": train, "eval": evaluate, "predict": predict, "check": check,
    "convert": convert, "export": export, "weights": weights,
}  # fmt: skip
