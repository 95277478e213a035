"""Which detector a run takes when none is named."""

import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import detection
from detection.boxes import Boxes
from detection.data.records import Record
from detection.settings import Settings
from detection.training import choosing
from tests.detection.models.test_detr import small_coco  # noqa: F401
from tests.detection.running import minidet


def photos(side=200, count=1):
    """Thirty, with three classes in turn."""
    boxes = [Boxes([[10, 10, 10 + side, 10 + side]] * count, [number % 3] * count) for number in range(30)]
    return [Record(Path(f"{number}.jpg"), (640, 480), each) for number, each in enumerate(boxes)]


def choice(monkeypatch, records, taken_for, shift=0, **settings):
    """With a COCO detector that gives each true box, moved, as the class that `taken_for` lists."""
    looked_at, general = [], SimpleNamespace(side_by_side=map)
    general.at_size = lambda _: general

    def detect(_, record):
        looked_at.append(record)
        return record.boxes.moved(shift=shift).replace(labels=np.take(taken_for, record.boxes.labels), scores=0.9)

    monkeypatch.setattr(choosing.checkpoint, "load", lambda *_: general)
    monkeypatch.setattr(choosing, "_detect", detect)
    return choosing.choose_model(records, Settings(**settings))[0], len(looked_at)


def test_detr_is_chosen_if_it_finds_the_objects_and_tells_them_apart(monkeypatch, capsys):
    assert choice(monkeypatch, photos(), [7, 2, 5]) == ("detr", 24)
    assert "Chose detr, since" in capsys.readouterr().err
    assert choice(monkeypatch, photos(), [2, 2, 2])[0] == "dino"
    assert choice(monkeypatch, photos(), [7, 2, 5], shift=150) == ("dino", 6)


def test_no_trial_is_made_where_its_result_could_not_count(monkeypatch):
    for records in photos(side=12), photos(count=60):
        assert choice(monkeypatch, records, [7, 2, 5]) == ("dino", 0)
    for settings in {"minutes": 0.5}, {"tile": 320}, {"backbone": "dinov2-small"}:
        assert choice(monkeypatch, photos(), [7, 2, 5], **settings) == ("dino", 0)
    assert choice(monkeypatch, photos(), [7, 2, 5], backbone="vgg16") == ("center", 0)


@pytest.mark.usefixtures("small_coco")
def test_a_run_says_what_it_chose_and_resumes_as_that(scenes, monkeypatch):
    monkeypatch.setattr("detection.training.loop.choose_model", choosing.choose_model)
    status, _, err = minidet("train", scenes, "--size=64", "--epochs=1", "--out=run")
    assert status == 0 and "Chose dino" in err and json.loads(Path("run/config.json").read_bytes())["model"] == "dino"
    status, _, err = minidet("train", "--resume=run", "--epochs=2")
    assert status == 0 and "Chose" not in err and detection.load("run/last.h5").name == "dino"
