"""Kept features: computed once, within their room and their time, and with no effect on the result."""

from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

import detection
from detection.boxes import Boxes
from detection.data import Record
from detection.data.augment import Sample
from detection.models.detr import DETR
from detection.settings import Settings
from detection.training import planning, schedule, scorer, store, views
from minigrad import Variable
from tests.detection.running import differences, minidet, rows_of
from tests.detection.test_runs import ctrl_c, during_step, heeds_ctrl_c  # noqa: F401

pytestmark = pytest.mark.usefixtures("tiny_backbones")


@pytest.fixture
def clock(monkeypatch):
    """Time passes only in the encoder, a second a picture, and in a loss, a quarter of one. Both are counted."""
    clock = SimpleNamespace(encode_images=0, losses=0)
    clock.monotonic = lambda: clock.encode_images + clock.losses / 4

    def counted(name, method):
        def call(*arguments):
            vars(clock)[name] += 1
            return method(*arguments)

        return call

    for name in "encode_images", "losses":
        monkeypatch.setattr(DETR, name, counted(name, getattr(DETR, name)))
    for module in views, schedule, scorer:
        monkeypatch.setattr(module, "time", clock)
    monkeypatch.setattr(views, "FEW_NUMBERS", 2)  # the tiny model's features are rounded too
    monkeypatch.setattr("detection.training.pictures.draw_results", lambda *_: None)
    return clock


def test_each_picture_is_encoded_once_and_the_room_changes_no_bit(scenes, tmp_path, clock, monkeypatch):
    detection.train(scenes, "detr", size=64, epochs=2, out=tmp_path / "kept")
    assert clock.encode_images == 10 + 4 + 1  # the last to time it
    monkeypatch.setattr(store, "MEMORY_BYTES", 10_000)
    detection.train(scenes, "detr", size=64, epochs=2, out=tmp_path / "on disk")
    assert clock.encode_images == 2 * 15 and differences(tmp_path / "kept", tmp_path / "on disk") == []
    monkeypatch.setattr(store, "DISK_BYTES", 10_000)
    detection.train(scenes, "detr", size=64, epochs=2, out=tmp_path / "anew")
    assert clock.encode_images > 3 * 15 and differences(tmp_path / "kept", tmp_path / "anew") == []


@pytest.mark.parametrize(("seconds", "all_photos"), [(24, False), (90, True)])
def test_a_timed_run_shares_its_time_and_ends_within_it(scenes, tmp_path, clock, seconds, all_photos):
    status, _, err = minidet("train", scenes, "--model=detr", "--size=64", "--minutes", seconds / 60, "--out", tmp_path)
    assert status == 0 and 0.75 * seconds < clock.monotonic() <= seconds
    assert clock.losses / 4 > 0.2 * seconds and clock.encode_images > 0.4 * seconds
    assert ("time to train on only" not in err) == all_photos


def test_views_are_each_photo_whole_and_then_windows_on_them(scenes, tmp_path):
    dataset = detection.data.read_dataset(scenes)
    model, photos = DETR(dataset.classes, size=64), views.Photos(dataset.split("train"), 64)
    made = planning.training_views(photos, model, model.recipes[0], Settings(epochs=8), store.Store(tmp_path, 1e9), 0)
    assert len(made) == len(made.kept) == 26
    assert sorted(record.image for record in made.records[:10]) == sorted(record.image for record in photos.records)
    for index, record in enumerate(made.records):
        whole = record.boxes.moved(64 / max(record.size)).xyxy
        is_whole = whole.shape == made[index].boxes.xyxy.shape and abs(made[index].boxes.xyxy - whole).max() < 0.5
        assert is_whole == (index < 10)


@pytest.mark.slow
def test_a_resumed_timed_run_has_the_same_views_and_the_time_it_had_left(scenes, tmp_path, clock):
    def look(trainer):
        counts.add((len(trainer.views), len(trainer.scorer.pictures)))
        if trainer.schedule.step == 3:
            ctrl_c(trainer)

    counts = set()
    with during_step(None, look):
        assert minidet("train", scenes, "--model=detr", "--size=64", "--minutes=0.5", "--out", tmp_path)[0] == 130
        assert minidet("train", "--resume", tmp_path)[0] == 0
    assert len(counts) == 1 and 0.35 < float(rows_of(tmp_path)[-1]["minutes"]) <= 0.5
    assert int(rows_of(tmp_path)[-1]["step"]) > 10


def test_the_first_few_photos_show_the_rare_classes():
    labels = [0] * 5000 + [1] * 5 + [2] * 3
    records = [Record("a", (9, 9), Boxes([0, 0, 9, 9], label)) for label in labels] + [
        Record("a", (9, 9), Boxes())
    ] * 999
    order = planning.covering_order(records, np.random.default_rng(0))
    assert sorted(order) == list(range(len(records))) and set(order[:15]) >= set(range(5000, 5008))


@pytest.mark.parametrize("memory", [0, 1e9])
def test_features_take_half_the_room_and_keep_their_layout_and_what_float16_cannot_hold(tmp_path, memory):
    maps = np.random.default_rng(0).standard_normal((9, 7, 1, 40), np.float32).transpose(2, 3, 0, 1)
    parts = [maps, maps * 1e6, np.float32([[4001, 3001]])]
    model = SimpleNamespace(
        size=64, is_stateless=False, as_batch=list, encode_images=lambda _: (*map(Variable, parts), None)
    )
    made = views.Views(
        [None], model, lambda _: Sample(Image.new("RGB", (9, 9)), Boxes()), store.Store(tmp_path, memory)
    )
    made.keep()
    rounded, large, sizes, mask = made[0].features
    assert made.kept[0].features[0].dtype == np.float16 and bool(made.store.file) == (memory == 0)
    assert rounded.dtype == np.float32 and rounded.data.strides[1:] == maps.strides[1:]
    np.testing.assert_allclose(rounded.data, maps, rtol=5e-4, atol=1e-7)
    assert (large.data == parts[1]).all() and sizes.data.tolist() == [[4001, 3001]] and mask is None
