"""JSON and XML, within limits. Every reader sees every file, so each first looks for a word that its format has."""

import json
import re
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, ParseError, SubElement, indent, tostring

from defusedxml import DefusedXmlException
from defusedxml.ElementTree import fromstring

from detection.data.files import MAX_LABEL_BYTES, MEGABYTE, read_bytes, write_lines

MAX_JSON_BYTES = 1000 * MEGABYTE  # about twice COCO's own training file
MAX_TAGS = 500_000  # LabelImg writes 20 for a box
LONG_ATTRIBUTE = re.compile(rb"""=\s*("[^"<]{256}|'[^'<]{256})""")

type Item = dict[str, Any]


def read_json(file: Path, *keys: str) -> Any:
    """What a JSON file holds; or None, without the cost of parsing it, if it has none of these keys."""
    content = read_bytes(file, MAX_JSON_BYTES)
    plain = content.replace(b"\0", b"")  # so that UTF-16 is searched too
    return json.loads(content) if any(f'"{key}"'.encode() in plain for key in keys) else None


def items_in(value: Any, what: str) -> list[Item]:
    if not isinstance(value, list) or not all(isinstance(item, dict) for item in value):
        raise ValueError(f"{what} is not a list of JSON objects")
    return value


def numbered(word: str, items: Any, photo: Path | None = None) -> dict[str, Any]:
    """Items by the words that find them: "shape 2", or "shape 2 in a.jpg" where a file labels many photos."""
    return {f"{word} {i}" + (f" in {photo.name}" if photo else ""): item for i, item in enumerate(items, 1)}


def start_of(file: Path) -> bytes:
    """A file's first letters in lower case, whatever its encoding, and none if it cannot be opened."""
    try:
        with file.open("rb") as stream:
            return stream.read(4096).replace(b"\0", b"").lower()
    except OSError:
        return b""


def read_xml(file: Path, limit: int = MAX_LABEL_BYTES, most_tags: int = MAX_TAGS) -> Element:
    """The root, with all tags in lower case and without their namespaces."""
    content = read_bytes(file, limit).lstrip()
    if content.count(b"<") > most_tags:
        raise ValueError(f"the file has more than the limit of {most_tags:,} tags")
    plain = content.replace(b"\0", b"")
    if b"<!ATTLIST" in plain or (b"xmlns" in plain and LONG_ATTRIBUTE.search(plain)):
        raise ValueError("it has default attributes or a long namespace, which are copied into every tag")
    try:
        root = fromstring(content)
    except DefusedXmlException as error:
        raise ValueError("it declares XML entities, which can expand without limit") from error
    except (ParseError, LookupError) as error:
        raise ValueError(f"it is not valid XML, or not in UTF-8 or the encoding that it declares: {error}") from error
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2].lower()
    return root


def add_children(parent: Element, **texts: object) -> None:
    for tag, text in texts.items():
        SubElement(parent, tag).text = str(text)


def write_xml(file: Path, root: Element) -> None:
    indent(root)
    write_lines(file, [tostring(root, encoding="unicode")])
