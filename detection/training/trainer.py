"""All that surrounds a training step, for the loops of `detection.train` and of the example."""

import math
import time
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

import minigrad.functions as F
from detection.boxes import Boxes
from detection.data import Dataset
from detection.data.loader import Photos, training_batches
from detection.errors import InputError
from detection.metrics import Scores
from detection.models import Detector, checkpoint
from detection.training import pictures, state
from detection.training.progress import ProgressBar, quoted, say
from detection.training.recipes import Recipe
from detection.training.run_folder import RunFolder
from detection.training.schedule import Schedule
from detection.training.scorer import Scorer
from detection.training.signals import held_signals
from minigrad import Variable, as_variable, backend
from minigrad.optimizers import Optimizer

SAVE_EVERY = 60  # seconds
SAVING_SHARE = 0.1  # of the time, at most; a large model is saved less often
WEIGHTS_A_SECOND = 20e6  # that go into both checkpoints, with the optimiser's state, on a slow disk


class Trainer:
    """Feeds a loop with batches. Between them it sets the learning rate, shows progress, scores and saves."""

    rank, ranks = 0, 1  # which of how many processes this is; distributed.py has more than one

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
        init: str | Path | None = None,
    ) -> None:
        self.model, self.recipe, self.folder, self.seed, self.init = model, recipe, folder, seed, init
        model.single_class = dataset.single_class
        self.train = Photos(dataset.split("train"), model.size, propose=model.propose)
        self.scorer = Scorer(model, dataset.split("val"), folder)
        self.batch = recipe.batch if batch is None else batch
        if epochs is None and minutes is None:
            epochs = recipe.epochs(len(self.train), model.on_gpu)
        self.schedule = Schedule(math.ceil(len(self.train) / self.batch), epochs, minutes)
        data = {split: state.fingerprint(dataset.split(split)) for split in ("train", "val")}
        self.state = state.State(self.schedule, folder.rows, {}, 0, data)
        self.files: list[Path] = []  # the photos in this step's batch
        self.recent: deque[float] = deque(maxlen=20)  # losses
        self.config = {
            "data": folder.reference(dataset.source or "."), "model": model.name, "backbone": model.backbone_name,
            "classes": model.classes, "size": model.size, "recipe": recipe.name, "epochs": epochs, "minutes": minutes,
            "batch": self.batch, "single_class": dataset.single_class, "seed": seed,
            "device": "gpu" if model.on_gpu else "cpu", "init": init and folder.reference(init),
        }  # fmt: skip

    @property
    def step(self) -> int:
        return self.schedule.step

    def batches(self, optimizer: Optimizer) -> Iterator[tuple[Any, list[Boxes]]]:
        """The model's inputs, which for most are images (N, 3, H, W), and their true boxes, until the run ends."""
        self.start(optimizer)
        with self.folder.claimed(self.config):
            self.begin()
            with held_signals() as stop:
                try:
                    yield from self.steps(optimizer, stop)
                except BaseException as error:
                    if stop or isinstance(error, OSError):  # a second Ctrl-C, or a full disk
                        self.say_how_to_go_on()
                    raise
                if stop:
                    self.say_how_to_go_on(f"Saved step {self.step}, in epoch {self.schedule.epoch}. ")

    def start(self, optimizer: Optimizer) -> None:
        """Earlier weights are loaded only now, since a recipe may change the weights as it makes the optimiser."""
        if self.folder.resumed and (self.folder / "last.h5").exists():
            self.resume(optimizer)
        elif self.init:
            kept_new = checkpoint.start_from(self.model, self.init)
            say(f"Starting from {self.init}" + (f", but for {', '.join(kept_new)}: new shapes" if kept_new else ""))

    def steps(self, optimizer: Optimizer, stop: list[int]) -> Iterator[tuple[Any, list[Boxes]]]:
        schedule, peak = self.schedule, optimizer.lr
        if schedule.progress >= 1:
            return
        augment, share = partial(self.recipe.sample_in_epoch, size=self.model.size), slice(self.rank, None, self.ranks)
        loader = training_batches(
            self.train, augment, self.batch, self.seed, self.recipe.fills_batches, start=self.step, share=share
        )
        with ProgressBar() as bar:
            bar.n = bar.last_print_n = bar.initial = schedule.progress
            for samples in loader:
                if self.step == self.rank == 0:
                    pictures.draw_batch(self.folder, samples, self.model.classes)
                optimizer.lr = peak * schedule.next_rate(self.recipe.lr_factor(self.step, schedule.progress))
                self.model.rng, self.files = np.random.default_rng([self.seed, 2, self.step, self.rank]), samples.files
                yield self.model.inputs(samples), [sample.boxes for sample in samples]
                stopped = self.advance(stop)
                if self.step % schedule.steps_an_epoch == 0 or schedule.progress >= 1:
                    self.end_epoch(optimizer.lr)
                ends = stopped or schedule.progress >= 1
                if ends or self.step == schedule.steps_an_epoch or schedule.elapsed() > self.next_save:
                    self.save(optimizer)
                self.show(bar)
                if ends:
                    return

    def advance(self, stop: list[int]) -> bool:
        """Count a step, and tell whether a signal has asked for it to be the last."""
        self.schedule.advance()
        return bool(stop)

    def losses(self, inputs: Any, truths: list[Boxes]) -> dict[str, Variable]:
        return self.model.losses(self.model(inputs), truths)

    def total(self, terms: dict[str, Variable]) -> Variable:
        """Record a step's loss terms and return their sum. One that is not finite stops the run before the update."""
        together = F.concat([term.reshape(1) for term in terms.values()], 0)  # so that a step waits for a GPU once
        values = backend.to_cpu(together.data).tolist()
        for name, value in zip(terms, values):
            if not math.isfinite(value):
                photos = ", ".join(dict.fromkeys(file.name for file in self.files))
                raise InputError(f"training stopped at step {self.step + 1}: the {name} loss is {value} on {photos}")
            self.state.sums[name] = self.state.sums.get(name, 0.0) + value
        self.state.summed += 1
        self.recent.append(sum(values))
        return as_variable(sum(terms.values()))

    def finish(self, conf: float | None = None) -> Scores:
        """Draw the pictures, with boxes from `conf` or else the best threshold, and print the scores."""
        photos, latest = self.scorer.photos, self.scorer.latest or self.scorer.score(self.schedule)
        pictures.draw_results(self.folder, self.model, photos, latest, conf)
        print(
            f"AP50 {latest.scores.ap50:.3f}, AP {latest.scores.ap:.3f} on {len(photos)} photos that it did not train on"
        )
        say(f"Checkpoints and pictures are in {self.folder.path}")
        say(f"Next: minidet predict {quoted(self.folder.path / 'best.h5')} {quoted(photos.records[0].image)}")
        return latest.scores

    def resume(self, optimizer: Optimizer) -> None:
        saved = state.load(self.folder / "last.h5", self.model, optimizer)
        self.schedule.go_on_from(saved.schedule)
        self.folder.rows += saved.rows
        self.state.sums, self.state.summed = saved.sums, saved.summed
        for split, now in self.state.data.items():
            if now != (then := saved.data.get(split)):
                say(f"The {split} photos or labels have changed: going on with the new ones ({now}; it was {then})")
        if self.schedule.progress < 1:
            say(f"Resuming after step {self.step}, with {self.schedule.progress:.0%} done")
        else:
            say(f"This run is finished. For more, add --epochs N with N above {self.schedule.epoch}")

    def begin(self) -> None:
        epochs, minutes = self.schedule.epochs, self.schedule.minutes
        count, unit = (epochs, "epoch") if epochs else (minutes, "minute")
        length = f"{count:g} {unit}{'' if count == 1 else 's'}"
        photos = f"{len(self.train)} photos at {self.model.size} px"
        if self.schedule.progress < 1:
            say(f"Training {self.model.name} on {photos} for {length}; {len(self.scorer.photos)} others score it")
        for warning in self.model.warnings(self.train.records):
            say(warning)
        scoring_seconds = self.scorer.fit_into(self.schedule.length) if minutes else 0
        self.scorer.recall_best()
        weights = sum(param.size for param in self.model.params() if param.data is not None)
        scoring_steps = len(self.scorer.photos) * self.model.scoring_cost / self.batch
        self.schedule.begin(scoring_seconds, scoring_steps, saving_seconds=weights / WEIGHTS_A_SECOND)
        self.next_save = self.schedule.elapsed() + SAVE_EVERY

    def end_epoch(self, lr: float) -> None:
        schedule = self.schedule
        means = {f"train_{name}": total / self.state.summed for name, total in self.state.sums.items()}
        row = {"epoch": schedule.epoch, "step": self.step, "minutes": schedule.elapsed() / 60, "lr": lr}
        row |= {"train_loss": sum(means.values())} | means
        self.state.sums, self.state.summed = {}, 0
        if schedule.scoring_is_due():
            schedule.scored_at, result = schedule.progress, self.scorer.score(schedule)
            row |= {"val_loss": result.loss, "ap50": result.scores.ap50, "ap": result.scores.ap}
        self.folder.add_row(row)

    def save(self, optimizer: Optimizer) -> None:
        start = self.schedule.seconds = self.schedule.elapsed()
        state.save(self.folder / "last.h5", self.model, optimizer, self.state)
        self.next_save = start + max(SAVE_EVERY, (self.schedule.elapsed() - start) / SAVING_SHARE)

    def show(self, bar: ProgressBar) -> None:
        schedule, latest = self.schedule, self.scorer.latest
        status = f"epoch {schedule.epoch}, loss {sum(self.recent) / max(len(self.recent), 1):.3f}"
        bar.show(schedule.progress, status + (f", AP50 {latest.scores.ap50:.3f}" if latest else ""))
        if self.step == schedule.first_step + 10 and schedule.epochs and schedule.progress < 1:
            seconds = (time.monotonic() - schedule.began) / 10 * (schedule.length - schedule.first_step)
            say(f"This will take about {tqdm.format_interval(seconds)}")

    def say_how_to_go_on(self, first: str = "") -> None:
        with suppress(OSError):  # the terminal may be gone
            if (self.folder / "results.csv").exists() or (self.folder / "last.h5").exists():
                say(f"{first}To go on: minidet train --resume {quoted(self.folder.path)}")
