"""Several datasets as one. Each was read and split on its own, so adding a folder moves no photo of an earlier one."""

import re
from collections import defaultdict
from collections.abc import Callable
from copy import replace
from functools import cache
from pathlib import Path

import numpy as np

from detection.boxes import Boxes
from detection.data.files import fold
from detection.data.images import read_image
from detection.data.layout import UPLOAD_PREFIX, split_of_folder
from detection.data.records import Dataset, Kind, Problem, Record
from detection.data.splits import HELD_OUT

RESAVED = 6  # grey levels; saving a photo anew changes the mean of a patch by less
RENAMED = re.compile(r"_\d$")  # as `convert` and `label` name a second `a.jpg`


def join(parts: list[Dataset]) -> Dataset:
    """The photos of all the parts, each once, with their classes joined by name.

    A photo that stands in two keeps its first split and takes its last labels, since a corrected copy comes later.
    But a model's labels never replace others.
    """
    joined = replace(parts[0], classes=[], records=[], problems=[], parts=parts)
    joined.format = " and ".join(dict.fromkeys(part.format for part in parts))
    joined.left_out = sum(part.left_out for part in parts)
    joined.model_labelled = any(part.model_labelled for part in parts)
    by_people: set[int] = set()  # places in `joined.records`
    patches = cache(patch_means)
    for part in parts:
        joined.problems += part.problems
        labels, find = join_classes(joined, part), finder(joined.records, patches)
        for record in part.records:
            record = replace(record, boxes=record.boxes.replace(labels=labels[record.boxes.labels]))
            if not (places := find(record)):
                places = [len(joined.records)]
                joined.records.append(replace(record, split=split_by_name(part, parts[0]) or record.split))
            else:
                for place in places:
                    overrides = not (part.model_labelled and place in by_people)
                    joined.records[place] = choose(joined.records[place], record, overrides, joined.problems)
            by_people.update([] if part.model_labelled else places)
    return joined


def join_classes(joined: Dataset, part: Dataset) -> np.ndarray:
    """Add a part's new classes. Returns the joined label for each of its own."""
    known = {fold(name): label for label, name in enumerate(joined.classes)}
    for name in part.classes:
        if (label := known.setdefault(fold(name), len(known))) == len(joined.classes):
            joined.classes.append(name)
        elif name != joined.classes[label]:
            message = f"class {name!r} is read as {joined.classes[label]!r}"
            joined.problems.append(Problem(part.root or Path(), message, Kind.CLASS))
    return np.array([known[fold(name)] for name in part.classes], int)


def split_by_name(part: Dataset, first: Dataset) -> str:
    """In `minidet train photos/train photos/valid`, nothing in the second folder is meant for training."""
    split = split_of_folder(part.root.name) if part.root and part is not first else ""
    return split if split in HELD_OUT else ""


def finder(earlier: list[Record], patches: Callable[[Path], np.ndarray]) -> Callable[[Record], list[int]]:
    """A search for a photo's places among these: by its pixels or, since copies get saved anew, its name and looks."""

    def name_of(record: Record) -> str:
        return fold(UPLOAD_PREFIX.sub("", record.image.stem))

    def find(new: Record) -> list[int]:
        if new.digest in by_pixels:
            return by_pixels[new.digest]
        names = {name_of(new), RENAMED.sub("", name_of(new))}
        places = [place for name in names for place in by_name[name, new.size]]
        return [i for i in places if abs(patches(earlier[i].image) - patches(new.image)).max() <= RESAVED]

    by_pixels, by_name = defaultdict(list), defaultdict(list)
    for place, record in enumerate(earlier):
        by_pixels[record.digest].append(place)
        by_name[name_of(record), record.size].append(place)
    return find


def patch_means(photo: Path) -> np.ndarray:
    """The mean colours (rows, columns, 3) of up to about 64 by 64 patches."""
    picture, size = read_image(photo)
    return np.asarray(picture.reduce(max(8, max(size) // 64)), np.int16)


def choose(earlier: Record, later: Record, overrides: bool, problems: list[Problem]) -> Record:
    """One record for two copies of a photo. If their labels differ, the user is told whose are used."""
    if same_labels(earlier.boxes, later.boxes):
        return earlier
    used, unused = (later, earlier) if overrides else (earlier, later)
    message = f"is the same picture as {used.image}, whose labels differ and are used"
    problems.append(Problem(unused.image, message, Kind.TWICE))
    return replace(used, split=earlier.split)


def same_labels(a: Boxes, b: Boxes) -> bool:
    """In any order, and to the half pixel that a format may round away."""
    near = abs(a.xyxy[:, None] - b.xyxy).max(axis=2) <= 0.5
    matches = near & (a.labels[:, None] == b.labels) & (a.ignored[:, None] == b.ignored)
    return len(a) == len(b) and bool(matches.any(axis=0).all() and matches.any(axis=1).all())
