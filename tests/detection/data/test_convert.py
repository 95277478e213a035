import os
import subprocess
import sys

import numpy as np
import pytest
import yaml
from defusedxml import ElementTree
from PIL import Image

from detection import cli
from detection.boxes import Boxes
from detection.data import Dataset, Record, find_images, read_dataset, read_image, write_dataset
from detection.errors import InputError
from detection.registry import WRITTEN_FORMATS
from tests.detection.data.samples import BOX, CAR, assert_problems, difference, exif, make, photo, read, voc, voc_object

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
    for step, format in enumerate([*WRITTEN_FORMATS, "voc"]):
        assert write_dataset(dataset, format, tmp_path / f"{step}") == []
        dataset = read_dataset(tmp_path / f"{step}")
        assert_problems(dataset)
        assert dataset.classes == CLASSES
        copies = sorted(dataset.records, key=lambda record: len(record.boxes))
        for before, after in zip(original.records, copies, strict=True):
            assert (after.split, after.size) == (before.split, before.size)
            assert difference(after.image, before.image) < 6
            np.testing.assert_equal(after.boxes.labels, before.boxes.labels)
            np.testing.assert_allclose(after.boxes.xyxy, before.boxes.xyxy, atol=1e-3)


@pytest.mark.parametrize(
    "format, difficult, crowd, losses",
    [("voc", [1, 1], [0, 0], 1), ("coco", [1, 0], [0, 1], 0)]
    + [(format, [0, 0], [0, 0], 1) for format in ("yolo", "labelme", "label-studio", "cvat")],
)
def test_marks_are_kept_or_their_loss_is_reported(tmp_path, format, difficult, crowd, losses):
    boxes = Boxes([[1, 2, 9, 9], [2, 2, 9, 9]], difficult=[1, 0], crowd=[0, 1])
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


@pytest.mark.parametrize("format", WRITTEN_FORMATS[:3])
def test_the_command_writes_every_format_in_the_table(tmp_path, format):
    make(tmp_path / "in", "a.jpg", files={"a.xml": CAR})
    assert cli.main(["convert", str(tmp_path / "in"), "--to", format, "--out", str(tmp_path / "out")]) == 0
    assert read_dataset(tmp_path / "out").records[0].boxes.xyxy.round(3).tolist() == [BOX]


def test_pycocotools_reads_our_coco(tmp_path):
    tools = pytest.importorskip("pycocotools.coco")
    write_dataset(random_dataset(tmp_path / "source", 0), "coco", tmp_path / "out")
    theirs = tools.COCO(tmp_path / "out/annotations/instances_train.json")
    assert (len(theirs.imgs), len(theirs.anns), len(theirs.cats)) == (4, 6, 9)
    dataset = read(tmp_path / "car", "a.jpg", files={"a.xml": CAR})
    write_dataset(dataset, "coco", tmp_path / "car-out")
    theirs = tools.COCO(tmp_path / "car-out/annotations/instances_train.json")
    assert Image.fromarray(theirs.annToMask(theirs.anns[1])).getbbox() == tuple(BOX)


@pytest.mark.parametrize("format", WRITTEN_FORMATS)
@pytest.mark.parametrize(
    "name, mode, orientation",
    [("a.JPG", "RGB", 3), ("a.jfif", "RGB", 6), ("a.gif", "P", 1), ("a.png", "I;16", 8), ("a.avif", "RGB", 5)],
)
def test_a_reader_that_knows_no_exif_finds_the_box_on_the_object(tmp_path, format, name, mode, orientation):
    stored = Image.new("L", (40, 30))
    stored.paste(255, BOX)
    (tmp_path / "in").mkdir()
    stored.convert(mode).save(tmp_path / "in" / name, exif=exif(orientation))
    box = bright_part(read_image(tmp_path / "in" / name)[0])
    write_dataset(
        read(tmp_path / "in", files={"a.xml": voc(voc_object(box=box), size=(0, 0))}), format, tmp_path / "out"
    )
    [copy] = read_dataset(tmp_path / "out").records
    with Image.open(copy.image) as image:
        assert list(bright_part(image.convert("RGB"))) == copy.boxes.xyxy[0].round().tolist() == list(box)
        assert (copy.image.name, image.format) in [("a.jpg", "JPEG"), ("a.png", "PNG")][: 1 if format == "voc" else 2]


def bright_part(image):
    return image.point(lambda value: 255 * (value > 127)).getbbox()


@pytest.mark.parametrize("format, name", [("voc", "a.JPEG"), ("yolo", "a.jfif"), ("coco", "a.png")])
def test_a_plain_photo_is_copied_byte_for_byte(tmp_path, format, name):
    write_dataset(read(tmp_path / "in", name, files={"a.xml": CAR}), format, tmp_path / "out")
    assert find_images(tmp_path / "out")[0].read_bytes() == (tmp_path / "in" / name).read_bytes()


def test_voc_has_the_tags_and_lists_that_its_readers_ask_for(tmp_path):
    write_dataset(random_dataset(tmp_path / "source", 0), "voc", out := tmp_path / "out")
    stems = (out / "ImageSets/Main/trainval.txt").read_text().splitlines()
    assert len(stems) == 5 and all((out / "JPEGImages" / f"{stem}.jpg").exists() for stem in stems)
    item = ElementTree.parse(out / "Annotations" / f"{stems[1]}.xml").find("object")
    assert [item.findtext(tag) for tag in ("pose", "truncated", "difficult")] == ["Unspecified", "0", "0"]


@pytest.mark.parametrize("stems, val", [(["train/a", "train/b", "test/c"], "images/val"), (["test/c"], "")])
def test_data_yaml_always_has_train_and_val(tmp_path, stems, val):
    dataset = read(tmp_path / "in", *[f"{stem}.jpg" for stem in stems], files={f"{stem}.xml": CAR for stem in stems})
    write_dataset(dataset, "yolo", tmp_path / "out")
    settings = yaml.safe_load((tmp_path / "out/data.yaml").read_bytes())
    assert (settings["val"], settings["test"]) == (val, "images/test") and "train" in settings
    assert_problems(read_dataset(tmp_path / "out"))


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
