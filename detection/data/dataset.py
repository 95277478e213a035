"""Reading a dataset in whichever format it has."""

import os
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from detection.data.files import UNREADABLE, fold, list_files
from detection.data.formats import FORMATS
from detection.data.images import find_images, is_image
from detection.data.joining import join
from detection.data.layout import Folder, distance
from detection.data.names import YAML_SUFFIXES, find_names, read_yaml
from detection.data.records import MODEL_MARK, SPLITS, Dataset, Entry, Kind, Labels, Problem, Record
from detection.data.splits import PRECEDENCE, read_given_splits, settle_splits
from detection.data.validate import check_entries, name_classes
from detection.errors import InputError

FEW = 3  # so many background photos are no sign of unfinished labelling, even in a tiny set


def read_dataset(path: str | Path | Sequence[str | Path], single_class: str | None = None) -> Dataset:
    """Read and check the labelled photos in a folder, or those of one file of labels. Several are joined.

    What cannot be used is left out and listed in `problems`. With `single_class`, every object gets that name.
    """
    paths = [path] if isinstance(path, str | os.PathLike) else path
    if not (parts := [read_one(each, single_class) for each in dict.fromkeys(map(Path, paths))]):
        raise InputError("name a folder of labelled photos")
    return join(parts) if len(parts) > 1 else parts[0]


def read_one(path: Path, single_class: str | None) -> Dataset:
    folder = open_folder(path)
    labels = read_labels(folder, path)
    if single_class is not None:
        merge_classes(labels, single_class)
    problems = labels.problems
    labels.entries = one_entry_a_photo(without_orphans(labels.entries, problems), folder, problems)
    problems += unlabelled_photos(folder, labels)
    read_given_splits(folder, labels.entries, problems)
    classes = name_classes(labels)
    records = settle_splits(check_entries(labels.entries, classes, problems), folder.root, problems)
    problems += missing_boxes(records, folder.root)
    left_out = len(folder.photos) - len(records)
    merged, marked = single_class is not None, labels.model_labelled or (folder.root / MODEL_MARK).exists()
    return Dataset(classes, records, problems, folder.root, merged, labels.format, left_out, path, marked)


def open_folder(path: Path) -> Folder:
    if path.is_dir():
        return Folder(path, list_files(path))
    if not path.exists():
        raise InputError(f"{path}: no such folder or file")
    is_yaml = path.suffix.lower() in YAML_SUFFIXES
    if not is_yaml and path.suffix.lower() not in (".json", ".xml", ".csv"):
        raise InputError(f"{path}: expected a folder, a data.yaml, or a JSON, XML or CSV file that labels all photos")
    path = path.parent.resolve() / path.name
    root = root_for(path)
    others = [file for file in list_files(root) if is_image(file) or (is_yaml and file.suffix.lower() == ".txt")]
    return Folder(root, [path, *others])


def root_for(file: Path) -> Path:
    """The folder that holds the photos of a `data.yaml` or of a file of labels."""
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
        valid = {entry.image for entry in labels.entries if entry.objects or not entry.faults}
        return len(valid), len(labels.entries), len(labels.problems)

    labels = max(found := [module.read(folder) for module in FORMATS.values()], key=success)
    if not labels.entries and not labels.problems:
        known = ", ".join(each.format for each in found)
        raise InputError(f"{path}: found {len(folder.photos)} photos and no labels in a known format ({known})")
    if labels.entries and not labels.classes and labels.format != "YOLO":  # a list beside them gives their order
        labels.classes = list(next(iter(find_names(folder, labels.problems).values()), {}).values())
    return labels


def merge_classes(labels: Labels, name: str) -> None:
    labels.classes = [name]
    for entry in labels.entries:
        for item in entry.objects:
            item.name = name


def without_orphans(entries: list[Entry], problems: list[Problem]) -> list[Entry]:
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
        is_guess = fold(entry.photo_name) not in (fold(entry.image.stem), fold(entry.image.name))
        return is_guess, gap, PRECEDENCE.index(entry.split)

    claims = defaultdict(list)
    for entry in entries:
        claims[entry.image].append(entry)
    kept = []
    for photo in filter(claims.get, folder.photos):
        best, *others = sorted(claims[photo], key=doubt)
        if others and doubt(best)[0] and doubt(best) == doubt(others[0]) and best.photo_name != others[0].photo_name:
            names = " or ".join(repr(entry.photo_name) for entry in claims[photo])
            message = f"its label could be {names}, so it is left out; give the right one the photo's name"
            kept.append(Entry(best.file, photo, photo.name, faults=[Problem(photo, message, Kind.PAIR)]))
        else:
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
    message = f"no labels in {labels.format} format: left out" + (f"; {labels.background}" if labelled else "")
    problems = [Problem(parent, f"its {count} photos have {message}", Kind.PAIR) for parent, count in whole.items()]
    return problems + [Problem(photo, f"has {message}", Kind.PAIR) for photo in unlabelled if photo.parent not in whole]


def missing_boxes(records: list[Record], root: Path) -> list[Problem]:
    """A problem if the whole set, or else a split, is mostly background: its labelling was probably not finished."""
    if records and not any(record.boxes for record in records):
        return [Problem(root, f"there are no boxes in any of its {len(records)} usable photos", Kind.EMPTY)]
    for split in ("", *SPLITS):
        photos = [record for record in records if split in ("", record.split)]
        if (empty := sum(not record.boxes for record in photos)) > max(FEW, len(photos) * (0.9 if split else 0.5)):
            message = f"{empty} of {len(photos)} photos{split and f' in {split}'} have no boxes, and count as "
            return [Problem(root, f"{message}background; label or remove any that show objects", Kind.EMPTY)]
    return []
