"""`check --model`, on drawn scenes with planted errors, and a detector that knows the truth."""

import json
from copy import deepcopy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from detection import second_opinion, suspects
from detection.boxes import Boxes, iou
from detection.data import read_dataset
from detection.data.scenes import write_scenes
from detection.errors import InputError
from tests.detection.running import minidet


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    return read_dataset(write_scenes(tmp_path_factory.mktemp("clean"), train=24, val=2))


@pytest.fixture
def true_features(clean, monkeypatch):
    """In DINOv2's place: a crop's true class, and how well it fits an object."""
    truths, rng = {record.image: record.boxes for record in clean.records}, np.random.default_rng(0)

    def describe(record, xyxy):
        overlaps, truth = iou(xyxy, truths[record.image].xyxy), truths[record.image]
        by_class = [overlaps[:, truth.labels == label].max(axis=1, initial=0) for label in range(len(clean.classes))]
        features = np.column_stack([*by_class, overlaps.max(axis=1, initial=0)]).repeat(20, axis=1)
        return features + 0.1 * rng.standard_normal(features.shape)

    monkeypatch.setattr(suspects, "describer", lambda _: describe)


def detector_of(dataset):
    boxes = {record.image: record.boxes.replace(scores=0.9) for record in dataset.records}
    options = {"threshold": 0.5, "single_class": False, "on_gpu": False}
    return SimpleNamespace(classes=dataset.classes, predict_each=lambda images, _: map(boxes.get, images), **options)


def spoilt(clean):
    dataset = deepcopy(clean)
    renamed, deleted, moved = [record for record in dataset.records if len(record.boxes) > 1][:3]
    renamed.boxes.labels[0] = (renamed.boxes.labels[0] + 1) % len(dataset.classes)
    deleted.boxes = deleted.boxes[1:]
    moved.boxes.xyxy[0] += np.tile(moved.boxes.xyxy[0, 2:] - moved.boxes.xyxy[0, :2], 2) * 0.45
    return dataset, {"wrong class": renamed.image, "missing": deleted.image, "badly placed": moved.image}


@pytest.mark.usefixtures("true_features")
def test_planted_errors_come_first_each_with_its_kind(clean):
    dataset, planted = spoilt(clean)
    found = suspects.find_suspects(detector_of(clean), dataset)
    assert {each.kind: each.record.image for each in found[:3]} == planted
    assert found[2].score > 0.5 > max([each.score for each in found[3:]], default=0)
    assert suspects.suspects_sheet(found).width >= 3 * suspects.CELL


@pytest.mark.usefixtures("true_features")
def test_an_error_that_the_detector_has_learned_is_still_found(clean):
    dataset, planted = spoilt(clean)
    found = {each.kind: each.record.image for each in suspects.find_suspects(detector_of(dataset), dataset)[:2]}
    assert found == {kind: planted[kind] for kind in ("wrong class", "badly placed")}


def test_a_row_is_never_judged_by_its_own_photo(rng):
    """The features are noise, and there are enough of them to learn every label by heart."""
    targets = rng.integers(2, size=100)
    chances = second_opinion.held_out_chances(rng.standard_normal((100, 400)), targets, np.arange(100), 2)
    assert (chances.argmax(axis=1) == targets).mean() < 0.7


def test_a_detector_of_other_classes_is_refused(clean):
    with pytest.raises(InputError, match="knows none of the dataset's classes"):
        suspects.find_suspects(SimpleNamespace(classes=["cat"], single_class=False), clean)


@pytest.mark.usefixtures("true_features")
def test_the_command_lists_and_draws_them(clean, tmp_path, monkeypatch):
    dataset, planted = spoilt(clean)
    monkeypatch.setattr("detection.load", lambda *_: detector_of(clean))
    monkeypatch.setattr("detection.cli.commands.read_dataset", lambda _: dataset)
    status, out, _ = minidet("check", "any", "--model", "best.h5", "--json", "--out", tmp_path / "out")
    assert status == 0 and (tmp_path / "out/suspects.jpg").exists()
    assert {row["kind"]: Path(row["file"]) for row in json.loads(out)["suspects"][:3]} == planted


def test_a_crop_beyond_the_photo_has_features_too(clean, monkeypatch):
    monkeypatch.setattr(second_opinion.DINOv2Small, "load_pretrained", lambda _: None)
    monkeypatch.setattr(second_opinion.DINOv2Small, "depth", 1)
    features = second_opinion.describer(on_gpu=False)(
        clean.records[0], Boxes([[-5, -5, 30, 20], [9, 9, 9.5, 9.5]]).xyxy
    )
    assert features.shape == (2, second_opinion.COLOURS + 3 * 384) and np.isfinite(features).all()
