"""LabelMe: a JSON file a photo, with a list of `shapes`. Each has a `label`, a `shape_type` and `points` in pixels."""

import json
from pathlib import Path

import numpy as np

from detection.data.files import reporting, write_lines
from detection.data.layout import Folder, written_path
from detection.data.parsing import Item, items_in, numbered, read_json
from detection.data.records import Dataset, Entry, Kind, Labels, Object, Problem
from detection.data.shapes import as_points, bounds, ellipse, join_pieces
from detection.data.validate import flag, name_in, read_objects

PHOTO_FOLDER = "{split}"
PHOTO_FORMATS = ("PNG", "JPEG")
HOW_TO_OPEN = 'To correct them in LabelMe: labelme "{out}" --labels "{out}/classes.txt"'
OUTLINES = ("polygon", "mask")  # a mask's points are the corners of its patch
BOXES = ("rectangle", "oriented_rectangle", "rotation")  # the last is X-AnyLabeling's, which writes these files too


def read(folder: Folder) -> Labels:
    labels = Labels("LabelMe", background="a JSON file with no shapes makes a background photo")
    for file in folder.with_suffix(".json"):
        document, shapes, faults = None, [], list[Problem]()
        with reporting(file, faults):
            document = read_json(file, "shapes")
            if isinstance(document, dict) and "shapes" in document:
                shapes = items_in(document["shapes"], "`shapes`")
            else:
                continue
        with reporting(file, labels.problems, Kind.PAIR):
            labels.entries.append(read_entry(file, folder, document or {}, shapes, faults))
    return labels


def read_entry(file: Path, folder: Folder, document: Item, shapes: list[Item], faults: list[Problem]) -> Entry:
    photo = folder.photo_of(file, hint=written_path(str(document.get("imagePath", ""))).name)
    entry = Entry(file, photo, file.stem, faults=faults)
    entry.declare_size(document.get("imageWidth"), document.get("imageHeight"))
    read_objects(entry, numbered("shape", shapes), read_object)
    join_pieces(entry)
    return entry


def read_object(shape: Item) -> Object:
    kind, points = shape.get("shape_type") or "polygon", as_points(shape.get("points"))  # old files name no type
    if kind == "circle" and len(points) == 2:  # its centre, and a point on it
        xyxy = ellipse(points[0], np.full(2, np.linalg.norm(points[1] - points[0])))
    elif kind in (*OUTLINES, *BOXES):
        xyxy = bounds(points)  # a rectangle starts at whichever corner it was drawn from
    else:
        raise ValueError(f"a shape of the type {kind!r:.40} gives no box")
    group = str(shape["group_id"]) if kind in OUTLINES and shape.get("group_id") is not None else ""
    return Object(name_in(shape.get("label")), xyxy, flag(shape.get("difficult")), group=group)


def write(dataset: Dataset, out: Path) -> list[Problem]:
    for record in dataset.records:
        boxes, (width, height) = record.boxes, record.size
        shapes = [
            {
                "label": dataset.classes[label],
                "points": xyxy.reshape(2, 2).round(4).tolist(),
                "group_id": None,
                "description": f"model-labelled, score {score:.2f}" if dataset.model_labelled else "",
                "shape_type": "rectangle",
                "flags": {},
            }
            for xyxy, label, score in zip(boxes.xyxy, boxes.labels, boxes.scores)
        ]
        document: Item = {"version": "5.0.0", "flags": {}, "shapes": shapes, "imagePath": record.image.name}
        document |= {"imageData": None, "imageHeight": height, "imageWidth": width}
        write_lines(record.image.with_suffix(".json"), [json.dumps(document, indent=2)])
    write_lines(out / "classes.txt", dataset.classes)
    return dataset.lost_marks("LabelMe")
