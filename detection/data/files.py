"""Listing and reading the user's files, the same on every system."""

import os
import re
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from detection.data.records import Kind, Problem

MEGABYTE = 1_000_000
MAX_LABEL_BYTES = 16 * MEGABYTE
MAX_LINES = 500_000
LITTER = (".", "__MACOSX", "@eaDir")  # hidden files, and the folders that macOS and Synology leave behind

# What reading and parsing a file can raise when the file is at fault.
UNREADABLE = (OSError, ValueError, OverflowError, RecursionError, MemoryError)
CAUSES = {  # where Python's own words do not say enough
    "UnicodeDecodeError": "its encoding is not UTF-8; save it as UTF-8",
    "JSONDecodeError": "it is not valid JSON: {}",
    "RecursionError": "it is nested too deeply",
    "MemoryError": "there is not enough memory for it",
}


def list_files(folder: Path) -> list[Path]:
    """Every file under a folder, sorted, without the litter."""
    files, seen = [], set()
    for parent, folders, names in os.walk(folder, followlinks=True):
        real = Path(parent).resolve()
        if real in seen:  # a link has led back to a folder that is already listed
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith(LITTER))
        files += [Path(parent, name) for name in names if not name.startswith(LITTER)]
    files = [file for file in files if file.is_file() or not file.exists()]  # reading a pipe would never end
    return sorted(files, key=lambda file: file.parts)  # Windows would otherwise sort without regard to case


def is_inside(path: Path, folder: Path) -> bool:
    """Whether writing to `path` would write into `folder`, through a link or by another spelling too."""
    return any(place.exists() and place.samefile(folder) for place in (path.resolve(), *path.resolve().parents))


def fold(name: str) -> str:
    """A name as it is compared: without case, and with accents stored one way (macOS stores them another)."""
    return unicodedata.normalize("NFC", name).casefold()


def read_bytes(file: Path, limit: int = MAX_LABEL_BYTES) -> bytes:
    if file.stat().st_size > limit:
        raise ValueError(f"the file is larger than the limit of {limit // MEGABYTE} MB")
    return file.read_bytes()


def read_lines(file: Path, limit: int = MAX_LABEL_BYTES) -> dict[int, str]:
    """The lines that are not blank, trimmed, by their number."""
    lines = re.split(r"\r\n|\r|\n", read_bytes(file, limit).decode("utf-8-sig"), maxsplit=MAX_LINES)
    if any(lines[MAX_LINES:]):
        raise ValueError(f"the file is longer than the limit of {MAX_LINES:,} lines")
    return {number: line.strip() for number, line in enumerate(lines, 1) if line.strip()}


def write_lines(file: Path, lines: list[str]) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8", newline="\n")


def cannot_read(error: Exception) -> str:
    """A parser's complaint, on one line."""
    return "cannot be read: " + CAUSES.get(type(error).__name__, "{}").format(" ".join(str(error).split()))


@contextmanager
def reporting(file: Path, problems: list[Problem], kind: Kind = Kind.FILE, where: str = "") -> Iterator[None]:
    """If the file makes this block fail, add the cause to `problems` and go on."""
    try:
        yield
    except UNREADABLE as error:
        message = cannot_read(error) if kind is Kind.FILE else str(error)
        problems.append(Problem(file, f"{where}: {message}" if where else message, kind))
