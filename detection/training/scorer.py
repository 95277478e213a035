"""Scoring a detector while it trains: when, on which photos, and keeping the best so far."""

import math
import time
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from detection.data.loader import CACHE_BYTES, Photos
from detection.data.records import Record
from detection.errors import InputError
from detection.models import Detector
from detection.training import checkpoint
from detection.training.progress import say
from detection.training.run_folder import RunFolder
from detection.training.schedule import Schedule
from detection.training.state import fingerprint
from detection.training.validation import BATCH, Validation, validate
from detection.training.views import Views, validation_views

CHECKS = 20  # the most times that a run is scored
CHECK_SHARE = 0.04  # of a run that may go to scoring before the end
MOST_SCORING = 0.3  # of a timed run that one scoring may take


class Figures(NamedTuple):
    ap50: float
    ap: float
    epoch: int

    @property
    def fitness(self) -> float:
        """AP50 alone stops rising long before the boxes stop improving."""
        return self.ap50 + self.ap


class Scorer:
    def __init__(self, model: Detector, records: list[Record], folder: RunFolder) -> None:
        self.model, self.folder = model, folder
        self.photos = Photos(records, model.size, CACHE_BYTES // 4, model.propose)
        self.latest: Validation | None = None
        self.best: Figures | None = None  # of best.h5

    def plan(self, schedule: Schedule, batch: int, keeps_features: bool = False) -> float:
        """Settle how often to score, by what it costs. Returns that in seconds, for a timed run."""
        seconds = self.fit_into(schedule.left if keeps_features else schedule.length) if schedule.minutes else 0
        if keeps_features:
            self.photos = views = validation_views(self.photos, self.model)
            if seconds:  # the photos that were kept now cost far less
                probe, kept = Views(views.records[:BATCH], self.model, views.__getitem__, room=0), len(views.cache)
                seconds = seconds * (1 - kept / len(views)) + kept * self.seconds_a_photo(probe)
        cost = seconds or len(self.photos) * self.model.scoring_cost / batch  # in steps, which no other program sways
        self.is_costly = seconds > 2 * CHECK_SHARE * schedule.length
        self.checks = min(CHECKS, 1 + int(CHECK_SHARE * schedule.length / cost))
        return seconds

    def is_due(self, progress: float, scored_at: float) -> bool:
        if self.is_costly:  # an early score would take the place of many steps
            return progress >= 1
        return progress >= 1 or math.floor(progress * self.checks) > math.floor(scored_at * self.checks)

    def score(self, schedule: Schedule) -> Validation:
        """Also sets the model's threshold, and writes `best.h5` if it has never been better."""
        self.latest = validate(self.model, self.photos)
        scores = self.latest.scores
        self.model.threshold, figures = scores.threshold, Figures(scores.ap50, scores.ap, schedule.epoch)
        if self.best is None or figures.fitness >= self.best.fitness:
            self.best, photos = figures, fingerprint(self.photos.records)
            with self.folder.writing("best.h5") as path:
                checkpoint.save(path, self.model, None, **figures._asdict(), step=schedule.step, scored_on=photos)
        return self.latest

    def recall_best(self) -> None:
        """Ask `best.h5` for the score to beat, since it may be newer than `last.h5`. On other photos, score it anew."""
        path = self.folder.path / "best.h5"
        with suppress(InputError):  # there is none, or none worth keeping
            notes = checkpoint.read_notes(path)
            ap50, ap, epoch = notes.get("ap50"), notes.get("ap"), notes.get("epoch", 0)
            is_current = notes.get("scored_on") == fingerprint(self.photos.records)
            if not (is_current and isinstance(ap50, float) and isinstance(ap, float)):
                earlier = checkpoint.load(path, "gpu" if self.model.on_gpu else "cpu", type(self.model))
                scores = validate(earlier, self.photos).scores
                ap50, ap = scores.ap50, scores.ap
            self.best = Figures(ap50, ap, epoch)

    def fit_into(self, run_seconds: float) -> float:
        """Seconds that one scoring will take. If that would eat up a short run, fewer photos are scored."""
        records, size = self.photos.records, self.model.size
        is_slow = self.seconds_a_photo(Photos(records[:1], size)) > 1  # the first call also draws weights: no measure
        each = self.seconds_a_photo(probe := Photos(records[: 1 if is_slow else BATCH], size))
        if each * len(records) > CHECK_SHARE * run_seconds and not is_slow:  # then it pays to time a warm batch
            each = min(each, self.seconds_a_photo(probe))
        affordable = max(len(probe), int(MOST_SCORING * run_seconds / each))
        if affordable < len(records):
            say(f"There is time to score only {affordable} of them; `minidet eval` scores all")
            self.photos.records = [records[index] for index in np.linspace(0, len(records) - 1, affordable, dtype=int)]
        return each * len(self.photos)

    def seconds_a_photo(self, probe: Photos) -> float:
        start = time.monotonic()
        validate(self.model, probe)
        return max(time.monotonic() - start, 1e-6) / len(probe)
