"""Checkpoints that are foreign, edited or past a limit are refused in one line, before much is allocated."""

import json
import shutil
import tracemalloc

import h5py
import numpy as np
import pytest

import detection
from detection.models.center import Center
from detection.training import checkpoint
from minigrad import serializers
from tests.detection.conftest import all_tiny

pytestmark = pytest.mark.usefixtures("tiny_backbones")
HEAD = "weights/head/W"
LAZY = "weights/neck/outputs/0/conv/W"  # it learns its width, so that the file can give it any


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    with all_tiny():
        detector, path = Center(["car"], size=64), tmp_path_factory.mktemp("checkpoint") / "sound.h5"
    detector.predict(np.zeros((8, 8, 3), np.uint8))
    checkpoint.save(path, detector)
    return path


@pytest.fixture
def refusal(sound, tmp_path):
    def after(edit):
        path = shutil.copy(sound, tmp_path / "edited.h5")
        with h5py.File(path, "r+", libver="v110") as file:
            edit(file)
        tracemalloc.start()
        try:
            with pytest.raises(detection.InputError) as caught:
                detection.load(path)
            assert tracemalloc.get_traced_memory()[1] < 30e6
        finally:
            tracemalloc.stop()
        (line,) = str(caught.value).splitlines()
        assert line.count(str(path)) == 1
        return line

    return after


def replacing(name, **options):
    def edit(file):
        del file[name]
        file.create_dataset(name, **{"dtype": None if "data" in options else "f4"} | options)

    return edit


@pytest.mark.parametrize(
    ("name", "options", "cause"),
    [
        (LAZY, {"shape": (64, 1 << 30, 3, 3), "chunks": (1, 1, 3, 3)}, "the limit for an array is 4,294,967,296"),
        (LAZY, {"shape": (64, 1 << 20, 3, 3)}, "more data than the file holds"),
        (LAZY, {"shape": (64, 64, 3, 3), "chunks": (1, 1, 1, 1)}, "more data than the file holds"),
        (HEAD, {"shape": (5, 64, 1, 1), "maxshape": (None,) * 4, "chunks": (999, 999, 999, 1)}, "more data than"),
        (HEAD, {"data": np.zeros((5, 64, 1, 1), "f4"), "compression": "gzip"}, "compressed"),
        (HEAD, {"shape": (5, 64, 1, 1), "external": [("other.bin", 0, 1280)]}, "other files"),
        (HEAD, {"data": "text"}, "plain numbers"),
        (HEAD, {"data": np.zeros((6, 64, 1, 1), "f4")}, "should have (5, 64, 1, 1)"),
        (HEAD, {"data": np.full((5, 64, 1, 1), np.nan, "f4")}, "finite float32"),
        (HEAD, {"data": np.zeros((5, 64, 1, 1), "i1")}, "finite float32"),
        (LAZY, {}, "never called"),
    ],
)
def test_arrays_are_refused_by_name(refusal, name, options, cause):
    line = refusal(replacing(name, **options))
    assert cause in line and name.removeprefix("weights/") in line


def test_layers_that_do_not_fit_together(refusal):
    assert "do not fit together" in refusal(replacing(LAZY, data=np.zeros((64, 9, 3, 3), "f4")))


@pytest.mark.parametrize("kind", ["external", "soft", "virtual"])
def test_links_are_not_followed(refusal, sound, kind):
    def edit(file):
        file.move(HEAD, "elsewhere")
        if kind == "virtual":
            layout = h5py.VirtualLayout((5, 64, 1, 1), "f4")
            layout[...] = h5py.VirtualSource(str(sound), HEAD, (5, 64, 1, 1))
            file.create_virtual_dataset(HEAD, layout)
        else:
            file[HEAD] = h5py.SoftLink("/elsewhere") if kind == "soft" else h5py.ExternalLink(sound, HEAD)

    assert f"{HEAD}' {'keeps its data in other files' if kind == 'virtual' else 'is a link'}" in refusal(edit)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"classes": [""] * 500_000}, "more weights than the file holds"),
        ({"classes": ["x" * (1 << 22)]}, "bytes of notes; the limit"),
        ({"classes": "car"}, "'car' for classes"),
        ({"classes": [None]}, "for classes"),
        ({"size": 1 << 20}, "the size must be"),
        ({"size": 64.0}, "64.0 for size"),
        ({"threshold": float("nan")}, "nan for threshold"),
        ({"overlapping": [[0, "a"]]}, "for overlapping"),
        ({"model": "os:abort"}, "unknown model"),
        ({"backbone": "os:abort"}, "unknown backbone"),
        ({"model": "other\nmodel"}, "unknown model"),
    ],
)
def test_notes_are_refused_by_name(refusal, change, cause):
    def edit(file):
        file.attrs["notes"] = np.bytes_(json.dumps(json.loads(file.attrs["notes"]) | change))

    assert cause in refusal(edit)


@pytest.mark.parametrize("notes", [b"[]", b"[" * 100_000, b"\xff", 5], ids=["list", "deep", "bytes", "number"])
def test_notes_that_are_no_json_object(refusal, notes):
    assert "damaged" in refusal(lambda file: file.attrs.create("notes", np.array(notes)))


def test_too_many_items_too_deep_a_path_and_too_many_bytes(refusal, monkeypatch):
    assert "characters in a name" in refusal(lambda file: file.create_group("a/" * 300))
    for limit, cause in ("MAX_TOTAL_BYTES", "limit of 50 bytes"), ("MAX_ITEMS", "limit of 50 items"):
        monkeypatch.setattr(serializers, limit, 50)
        assert cause in refusal(lambda file: None)


def test_a_pickle_is_not_opened(tmp_path):
    marker = tmp_path / "ran"
    (tmp_path / "model.h5").write_bytes(f"cos\nmkdir\n(V{marker.as_posix()}\ntR.".encode())
    with pytest.raises(detection.InputError, match="not a minigrad file"):
        detection.load(tmp_path / "model.h5")
    assert not marker.exists()
