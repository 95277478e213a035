"""Reading a dataset in whichever format it has, and writing it in another."""

import shutil
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from detection.data import coco, voc, yolo
from detection.data.files import UNREADABLE, fold, is_inside, list_files
from detection.data.images import find_images, is_image
from detection.data.layout import Folder, distance
from detection.data.names import YAML_SUFFIXES, read_yaml
from detection.data.records import Dataset, Entry, Kind, Labels, Problem, Record
from detection.data.splits import PRECEDENCE, read_given_splits, settle_splits
from detection.data.validate import check_entries, name_classes
from detection.errors import InputError

FORMATS = {"voc": voc, "coco": coco, "yolo": yolo}


def read_dataset(path: str | Path, single_class: str | None = None) -> Dataset:
    """Read and check the labelled photos in a folder, or those of one `data.yaml` or COCO JSON file.

    What cannot be used is left out and listed in `problems`. With `single_class`, every object gets that name.
    """
    folder = open_folder(path := Path(path))
    labels = read_labels(folder, path)
    if single_class is not None:
        merge_classes(labels, single_class)
    problems = labels.problems
    labels.entries = one_entry_a_photo(without_strays(labels.entries, problems), folder, problems)
    problems += unlabelled_photos(folder, labels)
    read_given_splits(folder, labels.entries, problems)
    classes = name_classes(labels)
    records = settle_splits(check_entries(labels.entries, classes, problems), problems)
    left_out = len(folder.photos) - len(records)
    return Dataset(classes, records, problems, folder.root, single_class is not None, labels.format, left_out, path)


def open_folder(path: Path) -> Folder:
    if path.is_dir():
        return Folder(path, list_files(path))
    if not path.exists():
        raise InputError(f"{path}: no such folder or file")
    is_json = path.suffix.lower() == ".json"
    if not is_json and path.suffix.lower() not in YAML_SUFFIXES:
        raise InputError(f"{path}: expected a folder, a data.yaml or a COCO JSON file")
    path = path.parent.resolve() / path.name
    root = root_for(path)
    others = [file for file in list_files(root) if is_image(file) or (not is_json and file.suffix.lower() == ".txt")]
    return Folder(root, [path, *others])


def root_for(file: Path) -> Path:
    """The folder that holds the photos of a `data.yaml` or a JSON file."""
    has_photos = bool(find_images(file.parent))
    if file.suffix.lower() in YAML_SUFFIXES:
        with suppress(KeyError, TypeError, *UNREADABLE):  # the reader reports a file that is broken
            declared = (file.parent / read_yaml(file)["path"]).resolve()
            # A copy of a dataset still has the original's `path`, so the photos at hand come first.
            if declared.is_dir() and (declared.is_relative_to(file.parent) or not has_photos):
                return declared
    return file.parent if has_photos else file.parent.parent  # the latter as for `annotations/instances.json`


def read_labels(folder: Folder, path: Path) -> Labels:
    """Let every reader try, and believe the one that accounts for the most photos."""

    def success(labels: Labels) -> tuple[int, int, int]:
        sound = {entry.image for entry in labels.entries if entry.objects or not entry.faults}
        return len(sound), len(labels.entries), len(labels.problems)

    labels = max((module.read(folder) for module in FORMATS.values()), key=success)
    if not labels.entries and not labels.problems:
        raise InputError(f"{path}: found {len(folder.photos)} photos and no labels in Pascal VOC, YOLO or COCO format")
    return labels


def merge_classes(labels: Labels, name: str) -> None:
    labels.classes = [name]
    for entry in labels.entries:
        for item in entry.objects:
            item.name = name


def without_strays(entries: list[Entry], problems: list[Problem]) -> list[Entry]:
    """If `x/1.jpg` is gone, `x/1.txt` finds `y/1.jpg`. That shows, because both x and y have a nearer partner."""
    pairs = {(entry.file.parent, entry.image.parent) for entry in entries}
    furthest_first = sorted(pairs, key=lambda pair: -distance(*pair))
    to_photos = {labels: distance(labels, photos) for labels, photos in furthest_first}
    to_labels = {photos: distance(labels, photos) for labels, photos in furthest_first}
    kept = []
    for entry in entries:
        labels, photos = entry.file.parent, entry.image.parent
        if distance(labels, photos) > max(to_photos[labels], to_labels[photos]):
            problems.append(Problem(entry.file, f"there is no photo near it named {entry.image.name!r}", Kind.PAIR))
        else:
            kept.append(entry)
    return kept


def one_entry_a_photo(entries: list[Entry], folder: Folder, problems: list[Problem]) -> list[Entry]:
    """Where several labels claim one photo, keep the likeliest. The result is in the order of the photos."""

    def doubt(entry: Entry) -> tuple[bool, int, int]:
        gap = distance(entry.file.parent / entry.split, entry.image.parent)
        return fold(entry.file.stem) != fold(entry.image.stem), gap, PRECEDENCE.index(entry.split)

    claims = defaultdict(list)
    for entry in entries:
        claims[entry.image].append(entry)
    kept = []
    for photo in filter(claims.get, folder.photos):
        best, *others = sorted(claims[photo], key=doubt)
        kept.append(best)
        message = f"{photo.name} is already labelled by {best.file}"
        problems += [Problem(other.file, message, Kind.PAIR) for other in others]
    return kept


def unlabelled_photos(folder: Folder, labels: Labels) -> list[Problem]:
    """A problem for each photo without labels, or one for a whole folder of them."""
    labelled = {entry.image for entry in labels.entries}
    unlabelled = [photo for photo in folder.photos if photo not in labelled]
    in_use = {photo.parent for photo in labelled}
    counts = Counter(photo.parent for photo in unlabelled)
    whole = {parent: count for parent, count in counts.items() if count > 10 and parent not in in_use}
    message = f"no labels in {labels.format} format"
    problems = [Problem(parent, f"its {count} photos have {message}", Kind.PAIR) for parent, count in whole.items()]
    return problems + [Problem(photo, f"has {message}", Kind.PAIR) for photo in unlabelled if photo.parent not in whole]


def write_dataset(dataset: Dataset, format: str, out: str | Path) -> list[Problem]:
    """Copy a dataset into a new folder as "voc", "yolo" or "coco". Returns what that format could not hold."""
    out = Path(out)
    if format not in FORMATS:
        raise InputError(f"unknown format {format!r}; choose from {', '.join(FORMATS)}")
    try:
        check_destination(out, dataset)
        copies = copy_photos(dataset.records, out, FORMATS[format].PHOTO_FOLDER)
        return FORMATS[format].write(replace(dataset, records=copies), out)
    except (OSError, UnicodeError) as error:
        raise InputError(f"{out}: cannot be written: {error}") from error


def check_destination(out: Path, dataset: Dataset) -> None:
    if not dataset.records:
        raise InputError(f"{dataset.root or 'the dataset'}: no usable photos to write")
    if out.exists() and (out.is_file() or any(out.iterdir())):
        raise InputError(f"{out}: is not empty; name a new folder")
    if dataset.root and is_inside(out, dataset.root):
        raise InputError(f"{out}: is inside the dataset {dataset.root}; name a folder outside it")


def copy_photos(records: list[Record], out: Path, photo_folder: str) -> list[Record]:
    """The records of the copies. A second `a.jpg` becomes `a_2.jpg`, since label files go by the name alone."""
    uses = Counter(["classes"])  # YOLO's `classes.txt` is no label file
    copies = []
    for record in records:
        stem = wanted = record.image.stem.strip()
        while uses[fold(stem)]:
            uses[fold(wanted)] += 1
            stem = f"{wanted}_{uses[fold(wanted)]}"
        uses[fold(stem)] += 1
        copy = out / photo_folder.format(split=record.split) / (stem + record.image.suffix)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(record.image, copy)
        copies.append(replace(record, image=copy))
    return copies
