"""Label Studio's JSON: a list of tasks, each with a photo's address in `data`, and `annotations` or `predictions`.

Each of those has a `result`, a list of regions. A region's `value` is in percent of the picture, and a box's `x` and
`y` are its top left corner, about which it is turned. JSON-MIN is the same with less around it.
"""

import json
from pathlib import Path
from urllib.parse import parse_qs, quote, unquote, urlsplit
from xml.etree.ElementTree import Element, SubElement

import numpy as np

from detection.boxes import xyxy_to_xywh
from detection.data.files import reporting, write_lines
from detection.data.images import is_image
from detection.data.layout import Folder, written_path
from detection.data.parsing import Item, items_in, numbered, read_json, write_xml
from detection.data.records import Dataset, Entry, Kind, Labels, Object, Problem, Record
from detection.data.shapes import as_points, bounds, ellipse, turn
from detection.data.validate import name_in, number, read_objects

PHOTO_FOLDER = "images/{split}"
PHOTO_FORMATS = ("PNG", "JPEG")
HOW_TO_OPEN = (
    "To correct them in Label Studio: LABEL_STUDIO_LOCAL_FILES_SERVING_ENABLED=true "
    'LABEL_STUDIO_LOCAL_FILES_DOCUMENT_ROOT="{full}" label-studio; in a new project, paste interface.xml as the '
    'labeling setup, add "{full}/images" as Local Files storage without syncing it, and import tasks.json'
)
OUR_MODEL = "model-labelled by minidet"
GEOMETRY = ("x", "y", "width", "height", "radiusX", "radiusY", "rotation", "points", "rle", "vertices")
SIZE = ("original_width", "original_height")


def read(folder: Folder) -> Labels:
    labels = Labels("Label Studio", background="a task that is submitted with no region makes a background photo")
    tasks_in = {}
    for file in reversed(folder.with_suffix(".json")):  # exports are named by date, and the latest counts
        with reporting(file, labels.problems):
            tasks_in[file] = tasks_of(read_json(file, "result", "annotation_id", "original_width"))
    # What nobody has looked at is read only if there is nothing else, so an export outranks the file that was imported.
    reviewed = any(task["annotations"] for tasks in tasks_in.values() for task in tasks)
    for file, tasks in tasks_in.items():
        for position, task in enumerate(tasks, 1):
            with reporting(file, labels.problems, Kind.PAIR, f"task {task.get('id', position)}"):
                if answer := best_of(task["annotations" if reviewed else "predictions"]):
                    labels.entries.append(read_task(task, answer, file, folder))
        guesses = [guess for task in tasks for guess in task["predictions"] if not reviewed]
        if any(guess.get("model_version") != OUR_MODEL for guess in guesses):
            labels.problems.append(Problem(file, "has no annotations, so its predictions are read: model-labelled"))
    labels.model_labelled = not reviewed
    return labels


def tasks_of(document: object) -> list[Item]:
    """The tasks in a file of either form, each with its `data`, `annotations` and `predictions`."""
    items = [item for item in (document if isinstance(document, list) else [document]) if isinstance(item, dict)]
    tasks = [item for item in items if isinstance(item.get("data"), dict)]
    for task in tasks:
        task["annotations"] = items_in(task.get("annotations") or task.get("completions") or [], "`annotations`")
        guesses = task.get("predictions")  # an export may list their ids alone
        task["predictions"] = [each for each in guesses if isinstance(each, dict)] if isinstance(guesses, list) else []
    return tasks or (expanded(items) if isinstance(document, list) else [])


def expanded(rows: list[Item]) -> list[Item]:
    """JSON-MIN as tasks. It has a row an annotation, with the task's data, and lists of values under any names."""
    tasks: dict[str, Item] = {}
    for row in rows:
        values = [each for cell in row.values() if isinstance(cell, list) for each in cell if isinstance(each, dict)]
        if row.get("annotation_id") or any(SIZE[0] in value for value in values):
            task = tasks.setdefault(address_in(row), {"data": row, "annotations": [], "predictions": []})
            task["annotations"].append(row | {"result": [value | {"value": value} for value in values]})
    return list(tasks.values())


def best_of(answers: list[Item]) -> Item | None:
    """The one that is marked as ground truth, or else the latest. To skip a task is no answer."""

    def rank(answer: Item) -> tuple[bool, str]:
        return bool(answer.get("ground_truth")), str(answer.get("updated_at") or answer.get("created_at") or "")

    given = [answer for answer in answers if not (answer.get("was_cancelled") or answer.get("skipped"))]
    return max(reversed(given), key=rank, default=None)


def address_in(data: Item) -> str:
    """The path of a task's photo: an upload, a URL or `/data/local-files/?d=PATH`, under a key of the user's choice."""
    for text in (data.get("image"), *data.values()):
        if isinstance(text, str):
            url = urlsplit(text)
            for path in (*parse_qs(url.query.replace("+", "%2B")).get("d", []), unquote(url.path), text):
                if is_image(written_path(path)):
                    return path
    return ""


def read_task(task: Item, answer: Item, file: Path, folder: Folder) -> Entry:
    if not (address := address_in(task["data"])):
        raise ValueError("its `data` names no photo")
    entry = folder.entry_for(file, address)
    entry.in_fractions, regions = True, regions_in(items_in(answer.get("result") or [], "`result`"))
    for region in regions[:1]:
        entry.declare_size(*map(region.get, SIZE))
    read_objects(entry, numbered("region", regions, entry.image), read_object)
    return entry


def regions_in(result: list[Item]) -> list[Item]:
    """A value for each name of each shape. A shape is repeated for every control that says something about it."""
    shapes: dict[str, Item] = {}
    for item in result:
        if isinstance(value := item.get("value"), dict) and value.keys() & GEOMETRY:
            shape: Item = value | {key: item.get(key) for key in SIZE} | {"names": []}
            shape = shapes.setdefault(repr([value.get(key) for key in GEOMETRY]), shape)
            lists = [names for key, names in value.items() if key.endswith("labels") and isinstance(names, list)]
            shape["names"] += [name for names in lists for name in names]
    return [shape | {"name": name} for shape in shapes.values() for name in shape["names"] or [None]]


def read_object(region: Item) -> Object:
    def pair(*keys: str) -> np.ndarray:
        return np.array([number(region.get(key), f"`{key}`") for key in keys])

    degrees = number(region.get("rotation") or 0, "`rotation`")
    scale = pair(*SIZE).clip(1) if degrees else np.ones(2)  # to turn it, a step in x must be as long as one in y
    if "points" in region:
        xyxy = bounds(as_points(region["points"]) * scale)
    elif "radiusX" in region:  # here x and y are the centre
        xyxy = ellipse(pair("x", "y") * scale, pair("radiusX", "radiusY") * scale, degrees)
    elif "height" in region:
        corners = np.array([(0, 0), (1, 0), (0, 1), (1, 1)]) * pair("width", "height")
        points = pair("x", "y") * scale + turn(corners * scale, degrees)
        xyxy = bounds(points) if degrees else [*points[0], *points[3]]  # an inverted box stays so, to be reported
    else:
        raise ValueError("a key point, a brush mask or a path gives no box")
    return Object(name_in(region["name"]), (xyxy / np.tile(scale, 2) / 100).tolist())


def write(dataset: Dataset, out: Path) -> list[Problem]:
    """A model's boxes are predictions, which Label Studio offers for correction. Others are annotations."""
    tasks = []
    for record in dataset.records:
        task: Item = {"data": {"image": "/data/local-files/?d=" + quote(record.image.relative_to(out).as_posix())}}
        if dataset.model_labelled:
            task["predictions"] = [{"model_version": OUR_MODEL, "result": result_for(record, dataset)}]
        else:
            task["annotations"] = [{"result": result_for(record, dataset)}]
        tasks.append(task)
    write_lines(out / "tasks.json", [json.dumps(tasks, indent=1)])
    write_lines(out / "classes.txt", dataset.classes)
    view = Element("View")
    SubElement(view, "Image", name="image", value="$image")
    control = SubElement(view, "RectangleLabels", name="label", toName="image")
    control.extend([Element("Label", value=name) for name in dataset.classes])
    write_xml(out / "interface.xml", view)
    return dataset.lost_marks("Label Studio")


def result_for(record: Record, dataset: Dataset) -> list[Item]:
    result: list[Item] = []
    percents = (xyxy_to_xywh(record.boxes.xyxy) / np.tile(record.size, 2) * 100).round(7).tolist()
    for box, label, score in zip(percents, record.boxes.labels, record.boxes.scores.tolist()):
        value = dict(zip(("x", "y", "width", "height"), box), rotation=0, rectanglelabels=[dataset.classes[label]])
        region = {"id": f"box{len(result)}", "type": "rectanglelabels", "from_name": "label", "to_name": "image"}
        result.append(region | dict(zip(SIZE, record.size), image_rotation=0, value=value))
        if dataset.model_labelled:
            result[-1]["score"] = round(score, 4)
    return result
