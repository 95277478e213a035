"""Kept features: computed once, within their room and their time, and with no effect on the result."""

from types import SimpleNamespace

import pytest

import detection
from detection.models.detr import DETR
from detection.training import schedule, scorer, views
from tests.detection.running import differences, minidet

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
    monkeypatch.setattr("detection.training.pictures.draw_results", lambda *_: None)
    return clock


def test_each_picture_is_encoded_once_and_the_room_changes_no_bit(scenes, tmp_path, clock, monkeypatch):
    detection.train(scenes, "detr", size=64, epochs=2, out=tmp_path / "kept")
    assert clock.encode_images == 10 + 4
    monkeypatch.setattr(views, "KEPT_BYTES", 10_000)
    detection.train(scenes, "detr", size=64, epochs=2, out=tmp_path / "anew")
    assert clock.encode_images > 2 * (10 + 4) and differences(tmp_path / "kept", tmp_path / "anew") == []


@pytest.mark.parametrize(("seconds", "all_photos"), [(24, False), (90, True)])
def test_a_timed_run_shares_its_time_and_ends_within_it(scenes, tmp_path, clock, seconds, all_photos):
    status, _, err = minidet("train", scenes, "--model=detr", "--size=64", "--minutes", seconds / 60, "--out", tmp_path)
    assert status == 0 and 0.75 * seconds < clock.monotonic() <= seconds
    assert clock.losses / 4 > 0.2 * seconds and clock.encode_images > 0.4 * seconds
    assert ("time to train on only" not in err) == all_photos


def test_views_are_each_photo_whole_and_then_windows_on_them(scenes):
    dataset = detection.data.read_dataset(scenes)
    model, photos = DETR(dataset.classes, size=64), views.Photos(dataset.split("train"), 64)
    made = views.training_views(photos, model, model.recipes[0], seed=0, mirrored=False, most=25, seconds=float("inf"))
    assert len(made) == len(made.cache) == 25
    assert sorted(record.image for record in made.records[:10]) == sorted(record.image for record in photos.records)
    for index, record in enumerate(made.records):
        whole = record.boxes.moved(64 / max(record.size)).xyxy
        is_whole = whole.shape == made[index].boxes.xyxy.shape and abs(made[index].boxes.xyxy - whole).max() < 0.5
        assert is_whole == (index < 10)
