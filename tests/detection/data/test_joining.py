"""Several folders as one dataset, and a model's labels as one of them."""

import numpy as np
import pytest
from PIL import Image

from detection.boxes import Boxes
from detection.data import Dataset, Record, read_dataset, write_dataset, write_predictions
from detection.errors import InputError
from detection.registry import WRITTEN_FORMATS
from tests.detection.data.samples import BOX, CAR, ROW, assert_problems, coco, make, objects, photo, voc, voc_object


def cars(root, stems):
    return make(root, *[f"{stem}.jpg" for stem in stems], files={f"{stem}.xml": CAR for stem in stems})


def sides(dataset):
    return {record.image: record.split for record in dataset.records}


def test_formats_are_joined_by_class_name(tmp_path):
    one = make(tmp_path / "one", "a.jpg", files={"a.xml": voc(voc_object("van"))})
    two = make(tmp_path / "two", "a.jpg", files={"a.txt": f"{ROW}\n1{ROW[1:]}", "classes.txt": "car\nVan"})
    three = make(tmp_path / "three", "c.jpg", files={"c.json": coco("c.jpg")})
    dataset = read_dataset([one, str(two), three])
    assert dataset.classes == ["van", "car"] and dataset.roots == dataset.sources == [one, two, three]
    assert objects(dataset) == [(name, BOX) for name in ("van", "car", "van", "car")]
    assert_problems(dataset, ("two", "'Van' is read as 'van'"))
    assert objects(read_dataset([one, two], single_class="thing")) == [("thing", BOX)] * 2
    with pytest.raises(InputError, match="inside the dataset .*two"):
        write_dataset(dataset, "voc", two / "new")


@pytest.mark.parametrize("added", [[f"{i}" for i in range(9)], ["train/x", "val/y"], ["test/z"]])
def test_adding_a_folder_moves_no_earlier_photo(tmp_path, added):
    before = sides(read_dataset(one := cars(tmp_path / "one", range(12))))
    after = sides(read_dataset([one, cars(tmp_path / "two", added)]))
    assert before.items() < after.items() and len(after) == 12 + len(added)


def test_a_later_folder_that_is_named_for_validation_is_not_trained_on(tmp_path):
    dataset = read_dataset([cars(tmp_path / "train", "abc"), cars(tmp_path / "valid", "defgh")])
    assert {record.split for record in dataset.records[3:]} == {"val"}


def test_a_photo_in_two_folders_has_its_first_side_and_its_last_labels(tmp_path):
    one = cars(tmp_path / "one", ["train/a", "val/b"])
    files = {"train/x.xml": voc(voc_object("bus")), "train/x.jpg": (one / "val/b.jpg").read_bytes()}
    two = make(tmp_path / "two", files=files | {"val/a.xml": CAR, "val/a.jpg": (one / "train/a.jpg").read_bytes()})
    dataset = read_dataset([one, two])
    assert objects(dataset) == [("car", BOX), ("bus", BOX)] and [*sides(dataset).values()] == ["train", "val"]
    assert_problems(dataset, ("b.jpg: is the same picture as", "x.jpg, whose labels differ and are used"))


def test_frames_of_one_name_from_a_fixed_camera_are_two_photos(tmp_path):
    for x in (100, 300):
        frame = Image.new("RGB", (640, 480), "grey")
        frame.paste("white", (x, 100, x + 6, 106))
        frame.save(make(tmp_path / f"{x}", files={"1.xml": voc(voc_object(), size=frame.size)}) / "1.jpg")
    assert len(read_dataset([tmp_path / "100", tmp_path / "300"]).records) == 2


@pytest.mark.parametrize("format", WRITTEN_FORMATS)
def test_predictions_are_read_back_and_give_way_to_other_labels(tmp_path, format):
    own = make(tmp_path / "own", files={"a.xml": CAR})
    sideways, new = photo(own / "a.jpg", (30, 40), orientation=6), photo(tmp_path / "b.png")  # so `a` is saved anew
    found = Boxes([[1.25, 2.5, 30.75, 20], [0, 0, 40, 30]], [1, 0], [0.9, 0.4])
    records = [Record(sideways, (40, 30), found), Record(new, (40, 30), Boxes())]
    line = write_predictions(Dataset(["bus", "car", "van"], records), format, out := tmp_path / "out", "best.h5")
    assert str(out) in line and "\n" not in line and "best.h5" in (out / "MODEL-LABELLED.md").read_text()

    assert_problems(dataset := read_dataset(out))
    assert dataset.model_labelled and dataset.classes == ["bus", "car", "van"] and len(dataset.records) == 2
    np.testing.assert_allclose(dataset.records[0].boxes.xyxy, found.xyxy, atol=1e-3)
    for folders in ([own, out], [out, own]):
        assert objects(joined := read_dataset(folders)) == [("car", BOX)] and len(joined.records) == 2

    write_dataset(dataset, "voc", tmp_path / "copy")
    assert read_dataset(tmp_path / "copy").model_labelled
    (out / "MODEL-LABELLED.md").unlink()
    names = [name for name, _ in objects(read_dataset([own, out]))]
    assert names == (["car"] if format == "label-studio" else ["car", "bus"])  # there they are still predictions
