"""The one validator: it turns any reader's entries into records, and reports all that it leaves out."""

import hashlib
import math
import os
import re
import unicodedata
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from detection.boxes import Boxes
from detection.data.files import fold
from detection.data.images import SIDEWAYS, decode
from detection.data.records import Entry, Labels, Object, Problem, Record

MAX_BOXES = 20_000
MARGIN = 0.1  # a box that passes an edge by up to this part of the picture is clipped; by more, it is a mistake
SCAN_SIZE = 64  # even a small decoding reads the whole file, so it finds one that is cut off
SCAN_THREADS = min(8, os.cpu_count() or 1)


def number(value: Any, what: str) -> float:
    if value is None:
        raise ValueError(f"{what} is missing")
    try:
        if math.isfinite(result := float(value)):
            return result
    except (TypeError, ValueError, OverflowError):
        pass
    raise ValueError(f"{what} is {value!r:.40}, not a number such as 12.5")


def flag(value: Any) -> bool:
    """False for what is missing or `Unspecified` too."""
    return str(value).strip().lower() in ("1", "1.0", "true", "yes")


def read_objects(entry: Entry, items: dict[str, Any], read_object: Callable[[str, Any], Object]) -> None:
    """Add to an entry each item that `read_object` can read, and a fault for each that it cannot."""
    if len(items) > MAX_BOXES:
        entry.faults.append(f"{entry.image.name} has {len(items):,} boxes, and the limit is {MAX_BOXES:,}")
        return
    for where, item in items.items():
        try:
            entry.objects.append(read_object(where, item))
        except ValueError as error:
            entry.faults.append(f"{where}: {error}")


def tidy(name: str) -> str:
    """A class name, trimmed, without the characters that a line of text or XML cannot hold."""
    return re.sub(r"[\x00-\x1f\x85\u2028\u2029\ud800-\udfff]", " ", unicodedata.normalize("NFC", name)).strip()


def name_classes(labels: Labels) -> list[str]:
    """The declared classes in their order, then the others by name. Spellings that differ by case are one class."""
    declared = [tidy(name) for name in labels.classes]
    counts = Counter(tidy(item.name) for entry in labels.entries for item in entry.objects)
    classes: dict[str, str] = {}
    for name in filter(None, declared + sorted(counts, key=lambda name: (fold(name), -counts[name], name))):
        classes.setdefault(fold(name), name)
    for entry in labels.entries:
        for item in entry.objects:
            name = tidy(item.name)
            if name and name != classes[fold(name)] and (count := counts.pop(name, 0)):  # once for each spelling
                message = f"{item.where}: class {name!r} is read as {classes[fold(name)]!r} ({count} in all)"
                labels.problems.append(Problem(entry.file, message))
    return list(classes.values())


def check_entries(entries: list[Entry], classes: list[str], problems: list[Problem]) -> list[Record]:
    label_of = {fold(name): label for label, name in enumerate(classes)}
    with ThreadPoolExecutor(SCAN_THREADS) as pool:  # Pillow lets other threads run while it decodes
        results = list(pool.map(lambda entry: check_entry(entry, label_of), entries))
    problems += [problem for _, found in results for problem in found]
    return [record for record, _ in results if record]


def check_entry(entry: Entry, label_of: dict[str, int]) -> tuple[Record | None, list[Problem]]:
    """The record of one photo, or None if it cannot be used, and its problems."""
    problems = [Problem(entry.file, fault) for fault in entry.faults]
    try:
        picture, size, orientation = decode(entry.image, SCAN_SIZE)
    except ValueError as error:
        return None, [*problems, Problem(entry.image, str(error))]

    # Some older tools label the pixels as they are stored. The size that they declare gives them away.
    sideways = orientation in SIDEWAYS and entry.size == size[::-1] != size
    frame = entry.size if sideways else size
    if min(entry.size) > 0 and entry.size != frame:
        message = "declares {}x{}, but {} is {}x{}".format(*entry.size, entry.image.name, *size)
        if any(is_far_outside(item.xyxy, frame) for item in entry.objects):  # then those inside are misplaced too
            return None, [*problems, Problem(entry.file, f"{message}; its boxes do not fit, so the photo is left out")]
        problems.append(Problem(entry.file, f"{message}; the photo's size is used, and the boxes as written"))

    boxes = check_boxes(entry, frame, label_of, problems)
    if not boxes and (entry.objects or entry.faults):  # something is in this photo, so it is no background
        return None, problems
    if sideways:
        boxes = turn_upright(boxes, orientation, size)
    digest = hashlib.sha256(repr(size).encode() + picture.tobytes()).digest()
    return Record(entry.image, size, boxes, entry.split, digest), problems


def check_boxes(entry: Entry, frame: tuple[int, int], label_of: dict[str, int], problems: list[Problem]) -> Boxes:
    """The sound boxes of an entry, in pixels and clipped to the frame."""
    sound = []
    for item in entry.objects:
        if fault := fault_of(item, (1, 1) if entry.in_fractions else frame):
            corners = ", ".join(f"{x:g}" for x in item.xyxy)
            problems.append(Problem(entry.file, f"{item.where}: the box {tidy(item.name)!r} at ({corners}) {fault}"))
        else:
            sound.append(item)
    boxes = Boxes(
        [item.xyxy for item in sound],
        [label_of[fold(tidy(item.name))] for item in sound],
        difficult=[item.difficult for item in sound],
        crowd=[item.crowd for item in sound],
    )
    return boxes.moved(scale=frame if entry.in_fractions else (1, 1)).clipped(*frame)


def fault_of(item: Object, frame: tuple[int, int]) -> str:
    """Why an object cannot be used, or "". The frame of boxes in fractions is (1, 1)."""
    x0, y0, x1, y1 = item.xyxy
    in_fractions = frame == (1, 1)
    if not tidy(item.name):
        return "has no class name"
    if x1 < x0 or y1 < y0:
        return "is inverted"
    if x1 == x0 or y1 == y0:
        return "has no area"
    if in_fractions and max(x1, y1) > 2:
        return "seems to be in pixels, but this format takes fractions from 0 to 1"
    if not in_fractions and 0 < max(x1, y1) < 1:
        return "seems to be in fractions, but this format takes pixels"
    if is_far_outside(item.xyxy, frame) or x1 <= 0 or y1 <= 0 or x0 >= frame[0] or y0 >= frame[1]:
        return "reaches far outside the picture" + ("" if in_fractions else " of {}x{}".format(*frame))
    return ""


def is_far_outside(xyxy: list[float], frame: tuple[int, int]) -> bool:
    return any(not -MARGIN <= x / side <= 1 + MARGIN for x, side in zip(xyxy, frame * 2))


def turn_upright(boxes: Boxes, orientation: int, size: tuple[int, int]) -> Boxes:
    """Boxes on a photo stored sideways, moved to the upright picture of this size: swap x and y, then mirror."""
    mirrored = np.array([orientation in (6, 7), orientation in (7, 8)])
    return boxes.replace(xyxy=boxes.xyxy[:, [1, 0, 3, 2]]).moved(np.where(mirrored, -1, 1), mirrored * size)
