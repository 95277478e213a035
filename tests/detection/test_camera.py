"""A camera, for which FFmpeg's own test pattern and a file stand in."""

import itertools
import json
import threading

import pytest

from detection import InputError
from detection.inference import camera
from tests.detection.painted import FindsColours, painted, write_video
from tests.detection.running import minidet

av = pytest.importorskip("av", reason="needs the video extra")
ENDLESS = "color=red:size=64x48:rate=100,realtime", "lavfi", {}


@pytest.fixture
def detector(tiny_backbones, tmp_path, monkeypatch):
    detector = FindsColours()
    monkeypatch.setattr("detection.load", lambda *_: detector)
    monkeypatch.setattr(camera, "device", lambda av, number: ENDLESS)
    monkeypatch.chdir(tmp_path)
    return detector


def test_a_slow_reader_gets_the_newest_frame(detector, monkeypatch):
    write_video("a.mov", [painted((0, (0, 0, 1 + index, 9))) for index in range(50)])
    monkeypatch.setattr(camera, "device", lambda av, number: ("a.mov", "mov", {}))
    with camera.open_camera(0) as source:
        source.reading.result()  # all frames have come while the reader was busy
        (found,) = detector.predict_each(source)
    assert (found.source, found.frame, found.time, found.xyxy.tolist()) == ("camera0", 49, 1.96, [[0, 0, 50, 9]])


def test_frames_wait_for_no_batch_and_leaving_the_loop_closes_the_camera(detector):
    before = set(threading.enumerate())
    results = list(itertools.islice(detector.predict_each(0), 8))
    assert detector.batches == [1] * 8 and results[0].crops()[0].size == (64, 48)
    assert all(a.frame < b.frame for a, b in itertools.pairwise(results))
    assert not [thread for thread in set(threading.enumerate()) - before if "Executor" in thread.name]


def test_ctrl_c_ends_with_the_count_and_a_copy_that_plays(detector):
    find = detector.detect

    def detect(images, conf):
        if len(detector.batches) % 6 == 5:
            detector.batches.append(0)
            raise KeyboardInterrupt
        return find(images, conf)

    detector.detect = detect
    status, out, _ = minidet("predict", "best.h5", 3, "--track")
    change, frames, count = out.splitlines()
    assert status == 130 and change.endswith(" s: 1 red") and count == "camera3: 1 distinct object: 1 red"
    assert frames == "camera3: objects in 5 of 5 frames -> runs/predict/camera3.mp4"
    with av.open("runs/predict/camera3.mp4") as copy:
        assert len(list(copy.decode(video=0))) == 5
    assert [json.loads(line)["width"] for line in minidet("predict", "best.h5", 3, "--json")[1].splitlines()] == [
        64
    ] * 5


def test_a_folder_named_by_a_number_is_no_camera_and_a_missing_camera_is_named(detector, tmp_path, monkeypatch):
    (tmp_path / "2024").mkdir()
    painted().save("2024/a.png")
    assert [found.size for found in detector.predict_each("2024")] == [(160, 120)]
    monkeypatch.setattr(camera, "device", lambda av, number: (str(tmp_path / "none"), "mov", {}))
    with pytest.raises(InputError, match="camera 1 cannot be read: No such file"):
        next(detector.predict_each("1"))
