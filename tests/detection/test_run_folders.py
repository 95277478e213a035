"""Runs that meet each other, lose their folder, or have something to say."""

import re
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import detection
from detection.boxes import Boxes
from detection.data import Record
from detection.models.center import Center
from detection.training import RunFolder, Settings, checkpoint, pictures, reading, scorer
from detection.training.schedule import Schedule
from minigrad import DeviceError, backend
from tests.detection.running import differences, minidet, rows_of
from tests.detection.test_runs import SMALL, during_step, no_pictures, score_as, unbroken  # noqa: F401

pytestmark = pytest.mark.usefixtures("tiny_backbones")
ROOT = Path(__file__).parents[2]


def test_runs_that_start_together_get_a_folder_each(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    folders = [RunFolder() for _ in range(3)]  # all have found runs/train free before any has written
    assert [(folder / "config.json").parent.name for folder in folders] == ["train", "train2", "train3"]
    first, second = RunFolder("named"), RunFolder("named")
    first.claim()
    with pytest.raises(detection.InputError, match="in use by another run"):
        second.claim()


def test_a_second_resume_is_refused_and_changes_nothing(unbroken, tmp_path):  # noqa: F811
    run, answers = shutil.copytree(unbroken, tmp_path / "run"), []
    with during_step(14, lambda _: answers.append(minidet("train", "--resume", run, "--epochs", 9))):
        assert minidet("train", "--resume", run, "--epochs", 6)[0] == 0
    ((status, _, err),) = answers
    assert status == 1 and "in use by another run" in err
    assert [int(row["epoch"]) for row in rows_of(run)] == [1, 2, 3, 4, 5, 6]


def test_a_kill_frees_the_folder(unbroken, tmp_path):  # noqa: F811
    run = shutil.copytree(unbroken, tmp_path / "run")
    code = f"import detection.training as t; f = t.RunFolder({str(run)!r}, resumed=True); f.claim(); print(); input()"
    with subprocess.Popen([sys.executable, "-uc", code], cwd=ROOT, stdin=-1, stdout=-1) as holder:
        holder.stdout.readline()
        assert minidet("train", "--resume", run)[0] == 1
        holder.kill()
    assert minidet("train", "--resume", run)[0] == 0


@pytest.mark.parametrize("step", [2, 5, 12])
def test_a_deleted_folder_is_said_and_written_again(unbroken, scenes, tmp_path, step):  # noqa: F811
    with during_step(step, lambda _: shutil.rmtree(tmp_path / "run")):
        status, _, err = minidet("train", scenes, *SMALL, "--epochs", 4, "--out", tmp_path / "run")
    assert status == 0 and err.count("was deleted") == 1
    assert {path.name for path in (tmp_path / "run").iterdir()} == {path.name for path in unbroken.iterdir()}
    assert [row["train_loss"] for row in rows_of(tmp_path / "run")] == [row["train_loss"] for row in rows_of(unbroken)]
    assert not [key for key in differences(tmp_path / "run", unbroken) if key.startswith("last.h5/")]
    assert detection.load(tmp_path / "run/best.h5").classes and minidet("train", "--resume", tmp_path / "run")[0] == 0


def test_a_run_leaves_its_deleted_folder_to_a_newcomer(scenes, tmp_path):
    def replace_the_run(_):
        shutil.rmtree(tmp_path / "run")
        assert minidet("train", scenes, *SMALL, "--epochs", 1, "--out", tmp_path / "run")[0] == 0

    with during_step(5, replace_the_run):
        status, _, err = minidet("train", scenes, *SMALL, "--epochs", 4, "--out", tmp_path / "run")
    assert status == 0 and str(tmp_path / "run2/best.h5") in err
    assert [len(rows_of(tmp_path / name)) for name in ("run", "run2")] == [1, 4]


def test_a_folder_that_is_deleted_while_the_pictures_are_drawn_is_written_again(scenes, tmp_path, monkeypatch):
    def draw(folder, *_):
        if not drawn:
            shutil.rmtree(folder)
        drawn.append(folder)
        (folder / "curves.png").touch()

    drawn = []
    monkeypatch.setattr(pictures, "draw_results", draw)
    status, _, err = minidet("train", scenes, *SMALL, "--epochs", 1, "--out", tmp_path / "run")
    assert status == 0 and "was deleted" in err and len(rows_of(tmp_path / "run")) == 1
    assert {"best.h5", "last.h5", "curves.png"} < {path.name for path in (tmp_path / "run").iterdir()}


def test_a_deleted_table_is_written_again(scenes, tmp_path):
    with during_step(5, lambda _: (tmp_path / "results.csv").unlink()):
        minidet("train", scenes, *SMALL, "--epochs", 3, "--out", tmp_path)
    assert [row["epoch"] for row in rows_of(tmp_path)] == ["1", "2", "3"]


def test_settings_take_numpys_numbers_and_name_what_is_allowed():
    assert type(Settings(epochs=np.int64(3)).epochs) is int
    for options in {"epochs": True}, {"size": 64.0}:
        with pytest.raises(detection.InputError, match="must be int"):
            Settings(**options)


def test_a_deleted_best_is_written_again(scenes, tmp_path, monkeypatch):
    score_as(monkeypatch, 0.9, 0.5)
    with during_step(8, lambda _: (tmp_path / "best.h5").unlink()):
        status, _, err = minidet("train", scenes, *SMALL, "--epochs", 4, "--out", tmp_path)
    assert status == 0 and "best.h5 was deleted" in err and checkpoint.read_notes(tmp_path / "best.h5")["ap50"] == 0.5


def test_each_closing_figure_stands_beside_its_checkpoint(scenes, tmp_path, monkeypatch):
    score_as(monkeypatch, 0.9, 0.5)
    for options in [scenes, *SMALL, "--epochs", 2, "--out", tmp_path], ["--resume", tmp_path]:
        lines = re.findall(r"(\w+\.h5) \(epoch (\d)\): AP50 ([\d.]+),", minidet("train", *options)[1])
        assert lines == [("last.h5", "2", "0.500"), ("best.h5", "1", "0.900")]


def test_what_cannot_be_learned_is_said_with_its_remedy():
    model, boxes = Center(["ant", "bee", "cow"], size=320), Boxes([[0, 0, 20, 20], [0, 0, 900, 900]], [0, 2])
    unseen, tiny = reading.warnings(model, [Record("a.jpg", (3200, 2400), boxes)])
    assert "a box of bee: label some" in unseen and tiny.startswith("1 of 2 objects are under 4 px")
    assert (
        "--size 1280" in tiny
        and reading.warnings(Center(["ant"], size=1280), [Record("a", (3200, 99), boxes[0])]) == []
    )
    (crowded,) = reading.warnings(Center(["ant"]), [Record("a.jpg", (320, 320), Boxes([[0, 0, 9, 9]] * 101))])
    assert "only 100 boxes" in crowded


def test_a_class_that_is_never_found_is_named(scenes, tmp_path, monkeypatch):
    def finding_all_but_the_first(*arguments, validate=scorer.validate):
        result = validate(*arguments)
        names[:] = [name for name, row in result.scores.per_class.items() if row.objects]
        result.scores.per_class |= {name: replace(result.scores.per_class[name], recall=1.0) for name in names[1:]}
        result.scores.per_class[names[0]].recall = 0.0
        return result

    names = []
    monkeypatch.setattr(scorer, "validate", finding_all_but_the_first)
    err = minidet("train", scenes, *SMALL, "--epochs", 1, "--out", tmp_path)[2]
    assert len(names) > 1 and f"It never found {names[0]}: train for longer" in err


def test_auto_says_why_it_takes_the_cpu(monkeypatch, capsys):
    def fail():
        raise DeviceError("libcublas.so.12 is missing")

    monkeypatch.setattr(backend, "require_gpu", fail)
    Center(["car"]).to_device("auto")
    assert capsys.readouterr().err == "Using the CPU (libcublas.so.12 is missing)\n"


@pytest.mark.parametrize(("seconds", "early"), [(2, True), (40, False)])
def test_a_timed_run_does_not_spend_its_steps_on_an_early_score(monkeypatch, seconds, early):
    monkeypatch.setattr(scorer.Scorer, "fit_into", lambda *_: seconds)
    judge = scorer.Scorer(Center(["car"]), [], RunFolder())
    judge.plan(Schedule(100, None, 5), 4)
    assert (judge.is_due(0.3, scored_at=-1), judge.is_due(1, scored_at=-1)) == (early, True)
