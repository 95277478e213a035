import os
import subprocess
import sys

import numpy as np
import pytest

from detection.boxes import Boxes
from detection.data import Dataset, Record, read_dataset, write_dataset
from detection.errors import InputError
from tests.detection.data.samples import CAR, assert_problems, make, photo, read, voc, voc_object

FORMATS = ["voc", "yolo", "coco"]
CLASSES = ["救急車", "=1+1", "$x_$", "a/b", "<b>", "no", "007", "a: b # c", "unused"]


def random_dataset(root, seed):
    rng = np.random.default_rng(seed)
    names = ["train/a.jpg", "train/a.png", "train/classes.jpg", "train/b 1.jpg", "val/A.jpg", "test/a_2.jpg"]
    records = []
    for count, name in enumerate(names):
        size = (4001, 9) if count % 2 else (33, 47)
        xyxy = np.sort(rng.random((count, 2, 2)), axis=1) * size
        image = photo(root / name, size[::-1], orientation=6)
        records.append(Record(image, size, Boxes(xyxy, rng.integers(0, 8, count)), split=image.parent.name))
    return Dataset(CLASSES, records, root=root)


@pytest.mark.parametrize("seed", range(3))
def test_a_round_trip_keeps_photos_splits_classes_and_boxes(tmp_path, seed):
    original = dataset = random_dataset(tmp_path / "source", seed)
    for step, format in enumerate([*FORMATS, "voc"]):
        assert write_dataset(dataset, format, tmp_path / f"{step}") == []
        dataset = read_dataset(tmp_path / f"{step}")
        assert_problems(dataset)
        assert dataset.classes == CLASSES
        copies = sorted(dataset.records, key=lambda record: len(record.boxes))
        for before, after in zip(original.records, copies, strict=True):
            assert (after.split, after.size) == (before.split, before.size)
            assert after.image.read_bytes() == before.image.read_bytes()
            np.testing.assert_equal(after.boxes.labels, before.boxes.labels)
            np.testing.assert_allclose(after.boxes.xyxy, before.boxes.xyxy, atol=1e-3)


@pytest.mark.parametrize(
    "format, difficult, crowd, losses",
    [("voc", [1, 1], [0, 0], 1), ("yolo", [0, 0], [0, 0], 1), ("coco", [1, 0], [0, 1], 0)],
)
def test_marks_are_kept_or_their_loss_is_reported(tmp_path, format, difficult, crowd, losses):
    boxes = Boxes([[1, 2, 9, 9]] * 2, difficult=[1, 0], crowd=[0, 1])
    dataset = Dataset(["car"], [Record(photo(tmp_path / "a.jpg"), (40, 30), boxes)])
    assert len(write_dataset(dataset, format, tmp_path / "out")) == losses
    copy = read_dataset(tmp_path / "out").records[0].boxes
    assert (copy.difficult.tolist(), copy.crowd.tolist()) == (difficult, crowd)


@pytest.mark.parametrize(
    "format, out, cause",
    [
        ("yolo", "data/new/deeper", "inside"),
        ("yolo", "other/../data/new", "inside"),
        ("yolo", ".", "not empty"),
        ("yolo", "file", "not empty"),
        ("yolo", "file/new", "cannot be written"),
        ("csv", "new", "unknown format"),
    ],
)
def test_a_bad_destination_is_refused(tmp_path, format, out, cause):
    dataset = read(tmp_path / "data", "a.jpg", files={"a.xml": CAR})
    (tmp_path / "file").touch()
    before = set(tmp_path.rglob("*"))
    with pytest.raises(InputError, match=cause):
        write_dataset(dataset, format, tmp_path / out)
    assert set(tmp_path.rglob("*")) == before


def test_pycocotools_reads_our_coco(tmp_path):
    tools = pytest.importorskip("pycocotools.coco")
    write_dataset(random_dataset(tmp_path / "source", 0), "coco", tmp_path / "out")
    theirs = tools.COCO(tmp_path / "out/annotations/instances_train.json")
    assert (len(theirs.imgs), len(theirs.anns), len(theirs.cats)) == (4, 6, 9)


def test_no_file_is_opened_in_the_locale_s_encoding(tmp_path):
    make(tmp_path / "voc", "a.jpg", "b.jpg", files={"a.xml": voc(voc_object("救急車")), "b.xml": voc()})
    code = """import sys
from detection.data import read_dataset, write_dataset
for old, new in ("voc", "yolo"), ("yolo", "coco"), ("coco", "voc2"):
    write_dataset(read_dataset(f"{sys.argv[1]}/{old}"), new.strip("2"), f"{sys.argv[1]}/{new}")"""
    strict = ["-X", "warn_default_encoding", "-W", "error::EncodingWarning"]
    plain = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    subprocess.run([sys.executable, *strict, "-c", code, tmp_path], check=True, env=plain)
    assert read_dataset(tmp_path / "voc2").classes == ["救急車"]
