"""What `minidet predict` takes from a folder. Videos have their own tests."""

import json
import sys

import pytest
from PIL import Image

from detection import Boxes
from detection.cli.predict import predict


class FindsOneCar:
    classes = ["car"]

    def predict(self, image, conf):
        return Boxes([0, 0, *image.size])


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """The command's status, and its lines of output and of errors."""
    monkeypatch.chdir(tmp_path)

    def run(*sources, out=None, as_json=False):
        status = predict(FindsOneCar(), list(sources), None, out, as_json)
        return status, *(text.splitlines() for text in capsys.readouterr())

    return run


def photo(path, format=None):
    path.parent.mkdir(exist_ok=True)
    Image.new("RGB", (40, 30), "red").save(path, format)


def test_what_pillow_reads_is_read(run, tmp_path):
    formats = {"a.avif": None, "b.JPE": "JPEG", "c.jp2": None, "d.dng": "TIFF", "e.tga": None}
    for name, format in formats.items():
        photo(tmp_path / name, format)
    status, out, err = run(".", as_json=True)
    assert (status, err) == (0, [])
    assert {line["image"]: line["boxes"] for line in map(json.loads, out)} == dict.fromkeys(formats, [[0, 0, 40, 30]])


def test_other_files_are_counted_in_one_line(run, tmp_path):
    photo(tmp_path / "day/a.png")
    for name in "a.txt", "day/b.TXT", "README", ".DS_Store":
        (tmp_path / name).touch()
    skipped = ".: skipped 3 of 4 files: 2 .txt, 1 with no suffix"
    assert run(".") == (0, ["day/a.png: 1 car -> runs/predict/a.jpg"], [skipped])


def test_without_the_video_extra_one_line_says_how_to_get_it(run, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "av", None)
    photo(tmp_path / "a.png")
    for name in "b.mp4", "c.mp4":
        (tmp_path / name).touch()
    status, out, (line,) = run(".")
    assert (status, len(out)) == (0, 1) and "2 .mp4" in line and 'pip install ".[video]"' in line


def test_copies_that_were_drawn_earlier_are_neither_predicted_nor_counted(run, tmp_path):
    photo(tmp_path / "a.png")
    assert run(".") == (0, ["a.png: 1 car -> runs/predict/a.jpg"], [])
    assert run(".") == (0, ["a.png: 1 car -> runs/predict/a_2.jpg"], [])


def test_a_folder_with_nothing_to_read_is_an_error_and_later_sources_are_done(run, tmp_path):
    photo(tmp_path / "a.png")
    (tmp_path / "empty").mkdir()
    status, out, (error,) = run("empty", "a.png")
    assert (status, len(out)) == (1, 1) and error.startswith("error: empty: no photos")
