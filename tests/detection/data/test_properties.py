"""What must hold for any boxes, any chain of augmentations and any dataset, tried on seeded random ones."""

from functools import partial

import numpy as np
import pytest
from PIL import Image

from detection.boxes import Boxes, area, intersection, iou, nms
from detection.data import Dataset, Record, augment, read_dataset, write_dataset
from detection.data.loader import Photos
from tests.detection.data.samples import assert_problems, difference, exif, photo, read


def random_boxes(rng, count, size=(100, 100)):
    corners = np.sort(rng.uniform(0, 0.98, (count, 2, 2)), axis=1) + [[0], [0.02]]
    return Boxes(corners * size, rng.integers(0, 3, count), rng.random(count))


@pytest.mark.parametrize("seed", range(20))
def test_moving_boxes_can_be_undone_and_changes_no_overlap(seed):
    rng = np.random.default_rng(seed)
    boxes = random_boxes(rng, seed)
    scale, shift = rng.uniform(0.1, 9, 2) * rng.choice([-1, 1], 2), rng.normal(0, 99, 2)
    moved = boxes.moved(scale, shift)
    np.testing.assert_allclose(moved.moved(1 / scale, -shift / scale).xyxy, boxes.xyxy, atol=1e-9)
    np.testing.assert_allclose(area(moved.xyxy), area(boxes.xyxy) * abs(scale.prod()))
    np.testing.assert_allclose(iou(moved.xyxy, moved.xyxy), iou(boxes.xyxy, boxes.xyxy).T, atol=1e-9)


@pytest.mark.parametrize("seed", range(20))
def test_clipping_leaves_what_a_box_shares_with_the_picture(seed):
    rng = np.random.default_rng(seed)
    boxes, size = random_boxes(rng, 30).moved(shift=(-25, -25)), rng.uniform(1, 70, 2)
    shared = intersection(boxes.xyxy, np.array([[0, 0, *size]]))[:, 0]
    np.testing.assert_allclose(area(boxes.clipped(*size).xyxy), shared)


@pytest.mark.parametrize("seed", range(20))
def test_nms_keeps_no_rivals_and_drops_no_box_without_a_better_one(seed):
    rng = np.random.default_rng(seed)
    boxes, threshold = random_boxes(rng, 80), rng.uniform(0.05, 0.7)
    kept = np.isin(np.arange(80), nms(boxes, threshold))
    rivals = (iou(boxes.xyxy, boxes.xyxy) > threshold) & (boxes.labels[:, None] == boxes.labels)
    beaten = (rivals & (boxes.scores[:, None] < boxes.scores) & kept).any(axis=1)
    assert np.array_equal(kept, ~beaten)


# How a camera stores an upright picture, for each EXIF orientation.
STORED = {
    1: lambda pixels: pixels,
    2: np.fliplr,
    3: lambda pixels: np.rot90(pixels, 2),
    4: np.flipud,
    5: lambda pixels: pixels.swapaxes(0, 1),
    6: np.rot90,
    7: lambda pixels: np.rot90(pixels, 2).swapaxes(0, 1),
    8: lambda pixels: np.rot90(pixels, -1),
}
MOVES = [
    augment.shrink,
    augment.mirror,
    augment.flip,
    partial(augment.zoom_and_shift, side=128),
    partial(augment.random_view, canvas=(128, 96), longest=140, zoom=1.4),
]


def two_objects(root, rng, orientation):
    """A photo with a red and a green object, as training reads it: from its files, and decoded at reduced size."""
    width, height = rng.integers(520, 700, 2)
    pixels, rows = np.zeros((height, width, 3), np.uint8), []
    for label in (0, 1):
        x0, y0 = rng.integers(0, 90, 2) + [label * width // 2, rng.integers(height // 2)]
        x1, y1 = [x0, y0] + rng.integers(100, 170, 2)
        pixels[y0:y1, x0:x1, label] = 255
        fractions = np.array([(x0 + x1) / 2, (y0 + y1) / 2, x1 - x0, y1 - y0]) / [width, height, width, height]
        rows.append(" ".join(map(str, [label, *fractions])))
    Image.fromarray(STORED[orientation](pixels)).save(root / "a.jpg", exif=exif(orientation), subsampling=0)
    return Photos(read(root, files={"a.txt": "\n".join(rows), "classes.txt": "red\ngreen"}).records, 64)[0]


def mask_of(image, label):
    pixels = np.asarray(image, int)
    return pixels[..., label] - pixels[..., 2] > 127  # neither the black ground nor the grey canvas


@pytest.mark.parametrize("orientation", STORED)
def test_a_box_covers_its_object_after_any_chain_of_moves(tmp_path, orientation):
    rng, checked = np.random.default_rng(orientation), 0
    original = two_objects(tmp_path, rng, orientation)
    for _ in range(25):
        sample = augment.apply([(move, 0.5) for move in rng.permutation(MOVES)], original, rng)
        for xyxy, label in zip(sample.boxes.xyxy, sample.boxes.labels):
            np.testing.assert_allclose(xyxy, Image.fromarray(mask_of(sample.image, label)).getbbox(), atol=1.5)
            checked += 1
    assert checked > 25


def test_each_box_of_a_mosaic_is_filled_by_its_object(tmp_path, rng):
    original, checked = two_objects(tmp_path, rng, 1), 0
    for _ in range(20):
        sample = augment.mosaic(lambda canvas: augment.random_view(original, rng, canvas, 128, 1.4), rng, 192)
        for (x0, y0, x1, y1), label in zip(sample.boxes.xyxy.round().astype(int), sample.boxes.labels):
            assert mask_of(sample.image, label)[y0 + 1 : y1 - 1, x0 + 1 : x1 - 1].all()
            checked += 1
    assert checked > 40


STEMS = ["a", "A", "a.v2", "a.jpg", "a 1", "test", "train", "val_1", "classes", "data", "7", "%20", "救急車", "e\u0301"]
CLASSES = ["=1+1", "$x_$", "a/b", "<b>", "&amp;", "救急車", "no", "007", "1e3", "~", "a: b # c", "'", '"', "- x", "*a"]


@pytest.mark.parametrize("seed", range(15))
def test_any_chain_of_formats_keeps_a_dataset(tmp_path, seed):
    rng, records = np.random.default_rng(seed), []
    classes = rng.permutation(CLASSES)[:5].tolist()
    for index, split in enumerate(["train", "val", *rng.choice(["train", "val", "test"], 4).tolist()]):
        size, orientation = tuple(rng.integers(60, 99, 2).tolist()), int(rng.integers(1, 9))
        file = tmp_path / "source" / f"{index}" / f"{rng.choice(STEMS)}{rng.choice(['.jpg', '.PNG'])}"
        photo(file, size[::-1] if orientation > 4 else size, orientation)
        records.append(Record(file, size, random_boxes(rng, index, size), split))
    dataset = Dataset(classes, records)
    for format in rng.permutation(["voc", "yolo", "coco"]):
        write_dataset(dataset, format, tmp_path / format)
        dataset = read_dataset(tmp_path / format)
        assert_problems(dataset)
        assert dataset.classes == classes
        for before, after in zip(records, sorted(dataset.records, key=lambda record: len(record.boxes)), strict=True):
            assert (after.split, after.size) == (before.split, before.size)
            assert difference(after.image, before.image) < 6
            np.testing.assert_equal(after.boxes.labels, before.boxes.labels)
            np.testing.assert_allclose(after.boxes.xyxy, before.boxes.xyxy, atol=1e-3)
