"""Pascal VOC: an XML file a photo, with corners in pixels. They are read as written, with no 1 taken off."""

from pathlib import Path
from xml.etree.ElementTree import Element, SubElement

from detection.boxes import Boxes
from detection.data.files import reporting, write_lines
from detection.data.layout import Folder, written_path
from detection.data.parsing import add_children, numbered, read_xml, write_xml
from detection.data.records import Dataset, Entry, Kind, Labels, Object, Problem
from detection.data.shapes import rotated
from detection.data.validate import flag, number, read_objects, tidy

CORNERS = ("xmin", "ymin", "xmax", "ymax")
PHOTO_FOLDER = "JPEGImages"
PHOTO_FORMATS = ("JPEG",)  # readers add `.jpg` to the names in the lists
HOW_TO_OPEN = 'To correct them in LabelImg: labelImg "{out}/JPEGImages" "{out}/classes.txt" "{out}/Annotations"'


def read(folder: Folder) -> Labels:
    labels = Labels("Pascal VOC", background="an XML file with no <object> makes a background photo")
    for file in folder.with_suffix(".xml"):
        with reporting(file, labels.problems, Kind.PAIR):
            read_file(file, folder, labels)
    return labels


def read_file(file: Path, folder: Folder, labels: Labels) -> None:
    """Add the file's entry, unless it is about something else. It is a ValueError if its photo cannot be found."""
    root, faults = Element("unread"), list[Problem]()
    with reporting(file, faults):
        root = read_xml(file)
    if faults and not folder.has_photo(file.stem):
        labels.problems += faults
    elif faults or root.tag == "annotation" or root.find("object") is not None:
        photo = folder.photo_of(file, hint=written_path(root.findtext("filename", "")).name)
        entry = Entry(file, photo, file.stem, faults=faults)
        entry.declare_size(root.findtext("size/width"), root.findtext("size/height"))
        read_objects(entry, numbered("object", root.iter("object")), read_object)
        labels.entries.append(entry)


def read_object(element: Element) -> Object:
    # Only direct children count: a <part> has a <name> and a <bndbox> of its own.
    if len(element.findall("bndbox")) > 1:
        raise ValueError("it has more than one <bndbox>")
    corners = [number(element.findtext(f"bndbox/{corner}"), f"<{corner}>") for corner in CORNERS]
    corners = rotated(corners, element.findtext("attributes/attribute[name='rotation']/value"))
    return Object(tidy(element.findtext("name", "")), corners, difficult=flag(element.findtext("difficult")))


def write(dataset: Dataset, out: Path) -> list[Problem]:
    for record in dataset.records:
        file = out / "Annotations" / f"{record.image.stem}.xml"
        write_annotation(file, record.image.name, record.size, record.boxes, dataset.classes)
    for split in [*dataset.splits, "trainval"]:
        stems = [record.image.stem for record in dataset.records if record.split in split]  # "val" is in "trainval"
        write_lines(out / "ImageSets" / "Main" / f"{split}.txt", stems)
    write_lines(out / "classes.txt", dataset.classes)
    message = "Pascal VOC has no mark for a crowd; such boxes are written as difficult"
    return [Problem(record.image, message) for record in dataset.records if record.boxes.crowd.any()]


def write_annotation(path: Path, image_name: str, size: tuple[int, int], boxes: Boxes, classes: list[str]) -> None:
    """Write the XML file of one photo, whose upright (width, height) is `size`."""
    root = Element("annotation")
    add_children(root, folder=PHOTO_FOLDER, filename=image_name, segmented=0)
    add_children(SubElement(root, "size"), width=size[0], height=size[1], depth=3)
    for xyxy, label, ignored in zip(boxes.xyxy, boxes.labels, boxes.ignored):
        element = SubElement(root, "object")
        add_children(element, name=classes[label], pose="Unspecified", truncated=0, difficult=int(ignored))
        # Whole numbers get no decimal point, because many other readers call int() on them.
        add_children(SubElement(element, "bndbox"), **{tag: f"{x:.10g}" for tag, x in zip(CORNERS, xyxy.round(4))})
    write_xml(Path(path), root)
