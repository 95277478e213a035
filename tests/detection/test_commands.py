"""Whole runs through the command, the Python API and the example, on a small backbone."""

import json
import runpy
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import detection
import minigrad.layers as L
from detection.data import read_dataset
from detection.data.scenes import write_scenes
from detection.training import schedule
from tests.detection.conftest import all_tiny
from tests.detection.running import minidet, rows_of

pytestmark = pytest.mark.usefixtures("tiny_backbones")
EXAMPLE = Path(__file__).parents[2] / "examples" / "train_car.py"
QUICK = {"epochs": 2, "size": 64, "device": "cpu"}


@pytest.fixture(scope="module")
def run(scenes, tmp_path_factory):
    out = tmp_path_factory.mktemp("runs") / "first"
    with all_tiny():
        assert minidet("train", scenes, "--epochs", 2, "--size", 64, "--device", "cpu", "--out", out)[0] == 0
    return out


@pytest.fixture
def example(capsys, monkeypatch):
    def call(*arguments):
        monkeypatch.setattr(sys, "argv", ["train_car.py", "--device", "cpu", *map(str, arguments)])
        runpy.run_path(str(EXAMPLE), run_name="__main__")
        return capsys.readouterr()

    return call


def weights_of(detector):
    return [param.data.tobytes() for param in detector.params()]


def test_the_run_folder(run):
    pictures = {"curves.png", "precision_recall.png", "confusion.png", "augmented.png", "detections.png", "worst.png"}
    assert {path.name for path in run.iterdir()} == {"last.h5", "best.h5", "results.csv", "config.json"} | pictures
    assert [(row["epoch"], row["step"]) for row in rows_of(run)] == [("1", "2"), ("2", "4")]


def test_python_trains_the_same_bits_as_the_command_and_a_seed_changes_them(run, scenes, tmp_path):
    same, other = (detection.train(scenes, **QUICK, seed=seed, out=tmp_path / str(seed)) for seed in (0, 1))
    saved = detection.load(run / "last.h5")
    assert weights_of(same) == weights_of(saved) != weights_of(other)
    assert (saved.classes, saved.size, saved.threshold) == (same.classes, 64, same.threshold)


@pytest.mark.parametrize("format", ["yolo", "coco"])
def test_every_format_trains_alike(run, scenes, tmp_path, format):
    assert minidet("convert", scenes, "--to", format, "--out", tmp_path / "data")[0] == 0
    detection.train(tmp_path / "data", **QUICK, out=tmp_path / "run")
    losses = [[float(row["train_loss"]) for row in rows_of(folder)] for folder in (run, tmp_path / "run")]
    assert losses[0] == pytest.approx(losses[1], rel=1e-3)


def test_a_path_a_picture_and_an_array_give_the_same_boxes(run, scenes, tmp_path):
    detector, path = detection.load(run / "last.h5"), tmp_path / "wide.jpg"
    Image.open(scenes / "JPEGImages/val_0000.jpg").resize((1500, 700)).save(path)
    first, *others = (
        detector.predict(source, 0.002) for source in (path, Image.open(path), np.array(Image.open(path)))
    )
    assert len(first) and (first.xyxy >= 0).all() and (first.xyxy <= [1500, 700] * 2).all()
    assert all(np.array_equal(other.xyxy, first.xyxy) for other in others)
    detector.threshold = first.scores[4]
    assert np.array_equal(detector.predict(path).xyxy, first[first.scores >= first.scores[4]].xyxy)


def test_eval_repeats_the_runs_last_scores(run, scenes):
    status, out, _ = minidet("eval", run / "last.h5", scenes, "--json")
    assert status == 0 and json.loads(out)["ap50"] == pytest.approx(float(rows_of(run)[-1]["ap50"]), rel=1e-5)
    assert "(all)" in minidet("eval", run / "last.h5", scenes, "--split", "train")[1]


def test_eval_pairs_classes_by_name(run, scenes):
    detector = detection.load(run / "last.h5")
    objects = {name: scores.objects for name, scores in detection.evaluate(detector, scenes).per_class.items()}
    detector.classes = detector.classes[::-1]
    assert {name: row.objects for name, row in detection.evaluate(detector, scenes).per_class.items()} == objects
    detector.classes = list("abcd")
    with pytest.raises(detection.InputError, match="has no class"):
        detection.evaluate(detector, scenes)


def test_predict_goes_on_past_a_bad_file_and_overwrites_nothing(run, scenes, tmp_path):
    (tmp_path / "a.jpg").write_text("not a photo")
    original = shutil.copy(scenes / "JPEGImages/val_0000.jpg", tmp_path / "b.jpg").read_bytes()
    status, out, err = minidet("predict", run / "best.h5", tmp_path, "--json", "--conf", 0.001, "--out", tmp_path)
    (line,) = map(json.loads, out.splitlines())
    assert status == 1 and "a.jpg" in err and line["image"] == str(tmp_path / "b.jpg")
    assert len(line["boxes"]) == len(line["scores"]) > 0 and set(line["labels"]) <= set(read_dataset(scenes).classes)
    assert (tmp_path / "b.jpg").read_bytes() == original and Image.open(tmp_path / "b_2.jpg").size == (448, 448)


def test_info_gives_the_scores_of_either_checkpoint(run):
    last, best = (json.loads(minidet("info", run / name, "--json")[1]) for name in ("last.h5", "best.h5"))
    assert (last["model"], last["size"], last["epochs"]) == (detection.load(run / "last.h5").name, 64, 2)
    for notes in last, best:
        assert notes["ap50"] == pytest.approx(float(rows_of(run)[notes["epochs"] - 1]["ap50"]), rel=1e-5)
    assert f"Threshold  {best['threshold']:.3f}\n" in minidet("info", run / "best.h5")[1]
    assert minidet("info", run / "config.json")[0] == 1 and minidet("--version")[1].startswith("minidet ")


def test_check_eval_and_convert_join_several_folders(run, scenes, tmp_path):
    assert (
        minidet("convert", write_scenes(tmp_path / "a", 3, 2, seed=5), "--to", "yolo", "--out", tmp_path / "b")[0] == 0
    )
    both = scenes, tmp_path / "b"
    assert minidet("convert", *both, "--to", "coco", "--out", tmp_path / "joined")[0] == 0
    counts = [json.loads(minidet("check", *data, "--json")[1]) for data in (both, [tmp_path / "joined"])]
    assert counts[0] == counts[1] and counts[0]["images"] == 19
    scores = json.loads(minidet("eval", run / "last.h5", *both, "--split", "all", "--json")[1])
    assert sum(row["objects"] for row in scores["per_class"].values()) == sum(counts[0]["boxes"].values())


def test_check_prints_json_whatever_the_status(scenes, tmp_path):
    status, out, _ = minidet("check", scenes, "--json")
    objects = sum(path.read_text().count("<object>") for path in scenes.rglob("*.xml"))
    assert (status, json.loads(out)["images"], sum(json.loads(out)["boxes"].values())) == (0, 14, objects)
    status, out, _ = minidet("check", tmp_path / "nothing", "--json")
    assert status == 1 and "no such folder" in json.loads(out)["problems"][0]["message"]


def test_bad_inputs_give_one_line_and_bad_calls_status_2(run, scenes, tmp_path):
    L.Linear(1, in_size=1).save_weights(tmp_path / "plain.h5")
    for arguments, cause in [
        (("train", tmp_path / "nothing"), "no such folder"),
        (("train", scenes, "--out", run), "earlier run"),
        (("train", scenes, "--out", scenes / "run"), "inside the dataset"),
        (("eval", run / "last.h5", scenes, "--split", "test"), "splits: train, val"),
        (("predict", run / "config.json", scenes), "not a minigrad file"),
        (("predict", tmp_path / "plain.h5", scenes), "not a detector"),
    ]:
        status, out, err = minidet(*arguments)
        assert (status, out, len(err.splitlines())) == (1, "", 1) and cause in err
    for options in (["--epochs", 1, "--minutes", 1], ["--minutes", "nan"], ["--batch", 0], ["--size", 100]):
        assert minidet("train", scenes, *options)[0] == 2


def test_validation_photos_without_boxes_are_refused(scenes, tmp_path):
    data = shutil.copytree(scenes, tmp_path / "data")
    for path in data.glob("Annotations/val_*"):
        path.write_text("<annotation></annotation>")
    with pytest.raises(detection.InputError, match="none of the 4 photos in split 'val'"):
        detection.train(data, **QUICK, out=tmp_path / "run")


@pytest.mark.parametrize("step_seconds", [0.1, 7])
def test_a_timed_schedule_ends_in_time_to_score(monkeypatch, step_seconds):
    now = 0.0
    monkeypatch.setattr(schedule, "time", type("Clock", (), {"monotonic": staticmethod(lambda: now)}))
    timed, now = schedule.Schedule(5, None, 2), 10.0
    timed.begin(seconds_to_close=6)
    while timed.progress < 1:
        now += step_seconds
        timed.advance()
    assert 100 < now < 120 - 4


def test_a_run_too_short_for_an_epoch_still_leaves_a_checkpoint(scenes, tmp_path):
    detection.train(scenes, minutes=0.01, size=64, batch=1, single_class=True, device="cpu", out=tmp_path)
    assert detection.evaluate(detection.load(tmp_path / "last.h5"), scenes).per_class.keys() == {"object"}


@pytest.mark.parametrize("recipe", ["modern", "classic"])
def test_the_example_names_a_broken_file_and_minidet_opens_its_checkpoint(example, scenes, tmp_path, recipe):
    data = shutil.copytree(scenes, tmp_path / "data")
    (data / "Annotations/train_0003.xml").write_text("<annotation><object>")
    out, err = example("--data", data, "--epochs", 1, "--recipe", recipe, "--out", tmp_path / "run")
    assert "AP50" in out and err.count("train_0003.xml") == 1 and "on 9 photos" in err
    assert (tmp_path / "run/objectness.png").exists()
    status, out, _ = minidet("eval", tmp_path / "run/last.h5", scenes, "--json")
    assert status == 0 and list(json.loads(out)["per_class"]) == ["car"]
