"""The folder that a run writes to. An earlier run is never overwritten, and the user's data is never written to."""

import csv
import itertools
import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from detection.data.files import is_inside
from detection.errors import InputError
from detection.settings import Data
from detection.training.progress import say
from minigrad import serializers

FILES = ("config.json", "results.csv", "last.h5", "best.h5")


class RunFolder:
    """`path`, or else the first of runs/train, runs/train2, … that is free. It is claimed when it is first used.

    With `resumed`, it is the folder of an earlier run, which is to go on.
    """

    def __init__(self, path: str | Path | None = None, data: Data | None = None, resumed: bool = False) -> None:
        self.path, self.is_named, self.resumed = Path(path or "runs/train"), bool(path), resumed
        if resumed and self.path.name == "last.h5":
            self.path = self.path.parent
        self.lock: Any = None
        self.columns: list[str] = []
        self.rows_written = 0
        if self.is_named and self.path.is_file():
            raise InputError(f"{self.path} is a file, not a folder")
        if self.is_named and not resumed and self.holds_a_run():
            raise InputError(f"{self.path} holds an earlier run: name another with --out, or go on with --resume")
        for root in map(Path, [data] if isinstance(data, str | Path) else data or []):
            if root.exists() and is_inside(self.path, root):
                raise InputError(f"{self.path} is inside the dataset {root}: name a folder outside it with --out")

    def __truediv__(self, name: str) -> Path:
        self.claim()
        return self.path / name

    def holds_a_run(self) -> bool:
        return any((self.path / name).exists() for name in FILES)

    @property
    def has_checkpoint(self) -> bool:
        return self.resumed and (self.path / "last.h5").exists()

    def claim(self) -> None:
        """Keep other programs out, by a lock that the system frees however this one ends."""
        if self.lock:
            return
        if not self.is_named:
            self.take_first_free(self.path)
        elif not self.locks():
            raise InputError(f"{self.path} is in use by another run, which has not ended")
        elif not self.resumed and self.holds_a_run():
            raise InputError(f"{self.path} holds an earlier run: name another with --out, or go on with --resume")

    def take_first_free(self, first: Path) -> None:
        for number in itertools.count(1):
            self.path = Path(f"{first}{number if number > 1 else ''}")
            is_empty = not self.path.exists() or self.path.is_dir() and not any(self.path.glob("[!.]*"))
            if is_empty and self.locks() and not self.holds_a_run():
                return

    def locks(self) -> bool:
        import filelock  # slow to import, and a prediction does not need it

        try:
            self.lock = filelock.FileLock(self.path / ".lock", thread_local=False).acquire(blocking=False).lock
        except filelock.Timeout:
            return False
        self.inode = (self.path / ".lock").stat().st_ino  # which tells our lock from a later one of the same name
        return True

    def release(self) -> None:
        """A run that stops with nothing to show frees its folder for another try."""
        if self.lock:
            if not (self.resumed or any((self.path / name).exists() for name in FILES[1:])):
                (self.path / "config.json").unlink(missing_ok=True)
            with suppress(OSError):  # Windows keeps a file that is open
                (self.path / ".lock").unlink()
            self.lock.release()

    def start(self, config: dict[str, Any], rows: list[dict[str, float]]) -> None:
        """Write the settings, and results.csv without what came after the checkpoint, since that will come again."""
        for name in FILES:
            serializers.remove_partials(self / name)
        with self.writing("config.json") as path, serializers.whole_file(path) as file:
            file.write(json.dumps(config, indent=2).encode())
        self.rows_written = 0
        self.write_rows(rows)

    def take_again_if_deleted(self) -> bool:
        """Another run may have come in the meantime. Then this one moves to the next free name."""
        with suppress(FileNotFoundError):
            if (self.path / ".lock").stat().st_ino == self.inode and (self.path / "config.json").exists():
                return False
        self.lock.release()
        if (self.path / "config.json").exists() or not self.locks():
            self.take_first_free(self.path)
        say(f"The run's folder, or its config.json, was deleted: writing it again as {self.path}")
        return True

    @contextmanager
    def writing(self, name: str) -> Iterator[Path]:
        """The path of one of the run's files. If the folder is deleted meanwhile, the next step will notice."""
        with suppress(FileNotFoundError):
            yield self / name

    def reference(self, other: str | Path) -> str:
        """A path that leads to `other` from this folder, in any working directory. One inside it moves with it."""
        here, there = self.path.resolve(), Path(other).resolve()
        return there.relative_to(here).as_posix() if there.is_relative_to(here) else str(there)

    def write_rows(self, rows: list[dict[str, float]]) -> None:
        """Add the new rows to results.csv. On Windows a spreadsheet locks the file; they then wait for the next try."""
        if not (self.path / "results.csv").exists():
            self.rows_written = 0
        if new := [key for row in rows[self.rows_written :] for key in row if key not in self.columns]:
            self.columns, self.rows_written = list(dict.fromkeys(self.columns + new)), 0
        if not rows[self.rows_written :]:
            return
        path, mode = self / "results.csv", "a" if self.rows_written else "w"
        with suppress(PermissionError, FileNotFoundError), path.open(mode, encoding="utf-8", newline="") as file:
            writer = csv.DictWriter(file, self.columns)
            if not self.rows_written:
                writer.writeheader()
            for row in rows[self.rows_written :]:
                writer.writerow({key: x if isinstance(x, int) else f"{x:.6g}" for key, x in row.items()})
            self.rows_written = len(rows)
