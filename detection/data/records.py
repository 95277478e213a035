"""A dataset before and after checking: readers give `Labels` full of entries, which become a `Dataset` of records."""

from contextlib import suppress
from dataclasses import dataclass, field
from enum import Enum
from pathlib import Path
from typing import Any

from detection.boxes import Boxes
from detection.errors import InputError

SPLITS = ("train", "val", "test")
SPLIT_SPELLINGS = {"training": "train", "valid": "val", "validation": "val", "testing": "test"}
MODEL_MARK = "MODEL-LABELLED.md"  # the note in a folder whose labels a model made


class Kind(Enum):
    """The headings under which problems are listed."""

    FILE = "Files that cannot be used"
    PAIR = "Photos without labels, and labels without a photo"
    BOX = "Boxes that are left out, with their photo if it has no other"
    SIZE = "Declared sizes that are not the photo's"
    CLASS = "Class names"
    EMPTY = "Photos without boxes"
    SPLIT = "Splits"
    TWICE = "Photos that stand in two folders, and count once"


@dataclass
class Problem:
    """Something wrong with one file. The message names the object and the cause."""

    file: Path
    message: str
    kind: Kind = Kind.FILE

    def __str__(self) -> str:
        return " ".join(f"{self.file}: {self.message}".splitlines())


@dataclass
class Object:
    """One object as its label file gives it. `where` finds it in that file: "line 3", "object 2"."""

    name: str
    xyxy: list[float]
    difficult: bool = False
    crowd: bool = False
    where: str = ""
    group: str = ""  # shared by the pieces of one outline


@dataclass
class Entry:
    """What a label file says about one photo, in any format, not yet checked."""

    file: Path
    image: Path
    photo_name: str  # what the label calls the photo, which may not be quite its name
    objects: list[Object] = field(default_factory=list)
    faults: list[Problem] = field(default_factory=list)  # what the reader could not make sense of
    size: tuple[int, int] = (0, 0)  # the width and height that the file declares, if it does
    in_fractions: bool = False  # the corners run from 0 to 1 and not in pixels
    split: str = ""

    def declare_size(self, width: Any, height: Any) -> None:
        with suppress(TypeError, ValueError, OverflowError):  # a missing size does no harm: the photo has its own
            self.size = (round(float(width)), round(float(height)))


@dataclass
class Labels:
    """All that one reader found in a folder."""

    format: str
    entries: list[Entry] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    classes: list[str] = field(default_factory=list)  # those that the files declare, used or not
    background: str = ""  # how the format marks a photo with no objects
    model_labelled: bool = False  # whether the files say that a model made them


@dataclass
class Record:
    """One usable photo. The size (width, height) and the boxes are in the pixels of the upright picture."""

    image: Path
    size: tuple[int, int]
    boxes: Boxes
    split: str = "train"
    digest: bytes = field(default=b"", repr=False)  # equal for photos with equal pixels


@dataclass
class Dataset:
    """Usable photos, whose labels index `classes`, and what was wrong with the rest."""

    classes: list[str]
    records: list[Record]
    problems: list[Problem] = field(default_factory=list)
    root: Path | None = None  # the folder that it was read from
    single_class: bool = False  # whether all of its classes were merged into one
    format: str = ""
    left_out: int = 0  # the photos in the folder that are not among the records
    source: Path | None = None  # the folder or file that was named to read it
    model_labelled: bool = False  # whether a model made its labels, or some of them
    parts: list[Dataset] = field(default_factory=list, repr=False)  # if joined; `root` and `source` are the first's

    @property
    def roots(self) -> list[Path]:
        return [part.root for part in self.parts or [self] if part.root]

    @property
    def sources(self) -> list[Path]:
        return [part.source for part in self.parts or [self] if part.source]

    @property
    def splits(self) -> list[str]:
        """The names of the splits that hold photos."""
        return [name for name in SPLITS if any(record.split == name for record in self.records)]

    def lost_marks(self, format: str) -> list[Problem]:
        """A problem for each photo with boxes that this format would make ordinary."""
        message = f"{format} has no mark for difficult or crowd boxes; they are written as ordinary ones"
        return [Problem(record.image, message) for record in self.records if record.boxes.ignored.any()]

    def split(self, name: str) -> list[Record]:
        """The photos of one split, or "all". A set of nothing but test photos gives them for "val" too."""
        wanted = SPLIT_SPELLINGS.get(name.lower(), name.lower())
        if wanted == "val" and self.splits == ["test"]:
            wanted = "test"
        if not (records := [record for record in self.records if wanted in (record.split, "all")]):
            there_are = ", ".join(self.splits) or "none"
            folders = ", ".join(map(str, self.roots)) or "the dataset"
            raise InputError(f"{folders}: no usable photos in split {name!r}; splits: {there_are}")
        return records
