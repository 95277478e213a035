"""How far along a run is: by its steps, or by the clock."""

import math
import time
from dataclasses import dataclass, fields

from detection.errors import InputError, OptionError

CHECKS = 20  # the most times that a run is scored
CHECK_SHARE = 0.04  # of a run that may go to scoring before the end
CLOSING_SECONDS = 3.0  # for drawing at the end
BLEND = 0.1  # of what is left of a run whose length has changed, in which the learning rate finds its new course


@dataclass
class Schedule:
    """A run of `epochs` is decided by its steps alone, and so can be repeated. One of `minutes` ends on time.

    The fields are saved in `last.h5`. They count from the start of the run, however often it was resumed.
    """

    steps_an_epoch: int
    epochs: int | None
    minutes: float | None
    step: int = 0  # steps done
    seconds: float = 0.0  # spent on them
    progress: float = 0.0  # from 0 before the first step to 1 when there are no more
    scored_at: float = -1.0  # the progress at the latest scoring
    rate: float = 0.0  # the latest step's learning rate, as a share of the peak
    changed_at: float = -1.0  # the progress at which the run's length was last changed
    rate_then: float = 0.0

    def __post_init__(self) -> None:
        self.started = time.monotonic() - self.seconds
        self.begin()

    def begin(self, scoring_seconds: float = 0, scoring_steps: float = 0, saving_seconds: float = 0) -> None:
        """Training starts, or goes on, now. Time is set aside for the last scoring and the files that follow it.

        What a scoring costs settles how often it is done: in seconds for a timed run, and in steps for another.
        """
        self.began, self.first_step, self.first_progress = time.monotonic(), self.step, self.progress
        self.deadline = self.started + self.length - 1.5 * scoring_seconds - saving_seconds - CLOSING_SECONDS
        cost = scoring_steps if self.epochs else scoring_seconds
        self.checks = min(CHECKS, 1 + int(CHECK_SHARE * self.length / cost)) if cost else CHECKS

    @property
    def length(self) -> float:
        """In steps for a run of epochs, and in seconds for a timed one."""
        return self.epochs * self.steps_an_epoch if self.epochs else 60 * (self.minutes or 0)

    @property
    def epoch(self) -> int:
        return math.ceil(self.step / self.steps_an_epoch)

    def advance(self) -> None:
        self.step, self.seconds = self.step + 1, self.elapsed()
        if self.epochs:
            self.progress = self.step / self.length
        else:
            spent = time.monotonic() - self.began
            after_one_more = (spent + spent / (self.step - self.first_step)) / max(self.deadline - self.began, 1e-9)
            self.progress = min(1.0, self.first_progress + (1 - self.first_progress) * after_one_more)

    def elapsed(self) -> float:
        return time.monotonic() - self.started

    def scoring_is_due(self) -> bool:
        return math.floor(self.progress * self.checks) > math.floor(self.scored_at * self.checks) or self.progress >= 1

    def next_rate(self, planned: float) -> float:
        """`planned`, but after a change of length the rate moves there gradually: a jump would undo much."""
        moved = (self.progress - self.changed_at) / (BLEND * (1 - self.changed_at))
        self.rate = planned if moved >= 1 else self.rate_then + moved * (planned - self.rate_then)
        return self.rate

    def go_on_from(self, saved: Schedule) -> None:
        """Take up where `saved` stopped. With another length, go on as if the run had always had that length."""
        for field in fields(self)[3:]:
            setattr(self, field.name, getattr(saved, field.name))
        self.started -= saved.seconds
        self.step = saved.step * self.steps_an_epoch // saved.steps_an_epoch  # the same epoch, if photos were added
        changed = (self.epochs, self.minutes) != (saved.epochs, saved.minutes)
        if self.epochs or changed:
            self.progress = (self.step if self.epochs else self.seconds) / self.length
        if changed:
            if self.progress >= 1:
                done = f"{saved.step / saved.steps_an_epoch:.4g} epochs in {saved.seconds / 60:.3g} minutes"
                raise InputError(f"the run has done {done} already; --epochs and --minutes count from its start")
            self.scored_at, self.changed_at, self.rate_then = self.progress, self.progress, self.rate


def check_options(epochs: int | None, minutes: float | None, batch: int | None, seed: int | None) -> None:
    if epochs is not None and minutes is not None:
        raise OptionError("give epochs or minutes, not both")
    if minutes is not None and not (isinstance(minutes, int | float) and 0 < minutes < math.inf):
        raise OptionError(f"minutes must be above 0, not {minutes!r}")
    for name, value, least in ("epochs", epochs, 1), ("batch", batch, 1), ("seed", seed, 0):
        if value is not None and not (isinstance(value, int) and value >= least):
            raise OptionError(f"{name} must be a whole number from {least}, not {value!r}")
