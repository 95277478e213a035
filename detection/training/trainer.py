"""All that surrounds a training step, for the loops of `detection.train` and of the example."""

import math
import time
from collections import deque
from collections.abc import Generator
from contextlib import ExitStack, suppress
from copy import replace
from functools import partial
from typing import Any, Self

import numpy as np
from tqdm import tqdm

import minigrad.functions as F
from detection.boxes import Boxes, overlapping_classes
from detection.data import Dataset, Record
from detection.data.loader import CACHE_BYTES, Batch, Photos, training_batches
from detection.errors import InputError, OptionError
from detection.models import Detector
from detection.registry import COCO
from detection.settings import Settings
from detection.training import checkpoint, mirroring, pictures, reading, state, transfer
from detection.training.planning import training_views
from detection.training.progress import ProgressBar, quoted, say
from detection.training.run_folder import RunFolder
from detection.training.schedule import LearningRate, Schedule, now
from detection.training.scorer import Scorer
from detection.training.signals import held_signals
from detection.training.store import MEMORY_SHARE, Store, machine_memory, memory_room
from detection.training.team import Team
from detection.training.tiling import Windows
from detection.training.views import Views
from minigrad import Config, Variable, as_variable, backend, no_grad, parallel, test_mode, using_config

SAVE_EVERY = 60  # seconds
MOST_WORKERS = 8  # threads that load for a GPU; more would only queue for the GIL
SAVING_SHARE = 0.1  # of the time, at most; a large model is saved less often
WEIGHTS_A_SECOND = 20e6  # that go into both checkpoints, with the optimiser's state, on a slow disk


class Trainer:
    """Gives a loop its batches, keeps time, scores and saves. Inside `with`, it holds the run's folder and Ctrl-C."""

    def __init__(
        self,
        model: Detector,
        dataset: Dataset,
        folder: RunFolder,
        settings: Settings,
        team: Team | None = None,
        spent: float = 0,  # seconds, on reading the dataset
    ) -> None:
        self.model, self.folder, self.team, start = model, folder, team or Team(), now()
        model.tile = model.tile if settings.tile is None else settings.tile
        self.photos = self.training_photos(dataset.split("train"))
        self.scorer = Scorer(model, dataset.split("val"), folder)
        recipes = {recipe.name: recipe for recipe in model.recipes}
        if (name := settings.recipe or model.recipes[0].name) not in recipes:
            raise OptionError(f"{model.name} has no recipe {name!r}; choose from {', '.join(recipes)}")
        self.recipe = recipe = recipes[name]
        self.batch, self.seed = settings.batch or recipe.batch, settings.seed or 0
        if (mirror := settings.mirror) is None:
            mirror = mirroring.choose(recipe, self.photos.records, model.classes)
        self.settings = replace(  # with nothing left open
            settings,
            data=dataset.sources, model=model.name, backbone=model.backbone_name, size=model.size, recipe=name,
            epochs=settings.epochs or (None if settings.minutes else recipe.epochs(len(self.photos), model.on_gpu)),
            mirror=mirror, batch=self.batch, seed=self.seed, single_class=dataset.single_class, tile=model.tile,
            device="gpu" if model.on_gpu else "cpu",
        )  # fmt: skip
        self.schedule = Schedule(math.ceil(len(self.photos) / self.batch), self.settings.epochs, settings.minutes)
        self.schedule.add_time(spent + now() - start)
        self.state = state.State(self.schedule, {s: state.fingerprint(dataset.split(s)) for s in ("train", "val")})
        self.optimizer = recipe.optimizer(model)  # before any weights are loaded, since it may change the new ones
        self.unread: tuple[list[str], Any] | None = None  # the names and the values of a step's loss terms
        self.peak_lr, self.recent = settings.lr or self.optimizer.lr, deque[float](maxlen=20)  # the latest losses
        self.views: Views | None = None  # with their kept features
        self.leads, self.stopping = self.team.rank == 0, False
        self.scoring_is_due = self.saving_is_due = False
        model.single_class = dataset.single_class
        model.overlapping = overlapping_classes([record.boxes for record in self.photos.records])

    def __enter__(self) -> Self:
        with ExitStack() as held:
            if self.leads:
                held.callback(self.folder.release)
                self.folder.claim()
            held.enter_context(using_config("tf32", self.settings.tf32 or Config.tf32))
            self.optimizer.hooks.insert(0, before_update := lambda _: self.read_losses())
            held.callback(self.optimizer.hooks.remove, before_update)  # a cycle would keep the features in memory
            self.load_weights()
            self.meet()
            if self.leads:
                self.folder.start(self.config(), self.state.rows)
            self.begin()
            self.batches = self.make_batches()
            self.signals = held.enter_context(held_signals())
            held.callback(lambda: self.batches.close())
            self.bar = held.enter_context(ProgressBar(self.schedule.progress))
            self.held = held.pop_all()
        return self

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        with suppress(OSError):  # the terminal may be gone
            stopped = self.stopping or self.signals or isinstance(error, OSError)  # as by a full disk
            if stopped and any((self.folder.path / name).exists() for name in ("results.csv", "last.h5")):
                saved = "" if error else f"Saved step {self.schedule.step}, in epoch {self.schedule.epoch}. "
                own = checkpoint.model_option(type(self.model))
                say(f"{saved}To go on: minidet train --resume {quoted(self.folder.path)}{own}")
        self.held.__exit__(kind, error, traceback)

    # The steps of the loop, in their order.

    @property
    def is_over(self) -> bool:
        return self.stopping or self.schedule.progress >= 1

    def next_batch(self) -> tuple[Any, list[Boxes]]:
        """The model's inputs, which for most are images (N, 3, H, W), and their true boxes."""
        if self.views and self.schedule.progress >= self.recipe.kept_until:
            self.batches.close()
            self.views = None
            self.batches = self.make_batches()
        self.samples, step, progress = next(self.batches), self.schedule.step, self.schedule.progress
        if step == 0 and self.leads:
            with self.folder.writing("augmented.png") as path:
                pictures.draw_batch(path, self.samples, self.model.classes)
        self.optimizer.lr = self.peak_lr * self.state.rate.next(self.recipe.lr_factor(step, progress), progress)
        self.model.rng = np.random.default_rng([self.seed, 2, step, self.team.rank])
        return self.model.inputs(self.samples), [sample.boxes for sample in self.samples]

    def total(self, terms: dict[str, Variable]) -> Variable:
        """Record a step's loss terms and return their sum. One that is not finite stops the run before the update."""
        if not (isinstance(terms, dict) and all(isinstance(x, Variable) and x.size == 1 for x in terms.values())):
            raise InputError(f"{type(self.model).__name__}.losses must give a dict of Variables, each of one number")
        self.read_losses()
        self.unread = list(terms), F.concat([term.reshape(1) for term in terms.values()], 0).data
        if not self.model.on_gpu:  # to read a GPU's is to wait for it, so that is put off until the update
            self.read_losses()
        return as_variable(sum(terms.values()))

    def count_step(self) -> None:
        """Move on, and settle what is due. The first rank's clock counts, and a signal to any rank stops all."""
        self.read_losses()
        schedule = self.schedule
        schedule.advance()
        progresses, signals = zip(*self.team.gather((schedule.progress, self.signals)))
        schedule.progress, self.stopping = progresses[0], any(signals)
        self.all_signals: list[int] = sum(signals, [])
        if not self.leads:
            return
        ends_an_epoch = schedule.step % schedule.steps_an_epoch == 0 or schedule.progress >= 1
        self.scoring_is_due = ends_an_epoch and self.scorer.is_due(schedule.progress, self.state.scored_at)
        self.saving_is_due = self.is_over or schedule.step == schedule.steps_an_epoch or schedule.seconds > self.save_at
        self.mend_folder()
        if ends_an_epoch:
            self.add_row()
        self.show_progress()

    def score(self) -> None:
        self.state.scored_at, result = self.schedule.progress, self.scorer.score(self.schedule)
        for row in self.state.rows[self.folder.rows_written :][-1:]:
            if row["step"] == self.schedule.step:
                row |= {"val_loss": result.loss, "ap50": result.scores.ap50, "ap": result.scores.ap}
        self.folder.write_rows(self.state.rows)

    def save(self) -> None:
        start = self.schedule.seconds = self.schedule.elapsed()
        with self.folder.writing("last.h5") as path:
            state.save(path, self.model, self.optimizer, self.state)
        self.save_at = start + max(SAVE_EVERY, (self.schedule.elapsed() - start) / SAVING_SHARE)

    def finish(self, conf: float | None = None) -> None:
        """Draw the pictures, with boxes from `conf` or else the best threshold, and print the scores."""
        self.bar.close()
        while self.leads:
            if not self.stopping:
                self.draw(conf)
            if not self.mend_folder():
                break
            self.score()
            self.save()
        if self.stopping:
            self.team.gather(None)  # a rank that left now would end the job before the first has saved
            self.signals += self.all_signals  # they take effect after `with`
            return
        if self.leads:
            self.report()
        self.model.threshold = self.team.gather(self.model.threshold)[0]

    # What those steps rest on.

    def read_losses(self) -> None:
        if self.unread is None:
            return
        (names, together), self.unread = self.unread, None
        values = backend.to_cpu(together).tolist()
        for name, value in zip(names, values):
            if not math.isfinite(value):
                photos = ", ".join(dict.fromkeys(f.name for own in self.team.gather(self.samples.files) for f in own))
                step = self.schedule.step + 1
                raise InputError(f"training stopped at step {step}: the {name} loss is {value} on {photos}")
            self.state.sums[name] = self.state.sums.get(name, 0.0) + value
        self.state.summed += 1
        self.recent.append(sum(values))

    def training_photos(self, records: list[Record]) -> Photos:
        """A GPU leaves all cores free to augment, and needs them, and more photos in memory, to be kept busy."""
        size, tile, on_gpu = self.model.size, self.model.tile, self.model.on_gpu
        room = int(machine_memory() * MEMORY_SHARE / self.team.size) if on_gpu else CACHE_BYTES
        if tile:
            photos: Photos = Windows(records, size, tile, Store(self.folder.path, CACHE_BYTES, users=self.team.size))
        else:
            photos = Photos(records, size, room, self.model.propose)
        photos.workers = min(MOST_WORKERS, max(1, parallel.cores() // self.team.size)) if on_gpu else None
        return photos

    def load_weights(self) -> None:
        if self.folder.has_checkpoint:
            self.resume(state.load(self.folder.path / "last.h5", self.model, self.optimizer))
        elif init := self.settings.init:
            earlier = checkpoint.load(init, model=type(self.model))
            say(f"Starting from {init}{transfer.start_from(self.model, earlier)}")

    def resume(self, saved: state.State) -> None:
        for split, ours in self.state.data.items():
            if ours != (then := saved.data.get(split)):
                say(f"The {split} photos or labels have changed: going on with the new ones ({ours}; it was {then})")
        self.state = replace(saved, schedule=self.schedule, data=self.state.data)
        if self.schedule.go_on_from(saved.schedule):
            self.state.scored_at = self.schedule.progress
            self.state.rate = LearningRate(saved.rate.rate, self.schedule.progress, saved.rate.rate)
        if self.schedule.progress < 1:
            say(f"Resuming after step {self.schedule.step}, with {self.schedule.progress:.0%} done")
        else:
            say(f"This run is finished. For more, add --epochs N with N above {self.schedule.epoch}")

    def meet(self) -> None:
        """Nothing is written before every rank has found the folder free, or has read `last.h5`."""
        smallest = self.batch if self.recipe.fills_batches else len(self.photos) % self.batch or self.batch
        if smallest < self.team.size:
            raise OptionError(f"{self.team.size} ranks cannot share a batch of {smallest}: raise --batch")
        facts = {"data": self.state.data, "init": None, "step": self.schedule.step}
        self.team.check_alike(self.model, self.config() | facts)
        if self.team.size > 1:
            self.optimizer.hooks.insert(0, lambda _: self.team.sum_gradients(self.model))  # before any clipping

    def config(self) -> dict[str, Any]:
        settings = {name: value for name, value in vars(self.settings).items() if name not in ("out", "resume")}
        data, init = [self.folder.reference(source) for source in self.settings.sources], settings["init"]
        places = {"data": data[0] if len(data) == 1 else data or None}
        places["init"] = init and (COCO if checkpoint.is_coco(init) else self.folder.reference(init))
        return settings | places | {"classes": self.model.classes, "own_class": checkpoint.own_class(type(self.model))}

    def begin(self) -> None:
        count, unit = (self.schedule.epochs, "epoch") if self.schedule.epochs else (self.schedule.minutes, "minute")
        length = f"{count:g} {unit}{'' if count == 1 else 's'}"
        photos = f"{len(self.photos)} photos at {self.model.size} px" + (
            f", in tiles of {tile}," if (tile := self.model.tile) else ""
        )
        if self.schedule.progress < 1:
            say(f"Training {self.model.name} on {photos} for {length}; {len(self.scorer.photos)} others score it")
        for warning in reading.warnings(self.model, self.photos.records):
            say(warning)
        seconds_to_close = self.prepare()
        self.schedule.begin(seconds_to_close)
        self.save_at = self.schedule.elapsed() + SAVE_EVERY

    def prepare(self) -> float:
        """Plan the scoring, and compute the features that are kept. Returns the seconds that the run's end needs."""
        schedule, state, store, start = self.schedule, self.state, None, self.schedule.elapsed()
        if self.recipe.keeps_features and schedule.progress < self.recipe.kept_until:
            store = Store(self.folder.path, memory_room(), self.model.on_gpu, self.team.size)
        if schedule.epochs:
            state.views = state.scored = 0
        if is_again := bool(store and state.views):
            say("Computing the features again, which is not counted in the run's minutes")
        lasting = store if self.recipe.kept_until >= 1 else None  # else the features to score on would go stale
        scoring = self.scorer.plan(schedule, self.batch, lasting, state.scored)  # on every rank: it draws the weights
        if self.leads:
            self.scorer.recall_best()
        saving = sum(param.size for param in self.model.params() if param.data is not None) / WEIGHTS_A_SECOND
        passes = 2 * self.scorer.views.seconds_each if self.scorer.views else 0  # to draw with, and to time
        seconds_to_close = 1.5 * scoring + saving + passes
        self.views = self.make_views(store, schedule.left - seconds_to_close) if store else None
        if is_again:
            schedule.add_time(start - schedule.elapsed())
        elif self.views and schedule.minutes:
            state.views, state.scored = len(self.views), len(self.scorer.pictures)
        return seconds_to_close

    def make_views(self, store: Store, left: float) -> Views:
        views = training_views(self.photos, self.model, self.recipe, self.settings, store, left, self.state.views)
        del views.records[min(self.team.gather(len(views))) :]  # each rank has its own clock
        if len(views) < len(self.photos):
            say(f"There is time to train on only {len(views)} of the photos; more --minutes would use more")
        if self.schedule.step == 0:
            with no_grad(), test_mode():
                self.model.look_ahead(views[index] for index in range(min(len(views), len(views.kept))))
        return views

    def make_batches(self) -> Generator[Batch]:
        start, share = self.schedule.step, slice(self.team.rank, None, self.team.size)
        batches = partial(training_batches, batch=self.batch, seed=self.seed, start=start, share=share)
        if self.views:  # which are augmented already
            return batches(self.views, lambda draw, rng, epoch: draw())
        augment = partial(self.recipe.sample_in_epoch, size=self.model.size)
        return batches(self.photos, augment, fill=self.recipe.fills_batches, mirrored=bool(self.settings.mirror))

    def mend_folder(self) -> bool:
        """If the folder or its best checkpoint has been deleted, all is due to be written again."""
        if self.folder.take_again_if_deleted():
            self.folder.start(self.config(), self.state.rows)
            with self.folder.writing("augmented.png") as path:
                pictures.draw_batch(path, self.samples, self.model.classes)
        elif self.scorer.best and not (self.folder / "best.h5").exists():
            say("best.h5 was deleted: writing it again, from the latest weights")
        else:
            return False
        self.scorer.best, self.scoring_is_due, self.saving_is_due = None, True, True
        return True

    def add_row(self) -> None:
        means = {f"train_{name}": total / self.state.summed for name, total in self.state.sums.items()}
        row = {"epoch": self.schedule.epoch, "step": self.schedule.step, "minutes": self.schedule.seconds / 60}
        self.state.rows.append(row | {"lr": self.optimizer.lr, "train_loss": sum(means.values())} | means)
        self.state.sums, self.state.summed = {}, 0
        if not self.scoring_is_due:  # or else it is written with its scores
            self.folder.write_rows(self.state.rows)

    def show_progress(self) -> None:
        schedule, latest = self.schedule, self.scorer.latest
        status = f"epoch {schedule.epoch}, loss {np.mean(self.recent):.3f}"
        self.bar.show(schedule.progress, status + (f", AP50 {latest.scores.ap50:.3f}" if latest else ""))
        if schedule.step == schedule.first_step + 10 and schedule.epochs and schedule.progress < 1:
            seconds = (time.monotonic() - schedule.began) / 10 * (schedule.length - schedule.first_step)
            say(f"This will take about {tqdm.format_interval(seconds)}")

    def draw(self, conf: float | None) -> None:
        latest = self.scorer.latest or self.scorer.score(self.schedule)
        with self.folder.writing("") as folder:
            conf = self.model.threshold if conf is None else conf
            pictures.draw_results(folder, self.state.rows, self.model, self.scorer.photos, latest, conf)

    def report(self) -> None:
        photos, latest = self.scorer.photos, self.scorer.latest
        assert latest is not None
        last = latest.scores.ap50, latest.scores.ap, self.schedule.epoch
        for name, (ap50, ap, epoch) in ("last.h5", last), ("best.h5", self.scorer.best or last):
            print(f"{name} (epoch {epoch}): AP50 {ap50:.3f}, AP {ap:.3f} on {len(photos)} photos not trained on")
        if missed := [name for name, row in latest.scores.per_class.items() if row.objects and not row.recall]:
            say(f"It never found {', '.join(missed)}: train for longer, label more of them, or if small raise --size")
        rate = self.scorer.photos_a_second()
        speed = f"{rate:.0f} photos a second" if rate >= 10 else f"{rate:.2g} photos a second ({1 / rate:.1f} s each)"
        say(f"On this {'GPU' if self.model.on_gpu else 'CPU'} it predicts about {speed}")
        say(f"Checkpoints and pictures are in {self.folder.path}")
        best, own = quoted(self.folder.path / "best.h5"), checkpoint.model_option(type(self.model))
        say(f"Next: minidet predict {best} {quoted(photos.records[0].image)}{own}")
