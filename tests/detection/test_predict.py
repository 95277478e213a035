"""What `minidet predict` takes from a folder and what it writes; and `minidet label`. Videos have their own tests."""

import csv
import json
import sys
import threading
import tomllib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from detection.cli.outputs import folder_name
from detection.data import read_dataset
from detection.errors import EXTRAS
from detection.models.center import Center
from detection.registry import WRITTEN_FORMATS
from minigrad import parallel
from tests.detection.painted import FindsColours, painted, write_video
from tests.detection.running import minidet

OBJECTS = [(0, (10, 20, 50, 40)), (1, (70, 20, 90, 100)), (2, (100, 5, 150, 60))]


@pytest.fixture
def detector(tiny_backbones, tmp_path, monkeypatch):
    """Every checkpoint opens as this."""
    detector = FindsColours(["car", "bus", "van"])
    monkeypatch.setattr("detection.load", lambda *_: detector)
    monkeypatch.chdir(tmp_path)
    return detector


@pytest.fixture
def run(detector):
    """The command's status, and its lines of output and of errors."""

    def run(*arguments, command="predict"):
        status, out, err = minidet(command, "best.h5", *arguments)
        return status, out.splitlines(), err.splitlines()

    return run


def photo(path, format=None):
    path.parent.mkdir(exist_ok=True)
    Image.new("RGB", (40, 30), "red").save(path, format)


def test_what_pillow_reads_is_read(run, tmp_path):
    formats = {"a.avif": None, "b.JPE": "JPEG", "c.jp2": None, "d.dng": "TIFF", "e.tga": None}
    for name, format in formats.items():
        photo(tmp_path / name, format)
    status, out, err = run(".", "--json")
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
    assert (status, len(out)) == (0, 1) and "2 .mp4" in line and "pip install -U av" in line


def test_copies_that_were_drawn_earlier_are_neither_predicted_nor_counted(run, tmp_path):
    photo(tmp_path / "a.png")
    assert run(".") == (0, ["a.png: 1 car -> runs/predict/a.jpg"], [])
    assert run(".") == (0, ["a.png: 1 car -> runs/predict/a_2.jpg"], [])


def test_a_folder_with_nothing_to_read_is_an_error_and_later_sources_are_done(run, tmp_path):
    photo(tmp_path / "a.png")
    (tmp_path / "empty").mkdir()
    status, out, (error,) = run("empty", "a.png")
    assert (status, len(out)) == (1, 1) and error.startswith("error: empty: no photos")


def test_install_advice_names_the_libraries_of_each_extra():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    for extra, libraries in EXTRAS.items():
        assert libraries.split() == [each.split(">")[0] for each in project["optional-dependencies"][extra]]


def table(path):
    with Path(path).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file))


def test_json_a_table_and_crops_of_the_chosen_classes(run, tmp_path):
    painted(*OBJECTS).save("a.png")
    painted().save("b.png")
    for _ in range(2):  # the table is replaced, and the crops are neither replaced nor predicted
        status, out, _ = run(".", "--json", "--csv", "new/boxes.csv", "--crops", "--classes", "Van, car")
        assert status == 0 and len(out) == 2
    boxes = {"boxes": [[10, 20, 50, 40], [100, 5, 150, 60]], "labels": ["car", "van"], "scores": [1, 1]}
    assert json.loads(out[0]) == {"image": "a.png", "width": 160, "height": 120} | boxes
    assert Path("new/boxes.csv").read_text().splitlines() == [
        "image,name,score,x0,y0,x1,y1",
        "a.png,car,1.0,10.0,20.0,50.0,40.0",
        "a.png,van,1.0,100.0,5.0,150.0,60.0",
    ]
    crops = {path.relative_to("runs/predict/crops").as_posix(): path for path in Path("runs").rglob("*.jpg")}
    sizes = {"car/a_1.jpg": (40, 20), "car/a_1_2.jpg": (40, 20), "van/a_2.jpg": (50, 55), "van/a_2_2.jpg": (50, 55)}
    assert {name: Image.open(path).size for name, path in crops.items()} == sizes


def test_names_stay_text_and_crops_stay_in_their_folder(run, detector, tmp_path):
    detector.classes = ["=1+1", "../../救急車", str(tmp_path / 'a,"b"')]
    painted(*OBJECTS).save("@a.png")
    assert run("@a.png", "--csv", "a.csv", "--crops", "--json", "--out", "out")[0] == 0
    assert [row[:2] for row in table("a.csv")[1:]] == [["'@a.png", name] for name in ["'=1+1", *detector.classes[1:]]]
    assert Path("a.csv").read_bytes().startswith(b"\xef\xbb\xbf")
    assert len(list(tmp_path.glob("out/crops/*/*.jpg"))) == 3 and len(list(tmp_path.rglob("*.jpg"))) == 4


def test_any_name_is_one_folder():
    names = {"..": "%2E%2E", "a/b": "a%2Fb", "a%2Fb": "a%252Fb", "C:\\": "C%3A%5C", "con": "_con", "a dog": "a dog"}
    assert {name: folder_name(name) for name in names} == names and len(folder_name("車/" * 999).encode()) <= 200


def test_a_bad_call_writes_nothing_and_a_table_replaces_no_other_file(run, tmp_path):
    painted(*OBJECTS).save("a.png")
    Path("labels.csv").write_text("filename,class\n")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    for options, expected, cause in [
        (["--csv", "a.png"], 2, "ends in .csv"),
        (["--csv", "labels.csv"], 1, "left as it is"),
        (["--csv", "new.csv", "--classes", "car,cat"], 2, "no class 'cat'"),
        (["--tile", 8], 2, "at least 32"),
    ]:
        status, out, (error,) = run("a.png", *options)
        assert (status, out) == (expected, []) and cause in error
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_tracked_video_ends_with_its_objects_each_under_its_likeliest_class(run):
    pytest.importorskip("av", reason="needs the video extra")
    write_video("a.mov", [painted((label, (10, 10, 50, 50)), OBJECTS[2]) for label in (1, 0, 0)])
    painted(OBJECTS[0]).save("b.png")
    status, out, _ = run("a.mov", "b.png", "--track", "--csv", "a.csv", "--crops")
    assert status == 0 and out[1] == "a.mov: 2 distinct objects: 1 car, 1 van"
    header, first, *_, last = table("a.csv")
    assert (
        header[:5] == ["image", "frame", "time", "id", "name"]
        and Path("runs/predict/crops/van/a_000002_2.jpg").exists()
    )
    assert (first[:5], last[:5]) == (["a.mov", "0", "0.0", "1", "bus"], ["b.png", "", "", "1", "car"])


def boxes_by_photo(folder):
    dataset = read_dataset(folder)
    return {
        record.image.stem: sorted(zip(record.boxes.xyxy.tolist(), [dataset.classes[n] for n in record.boxes.labels]))
        for record in dataset.records
    }


@pytest.mark.parametrize("format", WRITTEN_FORMATS)
def test_labels_are_the_boxes_of_predict_through_check_and_convert(run, detector, format):
    rng, exif, find = np.random.default_rng(0), Image.Exif(), detector.detect
    detector.classes = ["car", "bus", "救急 <車>"]
    detector.detect = lambda *batch: [boxes.moved(0.987, 0.37) for boxes in find(*batch)]  # off the pixels' edges
    Path("new").mkdir()
    for index in range(6):
        exif[0x112], size = index + 1, tuple(rng.integers(160, 900, 2).tolist())  # its orientation
        painted(*OBJECTS[: (3, 3, 0, 2, 1, 3)[index]], size=size).save(f"new/{index}.png", exif=exif)
    options = "new", "--classes", "救急 <車>,car"
    lines = [json.loads(line) for line in run(*options, "--json")[1]]
    expected = {Path(line["image"]).stem: sorted(zip(line["boxes"], line["labels"])) for line in lines}

    status, out, _ = run(*options, "--to", format, "--out", "labels", command="label")
    assert status == 0 and "6 model-labelled photos" in out[0] and "in 1 of them" in out[1] and "labels" in out[-1]
    status, out, _ = minidet("check", "labels", "--json")
    assert status == 0 and json.loads(out)["boxes"] == {"car": 5, "救急 <車>": 3}
    assert minidet("convert", "labels", "--to", "coco" if format == "voc" else "voc", "--out", "again")[0] == 0
    for found in map(boxes_by_photo, ["labels", "again"]):
        assert found.keys() == expected.keys()
        for photo, boxes in expected.items():
            for (box, name), (wanted, its_name) in zip(found[photo], boxes, strict=True):
                assert name == its_name and box == pytest.approx(wanted, abs=0.5)


def test_label_writes_into_no_folder_in_use_and_goes_on_past_what_is_no_photo(run, detector):
    Path("new").mkdir()
    painted(*OBJECTS).save("new/a.png")
    for out, cause in ("new/labels", "inside"), (".", "not empty"):
        status, _, (error,) = run("new", "--to", "voc", "--out", out, command="label")
        assert status == 1 and cause in error and not detector.batches
    status, out, err = run("gone.jpg", "a.mp4", "new", "new/a.png", "--to", "voc", "--out", "labels", command="label")
    assert (status, len(err)) == (1, 2) and "only photos" in err[1] and list(boxes_by_photo("labels")) == ["a"]


@pytest.mark.usefixtures("tiny_backbones")
def test_a_detector_that_keeps_state_sees_one_batch_at_a_time(rng):
    class Remembering(Center):
        def forward(self, images):
            threads.add(threading.get_ident())
            return super().forward(images)

    threads, photos = set(), list(rng.integers(0, 256, (16, 64, 64, 3), np.uint8))
    ours, theirs = Center(["car"], size=64), Remembering(["car"], size=64)
    singly = [ours.predict(photo, 0.001).scores for photo in photos]
    theirs.predict(photos[0])
    for detector in ours, theirs:
        for found, expected in zip(detector.predict_each(photos, 0.001), singly, strict=True):
            np.testing.assert_allclose(found.scores[:3], expected[:3], atol=1e-5)
    assert threads == {threading.get_ident()} and (ours.cores, theirs.cores) == (parallel.cores(), 1)
