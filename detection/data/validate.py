"""The one validator: it turns any reader's entries into records, and reports all that it leaves out."""

import hashlib
import re
import unicodedata
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

import numpy as np

from detection.boxes import Boxes
from detection.data.files import fold, reporting
from detection.data.images import SIDEWAYS, decode
from detection.data.records import Entry, Kind, Labels, Object, Problem, Record

MAX_BOXES = 20_000
MAX_NAME = 256  # characters
THINNEST = 0.01  # pixels
MARGIN = 0.1  # a box that passes an edge by up to this part of the picture is clipped; by more, it is a mistake
SCAN_SIZE = 64  # even a small decoding reads the whole file, so it finds one that is cut off
SCAN_THREADS = 4  # no more, since each holds a decoded photo
UNWRITABLE = re.compile(r"[\x00-\x1f\x7f-\xa0\u2028\u2029\ud800-\udfff\ufeff\ufffe\uffff]")


def number(value: Any, what: str) -> float:
    if value is None:
        raise ValueError(f"{what} is missing")
    with suppress(TypeError, ValueError, OverflowError):
        if abs(float(value)) < 1e15:  # so not NaN either
            return float(value)
    raise ValueError(f"{what} is {value!r:.40}, not a number such as 12.5")


def flag(value: Any) -> bool:
    """False for what is missing or `Unspecified` too."""
    return str(value).strip().lower() in ("1", "1.0", "true", "yes")


def read_objects(entry: Entry, items: dict[str, Any], read_object: Callable[[Any], Object]) -> None:
    """Add to an entry each item that `read_object` can read, and a fault for each that it cannot."""
    if len(items) > MAX_BOXES:
        message = f"{entry.image.name} has {len(items):,} boxes, and the limit is {MAX_BOXES:,}"
        entry.faults.append(Problem(entry.file, message))
        return
    for where, item in items.items():
        with reporting(entry.file, entry.faults, Kind.BOX, where):
            entry.objects.append(read_object(item))
            entry.objects[-1].where = where


def tidy(name: str) -> str:
    """A class name, trimmed, with plain spaces for no-break ones and for what a line of text or XML cannot hold."""
    if len(name := name.strip()) > MAX_NAME:
        raise ValueError(f"the class name {name[:20]!r}... is longer than the limit of {MAX_NAME} characters")
    return UNWRITABLE.sub(" ", unicodedata.normalize("NFC", name)).strip()


def name_in(value: Any) -> str:
    """The class name in a field that may be missing, or a number."""
    return tidy(str(value)) if isinstance(value, str | int | float) else ""


def name_classes(labels: Labels) -> list[str]:
    """The declared classes in their order, then the others by name. Spellings that differ by case are one class."""
    counts = Counter(item.name for entry in labels.entries for item in entry.objects)
    classes: dict[str, str] = {}
    for name in filter(None, labels.classes + sorted(counts, key=lambda name: (fold(name), -counts[name], name))):
        classes.setdefault(fold(name), name)
    for entry in labels.entries:
        for item in entry.objects:
            name = item.name
            if name and name != classes[fold(name)] and (count := counts.pop(name, 0)):  # once for each spelling
                message = f"{item.where}: class {name!r} is read as {classes[fold(name)]!r} ({count} in all)"
                labels.problems.append(Problem(entry.file, message, Kind.CLASS))
    return list(classes.values())


def check_entries(entries: list[Entry], classes: list[str], problems: list[Problem]) -> list[Record]:
    from tqdm import tqdm  # here and not above, because a prediction should not wait for it

    label_of = {fold(name): label for label, name in enumerate(classes)}
    with ThreadPoolExecutor(SCAN_THREADS) as pool:  # Pillow lets other threads run while it decodes
        checks = pool.map(lambda entry: check_entry(entry, label_of), entries)
        results = list(tqdm(checks, "Checking photos", len(entries), leave=False, disable=None, delay=2))
    problems += [problem for _, found in results for problem in found]
    return [record for record, _ in results if record]


def check_entry(entry: Entry, label_of: dict[str, int]) -> tuple[Record | None, list[Problem]]:
    """The record of one photo, or None if it cannot be used, and its problems."""
    problems = list(entry.faults)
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
            return None, [*problems, Problem(entry.file, f"{message}; left out, as its boxes do not fit", Kind.SIZE)]
        problems.append(Problem(entry.file, f"{message}; that size is used, and the boxes as written", Kind.SIZE))

    boxes = check_boxes(entry, frame, label_of, problems)
    if not boxes and (entry.objects or entry.faults):  # something is in this photo, so it is no background
        return None, problems
    if sideways:
        boxes = turn_upright(boxes, orientation, size)
    digest = hashlib.sha256(repr(size).encode() + picture.tobytes()).digest()
    return Record(entry.image, size, boxes, entry.split, digest), problems


def check_boxes(entry: Entry, frame: tuple[int, int], label_of: dict[str, int], problems: list[Problem]) -> Boxes:
    """The valid boxes of an entry, each once, in pixels and clipped to the frame."""
    valid, seen = [], dict[tuple, Object]()
    for item in entry.objects:
        first = seen.setdefault((fold(item.name), *np.round(item.xyxy, 6), item.difficult, item.crowd), item)
        if fault := fault_of(item, frame, entry.in_fractions) if first is item else f"repeats {first.where}":
            box = "the box {!r} at ({:g}, {:g}, {:g}, {:g})".format(item.name, *item.xyxy)
            problems.append(Problem(entry.file, f"{item.where}: {box} {fault}", Kind.BOX))
        else:
            valid.append(item)
    boxes = Boxes(
        [item.xyxy for item in valid],
        [label_of[fold(item.name)] for item in valid],
        difficult=[item.difficult for item in valid],
        crowd=[item.crowd for item in valid],
    )
    return boxes.moved(scale=frame if entry.in_fractions else (1, 1)).clipped(*frame)


def fault_of(item: Object, frame: tuple[int, int], in_fractions: bool) -> str:
    """Why an object cannot be used, or ""."""
    x0, y0, x1, y1 = pixels = [x * side if in_fractions else x for x, side in zip(item.xyxy, frame * 2)]
    if not item.name:
        return "has no class name"
    if x1 < x0 or y1 < y0:
        return "is inverted"
    if min(x1 - x0, y1 - y0) < THINNEST:
        return "has no area"
    if in_fractions and max(item.xyxy) > 2:
        return "seems to be in pixels, but this format takes fractions from 0 to 1"
    if not in_fractions and 0 < max(item.xyxy) <= 1:
        return "seems to be in fractions, but this format takes pixels"
    if is_far_outside(pixels, frame) or min(x1, y1, frame[0] - x0, frame[1] - y0) < THINNEST:
        return "reaches far outside the picture of {}x{}".format(*frame)
    return ""


def is_far_outside(xyxy: list[float], frame: tuple[int, int]) -> bool:
    return any(not -MARGIN <= x / side <= 1 + MARGIN for x, side in zip(xyxy, frame * 2))


def turn_upright(boxes: Boxes, orientation: int, size: tuple[int, int]) -> Boxes:
    """Boxes on a photo stored sideways, moved to the upright picture of this size: swap x and y, then mirror."""
    mirrored = np.array([orientation in (6, 7), orientation in (7, 8)])
    return boxes.replace(xyxy=boxes.xyxy[:, [1, 0, 3, 2]]).moved(np.where(mirrored, -1, 1), mirrored * size)
