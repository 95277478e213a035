"""All that surrounds a training step, for the loops of `detection.train` and of the example."""

import math
import time
from collections import defaultdict
from collections.abc import Iterator
from functools import partial

import numpy as np
from tqdm import tqdm

from detection.boxes import Boxes
from detection.data import Dataset
from detection.data.loader import CACHE_BYTES, Photos, training_batches
from detection.errors import InputError
from detection.metrics import Scores
from detection.models import Detector, checkpoint
from detection.training import pictures
from detection.training.progress import ProgressBar, quoted, say
from detection.training.recipes import Recipe
from detection.training.run_folder import RunFolder
from detection.training.schedule import Schedule, check_options
from detection.training.validation import BATCH, Validation, validate
from minigrad import Variable, as_variable
from minigrad.optimizers import Optimizer

SAVE_EVERY = 60  # seconds
MOST_SCORING = 0.3  # of a timed run that one scoring may take


class Trainer:
    """Feeds a loop with batches. Between them it sets the learning rate, shows progress, scores and saves."""

    def __init__(
        self,
        model: Detector,
        dataset: Dataset,
        recipe: Recipe,
        folder: RunFolder,
        epochs: int | None = None,
        minutes: float | None = None,
        batch: int | None = None,
        seed: int = 0,
    ) -> None:
        check_options(epochs, minutes, batch, seed)
        self.model, self.recipe, self.folder, self.seed = model, recipe, folder, seed
        model.single_class = dataset.single_class
        self.train = Photos(dataset.split("train"), model.size)
        self.val = Photos(dataset.split("val"), model.size, CACHE_BYTES // 4)
        self.batch = recipe.batch if batch is None else batch
        if epochs is None and minutes is None:
            epochs = recipe.epochs(len(self.train), model.on_gpu)
        self.steps_an_epoch = math.ceil(len(self.train) / self.batch)
        self.schedule = Schedule(self.steps_an_epoch, epochs, minutes, time.monotonic())
        self.step, self.checks_done, self.best, self.saved_at = 0, 0, -math.inf, 0.0
        self.terms: dict[str, list[float]] = defaultdict(list)  # each step's, in this epoch
        self.latest: Validation | None = None
        self.config = {
            "data": str(dataset.root), "model": model.name, "backbone": model.backbone_name, "classes": model.classes,
            "size": model.size, "recipe": recipe.name, "epochs": epochs, "minutes": minutes, "batch": self.batch,
            "single_class": dataset.single_class, "seed": seed, "device": "gpu" if model.on_gpu else "cpu",
        }  # fmt: skip

    def batches(self, optimizer: Optimizer) -> Iterator[tuple[np.ndarray, list[Boxes]]]:
        """Images (N, 3, H, W) and their true boxes, until the schedule ends."""
        with self.folder.claimed(self.config):
            self.begin()
            yield from self.steps(optimizer)

    def steps(self, optimizer: Optimizer) -> Iterator[tuple[np.ndarray, list[Boxes]]]:
        peak, progress = optimizer.lr, 0.0
        augment = partial(self.recipe.sample, size=self.model.size)
        with ProgressBar() as bar:
            for samples in training_batches(self.train, augment, self.batch, self.seed, self.recipe.fills_batches):
                if self.step == 0:
                    pictures.draw_batch(self.folder, samples, self.model.classes)
                optimizer.lr = peak * self.recipe.lr_factor(self.step, progress)
                yield self.model.as_batch([sample.image for sample in samples]), [sample.boxes for sample in samples]
                self.step += 1
                progress = self.schedule.progress(self.step)
                bar.show(progress, self.status())
                self.after_step(progress, optimizer.lr)
                if progress >= 1:
                    return

    def total(self, terms: dict[str, Variable]) -> Variable:
        """Record a step's loss terms and return their sum. One that is not finite stops the run before the update."""
        for name, term in terms.items():
            if not math.isfinite(value := float(term)):
                raise InputError(f"training stopped at step {self.step + 1}: the {name} loss is {value}")
            self.terms[name].append(value)
        return as_variable(sum(terms.values()))

    def finish(self, conf: float | None = None) -> Scores:
        """Draw the pictures, with boxes from `conf` or else the best threshold, and print the scores."""
        assert self.latest is not None, "finish() comes after the loop over batches()"
        pictures.draw_results(self.folder, self.model, self.val, self.latest, conf)
        scores = self.latest.scores
        print(f"AP50 {scores.ap50:.3f}, AP {scores.ap:.3f} on {len(self.val)} photos that it did not train on")
        say(f"Checkpoints and pictures are in {self.folder.path}")
        say(f"Next: minidet predict {quoted(self.folder.path / 'best.h5')} {quoted(self.val.records[0].image)}")
        return scores

    def begin(self) -> None:
        unit = "epoch" if self.config["epochs"] else "minute"
        count = self.config[f"{unit}s"]
        length = f"{count:g} {unit}{'' if count == 1 else 's'}"
        photos = f"{len(self.train)} photos at {self.model.size} px"
        say(f"Training {self.model.name} on {photos} for {length}; {len(self.val)} others score it")
        for warning in self.model.warnings(self.train.records):
            say(warning)
        if self.config["minutes"]:
            self.schedule.begin(scoring_seconds=self.time_scoring())
        else:
            self.schedule.begin(scoring_steps=len(self.val) / self.batch / 3)  # a step is about three forward passes

    def time_scoring(self) -> float:
        """Seconds that one scoring will take. If that would eat up a short run, fewer photos are scored."""
        probe = Photos(self.val.records[:BATCH], self.model.size)
        validate(self.model, Photos(probe.records[:1], self.model.size))  # the first call draws weights and is slow
        start = time.monotonic()
        validate(self.model, probe)
        each = (time.monotonic() - start) / len(probe)
        affordable = max(BATCH, int(MOST_SCORING * self.schedule.seconds / max(each, 1e-6)))
        if affordable < len(self.val):
            say(f"There is time to score only {affordable} of them; `minidet eval` scores all")
            chosen = np.linspace(0, len(self.val) - 1, affordable).astype(int)
            self.val = Photos([self.val.records[index] for index in chosen], self.model.size, self.val.room)
        return each * len(self.val)

    def after_step(self, progress: float, lr: float) -> None:
        if self.step == 10 and self.config["epochs"] and progress < 1:
            say(f"This will take about {tqdm.format_interval(self.schedule.elapsed() / progress)}")
        if self.step % self.steps_an_epoch == 0 or progress >= 1:
            self.end_epoch(progress, lr)
        if progress >= 1 or self.step == self.steps_an_epoch or self.schedule.elapsed() > self.saved_at + SAVE_EVERY:
            self.save("last.h5")
            self.saved_at = self.schedule.elapsed()

    def end_epoch(self, progress: float, lr: float) -> None:
        means = {f"train_{name}": float(np.mean(values)) for name, values in self.terms.items()}
        row = {"epoch": self.epoch, "step": self.step, "minutes": self.schedule.elapsed() / 60, "lr": lr}
        row |= {"train_loss": sum(means.values())} | means
        self.terms.clear()
        if progress * self.schedule.checks >= self.checks_done or progress >= 1:
            self.checks_done = int(progress * self.schedule.checks) + 1
            row |= self.score()
        self.folder.add_row(row)

    def score(self) -> dict[str, float]:
        self.latest = validate(self.model, self.val)
        scores = self.latest.scores
        self.model.threshold = scores.threshold
        if scores.ap50 + scores.ap >= self.best:  # AP50 alone stops rising long before the boxes stop improving
            self.best = scores.ap50 + scores.ap
            self.save("best.h5")
        return {"val_loss": self.latest.loss, "ap50": scores.ap50, "ap": scores.ap}

    def save(self, name: str) -> None:
        checkpoint.save(self.folder / name, self.model, epoch=self.epoch, step=self.step)

    @property
    def epoch(self) -> int:
        return math.ceil(self.step / self.steps_an_epoch)

    def status(self) -> str:
        loss = sum(np.mean(values[-20:]) for values in self.terms.values())
        return f"epoch {self.epoch}, loss {loss:.3f}" + (f", AP50 {self.latest.scores.ap50:.3f}" if self.latest else "")
