"""The files that commands leave: none replaces a file of the user's, and no name of theirs is more than text."""

import csv
import itertools
import ntpath
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from detection.errors import InputError, OptionError
from detection.results import Detections

LONGEST_NAME = 200  # bytes; file systems allow 255, and a number and a suffix may follow
FORMULA = re.compile(r"\s*[=+@-]")  # how a cell starts that a spreadsheet would run


def unused_name(folder: Path, stem: str, suffix: str = ".jpg") -> Path:
    """a.jpg, or else a_2.jpg, a_3.jpg, …: nothing is overwritten, not even if `folder` holds the originals."""
    folder.mkdir(parents=True, exist_ok=True)
    stem = shortened(stem)
    names = itertools.chain([stem + suffix], (f"{stem}_{number}{suffix}" for number in itertools.count(2)))
    return next(folder / name for name in names if not (folder / name).exists(follow_symlinks=False))


def shortened(name: str) -> str:
    while len(name.encode(errors="replace")) > LONGEST_NAME:
        name = name[:-1]
    return name


def folder_name(name: str) -> str:
    """A class's name as one folder on any system. What could mean more is spelled as in a URL: a/b is a%2Fb."""
    name = re.sub(r'[\x00-\x1f%/\\:*?"<>|]|^\.|[. ]$', lambda match: f"%{ord(match[0]):02X}", shortened(name))
    return shortened(f"_{name}" if not name or ntpath.isreserved(name) else name)  # Windows has no file "con"


def save_crops(found: Detections, folder: Path) -> None:
    """As CLASS/PHOTO_BOX.jpg, or for a video CLASS/VIDEO_FRAME_BOX.jpg. BOX counts from 1, or is the object's id."""
    stem = Path(str(found.source)).stem + ("" if found.frame is None else f"_{found.frame:06}")
    numbers = itertools.count(1) if found.ids is None else found.ids
    for name, number, crop in zip(found.names, numbers, found.crops()):
        crop.save(unused_name(folder / folder_name(name), f"{stem}_{number}"), quality=95)


@contextmanager
def open_table(path: Path, columns: list[str], is_ascii: bool) -> Iterator[Callable[[Detections], None]]:
    """Gives the function that adds a result's rows to a CSV file. Only an earlier table of boxes is replaced."""
    if path.suffix.lower() != ".csv":
        raise OptionError(f"--csv takes the name of a file that ends in .csv, not {path}")
    if path.is_file() and path.stat().st_size and not _is_our_table(path):
        raise InputError(f"{path} is left as it is, since it is not a table that predict wrote: name another file")
    path.parent.mkdir(parents=True, exist_ok=True)
    encoding = "utf-8" if is_ascii else "utf-8-sig"  # without the mark, Excel misreads all that is not ASCII
    with path.open("w", encoding=encoding, errors="backslashreplace", newline="") as file:
        table = csv.DictWriter(file, columns)
        table.writeheader()

        def write(found: Detections) -> None:
            table.writerows({column: _cell(value) for column, value in row.items()} for row in found.rows())
            file.flush()

        yield write


def _is_our_table(path: Path) -> bool:
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        return bool(re.fullmatch(r"image,(frame,time,)?(id,)?name,score,x0,y0,x1,y1\s*", file.readline(100)))


def _cell(value: Any) -> Any:
    if isinstance(value, str):
        return f"'{value}" if FORMULA.match(value) else value
    return round(value, 4)
