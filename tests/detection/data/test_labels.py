"""What is inside label files: each oddity gives the right boxes, or a problem that names its cause."""

import numpy as np
import pytest
from PIL import Image

from detection.data import read_image
from tests.detection.data.samples import (
    BOX,
    CAR,
    ROW,
    annotation,
    assert_problems,
    coco,
    exif,
    objects,
    photo,
    read,
    voc,
    voc_object,
)


def read_voc(root, *items, **options):
    return read(root, "a.jpg", files={"a.xml": voc(*items, **options)})


def apart(*names):
    return [voc_object(name, [left, 6, 24, 18]) for left, name in enumerate(names)]


def read_yolo(root, rows, names="car\nbus"):
    return read(root, "a.jpg", files={"a.txt": rows, "classes.txt": names})


def read_coco(root, **sections):
    return read(root, "a.jpg", files={"all.json": coco("a.jpg", **sections)})


def test_voc_is_read_by_tag_from_direct_children_and_as_written(tmp_path):
    part = "<part><name>wheel</name><bndbox><xmin>1</xmin><ymin>1</ymin><xmax>2</xmax><ymax>2</ymax></bndbox></part>"
    shuffled = "<bndbox><ymax> 18.5 </ymax><xmax>2.4e1</xmax><xmin>\n0\n</xmin><ymin>1</ymin></bndbox>"
    dataset = read_voc(
        tmp_path,
        f"<Object>{part}{shuffled}<name> car </name></Object>",
        voc_object(extra="<difficult>Unspecified</difficult>"),
        voc_object(extra="<difficult> 1 </difficult>"),
        extra="<owner><name>Ann</name></owner>",
    )
    assert_problems(dataset)
    assert objects(dataset) == [("car", [0, 1, 24, 18.5]), ("car", BOX), ("car", BOX)]
    assert dataset.records[0].boxes.difficult.tolist() == [False, False, True]


def test_a_box_a_little_outside_is_clipped(tmp_path):
    for dataset in (
        read_voc(tmp_path / "voc", voc_object(box=[20, -1, 41, 15])),
        read_yolo(tmp_path / "yolo", "0 0.751 0.249 0.502 0.502"),
    ):
        assert_problems(dataset)
        assert objects(dataset) == [("car", [20, 0, 40, 15])]


@pytest.mark.parametrize(
    "item, cause",
    [
        (voc_object(box=[5, 5, 5, 9]), "no area"),
        (voc_object(box=[9, 5, 5, 9]), "inverted"),
        (voc_object(box=[5, 5, 90, 9]), "far outside"),
        (voc_object(box=[40, 5, 41, 9]), "outside"),
        (voc_object(box=[5, 5, "NaN", 9]), "<xmax> is 'NaN'"),
        (voc_object(box=[5, 5, "9,5", 9]), "<xmax> is '9,5'"),
        (voc_object(box=[5, 5, 9]), "<ymax> is missing"),
        (voc_object(box=[0.1, 0.1, 0.5, 0.5]), "fractions"),
        (voc_object(box=[0.5, 0.5, 1, 1]), "fractions"),
        (voc_object(box=[5, 5, 5.000001, 9]), "no area"),
        (voc_object(box=[39.999999, 5, 41, 9]), "outside"),
        (voc_object(name=" "), "no class name"),
        (voc_object(extra="<bndbox/>"), "more than one <bndbox>"),
    ],
)
def test_a_bad_voc_box_is_reported_and_left_out(tmp_path, item, cause):
    dataset = read_voc(tmp_path, voc_object(), item)
    assert objects(dataset) == [("car", BOX)]
    assert_problems(dataset, ("a.xml", "object 2", cause))


@pytest.mark.parametrize(
    "row, cause",
    [
        ("0 16 12 16 12", "pixels"),
        ("0 0.5 0.5 -0.2 0.2", "inverted"),
        ("0 0.5 0.5 0 0.2", "no area"),
        ("0 1.4 0.5 0.2 0.2", "far outside"),
        ("0 nan 0.5 0.2 0.2", "'nan'"),
        ("0 0,5 0,5 0,2 0,2", "'0,5'"),
        ("2 0.5 0.5 0.2 0.2", "class id 2"),
        ("-1 0.5 0.5 0.2 0.2", "class id -1"),
        ("0.5 0.5 0.5 0.2 0.2", "class id 0.5"),
        ("car 0.5 0.5 0.2 0.2", "'car'"),
        ("0 0.5 0.5 0.2", "4 values"),
        ("0 0.5 0.5 0.2 0.2 22.5", "neither a confidence nor a track id"),
        ("0 0.1 0.1 0.9 0.1 0.9 0.9 0.5", "8 values"),
    ],
)
def test_a_bad_yolo_row_is_reported_by_line(tmp_path, row, cause):
    dataset = read_yolo(tmp_path, f"{ROW}\n\n{row}")
    assert objects(dataset) == [("car", BOX)]
    assert_problems(dataset, ("a.txt", "line 3", cause))


@pytest.mark.parametrize(
    "changes, cause",
    [
        ({"bbox": [5, 5, -2, 2]}, "inverted"),
        ({"bbox": [5, 5, float("nan"), 2]}, "nan"),
        ({"bbox": [5, 5, [], 2]}, "not a number"),
        ({"bbox": []}, "bbox"),
        ({"category_id": 3}, "no category has the id 3"),
        ({"image_id": 3}, "no image has the id 3"),
    ],
)
def test_a_bad_coco_annotation_is_reported_by_id(tmp_path, changes, cause):
    dataset = read_coco(tmp_path, annotations=[annotation(), annotation(id=77, **changes)])
    assert objects(dataset) == [("car", BOX)]
    assert_problems(dataset, ("all.json", "id 77", cause))


LAUGHS = '<!DOCTYPE a [<!ENTITY a "ha"><!ENTITY b "&a;&a;&a;">]>' + voc(voc_object("&b;"))


@pytest.mark.parametrize(
    "name, content, cause",
    [
        ("a.xml", CAR[:-20], "line 3"),
        ("a.xml", "", "no element"),
        ("a.xml", voc(voc_object("救急車")).encode("shift_jis"), "line 3"),
        ("a.xml", '<?xml version="1.0" encoding="nonsense"?>' + CAR, "encoding"),
        ("a.xml", LAUGHS, "entities"),
        ("a.xml", voc(voc_object(box=[1, 1, 1, 1])), "no area"),
        ("a.txt", ROW.encode("utf-16"), "not UTF-8"),
        ("a.txt", "0 16 12 16 12", "pixels"),
        ("a.txt", lambda: f"{ROW}\n" * 20_001, "limit is 20,000"),
        ("a.txt", lambda: " " * 16_000_001, "limit of 16 MB"),
    ],
)
def test_a_photo_whose_labels_are_broken_is_not_background(tmp_path, name, content, cause):
    dataset = read(tmp_path, "a.jpg", files={name: content() if callable(content) else content, "classes.txt": "car"})
    assert dataset.records == []
    assert_problems(dataset, (name, cause))


@pytest.mark.parametrize(
    "name, content, cause",
    [
        ("all.json", coco("a.jpg")[:-9], "not valid JSON"),
        ("all.json", coco("a.jpg", categories=None), "categories"),
        ("all.json", coco("a.jpg", images=[{"id": 0}]), "file_name"),
        ("all.json", coco("a.jpg", annotations=[3]), "item 1"),
        ("all.json", coco(images=[{"id": 0, "file_name": "a.jpg"}] * 2), "have the id 0"),
        ("classes.txt", "救急車".encode("shift_jis"), "not UTF-8"),
        ("data.yaml", "names: [car", "line 1"),
        ("data.yaml", "names: {car: 0}", "mapping from ids"),
        ("data.yaml", "names: car", "must be a list"),
        ("data.yaml", r'names: ["\U99999999"]', "cannot be read"),
        ("data.yaml", "names: !!python/object/apply:len [[1]]", "must be a list"),
    ],
)
def test_a_broken_file_for_the_whole_set_is_reported(tmp_path, name, content, cause):
    dataset = read(tmp_path, "a.jpg", files={name: content} | ({} if name == "all.json" else {"a.txt": ROW}))
    assert dataset.records == []
    assert_problems(dataset, (name, cause), ("a.jpg", "no labels"))


@pytest.mark.parametrize("mark", ["", "\ufeff"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r", " \n\n"])
@pytest.mark.parametrize(
    "files",
    [
        {"a.xml": voc(voc_object("救急車"))},
        {"a.txt": "\n1.0\t.4  0.4 4e-1 0.4\n", "classes.txt": "bus\n救急車\n"},
        {"a.txt": "7 0.4 0.4 0.4 0.4", "data.yaml": "names:\n  7: 救急車\n  0: bus\n"},
        {"all.json": coco("a.jpg").replace("car", "救急車")},
    ],
)
def test_marks_line_ends_and_spaces_change_nothing(tmp_path, files, line_end, mark):
    dataset = read(tmp_path, "a.jpg", files={name: mark + text.replace("\n", line_end) for name, text in files.items()})
    assert_problems(dataset)
    assert objects(dataset) == [("救急車", BOX)]


def test_names_that_differ_by_case_or_spaces_are_one_class(tmp_path):
    dataset = read_voc(tmp_path, *apart("Van", "Car", "car", "car ", "bus"))
    assert dataset.classes == ["bus", "car", "Van"]
    assert dataset.records[0].boxes.labels.tolist() == [2, 1, 1, 1, 0]
    assert_problems(dataset, ("a.xml", "object 2", "'Car'", "'car'"))


def test_single_class(tmp_path):
    files = {"a.xml": voc(*apart("Bus", "bus", "van"))}
    dataset = read(tmp_path, "a.jpg", files=files, single_class="car")
    assert_problems(dataset)
    assert dataset.classes == ["car"] and [name for name, _ in objects(dataset)] == ["car"] * 3


@pytest.mark.parametrize("shape, points", [("[2, 2]", "0.3 0.3 0.5 0.5"), ("[2, 3]", "0.3 0.3 2 0 0 0")])
def test_a_yolo_pose_gives_its_box(tmp_path, shape, points):
    dataset = read(
        tmp_path, "a.jpg", files={"a.txt": f"{ROW} {points}", "data.yaml": f"names: [car]\nkpt_shape: {shape}"}
    )
    assert_problems(dataset)
    assert objects(dataset) == [("car", BOX)]


def test_spellings_that_look_the_same_are_one_class(tmp_path):
    dataset = read_voc(tmp_path, *apart("café car", "cafe\u0301\xa0car", "\ufeffcafé car\n"))
    assert_problems(dataset)
    assert dataset.classes == ["café car"]


def test_a_changed_file_is_read_anew(tmp_path):
    before = read(tmp_path, "a.jpg", files={"a.txt": ROW, "data.yaml": "names: [car]"})
    photo(tmp_path / "a.jpg", seed=1)
    after = read(tmp_path, files={"a.txt": "0 0.5 0.5 0.2 0.2", "data.yaml": "names: [bus]"})
    assert objects(after) == [("bus", [16, 12, 24, 18])] and after.records[0].digest != before.records[0].digest


def test_yaml_names_stay_text(tmp_path):
    dataset = read(tmp_path, "a.jpg", files={"a.txt": ROW, "data.yaml": "names: [no, 007, 1.50, null]"})
    assert dataset.classes == ["no", "007", "1.50", "null"]


def test_yolo_without_names(tmp_path):
    dataset = read(tmp_path, "a.jpg", files={"a.txt": f"1{ROW}\n2{ROW[1:]}"})
    assert dataset.classes == ["2", "10"]
    assert_problems(dataset, ("named by id",))


def test_yolo_ids_take_the_nearest_names_and_unused_lists_are_reported(tmp_path):
    files = {"x/a.txt": ROW, "x/classes.txt": "car\nbus", "y/b.txt": ROW, "y/classes.txt": "bus", "old.names": "van"}
    dataset = read(tmp_path, "x/a.jpg", "y/b.jpg", files=files)
    assert dataset.classes == ["car", "bus"] and objects(dataset) == [("car", BOX), ("bus", BOX)]
    assert_problems(dataset, ("old.names", "differ"))


def test_coco_ids_and_crowds(tmp_path):
    categories = [
        {"id": 90, "name": "van", "supercategory": "vehicles"},
        {"id": 0, "name": "car"},
        {"id": 7, "name": "bus", "supercategory": "bus"},
        {"id": 1, "name": "vehicles"},
    ]
    annotations = [annotation(category_id=90, iscrowd=1), annotation(category_id="0", image_id=0.0)]
    dataset = read_coco(tmp_path, categories=categories, annotations=annotations)
    assert_problems(dataset)
    assert dataset.classes == ["car", "bus", "van"] and objects(dataset) == [("van", BOX), ("car", BOX)]
    assert dataset.records[0].boxes.crowd.tolist() == [True, False]


@pytest.mark.parametrize("size", [(0, 0), ("", ""), ("40.0", " 30 ")])
def test_a_missing_size_is_the_photo_s(tmp_path, size):
    dataset = read_voc(tmp_path, voc_object(), size=size)
    assert_problems(dataset)
    assert dataset.records[0].size == (40, 30)


def test_the_size_of_a_larger_copy(tmp_path):
    dataset = read_voc(tmp_path, voc_object(), size=(80, 60))
    assert dataset.records[0].size == (40, 30) and objects(dataset) == [("car", BOX)]
    assert_problems(dataset, ("a.xml", "80x60", "40x30"))
    dataset = read_voc(tmp_path, voc_object(), voc_object(box=[50, 40, 70, 50]), size=(80, 60))
    assert dataset.records == []
    assert_problems(dataset, ("a.xml", "80x60", "left out"))


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
def test_boxes_on_the_stored_frame_are_turned_with_the_photo(tmp_path, orientation):
    stored = Image.new("RGB", (40, 30))
    stored.paste("white", (3, 6, 38, 11))
    stored.save(tmp_path / "a.png", exif=exif(orientation))
    dataset = read(tmp_path, files={"a.xml": voc(voc_object(box=[3, 6, 38, 11]))})
    assert_problems(dataset)
    assert dataset.records[0].size == (30, 40)
    np.testing.assert_equal(dataset.records[0].boxes.xyxy[0], read_image(tmp_path / "a.png")[0].getbbox())


@pytest.mark.parametrize(
    "files", [{"a.xml": voc(voc_object(box=[6, 8, 18, 24]), size=(30, 40))}, {"a.txt": ROW, "classes.txt": "car"}]
)
def test_boxes_on_the_upright_frame_stay(tmp_path, files):
    photo(tmp_path / "a.jpg", orientation=6)
    dataset = read(tmp_path, files=files)
    assert_problems(dataset)
    assert objects(dataset) == [("car", [6, 8, 18, 24])]


def test_a_cut_off_photo_is_found_by_the_scan(tmp_path):
    path = photo(tmp_path / "b.jpg", size=(600, 600))
    path.write_bytes(path.read_bytes()[:-3000])
    dataset = read(tmp_path, "a.jpg", files={"a.xml": CAR, "b.xml": CAR})
    assert len(dataset.records) == 1
    assert_problems(dataset, ("b.jpg", "truncated"))
