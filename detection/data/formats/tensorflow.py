"""TensorFlow's CSV: a row a box, under the header `filename,width,height,class,xmin,ymin,xmax,ymax`, in pixels."""

import csv
import io
import re
from collections import defaultdict
from pathlib import Path

from detection.data.files import MEGABYTE, fold, read_bytes, reporting
from detection.data.layout import Folder
from detection.data.parsing import start_of
from detection.data.records import Kind, Labels, Object
from detection.data.validate import name_in, number, read_objects

MAX_BYTES = 100 * MEGABYTE
CORNERS = ("xmin", "ymin", "xmax", "ymax")
SPELLINGS = {"image": "filename", "label": "class"}  # as in VoTT's CSV

type Row = dict[str, str]


def read(folder: Folder) -> Labels:
    labels = Labels("TensorFlow CSV", background="a row with a file name and no box makes a background photo")
    for file in folder.with_suffix(".csv"):
        if re.search(rb"x_?min", start_of(file)):
            with reporting(file, labels.problems):
                read_file(file, folder, labels)
    return labels


def read_file(file: Path, folder: Folder, labels: Labels) -> None:
    rows_of: dict[str, dict[str, Row]] = defaultdict(dict)
    for line, row in read_rows(file).items():
        rows_of[row["filename"]][f"line {line}"] = row
    for name, rows in rows_of.items():
        where, first = next(iter(rows.items()))
        with reporting(file, labels.problems, Kind.PAIR, where):
            entry = folder.entry_for(file, name)
            entry.declare_size(first.get("width"), first.get("height"))
            boxes = {where: row for where, row in rows.items() if any(row[key] for key in ("class", *CORNERS))}
            read_objects(entry, boxes, read_object)
            labels.entries.append(entry)


def read_rows(file: Path) -> dict[int, Row]:
    """The rows that are not blank, by their line. A spreadsheet may have saved them with semicolons or tabs."""
    text = read_bytes(file, MAX_BYTES).decode("utf-8-sig")
    delimiter = max(",;\t", key=text.lstrip().partition("\n")[0].count)
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    lines = {}
    try:
        for cells in reader:
            if "".join(cells).strip() and cells[0] != "sep=":  # that is a hint for Excel
                lines[reader.line_num] = [cell.strip() for cell in cells]
    except csv.Error as error:
        raise ValueError(f"line {reader.line_num} is not valid CSV: {error}") from error
    first, *rest = lines or [0]
    header = [fold(name).replace("_", "") for name in lines.get(first, [])]
    header = [name if SPELLINGS.get(name) in header else SPELLINGS.get(name, name) for name in header]
    if missing := [name for name in ("filename", "class", *CORNERS) if name not in header]:
        raise ValueError(f"its header has no `{missing[0]}`")
    return {line: dict.fromkeys(header, "") | dict(zip(header, lines[line])) for line in rest}


def read_object(row: Row) -> Object:
    corners = [number(row[key].replace(",", ".") or None, f"`{key}`") for key in CORNERS]  # 12,5 in many countries
    return Object(name_in(row["class"]), corners)
