"""COCO: a JSON file a split, with lists of `images`, `categories` and `annotations` that refer to each other by id.

A box is `[x, y, width, height]` in pixels, from its top left corner.
"""

import json
from collections import Counter, defaultdict
from functools import partial
from pathlib import Path

import numpy as np

from detection.boxes import area, xywh_to_xyxy, xyxy_to_xywh
from detection.data.files import fold, read_bytes, reporting, write_lines
from detection.data.layout import Folder
from detection.data.parsing import MAX_JSON_BYTES, Item
from detection.data.records import Dataset, Kind, Labels, Object, Problem, Record
from detection.data.shapes import rotated
from detection.data.validate import flag, number, read_objects, tidy

SECTIONS = {"images": ("id", "file_name"), "categories": ("id", "name"), "annotations": ()}  # and the keys they need
PHOTO_FOLDER = "{split}"
PHOTO_FORMATS = ("PNG", "JPEG")
HOW_TO_OPEN = 'To correct them in makesense.ai: load the photos in "{out}", then import its annotations/*.json'


def read(folder: Folder) -> Labels:
    labels = Labels("COCO", background="an item in `images` with no annotations makes a background photo")
    files = folder.with_suffix(".json")
    # COCO's own download has captions and keypoints for the same photos beside its `instances_*.json`.
    for file in [file for file in files if fold(file.name).startswith("instances")] or files:
        with reporting(file, labels.problems):
            document = json.loads(read_bytes(file, MAX_JSON_BYTES))
            if isinstance(document, dict) and {"images", "annotations"} & document.keys():
                check_sections(document)
                read_document(document, file, folder, labels)
    return labels


def check_sections(document: Item) -> None:
    for section, keys in SECTIONS.items():
        if not isinstance(document.get(section), list):
            raise ValueError(f"it has no list of `{section}`")
        for position, item in enumerate(document[section], 1):
            if not isinstance(item, dict):
                raise ValueError(f"item {position} of `{section}` is not a JSON object")
            if missing := [key for key in keys if item.get(key) is None]:
                raise ValueError(f"item {position} of `{section}` has no `{missing[0]}`")
    for section in ("images", "categories"):
        for repeated, count in Counter(id_of(item) for item in document[section]).most_common(1):
            if count > 1:
                raise ValueError(f"{count} of its `{section}` have the id {repeated}")


def read_document(document: Item, file: Path, folder: Folder, labels: Labels) -> None:
    names = category_names(document)
    labels.classes += names.values()
    annotations_of: dict[str, dict[str, Item]] = defaultdict(dict)
    for position, item in enumerate(document["annotations"], 1):
        annotations_of[id_of(item, "image_id")][f"annotation {position} (id {id_of(item)})"] = item
    for image in document["images"]:
        annotations = annotations_of.pop(id_of(image), {})
        with reporting(file, labels.problems, Kind.PAIR, f"image {id_of(image)}"):
            entry = folder.entry_for(file, str(image["file_name"]))
            entry.declare_size(image.get("width"), image.get("height"))
            items = {f"{where} in {entry.image.name}": item for where, item in annotations.items()}
            read_objects(entry, items, partial(read_object, names))
            labels.entries.append(entry)
    for image_id, orphans in annotations_of.items():
        labels.problems += [Problem(file, f"{where}: no image has the id {image_id}", Kind.BOX) for where in orphans]


def id_of(item: Item, key: str = "id") -> str:
    """An id as text, so that 7, 7.0 and "7" are the same."""
    return str(item.get(key)).strip().removesuffix(".0")


def category_names(document: Item) -> dict[str, str]:
    """Names by id, in the order of the ids, without the unused parent that Roboflow puts above the real classes."""
    used = {id_of(item, "category_id") for item in document["annotations"]}
    categories = sorted(document["categories"], key=lambda item: (len(id_of(item)), id_of(item)))  # 9 before 10
    parents = {
        str(item.get("supercategory")).strip() for item in categories if item.get("supercategory") != item["name"]
    }
    names = {id_of(item): tidy(str(item["name"])) for item in categories}
    return {category: name for category, name in names.items() if category in used or name not in parents}


def read_object(names: dict[str, str], item: Item) -> Object:
    category, box = id_of(item, "category_id"), item.get("bbox")
    if category not in names:
        raise ValueError(f"no category has the id {category}")
    if not isinstance(box, list) or len(box) != 4:
        raise ValueError("`bbox` is not a list of x, y, width and height")
    xyxy = xywh_to_xyxy(np.array([number(value, "a value of `bbox`") for value in box])).tolist()
    if isinstance(attributes := item.get("attributes"), dict):
        xyxy = rotated(xyxy, attributes.get("rotation"))
    return Object(names[category], xyxy, flag(item.get("difficult")), flag(item.get("iscrowd")))


def write(dataset: Dataset, out: Path) -> list[Problem]:
    categories = [{"id": i + 1, "name": name, "supercategory": ""} for i, name in enumerate(dataset.classes)]
    for split in dataset.splits:
        images: list[Item] = []
        annotations: list[Item] = []
        for image_id, record in enumerate(dataset.split(split), 1):
            width, height = record.size
            images.append({"id": image_id, "file_name": record.image.name, "width": width, "height": height})
            for annotation in annotations_for(record):
                annotations.append({"id": len(annotations) + 1, "image_id": image_id, **annotation})
        info = {"description": "model-labelled"} if dataset.model_labelled else {}
        document = {"info": info, "images": images, "categories": categories, "annotations": annotations}
        write_lines(out / "annotations" / f"instances_{split}.json", [json.dumps(document)])
    return []


def annotations_for(record: Record) -> list[Item]:
    boxes = record.boxes
    return [
        {
            "category_id": int(label) + 1,
            "bbox": xyxy_to_xywh(xyxy).round(4).tolist(),
            "area": round(float(area(xyxy)), 4),
            "segmentation": [xyxy[[0, 1, 2, 1, 2, 3, 0, 3]].round(4).tolist()],  # the box itself, as a polygon
            "iscrowd": int(crowd),
            "difficult": int(difficult),  # not one of COCO's keys: other tools pass over it, and we read it back
        }
        for xyxy, label, crowd, difficult in zip(boxes.xyxy, boxes.labels, boxes.crowd, boxes.difficult)
    ]
