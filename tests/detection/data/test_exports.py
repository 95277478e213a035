"""Datasets as labelling tools really export them."""

import hashlib
import json
from collections import Counter

import pytest

from detection import cli
from detection.data import read_dataset
from detection.errors import InputError
from tests.detection.data.samples import (
    BOX,
    CAR,
    ROW,
    annotation,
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

NAMES = {"classes.txt": "car\nbus"}


def read_cars(root, stems, **files):
    return read(root, *[f"{stem}.png" for stem in stems], files={f"{stem}.txt": ROW for stem in stems} | NAMES | files)


@pytest.mark.parametrize(
    "rotation, box",
    [(0.0, BOX), (90, [10, 4, 22, 20]), (180, BOX), (330.0, [6.072, 2.804, 25.928, 21.196]), ("left", BOX)],
)
def test_a_box_that_cvat_turned_gives_its_bounds(tmp_path, rotation, box):
    pairs = [("depth", 45), ("rotation", rotation)]
    attributes = "".join(f"<attribute><name>{name}</name><value>{value}</value></attribute>" for name, value in pairs)
    for name, content in {
        "a.xml": voc(voc_object(extra=f"<attributes>{attributes}</attributes>")),
        "all.json": coco("a.jpg", annotations=[annotation(attributes=dict(pairs))]),
    }.items():
        assert objects(read(tmp_path / name, "a.jpg", files={name: content})) == [("car", box)]


@pytest.mark.parametrize(
    "labelled, total, words", [(2, 10, "8 of 10 photos have no boxes"), (0, 2, "no boxes"), (1, 3, ""), (7, 12, "")]
)
def test_unfinished_labelling_is_a_problem_but_some_background_is_not(tmp_path, capsys, labelled, total, words):
    names = [f"{i}.jpg" for i in range(total)]
    make(
        tmp_path, *names, files={"a.json": coco(*names, annotations=[annotation(image_id=i) for i in range(labelled)])}
    )
    assert cli.main(["check", str(tmp_path), "--json"]) == bool(words)
    result = json.loads(capsys.readouterr().out)
    assert result["images"] == total and [words in each["message"] for each in result["problems"]] == [True] * bool(
        words
    )


def test_a_split_that_was_never_labelled_is_a_problem(tmp_path):
    stems = [f"train/{i}" for i in range(6)] + [f"val/{i}" for i in range(4)]
    assert_problems(read_cars(tmp_path, stems, **{f"val/{i}.txt": "" for i in range(4)}), ("4 of 4 photos in val",))


@pytest.mark.parametrize(
    "name, content",
    [
        ("a.txt", f"{ROW}\n1{ROW[1:]}\n0 .40 0.4 0.4 0.400 0.9"),
        ("a.xml", voc(voc_object(), voc_object("bus"), voc_object("car "))),
        (
            "a.json",
            coco(
                "a.jpg",
                categories=[{"id": 1, "name": "car"}, {"id": 2, "name": "bus"}],
                annotations=[annotation(), annotation(id=2, category_id=2), annotation(id=3)],
            ),
        ),
    ],
)
def test_a_repeated_box_counts_once(tmp_path, name, content):
    dataset = read(tmp_path, "a.jpg", files={name: content} | NAMES)
    assert objects(dataset) == [("car", BOX), ("bus", BOX)]
    assert_problems(dataset, (name, " 3", "repeats", " 1"))


def copies(originals, count):
    return [
        f"{name}_jpg.rf.{hashlib.md5(f'{name}{i}'.encode()).hexdigest()}" for name in originals for i in range(count)
    ]


@pytest.mark.parametrize("originals", [2, 12])
def test_roboflow_s_copies_of_a_photo_stay_on_one_side(tmp_path, originals):
    dataset = read_cars(tmp_path, copies(range(originals), 3))
    assert len({(name.split("_")[0], split) for name, split in splits(dataset).items()}) == originals
    assert dataset.splits == ["train", "val"]


def test_copies_that_the_given_splits_part_are_reported(tmp_path):
    first, second = copies("a", 2)
    dataset = read_cars(tmp_path, [f"train/{first}", f"valid/{second}"])
    assert dataset.splits == ["train", "val"]
    assert_problems(dataset, (first, "copy", second))


def test_photos_of_one_name_are_split_like_any_others(tmp_path):
    before = splits(read_cars(tmp_path / "one", [f"clip{i}/frame" for i in range(10, 60)]))
    assert 4 <= Counter(before.values())["val"] <= 17
    assert before.items() <= splits(read_cars(tmp_path / "two", [f"clip{i}/frame" for i in range(70)])).items()


def test_photos_of_unique_names_keep_the_split_that_stored_runs_were_trained_on(tmp_path):
    stems = [*(f"day/{i}" for i in range(12)), *copies("abcdefgh", 1)]
    held_out = [name[:6] for name, split in splits(read_cars(tmp_path, stems)).items() if split == "val"]
    assert held_out == ["day/7.", "e_jpg.", "g_jpg."]


def test_part_of_train_validates_and_test_stays_untouched(tmp_path):
    train = [f"train/{i}" for i in range(12)]
    alone = splits(read_cars(tmp_path / "alone", train))
    dataset = read_cars(tmp_path / "both", [*train, "test/a", "test/b"])
    assert splits(dataset) == alone | {"test/a.png": "test", "test/b.png": "test"}
    assert {record.image.parent.name for record in dataset.split("val")} == {"train"}


def test_a_test_photo_does_not_validate_by_way_of_a_copy_in_train(tmp_path):
    held_out = read_cars(tmp_path, [*(f"train/{i}" for i in range(12)), "test/a"]).split("val")[0].image
    for path in held_out, tmp_path / "test/a.png":
        photo(path, seed=1)
    dataset = read_dataset(tmp_path)
    assert held_out not in [record.image for record in dataset.records]
    assert_problems(dataset, (held_out.name, "same picture", "in test"))


def test_test_photos_are_scored_as_val_only_if_there_is_nothing_to_train(tmp_path):
    assert len(read_cars(tmp_path, ["test/a"]).split("val")) == 1
    with pytest.raises(InputError, match="'val'; splits: train, test"):
        read_cars(tmp_path, ["train/b"]).split("val")


PREFIXED = ["0a1b2c3d-a", "deadbeef__my%20b", "11111111-c", "22222222-c", "33333333-d", "44444444-e", "e"]
PREFIXED += ["55555555-my_f"]


@pytest.mark.parametrize("suffix, content", [("txt", ROW), ("xml", CAR), ("json", "")])
def test_label_studio_s_prefixes(tmp_path, suffix, content):
    files = {f"labels/{stem}.{suffix}": content for stem in PREFIXED}
    files = files if content else {"result.json": coco(*[f"upload/1/{stem}.jpg" for stem in PREFIXED])}
    photos = [f"images/{stem}.jpg" for stem in ("a", "my b", "c", "33333333-d", "d", "e", "my f")]
    dataset = read(tmp_path, *photos, files=files | NAMES)
    assert [record.image.stem for record in dataset.records] == ["33333333-d", "a", "e", "my b", "my f"]
    assert_problems(dataset, ("e.jpg", "already"), ("d.jpg", "no labels"), ("c.jpg", "11111111-c", "22222222-c"))


@pytest.mark.parametrize("name", ["labels.txt", "labels/Labels.txt", "predefined_classes.txt"])
def test_class_names_in_a_list_of_another_name(tmp_path, name):
    dataset = read(tmp_path, "a.jpg", files={"a.txt": ROW, name: "van\r\nbus"})
    assert_problems(dataset)
    assert dataset.classes == ["van", "bus"]
    assert read(tmp_path, files=NAMES).classes == ["car", "bus"]


def test_the_label_of_a_photo_named_labels_is_no_list_of_names(tmp_path):
    assert objects(read(tmp_path, "labels.jpg", files={"labels.txt": ROW})) == [("0", BOX)]


def test_data_yaml_may_list_the_photos_themselves(tmp_path):
    settings = "train: [x/a.png, 'C:\\me\\x\\b.png']\nval: x/c.png\ntest: [y, x/e.png]\nnames: [car, bus]"
    dataset = read_cars(tmp_path, ["x/a", "x/b", "x/c", "y/d", "x/e"], **{"data.yaml": settings})
    assert_problems(dataset)
    assert list(splits(dataset).values()) == ["train", "train", "val", "test", "test"]


@pytest.mark.parametrize("name, content, remedy", [("a.txt", ROW, "empty .txt"), ("a.xml", CAR, "no <object>")])
def test_a_photo_without_labels_is_told_how_to_become_background(tmp_path, name, content, remedy):
    dataset = read(tmp_path, "a.jpg", "b.jpg", files={name: content} | NAMES)
    assert_problems(dataset, ("b.jpg", "left out", remedy, "background"))
