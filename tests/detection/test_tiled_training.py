"""Training and scoring with tiles, and the options that came with them."""

import json
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.random import default_rng
from PIL import Image, ImageDraw

import detection
from detection.boxes import Boxes
from detection.data import Dataset, Record, augment, read_dataset, write_dataset
from detection.data.loader import Photos, training_batches
from detection.data.scenes import write_scenes
from detection.models.center import Center
from detection.training import checkpoint, pictures, schedule, scorer, store, tiling, validation, views
from tests.detection.running import differences, minidet, rows_of
from tests.detection.test_runs import ctrl_c, during_step, heeds_ctrl_c  # noqa: F401

pytestmark = pytest.mark.usefixtures("tiny_backbones")
SMALL = ["--size", 64, "--device", "cpu"]


@pytest.fixture(autouse=True)
def no_pictures(monkeypatch):
    monkeypatch.setattr(pictures, "draw_results", lambda *_: None)


@pytest.fixture(scope="module")
def dots(tmp_path_factory):
    """White squares of 16 px on black photos of 800 × 200."""
    folder, rng, records = tmp_path_factory.mktemp("dots"), default_rng(0), []
    for number in range(7):
        corners = np.stack([rng.integers(0, 150, 4) + [0, 200, 400, 600], rng.integers(0, 184, 4)], axis=1)
        image, xyxy = Image.new("RGB", (800, 200)), np.hstack([corners, corners + 16])
        for box in xyxy - [0, 0, 1, 1]:
            ImageDraw.Draw(image).rectangle(box.tolist(), "white")
        image.save(path := folder / f"{number}.png")
        records.append(Record(path, image.size, Boxes(xyxy), "train" if number < 4 else "val"))
    write_dataset(Dataset(["dot"], records), "voc", folder / "voc")
    return folder / "voc"


@pytest.mark.parametrize(
    ("photo", "side", "size", "tile"),
    [(3000, 24, None, 320), (3000, 60, None, 800), (3000, 8, None, 320), (3000, 60, 640, 1600)]
    + [(3000, 200, None, 0), (640, 8, None, 0), (640, 40, 64, 0)],
)
def test_tiles_are_as_large_as_the_objects_allow_and_only_where_they_help(photo, side, size, tile):
    assert tiling.tile_for(Center, [Record("a", (photo, photo // 2), Boxes([0, 0, 2 * side, side]))], size) == tile


@pytest.mark.parametrize(("memory", "disk"), [(1e9, 0), (0, 1e9), (0, 0)])
def test_windows_have_true_boxes_and_each_photo_is_decoded_once(dots, tmp_path, monkeypatch, memory, disk):
    def counted(*arguments, read=tiling.read_image, **options):
        decoded.append(arguments)
        return read(*arguments, **options)

    decoded = []
    monkeypatch.setattr(tiling, "read_image", counted)
    monkeypatch.setattr(store, "DISK_BYTES", disk)
    photos = tiling.Windows(read_dataset(dots).split("train"), 64, 64, store.Store(tmp_path, memory))
    batches = training_batches(photos, lambda draw, *_: draw(), batch=4, seed=0, workers=1)
    samples = [sample for _ in range(50) for sample in next(batches)]
    windows = [sample for sample in samples if sample.image.size == (64, 64)]
    assert 160 < len(windows) < 200 and 0.6 < np.mean([bool(sample.boxes) for sample in windows]) < 0.9
    for sample in windows:
        assert all(np.asarray(sample.image.crop(tuple(box))).min() > 230 for box in sample.boxes.xyxy)
    assert all(sample.boxes.difficult.all() for sample in samples if sample.image.size != (64, 64))
    assert (len(decoded) == 4) == bool(memory or disk) and not list(tmp_path.iterdir())


def test_a_mosaic_keeps_the_objects_of_its_windows_in_view(dots, tmp_path):
    photos, rng = tiling.Windows(read_dataset(dots).split("train"), 96, 96, store.Store(tmp_path, 1e9)), default_rng(0)
    windows = [window for _ in range(60) if (window := photos.view(photos[0], rng)).focus]
    parts = [augment.random_view(augment.mirror(window, rng), rng, (32, 32), 96, 1.4, 0.99) for window in windows]
    assert len(parts) > 30 and not any(part.boxes.ignored.all() for part in parts)


@pytest.mark.slow
def test_tiles_teach_what_whole_photos_cannot(dots, tmp_path):
    def ap50(tile):
        detector = detection.train(
            dots, size=64, tile=tile, epochs=120, batch=4, device="cpu", out=tmp_path / str(tile)
        )
        return detection.evaluate(detector, dots).ap50

    assert ap50(64) > 0.9 and ap50(0) < 0.5


def test_an_object_larger_than_a_window_is_shown_in_the_whole_photo(tmp_path):
    Image.new("RGB", (800, 600)).save(tmp_path / "a.jpg")
    record, rng = Record(tmp_path / "a.jpg", (800, 600), Boxes([100, 100, 500, 400])), default_rng(0)
    photos = tiling.Windows([record], 64, 200, store.Store(tmp_path, 1e9))
    taught = [view for _ in range(40) if not (view := photos.view(photos[0], rng)).boxes.ignored.all()]
    assert len(taught) > 20
    for view in taught:
        assert view.boxes.moved(800 / view.image.width).xyxy == pytest.approx(record.boxes.xyxy, abs=1)


@pytest.mark.parametrize("model", ["center", pytest.param("detr", marks=pytest.mark.slow)])
def test_a_tiled_run_resumes_exactly_and_its_checkpoint_scores_as_it_predicts(dots, tmp_path, model):
    options = [dots, *SMALL, "--model", model, "--epochs", 3, "--tile", 256]
    assert minidet("train", *options, "--out", tmp_path / "whole")[0] == 0
    with during_step(2, ctrl_c):
        assert minidet("train", *options, "--out", tmp_path / "broken")[0] == 130
    assert minidet("train", "--resume", tmp_path / "broken", "--tile", 0)[0] == 2
    status, _, err = minidet("train", "--resume", tmp_path / "broken")
    assert status == 0 and differences(tmp_path / "whole", tmp_path / "broken") == [] and "photos a second" in err
    detector, records = detection.load(tmp_path / "whole/last.h5"), read_dataset(dots).split("val")
    scored = validation.validate(detector, Photos(records, 64)).found[1]
    assert detector.tile == 256 and len(scored)
    assert detector.predict(records[1].image, conf=0.001).xyxy[:5] == pytest.approx(scored.xyxy[:5], abs=0.1)


@pytest.mark.slow
def test_the_command_turns_tiles_on_unless_told_not_to(dots, tmp_path, monkeypatch):
    monkeypatch.setattr(Center, "default_size", 192)
    err = minidet("train", dots, "--epochs=1", "--out", tmp_path / "on")[2]
    assert "Using tiles of 192 px" in err and checkpoint.read_notes(tmp_path / "on/best.h5")["tile"] == 192
    err = minidet("train", dots, "--epochs=1", "--tile=0", "--out", tmp_path / "off")[2]
    assert "tiles" not in err.replace(str(tmp_path), "") and detection.load(tmp_path / "off/best.h5").tile == 0


@pytest.mark.parametrize(
    ("model", "seconds", "photos"),
    [("center", 60, 1), *[pytest.param(name, 700, 2, marks=pytest.mark.slow) for name in ("center", "detr")]],
)
def test_a_timed_run_scores_what_it_has_time_for(dots, tmp_path, monkeypatch, model, seconds, photos):
    """A picture takes a second, and a photo has 65 windows."""

    def slow(self, images, as_batch=Center.as_batch):
        clock.now += len(images)
        return as_batch(self, images)

    clock = SimpleNamespace(now=0, monotonic=lambda: clock.now)
    monkeypatch.setattr("detection.models.Detector.as_batch", slow)
    for module in views, schedule, scorer:
        monkeypatch.setattr(module, "time", clock)
    monkeypatch.setattr("detection.training.planning.MOST_VIEWS", 2)
    options = ["--model", model, "--tile=64", "--batch=4", "--minutes", seconds / 60, "--out", tmp_path]
    with during_step(None, lambda _: setattr(clock, "now", clock.now + seconds / 10)):
        status, _, err = minidet("train", dots, *SMALL, *options)
    assert status == 0 and f"time to score only {photos} of them" in err and 0.7 * seconds < clock.now <= seconds


def test_objects_outside_the_windows_that_are_scored_are_not_misses(dots):
    model = Center(["dot"], size=64)
    model.tile = 64
    part = validation.Pictures(model, Photos(read_dataset(dots).split("val"), 64))
    part.cut_to(3)
    (record,) = part.photos.records
    assert record.boxes.difficult.sum() in (2, 3) and all(part.make(number).boxes for number in (1, 2))


@pytest.mark.slow
def test_several_folders_train_resume_and_score_as_one(scenes, tmp_path):
    other, run = write_scenes(tmp_path / "other", train=3, val=2, seed=9), tmp_path / "run"
    assert "inside the dataset" in minidet("train", scenes, other, "--out", other / "run")[2]
    with during_step(1, ctrl_c):
        assert "on 13 photos" in minidet("train", scenes, other, *SMALL, "--epochs=1", "--out", run)[2]
    assert json.loads((run / "config.json").read_bytes())["data"] == [str(scenes), str(other)]
    moved = shutil.move(other, tmp_path / "moved")
    assert f"minidet train {scenes} DATA --resume" in minidet("train", "--resume", run)[2]
    shutil.move(moved, other)
    assert "on 6 photos not trained on" in minidet("train", "--resume", run)[1]
    detector = detection.load(run / "last.h5")
    assert detection.evaluate(detector, [scenes, other]).ap50 == pytest.approx(
        float(rows_of(run)[-1]["ap50"]), abs=1e-5
    )


def test_lr_is_the_peak_rate(scenes, tmp_path):
    shares = []
    with during_step(None, lambda trainer: shares.append(trainer.optimizer.lr / trainer.state.rate.rate)):
        assert minidet("train", scenes, *SMALL, "--epochs=1", "--lr=0.0123", "--out", tmp_path)[0] == 0
    assert shares == pytest.approx([0.0123] * 2) and minidet("train", "--resume", tmp_path, "--lr=1")[0] == 2


@pytest.mark.parametrize("option", ["--lr=0", "--lr=nan", "--lr=-1", "--tile=-1", "--tile=31"])
def test_a_rate_or_a_tile_that_makes_no_sense_is_refused(scenes, option):
    status, _, err = minidet("train", scenes, option)
    assert status == 2 and "must be" in err


def test_reading_the_photos_counts_in_the_minutes(scenes, tmp_path, monkeypatch):
    def slow(*arguments, read=detection.training.loop.read_training_data):
        clock.now += 40
        return read(*arguments)

    clock = SimpleNamespace(now=0, monotonic=lambda: clock.now)
    monkeypatch.setattr(schedule, "time", clock)
    monkeypatch.setattr("detection.training.loop.read_training_data", slow)
    with during_step(None, lambda _: setattr(clock, "now", clock.now + 5)):
        detection.train(scenes, size=64, minutes=1, device="cpu", out=tmp_path)
    assert clock.now == 55
