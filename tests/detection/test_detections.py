"""What `predict` and `predict_each` give, and what they take."""

import gc
import io
import itertools
import json
import pickle
import sys
import weakref

import numpy as np
import pytest
from PIL import ExifTags, Image

from detection import Boxes, InputError, draw
from detection.boxes import iou
from detection.inference.frames import RECENT
from detection.models import model_named
from tests.detection.painted import FindsColours, painted, write_video

pytestmark = pytest.mark.usefixtures("tiny_backbones")
OBJECTS = [(0, (10, 20, 50, 40)), (0, (70, 20, 90, 100)), (2, (100, 5, 150, 60))]


def noise(width, height, seed=0):
    coarse = np.random.default_rng(seed).integers(0, 256, (6, 6, 3), np.uint8)
    return Image.fromarray(coarse).resize((width, height), Image.Resampling.BICUBIC)


def grow_old():
    """Make so many results that the earlier ones let go of their pixels."""
    list(FindsColours().predict_each([painted()] * RECENT))


def pictures_alive():
    gc.collect()
    return sum(isinstance(thing, Image.Image) for thing in gc.get_objects())


def test_names_counts_and_rows():
    found = FindsColours().predict(painted(*OBJECTS))
    assert found.names == ["red", "red", "blue"] and found.counts() == {"red": 2, "blue": 1}
    assert repr(found) == "<2 red, 1 blue in a picture, 160x120>" and repr(found[:0]).startswith("<nothing in")
    assert found.of("Blue").names == found[2].names == ["blue"] and len(found.of("red", "blue")) == 3
    row = {"image": None, "name": "blue", "score": 1, "x0": 100, "y0": 5, "x1": 150, "y1": 60}
    assert json.loads(json.dumps(found.of("blue").rows())) == [row]
    nothing = found.of("green")
    assert (nothing.names, nothing.counts(), nothing.rows(), nothing.crops()) == ([], {}, [], [])
    assert nothing.draw() == painted(*OBJECTS) and found.ids is None
    assert vars(found).keys() == vars(Boxes()).keys() and len(Boxes.concatenate([found, found])) == 6
    with pytest.raises(InputError, match="no class 'rde'; it knows 'red', 'green', 'blue'"):
        found.of("rde")


def test_crops_and_drawings_come_from_the_upright_full_photo(tmp_path, monkeypatch):
    upright, exif = painted(*OBJECTS, size=(1600, 1200)), Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    upright.rotate(90, expand=True).save(tmp_path / "a.png", exif=exif)
    monkeypatch.chdir(tmp_path)
    found = FindsColours().predict("a.png")
    monkeypatch.chdir(tmp_path.parent)
    grow_old()
    assert (found.source, found.size) == ("a.png", (1600, 1200)) and len(pickle.dumps(found)) < 2000
    assert pickle.loads(pickle.dumps(found)).crops() == [upright.crop(box) for _, box in OBJECTS]
    found.save(tmp_path / "new/drawn.png")
    assert Image.open(tmp_path / "new/drawn.png").convert("RGB") == found.draw() != upright
    with pytest.raises(InputError, match="ends in .jpg"):
        found.save(tmp_path / "boxes.csv")
    painted().save(tmp_path / "a.png")
    with pytest.raises(InputError, match="a.png has changed"):
        found.crops()


def test_an_array_may_be_used_again_and_is_kept_as_a_jpeg():
    pixels = np.array(painted((0, (504, 504, 1504, 872)), size=(2000, 1000)))
    found, alive = FindsColours().predict(pixels), weakref.ref(pixels)
    pixels[:] = 0
    del pixels
    assert alive() is None and found.crops() == [Image.new("RGB", (1000, 368), "red")]
    grow_old()
    assert len(pickle.dumps(found)) < 50_000 and abs(np.int16(found.crops()[0]) - (255, 0, 0)).mean() < 2

    picture = Image.open(io.BytesIO(found._repr_png_()))  # as a notebook shows it
    assert picture.size == (400, 200)
    assert picture.getpixel((101, 150)) == picture.getpixel((300, 150)) == draw.class_colour(0)


def test_a_list_of_results_holds_no_pictures_and_finds_its_frames_again(tmp_path):
    pytest.importorskip("av", reason="needs the video extra")
    video = write_video(tmp_path / "a.mov", (painted((0, (0, 0, 1 + index, 9))) for index in range(60)))
    before, results = pictures_alive(), list(FindsColours().predict_each(video))
    assert pictures_alive() - before <= RECENT
    assert (results[50].source, results[50].frame, results[50].time) == (str(video), 50, 2.0)
    for index in 3, 3, 40, 7, 59:
        assert results[index].of("green").draw() == painted((0, (0, 0, 1 + index, 9)))
    assert pickle.loads(pickle.dumps(results[20])).crops() == [Image.new("RGB", (21, 9), "red")]


@pytest.mark.parametrize("name", ["center", "ssd", "detr", "faster-rcnn"])
def test_each_result_is_that_of_predict(name):
    detector = model_named(name)(["a", "b"], size=64, pretrained=False)
    photos = [noise(*size, seed) for seed, size in enumerate([(90, 60)] * 3 + [(60, 90), (180, 120), (90, 60)])]
    for found, photo in zip(detector.predict_each(photos, conf=0.002, tile=100), photos, strict=True):
        alone = detector.predict(photo, conf=0.002, tile=100)
        assert len(alone) == len(found) > 0 and found.size == photo.size
        np.testing.assert_allclose(found.scores, alone.scores, atol=1e-5)
        assert (iou(found.xyxy, alone.xyxy).max(axis=1) > 0.999).mean() > 0.97  # random weights give ties


def test_sources_are_read_a_batch_at_a_time_and_up_to_a_bad_one(tmp_path):
    detector, endless = FindsColours(), map(np.asarray, itertools.repeat(painted(*OBJECTS)))
    assert len(list(itertools.islice(detector.predict_each(endless), 20))) == 20 and detector.batches == [8, 8, 8]
    painted(*OBJECTS).save(tmp_path / "a.png")
    results = detector.predict_each([tmp_path, np.zeros((2, 8, 8, 3), np.uint8), "gone.jpg"])
    assert [len(next(results)) for _ in range(3)] == [3, 0, 0]
    with pytest.raises(InputError, match="gone.jpg: no such file"):
        next(results)


@pytest.mark.slow
def test_memory_is_flat_over_ten_thousand_frames(tmp_path):
    pytest.importorskip("av", reason="needs the video extra")
    squares = (painted((0, (index % 50, 9, index % 50 + 9, 20)), size=(64, 32)) for index in range(10_000))
    video, detector, used = write_video(tmp_path / "a.mov", squares, (64, 32)), FindsColours(), []
    detector.detect = lambda images, conf: [Boxes(image.getbbox()) for image in images]
    for found in detector.predict_each(video, track=True):
        if found.frame in (2000, 9992):
            gc.collect()
            used.append(sys.getallocatedblocks())
    assert used[1] - used[0] < 500  # anything that was kept of each frame would add 8,000


def test_options_hold_for_one_call():
    detector, photo = model_named("center")(["a", "b"], size=64, pretrained=False), noise(300, 200)
    plain = detector.predict(photo, 0.002)
    assert np.array_equal(detector.predict(photo, 0.002, classes=["B"]).xyxy, plain.xyxy[plain.labels == 1])
    apart = detector.predict(photo, 0.002, iou=0.1, classes="a").xyxy
    assert 0 < len(apart) < len(plain.of("a")) and len(detector.predict(photo, 0.002, iou=1)) == 2 * 8 * 8
    larger = detector.predict(photo, 0.002, size=128)
    assert np.array_equal(detector(photo, conf=0.002).xyxy, plain.xyxy)
    detector.size = 128
    assert np.array_equal(detector.predict(photo, 0.002).xyxy, larger.xyxy) and len(larger) > len(plain)


def test_tiles_default_to_the_detectors_own():
    detector, photo = FindsColours(), painted(*OBJECTS, size=(300, 200))
    detector.tile = 128
    assert sorted(detector.predict(photo).xyxy.tolist()) == [list(box) for _, box in OBJECTS]
    assert sum(detector.batches) == 1 + 3 * 2
    assert len(detector.predict(photo, tile=0)) == 3 and sum(detector.batches) == 8


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"conf": 50}, "conf must be"),
        ({"iou": "0.5"}, "iou must be"),
        ({"classes": [0]}, "no class 0"),
        ({"size": 10}, "from 64 to 4096"),
        ({"size": 128}, "a size of 64 alone"),
        ({"tile": 5}, "at least 32"),
    ],
)
def test_a_bad_option_is_refused_at_once(options, cause):
    with pytest.raises(InputError, match=cause):
        model_named("ssd")(["a"], size=64, pretrained=False).predict_each([], **options)


def test_a_detector_says_what_it_is_and_what_it_takes(tmp_path):
    detector = model_named("center")(list("abcdefghij"), size=64, pretrained=False)
    assert repr(detector) == "<center on resnet18 at 64 px, threshold 0.25: a, b, c, d, e, f, g, h and 2 more>"
    for many in tmp_path, "clip.mp4", ["a.jpg"]:
        for call in detector, detector.predict:
            with pytest.raises(InputError, match="predict_each"):
                call(many)
    with pytest.raises(InputError, match="not NoneType"):
        list(detector.predict_each([None]))
