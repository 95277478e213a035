"""`minidet predict` on videos that the tests make."""

import json
import sys
from fractions import Fraction

import numpy as np
import pytest
from PIL import Image

from detection import Boxes, cli
from detection.draw import class_colour
from detection.models import Detector, checkpoint, model_named

av = pytest.importorskip("av", reason="needs the video extra")

TIMES = [0, 40, 80, 200, 233, 600]  # milliseconds, as uneven as a phone's in dim light
GREEN, RED = (20, 200, 40), (220, 30, 30)


def make_video(path, size=(160, 120), codec="libx264", turn=None, sound=False, aspect=1, start=0):
    """Green frames with a red top left quarter."""
    picture = Image.new("RGB", size, GREEN)
    picture.paste(RED, (0, 0, size[0] // 2, size[1] // 2))
    with av.open(path, "w") as file:
        file.metadata["title"] = "cafe"
        stream = file.add_stream(codec, 25, time_base=Fraction(1, 1000))
        stream.cctx.width, stream.cctx.height, stream.cctx.sample_aspect_ratio = *size, Fraction(aspect)
        audio = file.add_stream("aac", 8000, layout="mono") if sound else None
        if turn:
            stream.set_display_rotation(*turn)
        for time in TIMES:
            frame = av.VideoFrame.from_image(picture)
            frame.pts, frame.time_base = start + time, Fraction(1, 1000)
            file.mux(stream.encode(frame))
        file.mux(stream.encode())
        if audio:
            tone = av.AudioFrame.from_ndarray(np.sin(np.arange(4096, dtype=np.float32))[None], "fltp", "mono")
            tone.sample_rate, tone.pts, tone.time_base = 8000, start * 8, Fraction(1, 8000)
            file.mux([*audio.encode(tone), *audio.encode()])
    return path


def frames(path):
    with av.open(str(path)) as file:
        return [(frame.time, frame.rotation, frame.to_ndarray(format="rgb24")) for frame in file.decode(video=0)]


@pytest.fixture
def predict(tiny_backbones, tmp_path, monkeypatch):
    """The command, with a detector that finds what is red."""
    detector = model_named("box")(["red"], size=64)
    detector.predict(np.zeros((8, 8, 3), np.uint8))
    checkpoint.save(tmp_path / "best.h5", detector)

    def find_red(self, image, conf=None):
        rows, columns = np.nonzero(np.asarray(image)[..., 0] > 128)
        return Boxes([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1] if len(rows) else [])

    monkeypatch.setattr(Detector, "predict", find_red)
    monkeypatch.chdir(tmp_path)
    return lambda *arguments: cli.main(["predict", "best.h5", *map(str, arguments)])


@pytest.mark.parametrize(("name", "start"), [("clip.mp4", 0), ("clip.mkv", 5000)])
def test_the_copy_has_boxes_and_keeps_times_colours_and_sound(predict, tmp_path, capsys, name, start):
    before = make_video(source := tmp_path / name, sound=True, start=start).read_bytes()
    assert predict(name, "--out", ".") == 0 and source.read_bytes() == before
    copy = "clip_2.mp4" if name == "clip.mp4" else "clip.mp4"
    assert capsys.readouterr().out == f"{name}: objects in 6 of 6 frames -> {copy}\n"
    times, _, pictures = zip(*frames(copy))
    np.testing.assert_allclose(np.diff(times), np.diff(TIMES) / 1000, atol=1e-4)
    assert times[0] < 0.2
    for picture in pictures:
        np.testing.assert_allclose([picture[100, 120], picture[40, 40]], [GREEN, RED], atol=8)
        np.testing.assert_allclose(picture[59, 40], class_colour(0), atol=70)  # the box's lower edge
    with av.open(name) as original, av.open(copy) as drawn:
        sounds = [[bytes(packet) for packet in file.demux(audio=0)] for file in (original, drawn)]
    assert sounds[0] == sounds[1] and len(sounds[0]) > 4


@pytest.mark.parametrize(
    ("options", "size", "box"),
    [
        ({"turn": [90]}, (120, 160), [0, 80, 60, 160]),  # anticlockwise
        ({"turn": [-90]}, (120, 160), [60, 0, 120, 80]),
        ({"turn": [180]}, (160, 120), [80, 60, 160, 120]),
        ({"turn": [0, True]}, (160, 120), [80, 0, 160, 60]),  # mirrored
        ({"aspect": 2}, (320, 120), [0, 0, 160, 60]),
        ({"size": (161, 121), "codec": "mpeg4"}, (162, 122), [0, 0, 80, 60]),
    ],
)
def test_frames_are_as_a_player_shows_them(predict, tmp_path, capsys, options, size, box):
    assert predict(make_video(tmp_path / "a:b.MOV", **options).name, "--json", "--out", "drawn") == 0
    lines = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    assert [(line["frame"], round(1000 * line["time"])) for line in lines] == list(enumerate(TIMES))
    np.testing.assert_allclose(lines[-1]["boxes"], [box], atol=2)
    _, rotation, picture = frames(tmp_path / "drawn/a:b.mp4")[0]
    assert rotation == 0 and picture.shape[1::-1] == size


def test_a_title_that_is_not_utf8_does_no_harm(predict, tmp_path):
    source = make_video(tmp_path / "clip.mp4")
    source.write_bytes(source.read_bytes().replace(b"cafe", "café".encode("latin-1")))
    assert predict("clip.mp4") == 0 and len(frames("runs/predict/clip.mp4")) == 6


def test_json_alone_writes_no_file(predict, tmp_path, capsys):
    assert predict(make_video(tmp_path / "clip.mp4", sound=True), "--json") == 0
    assert len(capsys.readouterr().out.splitlines()) == 6 and not (tmp_path / "runs").exists()


def test_ctrl_c_leaves_a_copy_that_plays(predict, tmp_path, monkeypatch):
    turns = iter([Boxes()] * 4)  # one to check the checkpoint

    def interrupted(*_, **__):
        if (found := next(turns, None)) is None:
            raise KeyboardInterrupt
        return found

    monkeypatch.setattr(Detector, "predict", interrupted)
    with pytest.raises(SystemExit, match="130"):
        predict(make_video(tmp_path / "clip.mp4"))
    assert len(frames("runs/predict/clip.mp4")) == 3


def test_bad_videos_are_named_and_the_rest_go_on(predict, tmp_path, capsys):
    (tmp_path / "text.mp4").write_text("not a video")
    whole = make_video(tmp_path / "good.mkv").read_bytes()
    (tmp_path / "cut.mkv").write_bytes(whole[: whole.index(b"x264")])  # before the end of the first frame
    assert predict("text.mp4", "gone.mp4", "cut.mkv", "good.mkv") == 1
    assert [line.split(": ")[1] for line in capsys.readouterr().err.splitlines()] == ["text.mp4", "gone.mp4", "cut.mkv"]
    assert [file.name for file in (tmp_path / "runs/predict").iterdir()] == ["good.mp4"]


def test_a_missing_library_is_named(predict, tmp_path, monkeypatch, capsys):
    make_video(tmp_path / "clip.mp4")
    monkeypatch.setitem(sys.modules, "av", None)
    assert predict("clip.mp4") == 1 and 'pip install ".[video]"' in capsys.readouterr().err
