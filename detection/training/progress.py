"""What a person sees while waiting. It all goes to standard error."""

import sys
from typing import Any

from tqdm import tqdm


def say(message: str) -> None:
    tqdm.write(message, file=sys.stderr)


class ProgressBar(tqdm):
    def __init__(self, progress: float) -> None:
        layout = "{percentage:3.0f}%|{bar}| {elapsed} done, {remaining} left{postfix}"
        pause = 0.2 if sys.stderr.isatty() else 15  # a log keeps every redraw
        super().__init__(total=1, bar_format=layout, mininterval=pause, maxinterval=pause + 10, miniters=0, smoothing=0)
        self.n = self.last_print_n = self.initial = progress

    def show(self, progress: float, status: str) -> None:
        self.set_postfix_str(status, refresh=False)
        self.update(progress - self.n)


def quoted(path: Any) -> str:
    return f'"{path}"' if " " in str(path) else str(path)
