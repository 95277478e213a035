"""Writing a dataset in another format, as that format's usual readers expect it."""

import shutil
from collections import Counter
from dataclasses import replace
from pathlib import Path

from detection.data.files import fold, is_inside, write_lines
from detection.data.formats import FORMATS
from detection.data.images import is_image, open_image, orientation_of, read_image
from detection.data.records import MODEL_MARK, Dataset, Problem
from detection.errors import InputError
from detection.registry import WRITTEN_FORMATS

NOTE = """# Model-labelled

A model drew boxes in this folder, and some may be wrong or missing. Delete this note once they are all corrected.
While it is here, `minidet` prefers the labels of any other folder that has the same photo."""


def write_dataset(dataset: Dataset, format: str, out: str | Path) -> list[Problem]:
    """Copy a dataset into a new folder, in one of WRITTEN_FORMATS. Returns what that format could not hold."""
    if format not in WRITTEN_FORMATS:
        raise InputError(f"unknown format {format!r}; choose from {', '.join(WRITTEN_FORMATS)}")
    if not dataset.records:
        raise InputError(f"{dataset.root or 'the dataset'}: no usable photos to write")
    writer, out, copies = FORMATS[format], Path(out), []
    try:
        check_destination(out, dataset.roots)
        if dataset.model_labelled:  # first, so that not even half a folder passes for the work of people
            write_lines(out / MODEL_MARK, [NOTE, "", writer.HOW_TO_OPEN.format(out=".", full="$PWD")])
        for record, stem in zip(dataset.records, unique_stems([record.image for record in dataset.records])):
            place = out / writer.PHOTO_FOLDER.format(split=record.split) / stem
            copies.append(replace(record, image=copy_photo(record.image, place, writer.PHOTO_FORMATS)))
        return writer.write(replace(dataset, records=copies), out)
    except (OSError, UnicodeError) as error:
        raise InputError(f"{out}: cannot be written: {error}") from error


def write_predictions(dataset: Dataset, format: str, out: str | Path, model: str) -> str:
    """Write the boxes that a model found as labels to correct, with their photos. Returns how to open them."""
    write_dataset(replace(dataset, model_labelled=True), format, out)
    with Path(out, MODEL_MARK).open("a", encoding="utf-8", errors="replace") as note:
        note.write(f"\nThe model was `{model}`.\n")
    return FORMATS[format].HOW_TO_OPEN.format(out=Path(out), full=Path(out).resolve())


def check_destination(out: Path, inputs: list[Path]) -> None:
    """Refuse a folder that holds anything, or that lies in one of the user's folders."""
    if out.exists() and (out.is_file() or any(out.iterdir())):
        raise InputError(f"{out}: is not empty; name a new folder")
    for folder in inputs:
        if folder.is_dir() and is_inside(out, folder):
            raise InputError(f"{out}: is inside the dataset {folder}; name a folder outside it")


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
    with open_image(photo) as image:
        stored = "JPEG" if image.format == "MPO" else image.format  # a phone's JPEG with a second picture inside
        is_plain = image.mode in ("RGB", "L") and not image.has_transparency_data and orientation_of(image) == 1
    format = stored if stored in formats else "JPEG" if stored == "HEIF" else formats[0]
    copy = Path(f"{place}.jpg" if format == "JPEG" else f"{place}.png")
    copy.parent.mkdir(parents=True, exist_ok=True)
    if is_plain and format == stored:
        shutil.copyfile(photo, copy)
    else:
        read_image(photo)[0].save(copy, quality=95, subsampling=0)
    return copy
