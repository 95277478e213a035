"""`minidet predict`: photos, folders and videos, to lines of text and drawn copies."""

import itertools
import json
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from importlib.util import find_spec
from pathlib import Path

from tqdm import tqdm

from detection.boxes import Boxes
from detection.data.files import list_files
from detection.data.images import is_image, read_image
from detection.draw import draw_boxes
from detection.errors import InputError
from detection.inference.video import is_video, open_video
from detection.models import Detector


def predict(detector: Detector, sources: list[str], conf: float | None, out: str | None, as_json: bool) -> int:
    """A source that cannot be read is named and makes the status 1, and the others are still done."""
    folder = Path(out) if out else None if as_json else Path("runs/predict")
    if folder and folder.is_file():
        raise InputError(f"{folder} is a file, not a folder")
    paths: list[str] = []
    failures: list[InputError] = []
    for source in sources:  # all are listed before the first copy is drawn, which could land in one of them
        with _reporting(failures):
            paths += _files_in(Path(source), folder) if Path(source).is_dir() else [source]
    for path in paths:
        with _reporting(failures):
            (_predict_video if is_video(path) else _predict_photo)(detector, path, conf, folder, as_json)
    return 1 if failures else 0


@contextmanager
def _reporting(failures: list[InputError]) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        failures.append(error)
        print(f"error: {error}", file=sys.stderr)


def _predict_photo(detector: Detector, path: str, conf: float | None, folder: Path | None, as_json: bool) -> None:
    image, _ = read_image(path)
    found = detector.predict(image, conf)
    names = [detector.classes[label] for label in found.labels]
    line = _as_json(path, found, detector.classes) if as_json else f"{path}: {_tally(names)}"
    if folder:
        copy = unused_name(folder, Path(path).stem)
        draw_boxes(image, found, detector.classes).save(copy, quality=90)
        line += "" if as_json else f" -> {copy}"
    print(line, flush=True)


def _predict_video(detector: Detector, path: str, conf: float | None, folder: Path | None, as_json: bool) -> None:
    with open_video(path) as video:
        from detection.inference.mp4 import write_copy  # only now is PyAV known to be there

        copy = folder and unused_name(folder, Path(path).stem, ".mp4")
        counts: list[int] = []
        with write_copy(video, copy) if copy else nullcontext() as write:
            frames = tqdm(video, total=video.stream.frames or None, unit="frame", leave=False, disable=as_json or None)
            for seconds, image in frames:
                found = detector.predict(image, conf)
                if as_json:
                    print(_as_json(path, found, detector.classes, frame=len(counts), time=seconds), flush=True)
                if write:
                    write(draw_boxes(image, found, detector.classes))
                counts.append(len(found))
    if video.losses:
        print(f"warning: {path}: {'; '.join(video.losses)}", file=sys.stderr)
    if not as_json:
        print(f"{path}: objects in {sum(map(bool, counts))} of {len(counts)} frames -> {copy}", flush=True)


def _files_in(folder: Path, drawn: Path | None) -> list[str]:
    """The photos and videos in a folder, but for copies that were drawn earlier. One line counts the other files."""
    files = list_files(folder)
    if drawn and drawn.resolve() != folder.resolve():
        files = [file for file in files if file.parent.resolve() != drawn.resolve()]
    has_pyav = find_spec("av") is not None
    others = {file for file in files if not (is_image(file) or has_pyav and is_video(file))}
    if others:
        kinds = _tally(file.suffix.lower() or "with no suffix" for file in sorted(others))
        advice = '. For videos, run pip install ".[video]" in the checkout' if any(map(is_video, others)) else ""
        print(f"{folder}: skipped {len(others)} of {len(files)} files: {kinds}{advice}", file=sys.stderr)
    if len(others) == len(files):
        raise InputError(f"{folder}: no photos or videos to read in this folder")
    return [str(file) for file in files if file not in others]


def unused_name(folder: Path, stem: str, suffix: str = ".jpg") -> Path:
    """a.jpg, or else a_2.jpg, a_3.jpg, …: nothing is overwritten, not even if `folder` holds the originals."""
    folder.mkdir(parents=True, exist_ok=True)
    names = itertools.chain([stem + suffix], (f"{stem}_{number}{suffix}" for number in itertools.count(2)))
    return next(folder / name for name in names if not (folder / name).exists())


def _as_json(path: str, found: Boxes, classes: list[str], **when: float) -> str:
    boxes, labels = found.xyxy.tolist(), [classes[label] for label in found.labels]
    return json.dumps({"image": path, **when, "boxes": boxes, "labels": labels, "scores": found.scores.tolist()})


def _tally(names: Iterable[str]) -> str:
    """Such as "3 car, 1 bus"."""
    return ", ".join(f"{count} {name}" for name, count in Counter(names).most_common()) or "nothing"
