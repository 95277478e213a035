"""What `minidet check` tells about a dataset: its problems, counts and box sizes, and a sheet of its labels."""

import os
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from detection import draw
from detection.boxes import Boxes, area
from detection.data import Dataset, Record, read_image
from detection.data.files import is_inside
from detection.data.records import Kind
from detection.errors import InputError

SHOWN = 16  # photos on the sheet


def as_dict(dataset: Dataset) -> dict[str, Any]:
    """The counts and the problems, ready for JSON."""
    counts = Counter(boxes_in(dataset.records).labels.tolist())
    return {
        "images": len(dataset.records),
        "boxes": {name: counts[label] for label, name in enumerate(dataset.classes)},
        "problems": [{"file": str(problem.file), "message": problem.message} for problem in dataset.problems],
    }


def as_text(dataset: Dataset) -> str:
    """The problems come first, so that a long list does not push the counts off the screen."""
    return "\n\n".join([*problem_groups(dataset), *([table(dataset)] if dataset.records else []), summary(dataset)])


def problem_groups(dataset: Dataset, most: int | None = None) -> list[str]:
    """A paragraph for each kind of problem, with all of that kind or the first `most`."""
    groups = []
    for kind in Kind:
        problems = [problem for problem in dataset.problems if problem.kind is kind]
        lines = [str(problem) for problem in problems[:most]]
        if len(lines) < len(problems):
            lines.append(f"and {len(problems) - len(lines)} more, which `minidet check` lists")
        if problems:
            groups.append("\n  ".join([f"{kind.value} ({len(problems)}):", *lines]))
    return groups


def summary(dataset: Dataset) -> str:
    found = len(dataset.records) + dataset.left_out
    boxes, problems = len(boxes_in(dataset.records)), len(dataset.problems) or "none"
    return f"Usable photos: {len(dataset.records)} of {found}. {dataset.format} boxes: {boxes}. Problems: {problems}."


def table(dataset: Dataset) -> str:
    """A row a class: its boxes in each split, and their sizes. The name comes last, since its width is unknown."""
    splits = {name: dataset.split(name) for name in dataset.splits}
    counts = [Counter(boxes_in(records).labels.tolist()) for records in splits.values()]
    boxes = boxes_in(dataset.records)
    sides = np.sqrt(area(boxes.xyxy))
    photo_sides = np.concatenate([np.full(len(record.boxes), max(record.size)) for record in dataset.records])

    def row(cells: list[Any], name: str) -> str:
        return "".join(f"{cell:>9}" for cell in cells) + f"  {name}"

    lines = [row([*splits, "smallest", "median", "largest", "share"], "class")]
    for label, name in enumerate(dataset.classes):
        own, sizes = boxes.labels == label, ["-"] * 4
        if own.any():
            sizes = [f"{side:.0f}" for side in np.percentile(sides[own], [0, 50, 100])]
            sizes.append(f"{np.median(sides[own] / photo_sides[own]):.1%}")
        lines.append(row([*(count[label] for count in counts), *sizes], name))
    lines.append(row([*map(len, splits.values()), *[""] * 4], "(photos)"))
    lines.append("Sizes are sqrt(width x height) in pixels. The share is the median size over the photo's longer side.")
    return "\n".join(lines)


def boxes_in(records: list[Record]) -> Boxes:
    return Boxes.concatenate([record.boxes for record in records])


def sheet_folder(data: Path | list[Path], out: str | None) -> Path:
    """`out`, or else runs/check, or a temporary folder if that cannot be used. It is never inside the user's data."""
    folder, roots = Path(out or "runs/check"), data if isinstance(data, list) else [data]
    if not out and (any(is_inside(folder, root) for root in roots) or not os.access(".", os.W_OK)):
        folder = Path(tempfile.mkdtemp(prefix="minidet-"))
    for root in roots:
        if is_inside(folder, root):
            raise InputError(f"{folder} is inside the dataset {root}: name a folder outside it with --out")
    return folder


def labels_sheet(dataset: Dataset) -> Image.Image:
    """Photos with their labels drawn as they were read: the quickest way to see that they were misread."""
    records, pictures = examples(dataset.records), []
    for record in records:
        image, _ = read_image(record.image, at_least=draw.CELL)
        pictures.append(draw.draw_boxes(*draw.thumbnail(image, record.boxes, record.size), dataset.classes, False))
    return draw.sheet(pictures, captions=[f"{record.split}: {record.image.name}" for record in records])


def examples(records: list[Record]) -> list[Record]:
    """A photo of each class, as far as there is room, and then photos from all through the set."""
    of_each_class = {label: index for index, record in enumerate(records) for label in record.boxes.labels.tolist()}
    spread = np.linspace(0, len(records) - 1, SHOWN).astype(int).tolist()
    chosen = list(dict.fromkeys([*of_each_class.values(), *spread]))[:SHOWN]
    return [records[index] for index in sorted(chosen)]
