"""CVAT's own XML, version 1.1: one file for all photos, in pixels.

"For images" has an <image> a photo, with its shapes. "For video" has a <track> an object, with a shape a frame.
"""

import re
from collections import defaultdict
from itertools import pairwise
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement

import numpy as np

from detection.boxes import xywh_to_xyxy
from detection.data.files import MEGABYTE, fold, reporting
from detection.data.layout import Folder, split_of_folder
from detection.data.parsing import add_children, numbered, read_xml, start_of, write_xml
from detection.data.records import Dataset, Entry, Kind, Labels, Object, Problem
from detection.data.shapes import as_points, bounds, ellipse, join_pieces, rotated
from detection.data.validate import flag, name_in, number, read_objects

MAX_BYTES, MAX_TAGS = 200 * MEGABYTE, 2_000_000
CORNERS = ("xtl", "ytl", "xbr", "ybr")
NO_BOXES = ("tag", "points", "polyline", "skeleton", "cuboid")  # the types of label that are no classes to us
FRAME = re.compile(r"frame_(\d{6})")  # what CVAT calls the frames of a video, counting from 0
PHOTO_FOLDER = "images/{split}"
PHOTO_FORMATS = ("PNG", "JPEG")
HOW_TO_OPEN = 'To correct them in CVAT: zip what is in "{out}"; in a project, Actions > Import dataset > CVAT 1.1'


def read(folder: Folder) -> Labels:
    labels = Labels("CVAT", background="an <image> with no shapes makes a background photo")
    for file in folder.with_suffix(".xml"):
        if b"<annotations" in start_of(file):
            with reporting(file, labels.problems):
                read_file(read_xml(file, MAX_BYTES, MAX_TAGS), file, folder, labels)
    return labels


def read_file(root: Element, file: Path, folder: Folder, labels: Labels) -> None:
    declared = [label for label in root.iterfind("meta/*/labels/label") if label.findtext("type") not in NO_BOXES]
    labels.classes += [name_in(label.findtext("name")) for label in declared]
    for image in root.findall("image") or frames_as_images(root, folder):
        with reporting(file, labels.problems, Kind.PAIR, f"image {image.get('id')}"):
            entry = folder.entry_for(file, image.get("name", ""), split_of_folder(image.get("subset", "")))
            read_image(image, entry)
            labels.entries.append(entry)


def read_image(image: Element, entry: Entry) -> None:
    entry.declare_size(image.get("width"), image.get("height"))
    shapes = [shape for shape in image if shape.tag != "tag"]  # a tag is about the whole photo
    read_objects(entry, numbered("shape", shapes, entry.image), read_object)
    join_pieces(entry)


def frames_as_images(root: Element, folder: Folder) -> list[Element]:
    """An <image> for each frame of a video that has a shape, or that has a photo and lies in the labelled stretch."""
    if not (tracks := root.findall("track")):
        return []
    if len({track.get("task_id") for track in tracks}) > 1:
        raise ValueError("it has tracks of several tasks; export the project as CVAT for images")
    photos = {int(match[1]) for photo in folder.photos if (match := FRAME.fullmatch(fold(photo.stem)))}
    if not photos:
        raise ValueError("its tracks need frames named like frame_000000.png; export it with its images")
    shapes: dict[int, list[Element]] = defaultdict(list)
    for track in tracks:
        for frame, shape in shapes_along(track, photos):
            shapes[frame].append(shape)
    ends = [int(number(end.text, end.tag)) for tag in ("start_frame", "stop_frame") for end in root.iter(tag)]
    first, last = min([*shapes, *ends], default=0), max([*shapes, *ends], default=0)
    size = {side: root.findtext(f"meta//original_size/{side}", "") for side in ("width", "height")}
    images = []
    for frame in sorted({*shapes, *(frame for frame in photos if first <= frame <= last)}):
        images.append(Element("image", size, id=str(frame), name=f"frame_{frame:06}"))
        images[-1].extend(shapes[frame])
    return images


def shapes_along(track: Element, photos: set[int]) -> list[tuple[int, Element]]:
    """A track's shapes by frame, but for those marked `outside`, where the object has left or is hidden."""
    shapes = {int(number(shape.get("frame"), "a shape's frame")): shape for shape in track if shape.tag != "attribute"}
    visible = {frame: shape for frame, shape in shapes.items() if not flag(shape.get("outside"))}
    for frame, later in pairwise(sorted(shapes)):
        if frame in visible and later > frame + 1 and any(frame < photo < later for photo in photos):
            raise ValueError(f"track {track.get('id')} has key frames alone; export it again, with those in between")
    for shape in visible.values():
        shape.attrib |= {key: track.get(key, "") for key in ("label", "group_id")}
    return list(visible.items())


def read_object(shape: Element) -> Object:
    def values(*keys: str) -> np.ndarray:
        return np.array([number(shape.get(key), f"`{key}`") for key in keys])

    match shape.tag:
        case "box":
            xyxy = rotated(values(*CORNERS).tolist(), shape.get("rotation"))
        case "ellipse":
            xyxy = ellipse(values("cx", "cy"), values("rx", "ry"), number(shape.get("rotation", 0), "`rotation`"))
        case "polygon":
            xyxy = bounds(as_points([point.split(",") for point in shape.get("points", "").strip("; ").split(";")]))
        case "mask":
            xyxy = xywh_to_xyxy(values("left", "top", "width", "height")).tolist()
        case _:
            raise ValueError(f"a <{shape.tag:.40}> gives no box")
    group = shape.get("group_id", "").lstrip("0") if shape.tag in ("polygon", "mask") else ""  # 0 is no group
    return Object(name_in(shape.get("label")), xyxy, group=group)


def write(dataset: Dataset, out: Path) -> list[Problem]:
    """As CVAT exports a project, so that importing it makes the labels, and a task for each split."""
    root = Element("annotations")
    add_children(root, version="1.1")
    describe_project(SubElement(SubElement(root, "meta"), "project"), dataset)
    source = "auto" if dataset.model_labelled else "manual"
    for frame, record in enumerate(dataset.records):
        image = SubElement(root, "image", id=str(frame), name=record.image.name, subset=record.split)
        image.attrib |= dict(zip(("width", "height"), map(str, record.size)))
        for xyxy, label in zip(record.boxes.xyxy, record.boxes.labels):
            box = SubElement(image, "box", label=dataset.classes[label], source=source, occluded="0", z_order="0")
            box.attrib |= {key: f"{x:.4f}" for key, x in zip(CORNERS, xyxy)}
    write_xml(out / "annotations.xml", root)
    return dataset.lost_marks("CVAT")


def describe_project(project: Element, dataset: Dataset) -> None:
    add_children(project, name="model-labelled" if dataset.model_labelled else "photos")
    add_children(project, subsets="\n".join(dataset.splits))
    tasks, labels = SubElement(project, "tasks"), SubElement(project, "labels")
    for place, split in enumerate(dataset.splits, 1):
        size = len(dataset.split(split))
        add_children(SubElement(tasks, "task"), id=place, name=split, size=size, mode="annotation", subset=split)
    for name in dataset.classes:
        add_children(SubElement(labels, "label"), name=name, type="any", attributes="")
    tasks[0].append(labels)  # older readers look for them only in a task
