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
from minigrad import serializers

FILES = ("config.json", "results.csv", "last.h5", "best.h5")


class RunFolder:
    """`path`, or else the first of runs/train, runs/train2, … that is free. It is made when something is written.

    With `resumed`, it is the folder of an earlier run, which is to go on.
    """

    def __init__(self, path: str | Path | None = None, data: str | Path | None = None, resumed: bool = False) -> None:
        numbered = (Path("runs", f"train{number if number > 1 else ''}") for number in itertools.count(1))
        self.path = Path(path) if path else next(folder for folder in numbered if not folder.exists())
        self.resumed = resumed
        self.rows: list[dict[str, float]] = []
        self.columns: list[str] = []
        self.rows_written = 0
        if self.path.is_file():
            raise InputError(f"{self.path} is a file, not a folder")
        if not resumed and any((self.path / name).exists() for name in FILES):
            raise InputError(f"{self.path} holds an earlier run: name another with --out, or go on with --resume")
        if data and Path(data).exists() and is_inside(self.path, Path(data)):
            raise InputError(f"{self.path} is inside the dataset {data}: name a folder outside it with --out")

    def __truediv__(self, name: str) -> Path:
        self.path.mkdir(parents=True, exist_ok=True)
        return self.path / name

    def reference(self, other: str | Path) -> str:
        """A path that leads to `other` from this folder, in any working directory. One inside it moves with it."""
        here, there = self.path.resolve(), Path(other).resolve()
        return there.relative_to(here).as_posix() if there.is_relative_to(here) else str(there)

    @contextmanager
    def claimed(self, config: dict[str, Any]) -> Iterator[None]:
        """Write config.json, which marks the folder as taken. A run that stops with nothing to show frees it again."""
        (self / "config.json").touch(exist_ok=self.resumed)  # fails if another run took it since it was found free
        try:
            for name in FILES:
                serializers.remove_partials(self / name)
            with serializers.whole_file(self / "config.json") as file:
                file.write(json.dumps(config, indent=2).encode())
            self.write_rows()  # without those that came after the checkpoint, since they will come again
            yield
        finally:
            if not (self.resumed or any((self / name).exists() for name in FILES[1:])):
                (self / "config.json").unlink()

    def add_row(self, row: dict[str, float]) -> None:
        """One line of results.csv."""
        self.rows.append(row)
        self.write_rows()

    def write_rows(self) -> None:
        """On Windows a spreadsheet locks the file that it shows. The rows then wait for the next try."""
        if not self.rows:
            return
        if new := [key for row in self.rows[self.rows_written :] for key in row if key not in self.columns]:
            self.columns, self.rows_written = list(dict.fromkeys(self.columns + new)), 0
        path, mode = self / "results.csv", "a" if self.rows_written else "w"
        with suppress(PermissionError), path.open(mode, encoding="utf-8", newline="") as file:
            writer = csv.DictWriter(file, self.columns)
            if not self.rows_written:
                writer.writeheader()
            for row in self.rows[self.rows_written :]:
                writer.writerow({key: x if isinstance(x, int) else f"{x:.6g}" for key, x in row.items()})
            self.rows_written = len(self.rows)
