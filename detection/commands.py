"""What each `minidet` command does. Results go to standard output, and all else to standard error."""

import itertools
import json
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from tqdm import tqdm

import detection
from detection import report
from detection.backbones import make_backbone
from detection.backbones.vgg_files import import_vgg16
from detection.boxes import Boxes
from detection.data import Dataset, Problem, find_images, read_dataset, read_image, write_dataset
from detection.draw import draw_boxes
from detection.errors import InputError, OptionError
from detection.export import export_onnx
from detection.models import Detector
from detection.video import is_video, open_video


def train(**options: Any) -> int:
    detection.train(**options)
    return 0


def evaluate(checkpoint: str, data: str, split: str, device: str, as_json: bool) -> int:
    scores = detection.evaluate(detection.load(checkpoint, device), data, split)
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


def predict(
    checkpoint: str, sources: list[str], conf: float | None, out: str | None, device: str, as_json: bool
) -> int:
    detector, failures = detection.load(checkpoint, device), []
    folder = Path(out) if out else None if as_json else Path("runs/predict")
    if folder and folder.is_file():
        raise InputError(f"{folder} is a file, not a folder")

    def fail(error: object) -> None:
        failures.append(error)
        print(f"error: {error}", file=sys.stderr)

    for path in list(_photos(sources, folder, fail)):
        try:
            (_predict_video if is_video(path) else _predict_photo)(detector, path, conf, folder, as_json)
        except InputError as error:
            fail(error)
    return 1 if failures else 0


def _predict_photo(detector: Detector, path: str, conf: float | None, folder: Path | None, as_json: bool) -> None:
    image, _ = read_image(path)
    found = detector.predict(image, conf)
    line = _as_json(path, found, detector.classes) if as_json else _summary(path, found, detector.classes)
    if folder:
        copy = _unused_name(folder, Path(path).stem)
        draw_boxes(image, found, detector.classes).save(copy, quality=90)
        line += "" if as_json else f" -> {copy}"
    print(line, flush=True)


def _predict_video(detector: Detector, path: str, conf: float | None, folder: Path | None, as_json: bool) -> None:
    with open_video(path) as video:
        copy = folder and _unused_name(folder, Path(path).stem, ".mp4")
        hits: list[bool] = []
        with video.copy_to(copy) if copy else nullcontext():
            for seconds, image in tqdm(video, total=video.length, unit="frame", leave=False, disable=as_json or None):
                found = detector.predict(image, conf)
                if as_json:
                    print(_as_json(path, found, detector.classes, frame=len(hits), time=seconds), flush=True)
                if copy:
                    video.write(draw_boxes(image, found, detector.classes))
                hits.append(len(found) > 0)
    if not as_json:
        print(f"{path}: objects in {sum(hits)} of {len(hits)} frames -> {copy}", flush=True)


def _photos(sources: list[str], drawn: Path | None, fail: Callable[[str], None]) -> Iterator[str]:
    """Files as they are named, and the photos in each folder, but for copies that were drawn earlier."""
    for source in sources:
        if not Path(source).is_dir():
            yield source
            continue
        photos = find_images(source)
        if drawn and drawn.resolve() != Path(source).resolve():
            photos = [photo for photo in photos if photo.parent.resolve() != drawn.resolve()]
        if not photos:
            fail(f"{source}: no photos in this folder")
        yield from map(str, photos)


def _unused_name(folder: Path, stem: str, suffix: str = ".jpg") -> Path:
    """a.jpg, or else a_2.jpg, a_3.jpg, …: nothing is overwritten, not even if `folder` holds the originals."""
    folder.mkdir(parents=True, exist_ok=True)
    names = itertools.chain([stem + suffix], (f"{stem}_{number}{suffix}" for number in itertools.count(2)))
    return next(folder / name for name in names if not (folder / name).exists())


def _as_json(path: str, found: Boxes, classes: list[str], **when: float) -> str:
    boxes, labels = found.xyxy.tolist(), [classes[label] for label in found.labels]
    return json.dumps({"image": path, **when, "boxes": boxes, "labels": labels, "scores": found.scores.tolist()})


def _summary(path: str, found: Boxes, classes: list[str]) -> str:
    counts = Counter(classes[label] for label in found.labels)
    return f"{path}: " + (", ".join(f"{count} {name}" for name, count in counts.most_common()) or "nothing")


def check(data: str, out: str | None, as_json: bool) -> int:
    try:
        dataset = read_dataset(data)
    except InputError as error:
        if not as_json:
            raise
        dataset = Dataset([], [], [Problem(Path(data), str(error).removeprefix(f"{Path(data)}: "))])
    print(json.dumps(report.as_dict(dataset)) if as_json else report.as_text(dataset), flush=True)
    if dataset.root and dataset.records and (out or not as_json):
        sheet = _unused_name(report.sheet_folder(dataset.root, out), "labels")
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


def export(checkpoint: str, out: str) -> int:
    detector, path = detection.load(checkpoint), Path(out)
    if path.exists() and (path.suffix != ".onnx" or not path.is_file() or path.samefile(checkpoint)):
        raise InputError(f"{out} is not an earlier export, so it is left as it is: name a file that ends in .onnx")
    export_onnx(detector, path)
    print(f"Wrote {out}")
    return 0


def weights(name: str, source: str | None) -> int:
    if source and name != "vgg16":
        raise OptionError(f"--from converts files of vgg16, not of {name}")
    print(import_vgg16(Path(source)) if source else make_backbone(name).weights_file())
    return 0


COMMANDS: dict[str, Callable[..., int]] = {
    "train": train,
    "eval": evaluate,
    "predict": predict,
    "check": check,
    "convert": convert,
    "export": export,
    "weights": weights,
}
