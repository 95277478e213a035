"""Scoring a detector while it trains: when, on which photos, and keeping the best so far."""

import math
import time
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from detection.data.loader import CACHE_BYTES, Photos
from detection.data.records import Record
from detection.errors import InputError
from detection.inference import tiles
from detection.models import Detector
from detection.training import checkpoint
from detection.training.progress import say
from detection.training.run_folder import RunFolder
from detection.training.schedule import Schedule
from detection.training.state import fingerprint
from detection.training.store import Store
from detection.training.validation import BATCH, Pictures, Validation, validate
from detection.training.views import Views

CHECKS = 20  # the most times that a run is scored
CHECK_SHARE = 0.04  # of a run that may go to scoring before the end
MOST_SCORING = 0.2  # of a timed run that one scoring may take, or the features of its pictures
GOLDEN = (5**0.5 - 1) / 2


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
        self.pictures = Pictures(model, self.photos)
        self.views: Views | None = None  # of the pictures, if their features are kept
        self.latest: Validation | None = None
        self.best: Figures | None = None  # of best.h5

    def plan(self, schedule: Schedule, batch: int, store: Store | None = None, count: int = 0) -> float:
        """Settle what to score and how often, by what it costs. Returns that in seconds, for a timed run.

        With a `store`, features are kept. A timed run that is resumed scores the `count` of pictures that it did.
        """
        pictures, seconds = len(self.pictures), 0.0
        if schedule.minutes:
            self.photos.records = _spread(self.photos.records)
            self.pictures = Pictures(self.model, self.photos)
            self.pictures.cut_to(count or len(self.pictures))
        if store:
            self.keep_features(store, MOST_SCORING * schedule.left if schedule.minutes and not count else math.inf)
        if schedule.minutes:
            seconds = self.fit_into(math.inf if count else schedule.length)
        if len(self.pictures) < pictures:
            windows = f" ({len(self.pictures)} of {pictures} windows)" if self.model.tile else ""
            say(f"There is time to score only {len(self.photos)} of them{windows}; `minidet eval` scores all")
        cost = seconds or len(self.pictures) * self.model.scoring_cost / batch  # in steps, which nothing else sways
        self.is_costly = seconds > 2 * CHECK_SHARE * schedule.length
        self.checks = min(CHECKS, 1 + int(CHECK_SHARE * schedule.length / cost))
        return seconds

    def keep_features(self, store: Store, seconds: float) -> None:
        records = [self.photos.records[index] for index, _ in self.pictures.places]
        self.views = Views(records, self.model, self.pictures.make, store)
        self.pictures.cut_to(max(2, self.views.keep(seconds, self.pictures.workers)))

    def is_due(self, progress: float, scored_at: float) -> bool:
        if self.is_costly:  # an early score would take the place of many steps
            return progress >= 1
        return progress >= 1 or math.floor(progress * self.checks) > math.floor(scored_at * self.checks)

    def score(self, schedule: Schedule) -> Validation:
        """Also sets the model's threshold, and writes `best.h5` if it has never been better."""
        self.latest = validate(self.model, self.pictures, self.views)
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
                scores = validate(earlier, self.pictures, self.views).scores
                ap50, ap = scores.ap50, scores.ap
            self.best = Figures(ap50, ap, epoch)

    def fit_into(self, run_seconds: float) -> float:
        """Seconds that one scoring will take. If that would eat up a short run, fewer photos are scored."""
        is_slow = self.seconds_a_picture(1) > 1  # which also draws weights: no measure
        each = self.seconds_a_picture(tried := 2 if is_slow else BATCH)
        if each * len(self.pictures) > CHECK_SHARE * run_seconds and not is_slow:  # then it pays to time a warm batch
            each = min(each, self.seconds_a_picture(tried))
        self.pictures.cut_to(max(tried, int(min(MOST_SCORING * run_seconds / each, len(self.pictures)))))
        anew = max(0, len(self.pictures) - len(self.views.kept)) * self.views.seconds_each if self.views else 0
        return each * len(self.pictures) + anew

    def seconds_a_picture(self, count: int) -> float:
        probe = Pictures(self.model, Photos(self.photos.records[:count], self.model.size))
        probe.places, probe.full_size = self.pictures.places[:count], self.pictures.full_size
        start = time.monotonic()
        validate(self.model, probe, self.views)
        return max(time.monotonic() - start, 1e-6) / len(probe)

    def photos_a_second(self) -> float:
        """How quick `predict` is, reading aside. With tiles one window is timed, and stands for all of a photo's."""
        record, times = self.photos.records[0], list[float]()
        frames, image = tiles.windows(record.size, self.model.tile), self.photos[0].image
        if len(frames) > 1:
            image = image.resize(frames[1][2:])  # the first window's corner is its size
        while len(times) < 3 and sum(times) < 0.2:  # a first call is slower, which matters only if all are quick
            start = time.monotonic()
            self.model.predict(image)
            times.append(time.monotonic() - start)
        return 1 / max(min(times) * len(frames), 1e-6)


def _spread(records: list[Record]) -> list[Record]:
    """In an order of which any first few come from all through the set, starting with a photo that has objects."""
    first = next((index for index, record in enumerate(records) if not record.boxes.ignored.all()), 0)
    return [records[index] for index in np.argsort((np.arange(len(records)) - first) * GOLDEN % 1)]
