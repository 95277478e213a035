"""Runs that are stopped, broken, resumed and started from others."""

import itertools
import json
import lzma
import runpy
import shutil
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import h5py
import numpy as np
import pytest

import detection
from detection import models
from detection.data import read_dataset
from detection.models import model_named
from detection.training import Trainer, checkpoint, pictures, schedule, scorer
from minigrad import Variable, optimizers, serializers
from tests.detection.conftest import Tiny, all_tiny
from tests.detection.running import differences, minidet, rows_of

pytestmark = pytest.mark.usefixtures("tiny_backbones")
ROOT = Path(__file__).parents[2]
SMALL = ["--size", 64, "--batch", 4, "--device", "cpu"]  # three steps an epoch
QUICK_MODELS = ("center", "grid")
EVERY_MODEL = [pytest.param(name, marks=() if name in QUICK_MODELS else pytest.mark.slow) for name in models.MODELS]


@pytest.fixture(scope="module", autouse=True)
def no_pictures():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pictures, "draw_results", lambda *_: None)
        patch.setattr(pictures, "draw_batch", lambda *_: None)
        yield


def small(model):
    return ["--model", model, *SMALL, *(["--size", 300] if model == "ssd" else [])]


@contextmanager
def during_step(step, action):
    """Call `action(trainer)` in the middle of this step, counted from 1."""
    total = Trainer.total

    def act_first(trainer, terms):
        if step in (None, trainer.schedule.step + 1):
            action(trainer)
        return total(trainer, terms)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Trainer, "total", act_first)
        yield


def score_as(monkeypatch, *figures):
    """Let the scorings give these for AP50, and then the last of them for ever."""
    validate, figures = scorer.validate, itertools.chain(figures, itertools.repeat(figures[-1]))

    def with_next_figure(*arguments):
        result = validate(*arguments)
        return replace(result, scores=replace(result.scores, ap50=next(figures), ap=0.0))

    monkeypatch.setattr(scorer, "validate", with_next_figure)


def ctrl_c(_):
    signal.raise_signal(signal.SIGINT)


def crash(_):
    raise SystemExit(137)


@pytest.fixture(autouse=True)
def heeds_ctrl_c():
    """A job in the background ignores it."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.fixture(scope="module")
def unbroken(scenes, tmp_path_factory, no_pictures):
    run = tmp_path_factory.mktemp("unbroken")
    with all_tiny():
        assert minidet("train", scenes, *SMALL, "--epochs", 4, "--out", run)[0] == 0
    return run


@pytest.fixture
def stopped(scenes, tmp_path):
    """Like `unbroken`, on a copy of the data, until a Ctrl-C in step 5."""
    data = shutil.copytree(scenes, tmp_path / "data")
    with during_step(5, ctrl_c):
        assert minidet("train", data, *SMALL, "--epochs", 4, "--out", tmp_path / "run")[0] == 130
    return tmp_path / "run"


@pytest.mark.parametrize("model", EVERY_MODEL)
def test_a_resumed_run_has_the_bits_of_an_unbroken_one(model, scenes, tmp_path, monkeypatch):
    options = [*small(model), "--epochs", 4 if model in QUICK_MODELS else 2, "--seed", 3]
    assert minidet("train", scenes, *options, "--out", tmp_path / "whole")[0] == 0
    monkeypatch.chdir(scenes.parent)
    with during_step(2, ctrl_c):  # within the first epoch
        status, _, err = minidet("train", scenes.name, *options, "--out", tmp_path / "a run")
    assert status == 130 and f'Saved step 2, in epoch 1. To go on: minidet train --resume "{tmp_path / "a run"}"' in err
    monkeypatch.chdir(tmp_path)
    with during_step(6 if model in QUICK_MODELS else 3, ctrl_c):  # half way, at the end of an epoch
        assert minidet("train", "--resume", "a run")[0] == 130
    detection.train(resume="a run/last.h5")
    assert differences(tmp_path / "a run", tmp_path / "whole") == []


@pytest.mark.parametrize("step", [2, 11])
def test_a_killed_run_goes_on_from_its_last_checkpoint_or_from_the_start(unbroken, scenes, tmp_path, step):
    with during_step(step, crash):
        minidet("train", scenes, *SMALL, "--epochs", 4, "--out", tmp_path)
    shutil.copy(unbroken / "config.json", tmp_path)  # a kill gives no time to free the folder
    with (tmp_path / "results.csv").open("a", encoding="utf-8") as file:
        file.write("4,1")  # half a row
    (tmp_path / ".last.h5.0123abcd.partial").write_bytes(b"half a checkpoint")
    assert minidet("train", "--resume", tmp_path)[0] == 0
    assert differences(tmp_path, unbroken) == [] and not list(tmp_path.glob(".*"))


def test_a_best_that_is_newer_than_the_last_is_not_lost(scenes, tmp_path, monkeypatch):
    score_as(monkeypatch, 0.1, 0.9, 0.5)
    monkeypatch.setattr(scorer, "CHECK_SHARE", 1)
    with during_step(7, crash):
        minidet("train", scenes, *SMALL, "--epochs", 3, "--out", tmp_path)
    assert minidet("train", "--resume", tmp_path)[0] == 0
    assert [checkpoint.read_notes(tmp_path / name)["step"] for name in ("best.h5", "last.h5")] == [6, 9]


def test_only_the_last_checkpoint_holds_the_optimiser(unbroken):
    assert serializers.read_state(unbroken / "best.h5") == {}
    assert (unbroken / "last.h5").stat().st_size > 2 * (unbroken / "best.h5").stat().st_size


def test_a_finished_run_goes_on_at_a_rate_that_rises_and_falls(unbroken, tmp_path):
    run, rates = shutil.copytree(unbroken, tmp_path / "run"), []
    status, out, err = minidet("train", "--resume", run)
    assert status == 0 and "AP50" in out and "is finished" in err and differences(run, unbroken) == []
    status, _, err = minidet("train", "--resume", run, "--epochs", 3)
    assert status == 1 and "has done 4 epochs" in err and json.loads((run / "config.json").read_bytes())["epochs"] == 4
    with during_step(None, lambda trainer: rates.append(trainer.state.rate.rate)):
        assert minidet("train", "--resume", run, "--epochs", 12)[0] == 0
    assert [int(row["epoch"]) for row in rows_of(run)] == list(range(1, 13))
    assert rows_of(run)[:4] == rows_of(unbroken)
    assert 0 < rates[0] < 0.1 < rates[1] < rates[2] < 0.7 and 0.6 < max(rates) < 0.7 and 0 < rates[-1] < 0.04


def test_a_longer_run_resumes_exactly_too(unbroken, tmp_path):
    whole, broken = (shutil.copytree(unbroken, tmp_path / name) for name in ("whole", "broken"))
    detection.train(resume=whole, epochs=9)
    with during_step(13, ctrl_c), pytest.raises(KeyboardInterrupt):
        detection.train(resume=broken, epochs=9)
    detection.train(resume=broken)
    assert differences(broken, whole) == []


@pytest.mark.parametrize("recipe", ["modern", "classic"])
def test_the_examples_runs_resume(scenes, tmp_path, monkeypatch, recipe):
    def example(out):
        options = ["--data", scenes, "--device", "cpu", "--recipe", recipe, "--epochs", 2, "--out", tmp_path / out]
        monkeypatch.setattr(sys, "argv", ["train_car.py", *map(str, options)])
        runpy.run_path(str(ROOT / "examples/train_car.py"), run_name="__main__")

    example("whole")
    with during_step(1, ctrl_c), pytest.raises(SystemExit, match="130"):
        example("broken")
    assert minidet("train", "--resume", tmp_path / "broken")[0] == 0
    assert differences(tmp_path / "broken", tmp_path / "whole") == []


def test_a_timed_run_resumes_with_the_time_it_had_left(scenes, tmp_path, monkeypatch):
    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(schedule, "time", clock)

    def five_seconds(trainer):
        clock.now += 5
        if trainer.schedule.step == 7 and clock.now < 1000:
            ctrl_c(trainer)

    with during_step(None, five_seconds):
        assert minidet("train", scenes, *SMALL, "--minutes", 1, "--out", tmp_path)[0] == 130
        assert clock.now == 40
        clock.now = 1000
        assert minidet("train", "--resume", tmp_path)[0] == 0
        assert clock.now == 1015  # a fourth step would leave no time to close
        assert float(rows_of(tmp_path)[-1]["minutes"]) == pytest.approx(55 / 60, rel=1e-5)
        assert minidet("train", "--resume", tmp_path, "--minutes", 1.5)[0] == 0
        assert clock.now == 1045


def test_changed_labels_and_photos_are_said_and_the_best_is_scored_anew(stopped, monkeypatch):
    data = stopped.parent / "data"
    for name in "train_0000", "train_0001":
        (data / f"Annotations/{name}.xml").unlink()
    label = data / "Annotations/val_0000.xml"
    label.write_text(label.read_text().replace("<difficult>0", "<difficult>1", 1))
    score_as(monkeypatch, 0.9, 0.5)
    status, _, err = minidet("train", "--resume", stopped)
    assert status == 0 and "train photos or labels have changed" in err and "val photos or labels have changed" in err
    assert "(8 photos" in err and "it was 10 photos" in err
    assert [int(row["epoch"]) for row in rows_of(stopped)] == [1, 2, 3, 4]
    assert checkpoint.read_notes(stopped / "best.h5")["epoch"] == 1


def test_moved_data_is_named_again_and_is_no_change(stopped, unbroken):
    moved = (stopped.parent / "data").rename(stopped.parent / "写真")
    status, _, err = minidet("train", "--resume", stopped)
    assert status == 1 and "minidet train DATA --resume" in err
    status, _, err = minidet("train", moved, "--resume", stopped, *SMALL)
    assert status == 0 and "changed" not in err and differences(stopped, unbroken) == []


def test_what_a_resumed_run_cannot_change_is_refused_and_nothing_is_lost(stopped):
    before = {path: path.read_bytes() for path in stopped.iterdir()}
    for options in ["--batch", 5], ["--model", "grid"], ["--seed", 1], ["--out", "x"], ["--init", stopped / "last.h5"]:
        assert minidet("train", "--resume", stopped, *options)[0] == 2
    assert minidet("train")[0] == 2
    assert "not a run's folder" in minidet("train", "--resume", stopped.parent)[2]
    label = stopped.parent / "data/Annotations/train_0000.xml"
    label.write_text(label.read_text().replace("<name>", "<name>new ", 1))
    status, _, err = minidet("train", "--resume", stopped)
    assert status == 1 and "now has the classes" in err and "--init" in err
    assert {path: path.read_bytes() for path in stopped.iterdir()} == before


@pytest.mark.parametrize("change", [{"size": "64"}, {"recipe": 5}, {"epochs": 0}, {"classes": []}, {"init": 1}])
def test_a_damaged_config_is_named(unbroken, tmp_path, change):
    (tmp_path / "config.json").write_text(json.dumps(json.loads((unbroken / "config.json").read_bytes()) | change))
    status, _, err = minidet("train", "--resume", tmp_path)
    assert status == 1 and "config.json is damaged" in err


@pytest.mark.parametrize(
    ("name", "value"), [("results", 1e30), ("results", np.nan), ("optimizer/head/W/1", np.inf)], ids=str
)
def test_a_state_that_makes_no_sense_is_refused(unbroken, tmp_path, name, value):
    run = shutil.copytree(unbroken, tmp_path / "run")
    with h5py.File(run / "last.h5", "r+") as file:
        file[f"state/{name}"][...] = value
    status, _, err = minidet("train", "--resume", run, "--epochs", 5)
    assert status == 1 and "last.h5: the state of its run makes no sense" in err


def test_a_column_that_is_not_text_is_refused(unbroken, tmp_path):
    run = shutil.copytree(unbroken, tmp_path / "run")
    with h5py.File(run / "last.h5", "r+") as file:
        file.attrs["notes"] = np.bytes_(file.attrs["notes"].replace(b"train_box", rb"\ud800"))
    status, _, err = minidet("train", "--resume", run)
    assert status == 1 and "is not a name" in err and rows_of(run) == rows_of(unbroken)


def test_a_run_whose_first_validation_loss_was_nan_resumes(scenes, tmp_path, monkeypatch):
    losses, validate = iter([np.nan]), scorer.validate
    monkeypatch.setattr(scorer, "validate", lambda *both: replace(validate(*both), loss=next(losses, 1.0)))
    assert minidet("train", scenes, *SMALL, "--epochs", 1, "--out", tmp_path)[0] == 0
    assert minidet("train", "--resume", tmp_path, "--epochs", 2)[0] == 0
    assert [row["val_loss"] for row in rows_of(tmp_path)] == ["", "1"]


def test_a_run_without_its_last_checkpoint_is_not_started_again(unbroken, tmp_path):
    run = shutil.copytree(unbroken, tmp_path / "run")
    (run / "last.h5").unlink()
    status, _, err = minidet("train", "--resume", run)
    assert status == 1 and "lost its last.h5" in err and rows_of(run) == rows_of(unbroken)


def test_a_released_run_says_how_to_go_on(unbroken, tmp_path):
    config = json.loads((unbroken / "config.json").read_bytes())
    del config["init"], config["mirror"], config["own_class"]
    (tmp_path / "config.json").write_text(json.dumps(config))
    (tmp_path / "last.h5").write_bytes(lzma.decompress((ROOT / "tests/released/format1-center.h5.xz").read_bytes()))
    status, _, err = minidet("train", "--resume", tmp_path)
    assert status == 1 and "no optimiser state" in err and f"--init {tmp_path / 'last.h5'}" in err


def test_sigterm_saves_and_then_reaches_the_programs_own_handler(scenes, tmp_path):
    saved_steps = []
    before = signal.signal(signal.SIGTERM, lambda *_: saved_steps.append(checkpoint.read_notes(tmp_path / "last.h5")))
    try:
        with during_step(4, lambda _: signal.raise_signal(signal.SIGTERM)):
            assert "--resume" in minidet("train", scenes, *SMALL, "--epochs", 4, "--out", tmp_path)[2]
    finally:
        signal.signal(signal.SIGTERM, before)
    assert [notes["step"] for notes in saved_steps] == [4]


def test_a_second_ctrl_c_stops_at_once_and_saves_no_half_step(scenes, tmp_path):
    with during_step(5, lambda trainer: (ctrl_c(trainer), ctrl_c(trainer))):
        status, _, err = minidet("train", scenes, *SMALL, "--epochs", 4, "--out", tmp_path)
    assert status == 130 and "--resume" in err and checkpoint.read_notes(tmp_path / "last.h5")["step"] == 3
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_training_works_on_another_thread(scenes, tmp_path):
    with ThreadPoolExecutor() as pool:
        pool.submit(detection.train, scenes, epochs=1, size=64, device="cpu", out=tmp_path).result()
    assert len(rows_of(tmp_path)) == 1


def test_a_full_disk_leaves_the_last_checkpoint(stopped, unbroken):
    resource = pytest.importorskip("resource")
    before, limits = (stopped / "last.h5").read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(before) * 3 // 4, limits[1]))
    try:
        status, _, err = minidet("train", "--resume", stopped)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert status == 1 and "--resume" in err and "last.h5" in err.splitlines()[-1]
    assert (stopped / "last.h5").read_bytes() == before and not list(stopped.glob(".*"))
    assert minidet("train", "--resume", stopped)[0] == 0 and differences(stopped, unbroken) == []


def test_files_that_windows_has_locked_are_written_later(unbroken, scenes, tmp_path, monkeypatch):
    def locked_at_times(method, applies):
        refusals = iter([False, True, True])

        def call(path, *arguments, **options):
            if applies(path) and next(refusals, False):
                raise PermissionError(13, "The file is being used by another process")
            return method(path, *arguments, **options)

        return call

    monkeypatch.setattr(Path, "open", locked_at_times(Path.open, lambda path: path.name == "results.csv"))
    monkeypatch.setattr(Path, "replace", locked_at_times(Path.replace, lambda path: "last.h5" in path.name))
    monkeypatch.setattr(serializers.time, "sleep", lambda _: None)
    assert minidet("train", scenes, *SMALL, "--epochs", 4, "--out", tmp_path)[0] == 0
    assert differences(tmp_path, unbroken) == []


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_loss_that_is_not_finite_names_the_term_and_the_photos_before_any_update(
    scenes, tmp_path, monkeypatch, value
):
    updates = []
    monkeypatch.setattr(optimizers.Optimizer, "update", updates.append)
    terms = {"box": Variable(np.array(1.0)), "score": Variable(np.array(value))}
    monkeypatch.setattr(model_named("center"), "losses", lambda *_: terms)
    status, _, err = minidet("train", scenes, *SMALL, "--batch", 10, "--out", tmp_path)
    assert status == 1 and f"step 1: the score loss is {value} on train_" in err and not updates
    assert all(f"train_000{number}.jpg" in err for number in range(10))
    assert not (tmp_path / "config.json").exists()  # so the same folder can be tried again


def test_weights_that_are_not_finite_never_replace_a_checkpoint(stopped):
    before = (stopped / "last.h5").read_bytes()
    with during_step(7, lambda trainer: (trainer.model.head.b.data.fill(np.nan), ctrl_c(trainer))):
        status, _, err = minidet("train", "--resume", stopped)
    assert status == 1 and "head/b" in err and (stopped / "last.h5").read_bytes() == before


@pytest.mark.parametrize("model", EVERY_MODEL)
def test_init_takes_all_weights_that_fit_and_downloads_nothing(model, scenes, tmp_path, monkeypatch):
    assert minidet("train", scenes, *small(model), "--epochs", 1, "--out", tmp_path / "first")[0] == 0
    source = tmp_path / "first/best.h5"
    theirs = {name: param.data for name, param in detection.load(source).named_params().items()}
    for kind in model_named(model), Tiny:
        monkeypatch.setattr(kind, "load_pretrained", None)
    monkeypatch.setattr(optimizers.Optimizer, "update", lambda _: None)

    def names_that_differ(*options):
        def look(trainer):
            for name, param in trainer.model.named_params().items():
                if not name.endswith(("avg_mean", "avg_var")) and not np.array_equal(param.data, theirs[name]):
                    differing.append(name)

        differing, out = [], tmp_path / str(len(options))
        with during_step(1, look):
            status, _, err = minidet("train", scenes, "--init", source, "--epochs", 1, "--out", out, *options)
        assert status == 0 and ("starting anew: object" in err) == bool(differing)
        return differing, detection.load(out / "last.h5")

    differing, same = names_that_differ("--device", "cpu")
    assert differing == [] and (same.name, same.classes) == (model, read_dataset(scenes).classes)
    differing, other = names_that_differ("--device", "cpu", "--single-class")
    assert other.classes == ["object"] and 0 < len(differing) < len(theirs) / 3
    assert all(other.named_params()[name].shape != theirs[name].shape for name in differing)


def test_init_refuses_another_model(unbroken, scenes, tmp_path):
    status, _, err = minidet("train", scenes, "--init", unbroken / "best.h5", "--model", "grid", "--out", tmp_path)
    assert status == 1 and "has model 'center'" in err
