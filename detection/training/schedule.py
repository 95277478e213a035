"""How far along a run is: by its steps, or by the clock."""

import math
import time

from detection.errors import InputError

CHECKS = 20  # the most times that a run is scored
CHECK_SHARE = 0.04  # of a run that may go to scoring before the end
CLOSING_SECONDS = 3.0  # for saving and drawing at the end


class Schedule:
    """A run of `epochs` is decided by its steps alone, and so can be repeated. One of `minutes` ends on time."""

    def __init__(self, steps_an_epoch: int, epochs: int | None, minutes: float | None, started: float) -> None:
        self.steps = None if epochs is None else epochs * steps_an_epoch
        self.seconds = math.inf if minutes is None else 60 * minutes
        self.started = started
        self.begin()

    def begin(self, scoring_seconds: float = 0, scoring_steps: float = 0) -> None:
        """Training starts now. Time is set aside for the last scoring and the files that follow it.

        What a scoring costs settles how often it is done: in seconds for a timed run, and in steps for another.
        """
        self.first_step = time.monotonic()
        self.last_step = self.started + self.seconds - 1.5 * scoring_seconds - CLOSING_SECONDS
        length, cost = (self.seconds, scoring_seconds) if self.steps is None else (self.steps, scoring_steps)
        self.checks = min(CHECKS, 1 + int(CHECK_SHARE * length / cost)) if cost else CHECKS

    def progress(self, step: int) -> float:
        """From 0 before the first step to 1 when there are no more."""
        if self.steps is not None:
            return step / self.steps
        if step == 0:
            return 0.0
        spent = time.monotonic() - self.first_step
        return min(1.0, (spent + spent / step) / max(self.last_step - self.first_step, 1e-9))  # after one more step

    def elapsed(self) -> float:
        return time.monotonic() - self.started


def check_options(epochs: int | None, minutes: float | None, batch: int | None, seed: int) -> None:
    if epochs is not None and minutes is not None:
        raise InputError("give epochs or minutes, not both")
    if minutes is not None and not 0 < minutes < math.inf:
        raise InputError(f"minutes must be above 0, not {minutes}")
    for name, value, least in ("epochs", epochs, 1), ("batch", batch, 1), ("seed", seed, 0):
        if value is not None and not (isinstance(value, int) and value >= least):
            raise InputError(f"{name} must be a whole number from {least}, not {value!r}")
