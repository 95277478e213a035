"""Apple's Create ML: a JSON list with an item a photo. A box is its centre and its size, in pixels."""

import numpy as np

from detection.boxes import cxcywh_to_xyxy
from detection.data.files import reporting
from detection.data.layout import Folder
from detection.data.parsing import Item, items_in, numbered, read_json
from detection.data.records import Kind, Labels, Object
from detection.data.validate import name_in, number, read_objects

PHOTO_KEYS = ("image", "imagefilename", "imageFilename")  # Apple's own pages spell both keys in several ways
BOX_KEYS = ("annotations", "annotation")


def read(folder: Folder) -> Labels:
    labels = Labels("Create ML", background="an item with no annotations makes a background photo")
    for file in folder.with_suffix(".json"):
        with reporting(file, labels.problems):
            if not isinstance(document := read_json(file, *PHOTO_KEYS), list) or not any(map(is_item, document)):
                continue
            for where, item in numbered("item", items_in(document, "it")).items():
                with reporting(file, labels.problems, Kind.PAIR, where):
                    entry = folder.entry_for(file, str(first_of(item, PHOTO_KEYS)))
                    annotations = items_in(first_of(item, BOX_KEYS), "`annotations`")
                    read_objects(entry, numbered("annotation", annotations, entry.image), read_object)
                    labels.entries.append(entry)
    return labels


def is_item(item: object) -> bool:
    return isinstance(item, dict) and bool(first_of(item, PHOTO_KEYS)) and isinstance(first_of(item, BOX_KEYS), list)


def first_of(item: Item, keys: tuple[str, ...]) -> object:
    return next((item[key] for key in keys if key in item), None)


def read_object(item: Item) -> Object:
    if not isinstance(box := item.get("coordinates"), dict):
        raise ValueError("it has no `coordinates`")
    values = np.array([number(box.get(key), f"`{key}`") for key in ("x", "y", "width", "height")])
    return Object(name_in(item.get("label")), cxcywh_to_xyxy(values).tolist())
