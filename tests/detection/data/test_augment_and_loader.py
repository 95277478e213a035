import itertools
from functools import partial

import numpy as np
import pytest
from PIL import Image

from detection.boxes import Boxes
from detection.data import Record, augment, read_dataset
from detection.data.augment import Sample
from detection.data.loader import Photos, prefetch, training_batches
from detection.models import MODELS, model_named
from detection.models.grid import ClassicRecipe, ModernRecipe

GEOMETRY = {
    "shrink": augment.shrink,
    "mirror": augment.mirror,
    "flip": augment.flip,
    "zoom": partial(augment.zoom_and_shift, side=96),
    "view": partial(augment.random_view, canvas=(96, 64), longest=128, zoom=1.5),
}


def red_square(rng):
    (x, y), (width, height) = rng.integers(0, 50, 2).tolist(), rng.integers(20, 50, 2).tolist()
    image = Image.new("RGB", (150, 100), "blue")
    image.paste("red", (x, y, x + width, y + height))
    return Sample(image, Boxes([x, y, x + width, y + height], labels=2))


@pytest.mark.parametrize("name", GEOMETRY)
def test_a_box_still_covers_its_object(name, rng):
    samples = [GEOMETRY[name](red_square(rng), rng) for _ in range(30)]
    assert sum(len(boxes) for _, boxes, *_ in samples) >= 15
    for image, boxes, *_ in samples:
        if len(boxes):
            red = image.getchannel("R").point(lambda value: 255 * (value > 160)).getbbox()
            np.testing.assert_allclose(boxes.xyxy[0], red, atol=1.2)
            assert boxes.labels.tolist() == [2]


@pytest.mark.parametrize("name", [*GEOMETRY, "mosaic"])
def test_proposals_go_where_boxes_go(name, rng):
    def draw():
        sample = red_square(rng)
        return sample._replace(proposals=sample.boxes)

    def view(canvas):
        return augment.random_view(draw(), rng, canvas, 96, 1.5)

    for _ in range(10):
        sample = augment.mosaic(view, rng, 128) if name == "mosaic" else GEOMETRY[name](draw(), rng)
        assert np.array_equal(augment.jitter_colour(sample, rng).proposals.xyxy, sample.boxes.xyxy)


def test_a_sliver_is_dropped_but_not_a_crowd():
    sample = Sample(Image.new("RGB", (40, 40)), Boxes([[0, 0, 20, 20]] * 2 + [[10, 0, 40, 20]], crowd=[0, 1, 0]))
    boxes = augment.place(sample, (40, 40), (40, 40), (-18, 0)).boxes
    assert boxes.xyxy.tolist() == [[0, 0, 2, 20], [0, 0, 22, 20]] and boxes.crowd[0]


def test_an_object_that_a_crop_cuts_can_be_marked_difficult():
    xyxy = [[0, 0, 20, 20], [8, 0, 28, 20], [20, 0, 40, 20], [20, 20, 40, 40]]  # a half, nine tenths, all, all
    sample = Sample(Image.new("RGB", (40, 40)), Boxes(xyxy, difficult=[0, 0, 0, 1]))
    for whole, difficult in (0, [0, 0, 0, 1]), (0.8, [1, 0, 0, 1]), (1, [1, 1, 0, 1]):
        assert augment.place(sample, (40, 40), (40, 40), (-10, 0), whole).boxes.difficult.tolist() == difficult


@pytest.mark.parametrize("step", [step for step, _ in ClassicRecipe.steps], ids=lambda step: step.__name__)
def test_each_of_the_nine_changes_a_copy(step, rng):
    pixels = rng.integers(0, 256, (40, 50, 3), np.uint8)
    before = Sample(Image.fromarray(pixels), Boxes([5, 5, 20, 20]))
    after = step(before, rng)
    assert (after.image.size, after.image.mode) == ((50, 40), "RGB") and not np.array_equal(after.image, pixels)
    assert np.array_equal(before.image, pixels) and before.boxes.xyxy.tolist() == [[5, 5, 20, 20]]


@pytest.mark.parametrize("recipe", [recipe for name in MODELS for recipe in model_named(name).recipes])
def test_samples_follow_the_seed_and_not_the_workers(scenes, recipe):
    photos = Photos(read_dataset(scenes).split("train"), 64)

    def pixels(seed, workers):
        batches = training_batches(
            photos, partial(recipe.sample_in_epoch, size=64), 4, seed, recipe.fills_batches, workers
        )
        return [[sample.image.tobytes() for sample in batch] for batch in itertools.islice(batches, 6)]

    assert [len(batch) for batch in pixels(0, 1)] == [4, 4, 4 if recipe.fills_batches else 2] * 2
    assert pixels(0, 1) == pixels(0, 3) != pixels(1, 1)


def test_a_long_run_of_grid_turns_to_bolder_changes_even_if_resumed(scenes):
    photos, recipe = Photos(read_dataset(scenes).split("train"), 64), ModernRecipe()

    def pixels(make, epoch):
        batch = next(training_batches(photos, make, len(photos), seed=0, start=epoch))
        return [sample.image.tobytes() for sample in batch]

    def gentle(draw, rng, epoch):
        return recipe.sample_in_epoch(draw, rng, 0, 64)

    def bold(draw, rng, epoch):
        return recipe.sample_in_epoch(draw, rng, 999, 64)

    planned, turn = partial(recipe.sample_in_epoch, size=64), recipe.gentle_epochs
    assert pixels(planned, turn - 1) == pixels(gentle, turn - 1)
    assert pixels(planned, turn) == pixels(bold, turn) != pixels(gentle, turn)


def test_the_boxes_of_a_bold_sample_cover_their_objects(rng):
    image = Image.new("RGB", (150, 100), "black")
    image.paste("white", (20, 30, 70, 60))
    recipe, count = ModernRecipe(), 0
    recipe.bold_colours = []  # which change only colours
    for _ in range(30):
        sample = recipe.sample_in_epoch(lambda: Sample(image, Boxes([20, 30, 70, 60])), rng, 999, 96)
        for x0, y0, x1, y1 in np.rint(sample.boxes.xyxy).astype(int):
            assert np.asarray(sample.image)[y0 + 1 : y1 - 1, x0 + 1 : x1 - 1].min() > 200
            count += 1
    assert count > 30


def test_each_epoch_shows_each_photo_once(scenes):
    photos = Photos(read_dataset(scenes).split("train"), 64)
    batches = training_batches(photos, lambda draw, *_: draw(), len(photos), seed=0)
    first, second = next(batches).files, next(batches).files
    assert sorted(first) == sorted(second) == sorted(record.image for record in photos.records) and first != second


@pytest.mark.parametrize("start", [2, 3, 7])
def test_a_resumed_run_gets_the_batches_that_were_to_come(scenes, start):
    photos = Photos(read_dataset(scenes).split("train"), 64)
    batches = partial(training_batches, photos, lambda draw, *_: (draw(), draw())[1], 4, seed=0)
    expected = [batch.files for batch in itertools.islice(batches(), start, start + 4)]
    assert [batch.files for batch in itertools.islice(batches(start=start), 4)] == expected
    assert len(expected[0]) == 8


def test_large_photos_are_shrunk_and_the_cache_is_bounded(tmp_path):
    Image.new("RGB", (2000, 1000)).save(tmp_path / "a.jpg")
    photos = Photos([Record(tmp_path / "a.jpg", (2000, 1000), Boxes([0, 0, 1000, 500]))] * 5, 64, cache_bytes=70_000)
    for index in range(5):
        assert photos[index].image.size == (128, 64) and photos[index].boxes.xyxy.tolist() == [[0, 0, 64, 32]]
    assert len(photos.cache) == 2


def test_an_error_on_a_loader_thread_reaches_the_loop():
    with pytest.raises(ZeroDivisionError):
        list(prefetch(lambda number: 1 / number, [2, 1, 0]))


def test_an_epoch_of_mosaics_decodes_each_of_many_photos_once(tmp_path, monkeypatch):
    photos, decoded = Photos([Record(tmp_path / f"{i}", (9, 9), Boxes()) for i in range(400)], 64, cache_bytes=0), []
    monkeypatch.setattr(
        photos, "read", lambda record: decoded.append(record) or Sample(Image.new("L", (9, 9)), Boxes())
    )
    batches = training_batches(photos, lambda draw, *_: [draw() for _ in range(4)][0], 8, seed=0, workers=1)
    assert all(len(set(batch.files)) == 8 < len(batch.files) for batch in itertools.islice(batches, 50))
    assert len(decoded) <= 400 + 2 * 8  # two batches are made ahead
