"""`minidet predict` and `minidet label`. A source that cannot be read is named, and the others are still done."""

import itertools
import json
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

from tqdm import tqdm

from detection.cli.outputs import open_table, save_crops, unused_name
from detection.data import Dataset, Record, check_destination, write_predictions
from detection.data.loader import prefetch
from detection.errors import InputError
from detection.inference.camera import is_camera
from detection.inference.frames import Frame, photo_frame
from detection.inference.predictor import labels_named
from detection.inference.sources import CROPS, files_in, is_moving, open_moving, tally
from detection.models import Detector
from detection.results import CORNERS, Detections

DEFAULT_OUT = "runs/predict"


def predict(
    detector: Detector, sources: list[str], out: str | None, as_json: bool, csv: str | None, crops: bool, **options: Any
) -> int:
    find, folder, reader = finder(detector, **options), Path(out or DEFAULT_OUT), Reader()
    if folder.is_file() and (out or crops or not as_json):
        raise InputError(f"{folder} is a file, not a folder")
    paths = reader.paths(sources, drawn=folder, by_number=options["track"])  # before a new copy lands in a source
    job = Job(find, folder if out or not as_json else None, as_json, options["track"])
    if crops:
        job.writers.append(partial(save_crops, folder=folder / CROPS))
    with ExitStack() as files:
        if csv and paths:
            columns = ["image", *["frame", "time"] * any(map(is_moving, paths)), *["id"] * job.track, "name", "score"]
            is_ascii = all(map(str.isascii, paths + detector.classes))
            job.writers.append(files.enter_context(open_table(Path(csv), [*columns, *CORNERS], is_ascii)))
        for are_moving, alike in itertools.groupby(paths, is_moving):
            if not are_moving:
                job.photos(reader.photos(alike))
                continue
            for path in alike:
                with reader.reporting():
                    job.video(path)
    return reader.status


def label(detector: Detector, checkpoint: str, sources: list[str], to: str, out: str, **options: Any) -> int:
    find, reader = finder(detector, **options), Reader()
    check_destination(Path(out), [Path(source) for source in sources if Path(source).is_dir()])
    paths = list({Path(path).resolve(): path for path in reader.paths(sources, videos=False)}.values())  # each once
    kept = sorted(set(labels_named(class_names(options["classes"], detector) or detector.classes, detector.classes)))
    records, counts = [], Counter[str]()
    for found in find(reader.photos(tqdm(paths, unit="photo", leave=False, disable=None))):
        boxes = found.replace(labels=[kept.index(number) for number in found.labels])
        records.append(Record(Path(found.source), found.size, boxes))
        counts.update(found.names)
    if not records:
        raise InputError("there is no photo to label")
    advice = write_predictions(Dataset([detector.classes[number] for number in kept], records), to, out, checkpoint)
    print(f"Wrote {len(records)} model-labelled photos to {out}, with {tally(counts)}. Correct them before you train.")
    if empty := sum(not record.boxes for record in records):
        print(f"Nothing was found in {empty} of them, so they count as background. A lower --conf finds more.")
    print(advice)
    return reader.status


def finder(detector: Detector, classes: str | None, **options: Any) -> Callable[[Any], Iterator[Any]]:
    """`predict_each` with the command's options."""
    options["classes"] = class_names(classes, detector)
    detector.predict_each([], **options)  # refuses a bad option before any file is written
    return partial(detector.predict_each, **options)


def class_names(text: str | None, detector: Detector) -> list[str] | None:
    """A,B as a list. One name may have a comma of its own."""
    return None if text is None else [text] if text in detector.classes else text.split(",")


class Reader:
    """Reads the sources, and names those that it cannot."""

    status = 0

    @contextmanager
    def reporting(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            self.status = 1
            tqdm.write(f"error: {error}", file=sys.stderr)

    def paths(self, sources: list[str], **options: Any) -> list[str]:
        paths = []
        for source in sources:
            with self.reporting():
                paths += files_in(Path(source), **options) if Path(source).is_dir() else [source]
        return paths

    def photos(self, paths: Iterable[str]) -> Iterator[Frame]:
        """The next few are decoded meanwhile."""

        def read(path: str) -> Frame | InputError:
            if is_moving(path):
                return InputError(f"{path}: only photos can be labelled; save some of its frames as photos")
            try:
                return photo_frame(path)
            except InputError as error:
                return error

        for frame in prefetch(read, paths):
            with self.reporting():
                if isinstance(frame, InputError):
                    raise frame
                yield frame


class Job:
    """What one call of `predict` does with each result."""

    def __init__(self, find: Callable[[Any], Iterator[Any]], folder: Path | None, as_json: bool, track: bool) -> None:
        self.find, self.folder, self.as_json, self.track = find, folder, as_json, track
        self.writers: list[Callable[[Detections], None]] = [print_json] if as_json else []

    def photos(self, frames: Iterable[Frame]) -> None:
        with self.counting("the photos") as record:
            for found in self.find(frames):
                record(found)
                if copy := self.folder and unused_name(self.folder, Path(found.source).stem):
                    found.save(copy)
                if not self.as_json:
                    print(f"{found.source}: {tally(found.counts())} -> {copy}", flush=True)

    def video(self, path: str) -> None:
        """A video may end early with Ctrl-C, as a camera always does. What was done until then is reported."""
        with open_moving(path) as video, self.counting(video.name) as record:
            from detection.inference.mp4 import write_copy  # only now is PyAV known to be there

            copy, seen = self.folder and unused_name(self.folder, Path(video.name).stem, ".mp4"), Counter[bool]()
            try:
                with write_copy(video, copy) if copy else nullcontext() as write:
                    for found in self.watched(self.find(video), video.stream.frames, is_camera(path)):
                        record(found)
                        if write:
                            write(found.draw(), found.time)
                        seen[len(found) > 0] += 1
            finally:
                if seen and not self.as_json:
                    print(f"{video.name}: objects in {seen[True]} of {seen.total()} frames -> {copy}", flush=True)

    def watched(self, results: Iterator[Any], total: int, is_live: bool) -> Iterator[Any]:
        """With a progress bar for a file; for a camera, with a line whenever what it shows has changed."""
        if self.as_json or not is_live:
            yield from tqdm(results, total=total or None, unit="frame", leave=False, disable=self.as_json or None)
            return
        print("Watching the camera; Ctrl-C ends it", file=sys.stderr)
        before = None
        for found in results:
            if found.counts() != before:
                print(f"{found.time:.1f} s: {tally(found.counts())}", flush=True)
            before = found.counts()
            yield found

    @contextmanager
    def counting(self, name: str) -> Iterator[Callable[[Detections], None]]:
        """Gives the function that records a result. At the end, each tracked object counts for its likeliest class."""
        votes: dict[int, Counter[str]] = defaultdict(Counter)
        results = itertools.count()

        def record(found: Detections) -> None:
            next(results)
            for write in self.writers:
                write(found)
            if found.ids is not None:
                for number, its_class in zip(found.ids.tolist(), found.names):
                    votes[number][its_class] += 1

        try:
            yield record
        finally:
            if self.track and next(results):
                counts = Counter(names.most_common(1)[0][0] for names in votes.values())
                line = f"{name}: {len(votes)} distinct object{'s' * (len(votes) != 1)}: {tally(counts)}"
                print(line, file=sys.stderr if self.as_json else sys.stdout, flush=True)


def print_json(found: Detections) -> None:
    line: dict[str, Any] = {"image": found.source, "width": found.size[0], "height": found.size[1]}
    line |= {} if found.frame is None else {"frame": found.frame, "time": found.time}
    line |= {"boxes": found.xyxy.tolist(), "labels": found.names, "scores": found.scores.tolist()}
    line |= {} if found.ids is None else {"ids": found.ids.tolist()}
    print(json.dumps(line), flush=True)
