"""YOLO: a text file a photo, with a row `class x y width height` for each object.

x and y are the box's centre, and all four are fractions of the picture. A longer row, `class x y x y x y ...`, is a
polygon, unless `data.yaml` has a `kpt_shape`: then it is a pose, which is a box followed by keypoints.
"""

import re
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from detection.boxes import cxcywh_to_xyxy, xyxy_to_cxcywh
from detection.data.files import UNREADABLE, cannot_read, fold, read_lines, write_lines
from detection.data.layout import SPLIT_WORDS, Folder, distance, split_of_file
from detection.data.names import YAML_SUFFIXES, find_names, read_yaml
from detection.data.records import Dataset, Entry, Kind, Labels, Object, Problem, Record
from detection.data.validate import number, read_objects

PHOTO_FOLDER = "images/{split}"
POSE_ADVICE = "give the `kpt_shape` in data.yaml"
ROW_OF_NUMBERS = re.compile(r"([-+.\de]+\s+){4}[-+.\d]")


def read(folder: Folder) -> Labels:
    labels = Labels("YOLO")
    files = [file for file in folder.with_suffix(".txt") if is_label_file(file, folder)]
    if not files:
        return labels
    names_in = find_names(folder, labels.problems)
    if labels.problems and not names_in:  # the class names cannot be read, so the ids mean nothing
        return labels
    sources = list(names_in)
    if all(names == names_in[sources[0]] for names in names_in.values()):  # a copy in each of a thousand folders
        del sources[1:]
    source_for = {
        parent: min(sources, key=lambda source: distance(source.parent, parent), default=folder.root)
        for parent in dict.fromkeys(file.parent for file in files)
    }
    poses = any("kpt_shape" in read_yaml(source) for source in names_in if source.suffix.lower() in YAML_SUFFIXES)
    like_poses: list[bool] = []  # for each row that is read as a polygon
    for file in files:
        try:
            read_row = partial(read_object, names_in.get(source_for[file.parent], {}), poses, like_poses)
            labels.entries.append(read_entry(file, folder.photo_of(file), read_row))
        except ValueError as error:
            labels.problems.append(Problem(file, str(error), Kind.PAIR))
    if sum(like_poses) > max(2, len(like_poses) / 4):  # a few polygons look so by chance
        message = f"the long rows look like poses, not polygons; to read their boxes, {POSE_ADVICE}"
        return Labels("YOLO", problems=[Problem(folder.root, message)])
    used = {source: names_in[source] for source in source_for.values() if source in names_in}
    labels.classes = [name for names in used.values() for name in names.values()]
    for source, names in names_in.items():
        if names not in used.values():
            labels.problems.append(Problem(source, f"differs from {next(iter(used))}, which is used", Kind.CLASS))
    if not names_in:
        labels.classes = sorted({item.name for entry in labels.entries for item in entry.objects}, key=int)
        labels.problems.append(Problem(folder.root, "classes are named by id, for want of a classes.txt", Kind.CLASS))
    return labels


def is_label_file(file: Path, folder: Folder) -> bool:
    """Tell a label file, even one whose photo is missing, from a README or a list."""
    if fold(file.stem) == "classes":
        return False
    if folder.has_photo(file.stem) and fold(file.stem) not in SPLIT_WORDS:  # `test.txt` may be a list all the same
        return True
    try:
        rows = read_lines(file).values()
    except UNREADABLE:
        return False
    return any(map(ROW_OF_NUMBERS.match, rows)) if rows else folder.has_photo(file.stem) or not split_of_file(file)


def read_entry(file: Path, photo: Path, read_row: Callable[[str, str], Object]) -> Entry:
    entry = Entry(file, photo, in_fractions=True)
    try:
        rows = read_lines(file)
    except UNREADABLE as error:
        return Entry(file, photo, faults=[Problem(file, cannot_read(error))])
    read_objects(entry, {f"line {line}": row for line, row in rows.items()}, read_row)
    return entry


def read_object(names: dict[int, str], poses: bool, like_poses: list[bool], where: str, row: str) -> Object:
    first, *rest = row.split()
    class_id = number(first, "the class id")
    if not class_id.is_integer() or class_id < 0:
        raise ValueError(f"the class id {first} is not a whole number from 0 up")
    if names and class_id not in names:
        raise ValueError(f"the class id {first} has no name among the {len(names)} that are listed")
    values = np.array([number(text, "a coordinate") for text in rest])
    if len(values) == 4 or (poses and len(values) > 4):
        xyxy = cxcywh_to_xyxy(values[:4]).tolist()
    elif len(values) > 4 and len(values) % 3 == 1 and set(values[6::3]) <= {0, 1, 2}:  # a keypoint's visibility
        raise ValueError(f"it looks like a pose; to read its box, {POSE_ADVICE}")
    elif len(values) >= 6 and len(values) % 2 == 0:
        points = values.reshape(-1, 2)
        xyxy = [*points.min(axis=0), *points.max(axis=0)]
        like_poses.append(is_like_a_pose(points))
    else:
        raise ValueError(f"expected `class x y width height` or a polygon, but found {len(values) + 1} values")
    return Object(where, names[int(class_id)] if names else str(int(class_id)), xyxy)


def is_like_a_pose(points: np.ndarray) -> bool:
    """Whether a polygon's points (P, 2) make more sense as a box's centre, its size, and keypoints within it.

    A polygon's second point lies among the others. A size, taken for a point, lies anywhere.
    """
    centre, size, keypoints = points[0], points[1], points[2:]
    reach = 0.6 * size  # a little over half, since keypoints stray
    if (abs(size - centre) <= reach).all() or (abs(centre - 0.5) + size / 2 > 0.51).any():  # or the box sticks out
        return False
    return bool((abs(keypoints - centre) <= reach)[keypoints.any(axis=1)].all())  # a hidden keypoint is at 0, 0


def write(dataset: Dataset, out: Path) -> list[Problem]:
    """Write the labels of photos that already lie in `out / PHOTO_FOLDER`."""
    import yaml  # here and not above, because a prediction should not wait for it

    for record in dataset.records:
        write_lines(out / "labels" / record.split / f"{record.image.stem}.txt", rows_of(record))
    settings: dict[str, object] = {split: PHOTO_FOLDER.format(split=split) for split in dataset.splits}
    settings |= {"nc": len(dataset.classes), "names": dataset.classes}
    (out / "data.yaml").write_bytes(yaml.safe_dump(settings, encoding="utf-8", allow_unicode=True, sort_keys=False))
    message = "YOLO has no mark for difficult or crowd boxes; they are written as ordinary ones"
    return [Problem(record.image, message) for record in dataset.records if record.boxes.ignored.any()]


def rows_of(record: Record) -> list[str]:
    fractions = xyxy_to_cxcywh(record.boxes.xyxy) / np.tile(record.size, 2)
    return [f"{label} " + " ".join(f"{x:.9f}" for x in box) for label, box in zip(record.boxes.labels, fractions)]
