"""Datasets as other people published them."""

import numpy as np
import pytest

from detection.data import read_dataset
from tests.detection.data.samples import assert_problems, objects


@pytest.mark.parametrize(
    "name, photos, boxes, classes, problems",
    [
        ("toy-cars", {"train": 62, "val": 28}, 363, 6, []),
        ("phone-photos", {"train": 1, "val": 1}, 12, 6, []),
        ("bccd", {"train": 205, "val": 87, "test": 72}, 4886, 3, [("00338.xml", "no area"), ("00343.xml", "no area")]),
        ("vehicles-sample", {"train": 16, "val": 6, "test": 4}, 57, 5, []),
        ("chess-sample", {"train": 3, "val": 2}, 58, 13, []),
    ],
)
def test_counts(real_data, name, photos, boxes, classes, problems):
    dataset = read_dataset(real_data / name)
    assert {split: len(dataset.split(split)) for split in dataset.splits} == photos
    assert (len(objects(dataset)), len(dataset.classes)) == (boxes, classes)
    assert_problems(dataset, *problems)


def test_phone_photos_have_the_boxes_of_their_small_upright_copies(real_data):
    small = {record.image.stem: record for record in read_dataset(real_data / "toy-cars").records}
    for record in read_dataset(real_data / "phone-photos").records:
        copy = small[record.image.stem]
        np.testing.assert_allclose(record.boxes.xyxy * 640 / 4032, copy.boxes.xyxy, atol=0.02)
        np.testing.assert_equal(record.boxes.labels, copy.boxes.labels)
