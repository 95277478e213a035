"""Small photos and label files for the tests of the data readers."""

import json
import zlib

import numpy as np
from PIL import ExifTags, Image

from detection.data import read_dataset, read_image

BOX = [8, 6, 24, 18]  # on a photo of 40x30
ROW = "0 0.4 0.4 0.4 0.4"  # the same box in YOLO's terms


def photo(path, size=(40, 30), orientation=None, seed=None, **options):
    """Save noise that differs from path to path, unless a seed is given."""
    rng = np.random.default_rng(zlib.crc32(str(path).encode()) if seed is None else seed)
    if orientation:
        options["exif"] = exif(orientation)
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(rng.integers(0, 256, (size[1], size[0], 3), np.uint8)).save(path, **options)
    return path


def exif(orientation):
    tags = Image.Exif()
    tags[ExifTags.Base.Orientation] = orientation
    return tags


def make(root, *photos, files=None):
    """Fill a folder with photos, and with other files given as {name: text or bytes}."""
    for name in photos:
        photo(root / name)
    for name, content in (files or {}).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return root


def read(root, *photos, files=None, **options):
    return read_dataset(make(root, *photos, files=files), **options)


def voc_object(name="car", box=BOX, extra=""):
    corners = "".join(f"<{tag}>{x}</{tag}>" for tag, x in zip(("xmin", "ymin", "xmax", "ymax"), box))
    return f"<object>{extra}<name>{name}</name><bndbox>{corners}</bndbox></object>"


def voc(*objects, size=(40, 30), extra=""):
    declared = f"<size><width>{size[0]}</width><height>{size[1]}</height></size>"
    return f"<annotation>\n{extra}{declared}\n{''.join(objects)}\n</annotation>\n"


CAR = voc(voc_object())


def coco(*file_names, **sections):
    """A COCO file with a car in each photo, unless other sections are given."""
    document = {
        "images": [{"id": i, "file_name": name} for i, name in enumerate(file_names)],
        "categories": [{"id": 1, "name": "car"}],
        "annotations": [annotation(image_id=i) for i in range(len(file_names))],
    }
    return json.dumps(document | sections, indent=1)


def annotation(**changes):
    return {"id": 1, "image_id": 0, "category_id": 1, "bbox": [8, 6, 16, 12]} | changes


def splits(dataset):
    return {record.image.relative_to(dataset.root).as_posix(): record.split for record in dataset.records}


def objects(dataset):
    """Every object in a dataset as (class name, corners)."""
    return [
        (dataset.classes[label], xyxy.round(3).tolist())
        for record in dataset.records
        for label, xyxy in zip(record.boxes.labels, record.boxes.xyxy)
    ]


def difference(first, second):
    """How far two photos are apart, in grey levels on average."""
    return abs(np.asarray(read_image(first)[0], float) - read_image(second)[0]).mean()


def assert_problems(dataset, *expected):
    """Each problem is one line, and holds the words of one expected tuple, in this order."""
    lines = [str(problem) for problem in dataset.problems]
    assert len(lines) == len(expected), lines
    for line, words in zip(lines, expected):
        assert "\n" not in line and all(word in line for word in words), line
