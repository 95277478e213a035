"""Scoring a detector while it trains, and keeping the best so far."""

import math
import time
from contextlib import suppress

import numpy as np

from detection.data.loader import CACHE_BYTES, Photos
from detection.data.records import Record
from detection.errors import InputError
from detection.metrics import Scores
from detection.models import Detector, checkpoint
from detection.training.progress import say
from detection.training.run_folder import RunFolder
from detection.training.schedule import Schedule
from detection.training.state import fingerprint
from detection.training.validation import BATCH, Validation, validate

MOST_SCORING = 0.3  # of a timed run that one scoring may take


class Scorer:
    def __init__(self, model: Detector, records: list[Record], folder: RunFolder) -> None:
        self.model, self.folder = model, folder
        self.photos = Photos(records, model.size, CACHE_BYTES // 4, model.propose)
        self.latest: Validation | None = None
        self.best = -math.inf

    def score(self, schedule: Schedule) -> Validation:
        """Also sets the model's threshold, and writes `best.h5` if it has never been better."""
        self.latest = validate(self.model, self.photos)
        self.model.threshold = self.latest.scores.threshold
        if (score := merit(self.latest.scores)) >= self.best:
            self.best, photos = score, fingerprint(self.photos.records)
            when = {"epoch": schedule.epoch, "step": schedule.step}
            checkpoint.save(self.folder / "best.h5", self.model, None, **when, score=score, scored_on=photos)
        return self.latest

    def recall_best(self) -> None:
        """Ask `best.h5` for the score to beat, since it may be newer than `last.h5`. On other photos, score it anew."""
        path = self.folder / "best.h5"
        with suppress(InputError):  # there is none, or none worth keeping
            notes = checkpoint.read_notes(path)
            if notes.get("scored_on") == fingerprint(self.photos.records) and isinstance(notes.get("score"), float):
                self.best = notes["score"]
            else:
                earlier = checkpoint.load(path, "gpu" if self.model.on_gpu else "cpu")
                self.best = merit(validate(earlier, self.photos).scores)

    def fit_into(self, run_seconds: float) -> float:
        """Seconds that one scoring will take. If that would eat up a short run, fewer photos are scored."""
        records, size = self.photos.records, self.model.size
        probe = Photos(records[: 1 if self.model.two_stage else BATCH], size)  # an R-CNN takes seconds a photo
        validate(self.model, Photos(records[:1], size))  # the first call draws weights and is slow
        start = time.monotonic()
        validate(self.model, probe)
        each = (time.monotonic() - start) / len(probe)
        affordable = max(len(probe), int(MOST_SCORING * run_seconds / max(each, 1e-6)))
        if affordable < len(records):
            say(f"There is time to score only {affordable} of them; `minidet eval` scores all")
            chosen = np.linspace(0, len(records) - 1, affordable).astype(int)
            self.photos = Photos([records[index] for index in chosen], size, self.photos.room, self.model.propose)
        return each * len(self.photos)


def merit(scores: Scores) -> float:
    """AP50 alone stops rising long before the boxes stop improving."""
    return float(scores.ap50 + scores.ap)
