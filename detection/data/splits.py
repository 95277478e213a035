"""Which photos train, validate and test: as the dataset gives them, or else by a hash of each name."""

import hashlib
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from detection.data.files import UNREADABLE, fold, read_lines, reporting
from detection.data.formats.yolo import is_label_file
from detection.data.images import is_image
from detection.data.layout import Folder, split_of_file, split_of_folder, written_path
from detection.data.names import YAML_SUFFIXES, read_yaml
from detection.data.records import SPLIT_SPELLINGS, SPLITS, Entry, Kind, Problem, Record

SEED = 0
VALIDATION_SHARE = 0.2
HELD_OUT = ("val", "test")
PRECEDENCE = ("val", "test", "train", "trainval", "")  # which split keeps a photo that several claim
PRESENCE_MARK = re.compile(r"\s+(-1|0|1)$")  # ends each row of a list for one class, such as `car_train.txt`
COPY_MARK = re.compile(r"\.rf\..*")  # Roboflow names its altered copies of `a.jpg` `a_jpg.rf.HASH.jpg`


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
            message = f"is listed in train and in {entry.split}; not trained on"
            problems.append(Problem(entry.image, message, Kind.SPLIT))


def sources_in_yaml(folder: Folder, problems: list[Problem]) -> list[tuple[str, Path]]:
    """The folders, lists and photos that `data.yaml` names, each with its split."""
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
    """The labelled photos in a folder or a list, or the photo itself."""
    if source.is_dir():
        return [photo for photo in labelled.photos if photo.is_relative_to(source)]
    if is_image(source):
        return [source]
    photos = []
    with reporting(source, problems):
        for row, line in {row: line for line, row in read_lines(source).items()}.items():  # a repeated row counts once
            path = written_path(row)
            name = path.name if labelled.has_photo(path.name) else PRESENCE_MARK.sub("", path.name)
            with reporting(source, problems, Kind.SPLIT, f"line {line}, among the labelled photos"):
                photos.append(labelled.find_photo(name, near=source.parent / split_of_file(source) / path.parent))
    return photos


def settle_splits(records: list[Record], root: Path, problems: list[Problem]) -> list[Record]:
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
    if not any(record.split == "val" for record in records):
        tested = {record.digest for record in records if record.split == "test"}
        hold_out([record for record in records if record.digest not in tested], root)
    return without_leaks(records, problems)


def hold_out(records: list[Record], root: Path) -> None:
    """Move about a fifth to validation. A photo's side depends on its name alone, so adding photos moves no other."""
    hashes = [hash_of(group) for group in groups_of([record.image for record in records], root)]
    if len(set(hashes)) == 1:  # all are copies of one photo, so they have to part
        hashes = [hash_of(record.image.name) for record in records]
    if len(ranked := sorted(set(hashes))) > 1:
        limit = min(max(VALIDATION_SHARE, ranked[1]), ranked[-1])  # neither side may be empty
        for record, value in zip(records, hashes):
            record.split = "val" if value < limit else "train"


def groups_of(photos: list[Path], root: Path) -> Iterator[str]:
    """The name that decides each photo's side: its stem, its original's if it has copies, its path if namesakes."""
    stems = Counter(fold(photo.stem) for photo in photos)
    originals = Counter(COPY_MARK.sub("", stem) for stem in stems)
    for photo in photos:
        stem = fold(photo.stem)
        if originals[original := COPY_MARK.sub("", stem)] > 1:
            yield original
        else:
            yield stem if stems[stem] == 1 else photo.relative_to(root).with_suffix("").as_posix()


def hash_of(name: str) -> float:
    """A number from 0 to 1 that looks random, and is the same on every machine."""
    digest = hashlib.sha256(f"{SEED}:{fold(name)}".encode(errors="replace")).digest()
    return int.from_bytes(digest[:4], "big") / 2**32


def without_leaks(records: list[Record], problems: list[Problem]) -> list[Record]:
    """Leave out the training photos that are also held out, since they would flatter the score."""
    held_out = {record.digest: record for record in records if record.split in HELD_OUT}
    copies = {COPY_MARK.sub("", each.image.name): each for each in held_out.values() if ".rf." in each.image.name}
    kept = []
    for record in records:
        if record.split == "train" and (twin := held_out.get(record.digest)):
            message = f"is in train, but is the same picture as {twin.image} in {twin.split}"
            problems.append(Problem(record.image, message, Kind.SPLIT))
            continue
        if record.split == "train" and (twin := copies.get(COPY_MARK.sub("", record.image.name))):
            message = f"is in train, but by its name is a copy of the same photo as {twin.image} in {twin.split}"
            problems.append(Problem(record.image, message, Kind.SPLIT))  # it stays: two photos may have had one name
        kept.append(record)
    # Training and scoring on the very same photos is a common first trial. It is reported, and allowed.
    return kept if any(record.split == "train" for record in kept) else records
