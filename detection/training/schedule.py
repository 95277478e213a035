"""How far along a run is, by its steps or by the clock; and the learning rate that goes with that."""

import math
import time
from dataclasses import dataclass

from detection.errors import InputError

CLOSING_SECONDS = 3.0  # for drawing at the end
TRANSITION = 0.1  # of what is left of a run whose length has changed, in which the learning rate finds its new course


def now() -> float:
    return time.monotonic()


@dataclass
class Schedule:
    """A run of `epochs` is decided by its steps alone, and so can be repeated. One of `minutes` ends on time.

    The fields count from the start of the run, however often it was resumed.
    """

    steps_an_epoch: int
    epochs: int | None
    minutes: float | None
    step: int = 0  # steps done
    seconds: float = 0.0  # spent on them
    progress: float = 0.0  # from 0 before the first step to 1 when there are no more

    def __post_init__(self) -> None:
        self.started = now() - self.seconds

    def add_time(self, seconds: float) -> None:
        """Count time that went by before the clock was started; or, if negative, leave some out."""
        self.started -= seconds

    def begin(self, seconds_to_close: float) -> None:
        """Training starts, or goes on, now. Time is set aside for the last scoring and the files that follow it."""
        self.began, self.first_step, self.first_progress = now(), self.step, self.progress
        self.deadline = self.started + self.length - seconds_to_close - CLOSING_SECONDS

    @property
    def length(self) -> float:
        """In steps for a run of epochs, and in seconds for a timed one."""
        return self.epochs * self.steps_an_epoch if self.epochs else 60 * (self.minutes or 0)

    @property
    def epoch(self) -> int:
        return math.ceil(self.step / self.steps_an_epoch)

    @property
    def left(self) -> float:
        """The seconds that a timed run still has."""
        return self.length - self.elapsed()

    def elapsed(self) -> float:
        return now() - self.started

    def advance(self) -> None:
        self.step, self.seconds = self.step + 1, self.elapsed()
        if self.epochs:
            self.progress = self.step / self.length
        else:
            spent = now() - self.began
            after_one_more = (spent + spent / (self.step - self.first_step)) / max(self.deadline - self.began, 1e-9)
            self.progress = min(1.0, self.first_progress + (1 - self.first_progress) * after_one_more)

    def go_on_from(self, saved: Schedule) -> bool:
        """Take up where `saved` stopped, as if it had always had this length. Tells whether that has changed."""
        self.seconds, self.progress, self.started = saved.seconds, saved.progress, self.started - saved.seconds
        self.step = saved.step * self.steps_an_epoch // saved.steps_an_epoch  # the same epoch, if photos were added
        changed = (self.epochs, self.minutes) != (saved.epochs, saved.minutes)
        if self.epochs or changed:
            self.progress = (self.step if self.epochs else self.seconds) / self.length
        if changed and self.progress >= 1:
            done = f"{saved.step / saved.steps_an_epoch:.4g} epochs in {saved.seconds / 60:.3g} minutes"
            raise InputError(f"the run has done {done} already; --epochs and --minutes count from its start")
        return changed


@dataclass
class LearningRate:
    """The recipe's rate; but after a change of length it moves there gradually, since a jump would undo much."""

    rate: float = 0.0  # of the latest step, as a share of the peak
    changed_at: float = -1.0  # the progress at which the run's length was last changed
    rate_then: float = 0.0

    def next(self, planned: float, progress: float) -> float:
        moved = (progress - self.changed_at) / (TRANSITION * (1 - self.changed_at))
        self.rate = planned if moved >= 1 else self.rate_then + moved * (planned - self.rate_then)
        return self.rate
