"""Which photos train, validate and test: as the dataset gives them, or else by a hash of each name."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from detection.data.files import UNREADABLE, cannot_read, fold, read_lines
from detection.data.layout import Folder, split_of_file, split_of_folder, written_path
from detection.data.names import YAML_SUFFIXES, read_yaml
from detection.data.records import SPLIT_SPELLINGS, SPLITS, Entry, Kind, Problem, Record
from detection.data.yolo import is_label_file

SEED = 0
VALIDATION_SHARE = 0.2
HELD_OUT = ("val", "test")
PRECEDENCE = ("val", "test", "train", "trainval", "")  # which split keeps a photo that several claim
PRESENCE_MARK = re.compile(r"\s+(-1|0|1)$")  # ends each row of a list for one class, such as `car_train.txt`


def read_given_splits(folder: Folder, entries: list[Entry], problems: list[Problem]) -> None:
    """Set each entry's split from `data.yaml` or the lists, or else from its folder. It is "" if none is given."""
    labelled = Folder(folder.root, [entry.image for entry in entries])
    claims: dict[Path, set[str]] = defaultdict(set)
    for split, source in sources_in_yaml(folder, problems) or split_lists(folder):
        for photo in photos_in(source, labelled, problems):
            claims[photo].add(split)
    training = [splits for splits in claims.values() if "train" in splits]
    if training and all("val" in splits for splits in training):
        problems.append(Problem(folder.root, "train and val name the same photos; a fifth is held out", Kind.SPLIT))
        claims = {photo: {"train"} if "val" in splits else splits for photo, splits in claims.items()}
    covered = set().union(*claims.values())
    for entry in entries:
        by_folder = entry.split or folder.split_of(entry.image) or folder.split_of(entry.file)
        # A photo in `train/` that the training list omits was omitted on purpose.
        splits = claims.get(entry.image) or {by_folder} - covered
        entry.split = min(splits, key=PRECEDENCE.index, default="")
        if "train" in splits and entry.split != "train":
            problems.append(
                Problem(entry.image, f"is listed in train and in {entry.split}; not trained on", Kind.SPLIT)
            )


def sources_in_yaml(folder: Folder, problems: list[Problem]) -> list[tuple[str, Path]]:
    """The folders and lists that `data.yaml` names, each with its split."""
    sources = []
    expendable = {"test", *map(folder.split_of, folder.photos)}  # exports name a `test` whether or not they have one
    for file in folder.with_suffix(*YAML_SUFFIXES):
        with suppress(*UNREADABLE):  # reported where its class names are wanted
            for split, text in dict.fromkeys(paths_in(read_yaml(file))):
                if source := folder.locate(text, file.parent):
                    sources.append((split, source))
                elif split not in expendable and written_path(text).parts:
                    problems.append(Problem(file, f"`{split}` names {text[-200:]}, which is not here", Kind.SPLIT))
    return sources


def paths_in(settings: dict[str, Any]) -> Iterator[tuple[str, str]]:
    for key, value in settings.items():
        if "names" in settings and (split := SPLIT_SPELLINGS.get(key, key)) in SPLITS:
            texts = value if isinstance(value, list) else [value]
            yield from ((split, text) for text in texts if isinstance(text, str))


def split_lists(folder: Folder) -> list[tuple[str, Path]]:
    """The files such as `train.txt` or `car_val.txt`, each with its split."""
    lists = [file for file in folder.with_suffix(".txt") if split_of_file(file) and not is_label_file(file, folder)]
    lists = [file for file in lists if fold(file.parent.name) == "main"] or lists  # VOC has lists for other tasks too
    lists = [file for file in lists if split_of_folder(file.stem)] or lists  # those for one class only repeat these
    return [(split_of_file(file), file) for file in lists]


def photos_in(source: Path, labelled: Folder, problems: list[Problem]) -> list[Path]:
    """The labelled photos in a folder or a list."""
    if source.is_dir():
        return [photo for photo in labelled.photos if photo.is_relative_to(source)]
    try:
        rows = read_lines(source)
    except UNREADABLE as error:
        problems.append(Problem(source, cannot_read(error)))
        return []
    photos = []
    for row, line in {row: line for line, row in rows.items()}.items():  # a repeated row counts once
        path = written_path(row)
        name = path.name if labelled.has_photo(path.name) else PRESENCE_MARK.sub("", path.name)
        try:
            photos.append(labelled.find_photo(name, near=source.parent / split_of_file(source) / path.parent))
        except ValueError as error:
            problems.append(Problem(source, f"line {line}: among the labelled photos, {error}", Kind.SPLIT))
    return photos


def settle_splits(records: list[Record], problems: list[Problem]) -> list[Record]:
    """The records, each in train, val or test, with no picture that is both trained on and scored."""
    given = {record.split for record in records}
    if given & {"train", "trainval"}:
        message = "is in none of the given splits; left out"
        problems += [Problem(record.image, message, Kind.SPLIT) for record in records if not record.split]
        records = [record for record in records if record.split]
    for record in records:
        if record.split == "trainval" and "train" in given:  # what the training list leaves of it
            record.split = "val"
        elif record.split not in HELD_OUT:
            record.split = "train"
    if len(records) > 1 and all(record.split == "train" for record in records):
        hold_out(records)
    return without_leaks(records, problems)


def hold_out(records: list[Record]) -> None:
    """Move about a fifth to validation. Each photo's lot depends on its name alone, so adding photos moves no other."""
    by_lot = sorted(records, key=lot)
    count = sum(lot(record) < VALIDATION_SHARE for record in records)
    for record in by_lot[: min(max(count, 1), len(records) - 1)]:  # but neither side may be empty
        record.split = "val"


def lot(record: Record) -> float:
    """A number from 0 to 1 that looks random, and is the same on every machine."""
    digest = hashlib.sha256(f"{SEED}:{fold(record.image.stem)}".encode(errors="replace")).digest()
    return int.from_bytes(digest[:4], "big") / 2**32


def without_leaks(records: list[Record], problems: list[Problem]) -> list[Record]:
    """Leave out the training photos that are also held out, since they would flatter the score."""
    held_out = {record.digest: record for record in records if record.split in HELD_OUT}
    kept = []
    for record in records:
        if record.split == "train" and (twin := held_out.get(record.digest)):
            message = f"is in train, but is the same picture as {twin.image} in {twin.split}"
            problems.append(Problem(record.image, message, Kind.SPLIT))
        else:
            kept.append(record)
    # Training and scoring on the very same photos is a common first trial. It is reported, and allowed.
    return kept if any(record.split == "train" for record in kept) else records
