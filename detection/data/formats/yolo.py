"""YOLO: a text file a photo, with a row `class x y width height` for each object.

x and y are the box's centre, and all four are fractions of the picture. A sixth value is a confidence or a track id.
A longer row is a polygon or a pose.
"""

import re
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np

from detection.boxes import cxcywh_to_xyxy, xyxy_to_cxcywh
from detection.data.files import UNREADABLE, fold, read_lines, reporting, write_lines
from detection.data.formats.poses import are_boxes
from detection.data.layout import SPLIT_WORDS, Folder, distance, split_of_file
from detection.data.names import YAML_SUFFIXES, find_names, read_lists, read_yaml
from detection.data.records import Dataset, Entry, Kind, Labels, Object, Problem, Record
from detection.data.validate import number, read_objects

PHOTO_FOLDER = "images/{split}"
PHOTO_FORMATS = ("PNG", "JPEG")
HOW_TO_OPEN = (
    'To correct them in LabelImg: labelImg "{out}/images/train" "{out}/labels/train/classes.txt" "{out}/labels/train"'
)
ROW_OF_NUMBERS = re.compile(r"([-+.\de]+\s+){4}[-+.\d]")
OTHER_NAME_LISTS = ("labels", "names", "class_names", "predefined_classes")  # read where there is no `classes.txt`


def read(folder: Folder) -> Labels:
    labels = Labels("YOLO", background="an empty .txt of the same name makes a background photo")
    files = [file for file in folder.with_suffix(".txt") if is_label_file(file, folder)]
    if not files:
        return labels
    lists = [file for file in folder.with_suffix(".txt") if fold(file.stem) in OTHER_NAME_LISTS and file not in files]
    names_in = find_names(folder, labels.problems) or read_lists(lists, labels.problems)
    if labels.problems and not names_in:  # the class names cannot be read, so the ids mean nothing
        return labels
    try:
        boxes_first = begin_with_boxes(files, [file for file in names_in if file.suffix.lower() in YAML_SUFFIXES])
    except ValueError as error:
        return Labels("YOLO", problems=[Problem(folder.root, str(error))])
    names_for = nearest_names(files, names_in, labels)
    for file in files:
        with reporting(file, labels.problems, Kind.PAIR):
            entry = Entry(file, folder.photo_of(file), file.stem, in_fractions=True)
            with reporting(file, entry.faults):
                rows = {f"line {line}": row for line, row in read_lines(file).items()}
                read_objects(entry, rows, partial(read_object, names_for[file.parent], boxes_first))
            labels.entries.append(entry)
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


def nearest_names(files: list[Path], names_in: dict[Path, dict[int, str]], labels: Labels) -> dict[Path, dict]:
    """The class names by id for each folder of label files. They become the classes, and unused lists are reported."""
    sources = list(names_in)
    if all(names == names_in[sources[0]] for names in names_in.values()):  # a copy in each of a thousand folders
        del sources[1:]
    source_for = {
        parent: min(sources, key=lambda source: distance(source.parent, parent), default=parent)
        for parent in dict.fromkeys(file.parent for file in files)
    }
    used = {source: names_in[source] for source in source_for.values() if source in names_in}
    labels.classes = [name for names in used.values() for name in names.values()]
    for source, names in names_in.items():
        if names not in used.values():
            labels.problems.append(Problem(source, f"differs from {next(iter(used))}, which is used", Kind.CLASS))
    return {parent: used.get(source, {}) for parent, source in source_for.items()}


def begin_with_boxes(files: list[Path], yaml_files: list[Path]) -> bool:
    """Whether the set's long rows begin with a box, as poses do. If not, they are polygons."""
    for settings in map(read_yaml, yaml_files):
        if "kpt_shape" in settings or settings.get("task") in ("segment", "obb"):
            return "kpt_shape" in settings
    rows = []
    for file in files[:: len(files) // 500 + 1]:  # a sample is enough
        with suppress(*UNREADABLE):  # reported when the file's turn comes
            for _, *values in map(str.split, list(read_lines(file).values())[:50]):
                if len(values) > 5:
                    rows.append(np.array([number(text, "a coordinate") for text in values]))
    return are_boxes(rows)


def read_object(names: dict[int, str], boxes_first: bool, row: str) -> Object:
    first, *rest = row.split()
    class_id = number(first, "the class id")
    if not class_id.is_integer() or class_id < 0:
        raise ValueError(f"the class id {first} is not a whole number from 0 up")
    if names and class_id not in names:
        raise ValueError(f"the class id {first} has no name among the {len(names)} that are listed")
    values = np.array([number(text, "a coordinate") for text in rest])
    if len(values) == 5 and not (0 <= values[4] <= 1 or values[4].is_integer()):
        raise ValueError(f"the sixth value, {rest[4]}, is neither a confidence nor a track id")
    if len(values) in (4, 5) or (boxes_first and len(values) > 5):
        xyxy = cxcywh_to_xyxy(values[:4]).tolist()
    elif len(values) >= 6 and len(values) % 2 == 0:
        xyxy = [min(values[::2]), min(values[1::2]), max(values[::2]), max(values[1::2])]
    else:
        raise ValueError(f"found {len(values) + 1} values: no box, no polygon, and no pose with a `kpt_shape`")
    return Object(names[int(class_id)] if names else str(int(class_id)), xyxy)


def write(dataset: Dataset, out: Path) -> list[Problem]:
    import yaml  # here and not above, because a prediction should not wait for it

    for record in dataset.records:
        write_lines(out / "labels" / record.split / f"{record.image.stem}.txt", rows_of(record))
    settings: dict[str, object] = {"train": "", "val": ""}  # Ultralytics insists on both keys
    settings |= {split: PHOTO_FOLDER.format(split=split) for split in dataset.splits}
    settings |= {"nc": len(dataset.classes), "names": dataset.classes}
    (out / "data.yaml").write_bytes(yaml.safe_dump(settings, encoding="utf-8", allow_unicode=True, sort_keys=False))
    for split in dataset.splits if dataset.model_labelled else []:  # where LabelImg looks for the names
        write_lines(out / "labels" / split / "classes.txt", dataset.classes)
    return dataset.lost_marks("YOLO")


def rows_of(record: Record) -> list[str]:
    fractions = xyxy_to_cxcywh(record.boxes.xyxy) / np.tile(record.size, 2)
    return [f"{label} " + " ".join(f"{x:.9f}" for x in box) for label, box in zip(record.boxes.labels, fractions)]
