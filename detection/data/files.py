"""Listing and reading the user's files, the same on every system."""

import os
import unicodedata
from pathlib import Path

MEGABYTE = 1_000_000
MAX_LABEL_BYTES = 16 * MEGABYTE
LITTER = (".", "__MACOSX", "@eaDir")  # hidden files, and the folders that macOS and Synology leave behind

# What reading and parsing a file can raise when the file is at fault.
UNREADABLE = (OSError, ValueError, OverflowError, RecursionError)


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
    return sorted(files, key=lambda file: file.parts)  # Windows would otherwise sort without regard to case


def fold(name: str) -> str:
    """A name as it is compared: without case, and with accents stored one way (macOS stores them another)."""
    return unicodedata.normalize("NFC", name).casefold()


def read_bytes(file: Path, limit: int = MAX_LABEL_BYTES) -> bytes:
    if file.stat().st_size > limit:
        raise ValueError(f"the file is larger than the limit of {limit // MEGABYTE} MB")
    return file.read_bytes()


def read_lines(file: Path) -> dict[int, str]:
    """The lines that are not blank, trimmed, by their number."""
    lines = read_bytes(file).decode("utf-8-sig").splitlines()
    return {number: line.strip() for number, line in enumerate(lines, 1) if line.strip()}


def write_lines(file: Path, lines: list[str]) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8", newline="\n")


def cannot_read(error: Exception) -> str:
    """A parser's complaint, on one line."""
    return "cannot be read: " + " ".join(str(error).split())
