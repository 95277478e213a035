"""`minidet predict`: photos, folders and videos, to lines of text and drawn copies."""

import itertools
import json
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from pathlib import Path

from tqdm import tqdm

from detection.boxes import Boxes
from detection.data import find_images, read_image
from detection.draw import draw_boxes
from detection.errors import InputError
from detection.inference.video import is_video, open_video
from detection.models import Detector


def predict(detector: Detector, sources: list[str], conf: float | None, out: str | None, as_json: bool) -> int:
    failures = []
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
        copy = unused_name(folder, Path(path).stem)
        draw_boxes(image, found, detector.classes).save(copy, quality=90)
        line += "" if as_json else f" -> {copy}"
    print(line, flush=True)


def _predict_video(detector: Detector, path: str, conf: float | None, folder: Path | None, as_json: bool) -> None:
    with open_video(path) as video:
        copy = folder and unused_name(folder, Path(path).stem, ".mp4")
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


def unused_name(folder: Path, stem: str, suffix: str = ".jpg") -> Path:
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
