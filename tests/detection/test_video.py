"""`minidet predict` on videos that the tests make."""

import json
import sys
from fractions import Fraction

import numpy as np
import pytest
from PIL import Image

from detection import Boxes, cli
from detection.draw import class_colour
from detection.models import Detector, model_named
from detection.training import checkpoint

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

    def find_red(image):
        rows, columns = np.nonzero(np.asarray(image)[..., 0] > 128)
        return Boxes([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1] if len(rows) else [])

    monkeypatch.setattr(Detector, "detect", lambda self, images, conf: list(map(find_red, images)))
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
    turns = iter([[Boxes()], [Boxes()] * 3])  # one to check the checkpoint, and one batch

    def interrupted(*_, **__):
        if (found := next(turns, None)) is None:
            raise KeyboardInterrupt
        return found

    monkeypatch.setattr(Detector, "detect", interrupted)
    monkeypatch.setattr("detection.inference.predictor.BATCH", 3)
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


def record(path, seconds=2, size=(160, 120), codec="libx264", sound=None, start=0, aspect=1, **options):
    """Noise at 25 frames a second with a key frame every 5, and a tone in `sound`: (codec, sample rate, layout)."""
    rng = np.random.default_rng(0)
    with av.open(path, "w", options=options) as file:
        stream = file.add_stream(codec, 25, {"g": "5"})
        stream.cctx.width, stream.cctx.height, stream.cctx.sample_aspect_ratio = *size, Fraction(aspect)
        audio = sound and file.add_stream(sound[0], sound[1], {"strict": "-2"}, layout=sound[2], bit_rate=64_000)
        for index in range(25 * start, 25 * (start + seconds)):
            frame = av.VideoFrame.from_image(Image.fromarray(rng.integers(0, 99, (6, 8, 3), np.uint8)).resize(size))
            frame.pts, frame.time_base = index, Fraction(1, 25)
            file.mux(stream.encode(frame))
            if audio:
                samples = np.arange(index * sound[1] // 25, (index + 1) * sound[1] // 25)
                wave = np.sin(2 * np.pi * 440 * samples / sound[1]).astype(np.float32) / 2
                tone = av.AudioFrame.from_ndarray(wave[None], "fltp", "mono")
                tone.sample_rate, tone.pts, tone.time_base = sound[1], int(samples[0]), Fraction(1, sound[1])
                file.mux(audio.encode(tone))
        file.mux([*stream.encode(), *(audio.encode() if audio else [])])
    return path


def heard(path):
    """The seconds of sound, the time at which it ends, and the pitch of its last quarter."""
    with av.open(str(path)) as file:
        parts = list(file.decode(audio=0))
    wave, rate = np.concatenate([part.to_ndarray()[0] for part in parts]), parts[0].sample_rate
    tail = wave[-len(wave) // 4 :]
    return len(wave) / rate, parts[-1].time, np.abs(np.fft.rfft(tail)).argmax() * rate / len(tail)


@pytest.mark.parametrize(
    ("name", "codec", "sound"),
    [
        ("a.avi", "mpeg4", ("mp3", 8000, "mono")),
        ("a.mkv", "libx264", ("mp3", 11025, "stereo")),
        ("a.avi", "libx264", ("mp3", 44100, "stereo")),
        ("a.mov", "libx264", ("pcm_s16le", 44100, "stereo")),
        ("a.avi", "mpeg4", ("pcm_mulaw", 8000, "mono")),
        ("a.mkv", "libx264", ("pcm_s24le", 96000, "5.1")),
        ("a.webm", "libvpx", ("vorbis", 44100, "stereo")),
        ("a.webm", "libvpx", ("libopus", 48000, "stereo")),
        ("a.mpg", "mpeg2video", ("mp2", 48000, "stereo")),
        ("a.mts", "libx264", ("ac3", 48000, "5.1")),
        ("a.wmv", "wmv2", ("wmav2", 44100, "stereo")),
        ("a.flv", "flv", ("aac", 22050, "mono")),
    ],
)
def test_any_sound_that_can_be_decoded_is_kept(predict, tmp_path, capsys, name, codec, sound):
    assert predict(record(tmp_path / name, codec=codec, sound=sound)) == 0 and capsys.readouterr().err == ""
    assert len(frames("runs/predict/a.mp4")) == 50
    assert heard("runs/predict/a.mp4") == pytest.approx((2, 2, 440), abs=0.25, rel=0.01)


def test_sound_with_no_decoder_is_dropped_and_that_is_said(predict, tmp_path, capsys):
    source = record(tmp_path / "a.mkv", sound=("aac", 8000, "mono"))
    source.write_bytes(source.read_bytes().replace(b"A_AAC", b"A_XYZ"))
    assert predict("a.mkv", make_video(tmp_path / "b.mp4")) == 0
    assert "a.mkv: the sound of stream 1 was dropped" in capsys.readouterr().err
    assert (len(frames("runs/predict/a.mp4")), len(frames("runs/predict/b.mp4"))) == (50, 6)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({}, {}),
        ({"start": 100}, {}),
        ({}, {"start": 3600}),
        ({}, {"sound": ("aac", 22050, "mono")}),
        ({}, {"size": (96, 160)}),
        ({"codec": "mpeg2video"}, {"codec": "mpeg2video", "size": (320, 240)}),
    ],
)
def test_joined_recordings_run_on_with_their_sound(predict, tmp_path, capsys, first, second):
    parts = [{"sound": ("aac", 48000, "stereo")} | options for options in (first, second, first)]
    (tmp_path / "a.ts").write_bytes(b"".join(record(tmp_path / "part.ts", **part).read_bytes() for part in parts))
    assert predict("a.ts", "--json", "--out", ".") == 0
    out, err = capsys.readouterr()
    times = [json.loads(line)["time"] for line in out.splitlines()]
    assert len(times) == 150 and np.diff(times).min() > 0.039 and np.diff(times).max() < 0.3 and err == ""
    np.testing.assert_allclose([time for time, _, _ in frames("a.mp4")], times, atol=1e-3)
    assert heard("a.mp4") == pytest.approx((6, times[-1], 440), abs=0.25, rel=0.01)


def test_joined_recordings_may_number_their_streams_differently(predict, tmp_path):
    parts = [record(tmp_path / "part.ts", mpegts_start_pid=number).read_bytes() for number in ("256", "300")]
    (tmp_path / "a.ts").write_bytes(b"".join(parts))
    assert predict("a.ts") == 0 and len(frames("runs/predict/a.mp4")) == 100


def test_a_frame_of_another_shape_keeps_it_in_the_copy(predict, tmp_path, capsys):
    parts = [make_video(tmp_path / "part.ts", size).read_bytes() for size in ((160, 120), (120, 240))]
    (tmp_path / "a.ts").write_bytes(b"".join(parts))
    assert predict("a.ts", "--json", "--out", ".") == 0
    boxes = [json.loads(line)["boxes"][0] for line in capsys.readouterr().out.splitlines()]
    np.testing.assert_allclose(boxes, [[0, 0, 80, 60]] * 6 + [[0, 0, 60, 120]] * 6, atol=2)
    _, _, last = frames("a.mp4")[-1]
    np.testing.assert_allclose(last[100, [45, 55, 105, 115]], [(0, 0, 0), GREEN, GREEN, (0, 0, 0)], atol=12)


def spoil(path, kind, index, before=0):
    """Overwrite the start of one packet, and some bytes before it."""
    data = bytearray(path.read_bytes())
    with av.open(path) as file:
        start = data.index(bytes(list(file.demux(**{kind: 0}))[index]))
    data[start - before : start + 16] = b"\xff" * (before + 16)
    path.write_bytes(data)


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
def test_a_damaged_packet_costs_only_its_frame(predict, tmp_path, capsys, name):
    spoil(record(tmp_path / name), "video", 14)  # the last before a key frame
    assert predict(name) == 0 and len(frames("runs/predict/a.mp4")) == 49
    assert capsys.readouterr().err == f"warning: {name}: damaged video packets were dropped: 1\n"


def test_damage_that_ffmpeg_steps_over_is_said_too(predict, tmp_path, capsys):
    spoil(record(tmp_path / "a.mkv", cluster_time_limit="200"), "video", 22, before=8)
    assert predict("a.mkv", "a.mkv", make_video(tmp_path / "b.mp4")) == 0
    assert 40 <= len(frames("runs/predict/a.mp4")) < 50
    assert capsys.readouterr().err == "warning: a.mkv: it is damaged, so frames may be missing or spoiled\n" * 2


def test_a_file_that_is_cut_off_is_done_as_far_as_it_goes(predict, tmp_path, capsys):
    source = record(tmp_path / "a.avi", codec="mpeg4", sound=("pcm_s16le", 8000, "mono"))
    with av.open(source) as file:
        end = list(file.demux(audio=0))[20].pos + 100
    source.write_bytes(source.read_bytes()[:end])
    assert predict("a.avi") == 0 and "damaged" in capsys.readouterr().err
    assert len(frames("runs/predict/a.mp4")) == 21


def test_a_damaged_time_costs_no_frame(predict, tmp_path):
    with av.open(record(tmp_path / "whole.ts")) as whole, av.open(tmp_path / "a.ts", "w") as file:
        stream = file.add_stream_from_template(whole.streams.video[0])
        for index, packet in enumerate(list(whole.demux())[:-1]):
            packet.stream, packet.pts = stream, packet.pts + 2**31 * (index == 20)  # one wrong bit is 6.6 hours
            file.mux(packet)
    assert predict("a.ts") == 0
    assert len(times := [time for time, _, _ in frames("runs/predict/a.mp4")]) == 50 and times[-1] < 2.2


def test_damaged_sound_costs_no_frame(predict, tmp_path, capsys):
    spoil(record(tmp_path / "a.mkv", sound=("flac", 44100, "stereo")), "audio", 5)
    assert predict("a.mkv") == 0 and len(frames("runs/predict/a.mp4")) == 50
    assert "damaged sound packets were dropped: 1" in capsys.readouterr().err
    assert heard("runs/predict/a.mp4") == pytest.approx((2, 2, 440), abs=0.25, rel=0.01)


def test_pictures_with_no_decoder_leave_no_file(predict, tmp_path, capsys):
    source = record(tmp_path / "a.mkv", sound=("aac", 8000, "mono"))
    source.write_bytes(source.read_bytes().replace(b"V_MPEG4/ISO/AVC", b"V_MPEG9/ISO/XYZ"))
    assert predict("a.mkv", make_video(tmp_path / "b.mp4")) == 1 and "no decoder" in capsys.readouterr().err
    assert [file.name for file in (tmp_path / "runs/predict").iterdir()] == ["b.mp4"]


def test_videos_in_a_folder_are_done_but_not_their_copies(predict, tmp_path, capsys):
    (tmp_path / "day").mkdir()
    make_video(tmp_path / "day/a.MOV")
    record(tmp_path / "day/b.h264", seconds=1)
    for copy in ("", "_2"):
        assert predict(".") == 0
        assert capsys.readouterr().out.splitlines() == [
            f"day/a.MOV: objects in 6 of 6 frames -> runs/predict/a{copy}.mp4",
            f"day/b.h264: objects in 0 of 25 frames -> runs/predict/b{copy}.mp4",
        ]
