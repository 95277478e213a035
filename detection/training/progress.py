"""What a person sees while waiting. It all goes to standard error."""

import sys
from pathlib import Path
from typing import Any

from tqdm import tqdm

from detection import report
from detection.data import Dataset, read_dataset

PROBLEMS_SHOWN = 10  # of each kind


def say(message: str) -> None:
    tqdm.write(message, file=sys.stderr)


def read_and_report(path: str | Path, single_class: str | None) -> Dataset:
    dataset = read_dataset(path, single_class)
    if dataset.problems:
        say("\n".join([*report.problem_groups(dataset, PROBLEMS_SHOWN), report.summary(dataset)]))
    return dataset


class ProgressBar(tqdm):
    def __init__(self) -> None:
        layout = "{percentage:3.0f}%|{bar}| {elapsed} done, {remaining} left{postfix}"
        pause = 0.2 if sys.stderr.isatty() else 15  # a log keeps every redraw
        super().__init__(total=1, bar_format=layout, mininterval=pause, maxinterval=pause + 10, miniters=0, smoothing=0)

    def show(self, progress: float, status: str) -> None:
        self.set_postfix_str(status, refresh=False)
        self.update(progress - self.n)


def quoted(path: Any) -> str:
    return f'"{path}"' if " " in str(path) else str(path)
