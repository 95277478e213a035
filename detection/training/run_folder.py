"""The folder that a run writes to. An earlier run is never overwritten, and the user's data is never written to."""

import csv
import itertools
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from detection.errors import InputError

FILES = ("config.json", "results.csv", "last.h5", "best.h5")


class RunFolder:
    """`path`, or else the first of runs/train, runs/train2, … that is free. It is made when something is written."""

    def __init__(self, path: str | Path | None = None, data: str | Path | None = None) -> None:
        numbered = (Path("runs", f"train{number if number > 1 else ''}") for number in itertools.count(1))
        self.path = Path(path) if path else next(folder for folder in numbered if not folder.exists())
        self.rows: list[dict[str, float]] = []
        if self.path.is_file():
            raise InputError(f"{self.path} is a file, not a folder")
        if any((self.path / name).exists() for name in FILES):
            raise InputError(f"{self.path} holds an earlier run: name another folder with --out")
        if data and self.path.resolve().is_relative_to(Path(data).resolve()):
            raise InputError(f"{self.path} is inside the dataset {data}: name a folder outside it with --out")

    def __truediv__(self, name: str) -> Path:
        self.path.mkdir(parents=True, exist_ok=True)
        return self.path / name

    @contextmanager
    def claimed(self, config: dict[str, Any]) -> Iterator[None]:
        """Write config.json, which marks the folder as taken. A run that stops with nothing to show frees it again."""
        # "x" fails if another run took this folder since it was found free.
        with (self / "config.json").open("x", encoding="utf-8") as file:
            json.dump(config, file, indent=2)
        try:
            yield
        finally:
            if not self.rows and not (self / "last.h5").exists():
                (self / "config.json").unlink()

    def add_row(self, row: dict[str, float]) -> None:
        """One line of results.csv. The first row must have every column."""
        self.rows.append(row)
        with (self / "results.csv").open("a", encoding="utf-8", newline="") as file:
            writer = csv.DictWriter(file, list(self.rows[0]))
            if len(self.rows) == 1:
                writer.writeheader()
            writer.writerow({key: value if isinstance(value, int) else f"{value:.6g}" for key, value in row.items()})
