"""What `minidet check` prints and draws."""

import json
import tempfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from detection import InputError, cli, draw, report
from detection.boxes import Boxes
from detection.data import Record
from detection.training.reading import read_and_report
from tests.detection.data.samples import CAR, exif, make, photo, read, voc, voc_object


@pytest.fixture
def messy(tmp_path):
    """A dataset with a problem of each kind."""
    files = {
        "train/a.xml": voc(voc_object(box=[0, 0, 4, 4]), voc_object("Car", [0, 0, 30, 30]), voc_object(box=[1] * 4)),
        "train/b.xml": voc(voc_object(box=[0, 0, 20, 5], extra="<difficult>1</difficult>"), size=(80, 60)),
        "train/c.xml": "<annotation>",
        "val/d.xml": voc(voc_object("bus", [0, 0, 20, 20])),
        "val/gone.xml": CAR,
        "e.xml": CAR,
        "classes.txt": "car\nbus\nvan",
    }
    return read(tmp_path / "data", "train/a.jpg", "train/b.jpg", "train/c.jpg", "val/d.jpg", "e.jpg", files=files)


def test_every_problem_stands_under_its_own_heading(messy):
    *groups, _, summary = report.as_text(messy).split("\n\n")
    expected = [
        ("Files that cannot", "c.xml", "not valid XML"),
        ("Photos without", "gone.xml", "no photo"),
        ("Boxes that", "a.xml", "object 3", "no area"),
        ("Declared sizes", "b.xml", "80x60"),
        ("Class names", "a.xml", "object 2", "'Car'"),
        ("Splits", "e.jpg", "none of the given"),
    ]
    for group, (heading, *words) in zip(groups, expected, strict=True):
        first, line = group.splitlines()
        assert first.startswith(heading) and all(word in line for word in words)
    assert summary == "Usable photos: 3 of 5. Pascal VOC boxes: 4. Problems: 6."


def test_counts_and_sizes_by_class_and_split(messy):
    assert [line.split() for line in report.table(messy).splitlines()[:-1]] == [
        ["train", "val", "smallest", "median", "largest", "share", "class"],
        ["3", "0", "4", "10", "30", "25.0%", "car"],
        ["0", "1", "20", "20", "20", "50.0%", "bus"],
        ["0", "0", "-", "-", "-", "-", "van"],
        ["2", "1", "(photos)"],
    ]
    result = report.as_dict(messy)
    assert list(result) == ["images", "boxes", "problems"] and list(result["problems"][0]) == ["file", "message"]
    assert (result["images"], result["boxes"], len(result["problems"])) == (3, {"car": 3, "bus": 1, "van": 0}, 6)


def test_before_training_a_common_problem_does_not_hide_a_rare_one(tmp_path, capsys):
    make(tmp_path, "a.jpg", files={"a.xml": voc(voc_object(box=[1] * 4))} | {f"{i}.xml": CAR for i in range(14)})
    read_and_report(tmp_path, None)
    told = capsys.readouterr().err
    assert told.count("no photo") == 10 and "and 4 more" in told and "no area" in told and "0 of 1" in told


def test_the_sheet_shows_the_box_on_the_upright_photo(tmp_path):
    Image.new("RGB", (1600, 800)).save(tmp_path / "a.jpg", exif=exif(6))
    dataset = read(tmp_path, files={"a.txt": "0 0.5 0.75 0.5 0.25", "classes.txt": "car"})
    rows, columns = np.nonzero((np.asarray(report.labels_sheet(dataset)) == draw.class_colour(0)).all(axis=2))
    assert (columns.min(), columns.max() + 1, rows.max() + 1) == (8 + 50, 8 + 150, 8 + 350)


def test_the_sheet_has_a_rare_class_and_photos_from_all_through():
    records = [Record(Path(f"{i}"), (9, 9), Boxes([0, 0, 5, 5], labels=i == 13)) for i in range(500)]
    shown = [int(record.image.name) for record in report.examples(records)]
    assert len(shown) == 16 and {0, 13, 499} <= set(shown)


def test_the_sheet_never_goes_into_the_data(tmp_path, monkeypatch):
    data = photo(tmp_path / "data/a.jpg").parent
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    assert report.sheet_folder(data, None) == Path("runs/check")
    monkeypatch.chdir(data)
    assert report.sheet_folder(Path(), None).parent == tmp_path
    with pytest.raises(InputError, match="inside the dataset"):
        report.sheet_folder(data, "../data/sheets")


def test_the_command_draws_a_sheet_and_leaves_the_data_as_it_was(messy, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    before = set(messy.root.rglob("*"))
    assert cli.main(["check", "data", "--json"]) == 1 and not (tmp_path / "runs").exists()
    assert json.loads(capsys.readouterr().out)["images"] == 3
    assert cli.main(["check", "data"]) == 1 and "Problems: 6" in capsys.readouterr().out
    assert (tmp_path / "runs/check/labels.jpg").exists() and set(messy.root.rglob("*")) == before
