"""Writing a dataset in another format, as that format's usual readers expect it."""

import shutil
from collections import Counter
from dataclasses import replace
from pathlib import Path

from PIL import Image

from detection.data.files import fold, is_inside
from detection.data.formats import FORMATS
from detection.data.images import is_image, orientation_of, read_image
from detection.data.records import Dataset, Problem
from detection.errors import InputError


def write_dataset(dataset: Dataset, format: str, out: str | Path) -> list[Problem]:
    """Copy a dataset into a new folder, in one of FORMATS. Returns what that format could not hold."""
    if format not in FORMATS:
        raise InputError(f"unknown format {format!r}; choose from {', '.join(FORMATS)}")
    writer, out, copies = FORMATS[format], Path(out), []
    try:
        check_destination(out, dataset)
        for record, stem in zip(dataset.records, unique_stems([record.image for record in dataset.records])):
            place = out / writer.PHOTO_FOLDER.format(split=record.split) / stem
            copies.append(replace(record, image=copy_photo(record.image, place, writer.PHOTO_FORMATS)))
        return writer.write(replace(dataset, records=copies), out)
    except (OSError, UnicodeError) as error:
        raise InputError(f"{out}: cannot be written: {error}") from error


def check_destination(out: Path, dataset: Dataset) -> None:
    if not dataset.records:
        raise InputError(f"{dataset.root or 'the dataset'}: no usable photos to write")
    if out.exists() and (out.is_file() or any(out.iterdir())):
        raise InputError(f"{out}: is not empty; name a new folder")
    if dataset.root and is_inside(out, dataset.root):
        raise InputError(f"{out}: is inside the dataset {dataset.root}; name a folder outside it")


def unique_stems(photos: list[Path]) -> list[str]:
    """A second `a.jpg` becomes `a_2`, since label files go by the name alone."""
    uses, stems = Counter(["classes"]), []  # YOLO's `classes.txt` is no label file
    for photo in photos:
        stem = photo.stem.strip()
        stem = wanted = stem.replace(".", "_") if is_image(Path(stem)) else stem  # or `a.jpg.png` passes for `a.jpg`
        while uses[fold(stem)]:
            uses[fold(wanted)] += 1
            stem = f"{wanted}_{uses[fold(wanted)]}"
        uses[fold(stem)] += 1
        stems.append(stem)
    return stems


def copy_photo(photo: Path, place: Path, formats: tuple[str, ...]) -> Path:
    """Copy a photo to `place` plus a suffix. It is encoded anew if another reader might see other pixels than we do."""
    with Image.open(photo) as image:
        stored = "JPEG" if image.format == "MPO" else image.format  # a phone's JPEG with a second picture inside
        is_plain = image.mode in ("RGB", "L") and not image.has_transparency_data and orientation_of(image) == 1
    format = stored if stored in formats else formats[0]
    copy = Path(f"{place}.jpg" if format == "JPEG" else f"{place}.png")
    copy.parent.mkdir(parents=True, exist_ok=True)
    if is_plain and format == stored:
        shutil.copyfile(photo, copy)
    else:
        read_image(photo)[0].save(copy, quality=95, subsampling=0)
    return copy
