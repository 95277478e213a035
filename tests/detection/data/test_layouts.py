"""Finding the labels, the photos and the splits, however the folders are arranged."""

import unicodedata

import pytest

from detection.data import read_dataset
from detection.errors import InputError
from tests.detection.data.samples import (
    BOX,
    CAR,
    ROW,
    assert_problems,
    coco,
    make,
    objects,
    photo,
    read,
    splits,
    voc,
    voc_object,
)

NAMES = {"classes.txt": "car\n"}
YOLO_BY_SPLIT = {"train/labels/a.txt": ROW, "valid/labels/a.txt": ROW}


@pytest.mark.parametrize(
    "image, files",
    [
        ("a.jpg", {"a.xml": CAR}),
        ("a.jpg", {"a.jpg.XML": CAR}),
        ("JPEGImages/a.jpg", {"Annotations/a.xml": CAR}),
        ("写真/a.jpg", {"my labels/a.xml": CAR, "project.xml": "<settings/>"}),
        ("VOCdevkit/VOC2007/JPEGImages/a.jpg", {"VOCdevkit/VOC2007/Annotations/a.xml": CAR}),
        ("images/a.jpg", {"labels/a.txt": ROW, "README.txt": "Cars", "notes.json": "{}", **NAMES}),
        ("images/a.jpg", {"labels/a.txt": ROW, "labels/classes.txt": "car"}),
        ("a.jpg", {"a.txt": ROW, "data.yaml": "names: [car]", "other.yaml": "x: 1"}),
        ("obj/a.jpg", {"obj/a.txt": ROW, "obj.names": "car"}),
        ("a.jpg", {"a.txt": ROW, "_darknet.labels": "car"}),
        ("train.jpg", {"train.txt": ROW, **NAMES}),
        ("a.jpg", {"_annotations.coco.json": coco("a.jpg")}),
        ("images/a.jpg", {"result.json": coco("C:\\Users\\me\\photos\\a.jpg")}),
        ("a.jpg", {"a.xml": voc(voc_object(), extra="<filename>old.jpg</filename><path>C:\\Users\\old.jpg</path>")}),
        ("a.jpg", {"label 1.xml": voc(voc_object(), extra="<filename>C:\\Users\\a.jpg</filename>")}),
        ("a.JPG", {"A.xml": CAR, "._a.xml": b"\0\5", "._a.jpg": b"\0\5", ".DS_Store": "", "Thumbs.db": ""}),
        ("a.v2.jpeg", {"a.v2.txt": ROW, **NAMES}),
        ("my car [1] (救急車).png", {"my car [1] (救急車).xml": CAR}),
        (unicodedata.normalize("NFD", "バス.jpg"), {"all.json": coco("バス.jpg")}),
    ],
)
def test_layouts_without_splits(tmp_path, image, files):
    dataset = read(tmp_path, image, files=files)
    assert_problems(dataset)
    assert objects(dataset) == [("car", BOX)] and dataset.records[0].size == (40, 30)


@pytest.mark.parametrize(
    "train, val, files",
    [
        ("train/a.jpg", "valid/a.jpg", {"train/a.xml": CAR, "valid/a.xml": CAR}),
        ("Train_images/a.jpg", "Val_images/a.jpg", {"Train_labels/a.xml": CAR, "Val_labels/a.xml": CAR}),
        ("images/train/a.jpg", "images/val/b.jpg", {"annotations/a.xml": CAR, "annotations/b.xml": CAR}),
        ("images/train/a.jpg", "images/val/a.jpg", {"labels/train/a.txt": ROW, "labels/val/a.txt": ROW, **NAMES}),
        (
            "train/images/a.jpg",
            "valid/images/a.jpg",
            {
                "data.yaml": "path: C:\\Users\\me\ntrain: ../train/images\nval: ../valid/images\n"
                "test: ../test/images\nnames: [car]",
                **YOLO_BY_SPLIT,
            },
        ),
        (
            "images/day/a.jpg",
            "images/night/a.jpg",
            {
                "data.yaml": "train: [/home/me/images/day]\nval: images\\night\nnames: [car]",
                "labels/day/a.txt": ROW,
                "labels/night/a.txt": ROW,
            },
        ),
        (
            "images/a.jpg",
            "images/b.jpg",
            {
                "data.yaml": "train: one.txt\nval: two.txt\nnames: [car]",
                "one.txt": "./images/a.jpg",
                "two.txt": "./images/b.jpg",
                "labels/a.txt": ROW,
                "labels/b.txt": ROW,
            },
        ),
        (
            "obj/a.jpg",
            "obj/b.jpg",
            {"obj/a.txt": ROW, "obj/b.txt": ROW, "train.txt": "data/obj/a.jpg", "valid.txt": "D:\\obj\\B.JPG", **NAMES},
        ),
        (
            "a.v2.jpg",
            "b 1.jpg",
            {"a.v2.xml": CAR, "b 1.xml": CAR, "train.txt": "\ufeffa.v2 \r\n\r\n", "trainval.txt": "a.v2\nb 1"},
        ),
        ("a.jpg", "b.jpg", {"a.xml": CAR, "b.xml": CAR, "val.txt": "b"}),
        ("a.jpg", "b.jpg", {"a.xml": CAR, "b.xml": CAR, "val.txt": '"C:\\my photos\\b.jpg"'}),
        ("val.jpg", "b.jpg", {"val.xml": CAR, "b.xml": CAR, "lists/train.txt": "val", "lists/val.txt": "b"}),
        ("1/2/a.jpg", "2/1/a.jpg", {"1/2/a.xml": CAR, "2/1/a.xml": CAR, "train.txt": "1/2/a", "val.txt": "2/1/a"}),
        (
            "Day/a.jpg",
            unicodedata.normalize("NFD", "soirée/a.jpg"),
            {
                "data.yaml": "train: DAY\nval: Soirée\nnames: [car]",
                "Day/a.txt": ROW,
                unicodedata.normalize("NFD", "soirée/a.txt"): ROW,
            },
        ),
        (
            "images/train/a.jpg",
            "images/val/a.jpg",
            {
                "data.yaml": "train: ../train/images\nval: ../valid/images\ntest: ../test/images\nnames: [car]",
                "labels/train/a.txt": ROW,
                "labels/val/a.txt": ROW,
            },
        ),
        (
            "train2017/a.jpg",
            "val2017/a.jpg",
            {
                "annotations/instances_train2017.json": coco("a.jpg"),
                "annotations/instances_val2017.json": coco("a.jpg"),
                "annotations/captions_val2017.json": coco("a.jpg", categories=None),
            },
        ),
        ("train/a.jpg", "valid/a.jpg", {"train/_a.coco.json": coco("a.jpg"), "valid/_a.coco.json": coco("a.jpg")}),
        ("images/x/a.jpg", "images/y/a.jpg", {"train.json": coco("x/a.jpg"), "val.json": coco("y/a.jpg")}),
    ],
)
@pytest.mark.parametrize("from_inside", [False, True])
def test_layouts_with_splits(tmp_path, monkeypatch, from_inside, train, val, files):
    monkeypatch.chdir(make(tmp_path, train, val, files=files))
    dataset = read_dataset("." if from_inside else tmp_path)
    assert_problems(dataset)
    assert splits(dataset) == {train: "train", val: "val"} and objects(dataset) == [("car", BOX)] * 2


def test_vott_export(tmp_path):
    stray = "<filename>{0}</filename><path>cars-PascalVOC-export/Annotations/{0}</path>"
    files = {
        "Annotations/my%20car.xml": voc(voc_object(), extra=stray.format("my%20car.jpg")),
        "Annotations/b.xml": voc(voc_object("bus")),
        "Annotations/c.xml": CAR,
        "ImageSets/Main/car_train.txt": "my%20car.jpg 1\nb.jpg -1",
        "ImageSets/Main/bus_train.txt": "my%20car.jpg -1\nb.jpg 1",
        "ImageSets/Main/car_val.txt": "c.jpg 1",
    }
    dataset = read(tmp_path, "JPEGImages/my%20car.jpg", "JPEGImages/b.jpg", "JPEGImages/c.jpg", files=files)
    assert_problems(dataset)
    assert [record.image.name for record in dataset.split("train")] == ["b.jpg", "my%20car.jpg"]
    assert [record.image.name for record in dataset.split("valid")] == ["c.jpg"]


def test_the_voc_kit_with_trainval_test_and_masks(tmp_path):
    lists = {"Main/trainval.txt": "a", "Main/test.txt": "b", "Main/car_test.txt": "b  1", "Layout/val.txt": "a 1"}
    files = {f"ImageSets/{name}": text for name, text in lists.items()}
    files |= {"Annotations/a.xml": CAR, "Annotations/b.xml": CAR}
    dataset = read(tmp_path, "JPEGImages/a.jpg", "JPEGImages/b.jpg", "SegmentationClass/a.png", files=files)
    assert splits(dataset) == {"JPEGImages/a.jpg": "train", "JPEGImages/b.jpg": "test"}
    assert dataset.split("all") == dataset.records
    assert_problems(dataset, ("a.png", "no labels"))


def test_a_path_straight_to_a_coco_file(tmp_path):
    make(tmp_path, "val/a.jpg", files={"annotations/val.json": coco("a.jpg"), "annotations/train.json": "{"})
    dataset = read_dataset(tmp_path / "annotations/val.json")
    assert_problems(dataset)
    assert splits(dataset) == {"val/a.jpg": "val"}
    with pytest.raises(InputError, match="'train'.*splits: val$"):
        dataset.split("train")


@pytest.mark.parametrize(
    "yaml, path",
    [
        ("cars/data.yaml", "../other"),
        ("cars/config/data.yaml", "/gone"),
        ("cars.yaml", "cars"),
        ("config/cars.yaml", "../cars"),
    ],
)
def test_a_path_straight_to_data_yaml(tmp_path, yaml, path):
    make(tmp_path / "other", "train/b.jpg", files={"train/b.txt": ROW})
    make(tmp_path / "cars", "train/images/a.jpg", "valid/images/a.jpg", files=YOLO_BY_SPLIT)
    make(tmp_path, files={yaml: f"path: {path}\ntrain: ../valid/images\nval: train/images\nnames: [car]"})
    dataset = read_dataset(tmp_path / yaml)
    assert_problems(dataset)
    assert splits(dataset) == {"valid/images/a.jpg": "train", "train/images/a.jpg": "val"}


@pytest.mark.parametrize("suffix, empty, full", [("xml", voc(), CAR), ("txt", "", ROW), ("txt", " \r\n", ROW)])
def test_background_a_photo_without_labels_and_labels_without_a_photo(tmp_path, suffix, empty, full):
    files = {f"a.{suffix}": empty, f"c.{suffix}": full, f"d.{suffix}": full, **NAMES}
    dataset = read(tmp_path, "a.jpg", "b.jpg", "d.jpg", files=files)
    assert list(splits(dataset)) == ["a.jpg", "d.jpg"] and not dataset.records[0].boxes
    assert_problems(dataset, (f"c.{suffix}", "no photo"), ("b.jpg", "no labels"))


def test_a_folder_of_unlabelled_photos_is_one_problem(tmp_path):
    dataset = read(tmp_path, "a.jpg", *[f"new/{i}.jpg" for i in range(12)], files={"a.xml": CAR})
    assert_problems(dataset, ("new", "12 photos"))


def test_a_label_whose_photo_is_gone_takes_no_other_photo(tmp_path):
    stale = voc(voc_object("bus"), extra="<filename>b.jpg</filename>")
    files = {"train/a.xml": CAR, "train/b.xml": CAR, "train/0.xml": stale, "train/old/b.xml": voc()}
    dataset = read(tmp_path, "val/a.jpg", "train/b.jpg", files=files)
    assert objects(dataset) == [("car", BOX)] and dataset.classes == ["car"]
    assert_problems(dataset, ("a.xml", "no photo"), ("b.xml", "already"), ("0.xml", "already"), ("a.jpg", "no labels"))


def test_a_label_whose_photo_is_gone_does_not_label_another_folder_s(tmp_path):
    files = {"x/1.txt": ROW, "x/2.txt": ROW, "y/2.txt": ROW, **NAMES}
    dataset = read(tmp_path, "x/2.jpg", "y/1.jpg", "y/2.jpg", files=files)
    assert list(splits(dataset)) == ["x/2.jpg", "y/2.jpg"]
    assert_problems(dataset, ("1.txt", "no photo"), ("1.jpg", "no labels"))


def test_a_label_without_a_photo_is_not_taken_for_a_list(tmp_path):
    dataset = read(tmp_path, "a.jpg", files={"a.txt": ROW, "test_1.txt": ROW, **NAMES})
    assert_problems(dataset, ("test_1.txt", "no photo named 'test_1'"))


def test_a_split_that_data_yaml_names_in_vain_is_reported(tmp_path):
    files = {"a.txt": ROW, "data.yaml": f"train: .\nval: {'x' * 300}/held.txt\ntest: gone\nnames: [car]"}
    assert_problems(read(tmp_path, "a.jpg", files=files), ("data.yaml", "`val`", "held.txt", "not here"))


def test_a_stale_filename_that_is_now_another_photo_s(tmp_path):
    files = {"a.xml": voc(voc_object("bus"), extra="<filename>b.jpg</filename>"), "b.xml": CAR}
    dataset = read(tmp_path, "a.jpg", "b.jpg", files=files)
    assert_problems(dataset)
    assert objects(dataset) == [("bus", BOX), ("car", BOX)]


def test_two_photos_of_one_name_need_a_file_name(tmp_path):
    dataset = read(tmp_path, "a.jpg", "a.png", files={"a.xml": CAR})
    assert not dataset.records and "could be" in str(dataset.problems[0])
    dataset = read(tmp_path, files={"a.xml": voc(extra="<filename>a.png</filename>")})
    assert list(splits(dataset)) == ["a.png"]


def test_a_jpeg_is_labelled_before_the_raw_photo_beside_it(tmp_path):
    photo(tmp_path / "a.dng", format="TIFF")
    assert list(splits(read(tmp_path, "a.jpg", files={"a.xml": CAR}))) == ["a.jpg"]


def test_the_format_that_labels_most_photos_is_read(tmp_path):
    dataset = read(tmp_path, "a.jpg", "b.jpg", "c.jpg", files={"a.txt": ROW, "b.txt": ROW, "c.xml": CAR, **NAMES})
    assert_problems(dataset, ("c.jpg", "no labels in YOLO"))


@pytest.mark.parametrize("name, cause", [("gone", "no such"), (".", "1 photos and no labels"), ("a.jpg", "expected")])
def test_what_is_no_dataset_is_refused(tmp_path, name, cause):
    make(tmp_path, "a.jpg", files={"README.txt": "Cars", "a.json": '{"camera": []}'})
    with pytest.raises(InputError, match=cause):
        read_dataset(tmp_path / name)


def read_numbered(root, numbers, **files):
    return read(root, *[f"{i}.png" for i in numbers], files={f"{i}.xml": CAR for i in numbers} | files)


def test_the_seeded_split_holds_out_a_fifth_and_stays_when_photos_are_added(tmp_path):
    before = splits(read_numbered(tmp_path / "one", range(50)))
    after = splits(read_numbered(tmp_path / "two" / "train", range(200)))
    assert before.items() <= after.items()
    assert 28 <= list(after.values()).count("val") <= 52
    assert splits(read_dataset(tmp_path / "two")) == {f"train/{name}": split for name, split in after.items()}


def test_two_photos_always_fill_both_splits(tmp_path):
    for first in range(40):
        assert read_numbered(tmp_path / f"{first}", [first, first + 1]).splits == ["train", "val"]


def test_faults_in_split_lists(tmp_path):
    dataset = read_numbered(tmp_path, range(4), **{"train.txt": "0\n1\n9", "val.txt": "1\n2"})
    assert splits(dataset) == {"0.png": "train", "1.png": "val", "2.png": "val"}
    assert_problems(dataset, ("train.txt", "line 3", "'9'"), ("1.png", "in train and in val"), ("3.png", "none of"))


def test_one_folder_for_training_and_validation_is_split(tmp_path):
    files = {"labels/a.txt": ROW, "labels/b.txt": ROW, "data.yaml": "train: images\nval: images\nnames: [car]"}
    dataset = read(tmp_path, "images/a.jpg", "images/b.jpg", files=files)
    assert dataset.splits == ["train", "val"]
    assert_problems(dataset, ("same photos",))


def test_the_same_picture_in_train_and_validation(tmp_path):
    photo(tmp_path / "train/a.png", seed=1)
    photo(tmp_path / "val/b.bmp", seed=1)
    dataset = read(tmp_path, "train/c.jpg", files={"train/a.xml": CAR, "val/b.xml": CAR, "train/c.xml": CAR})
    assert splits(dataset) == {"train/c.jpg": "train", "val/b.bmp": "val"}
    assert_problems(dataset, ("a.png", "same picture", "b.bmp"))


def test_reading_writes_nothing(tmp_path):
    def contents():
        return {path: path.stat().st_mtime_ns for path in [tmp_path, *tmp_path.rglob("*")]}

    photo(tmp_path / "a.jpg", orientation=6)
    make(tmp_path, files={"a.xml": CAR})
    before = contents()
    read_dataset(tmp_path)
    assert contents() == before
