from pathlib import Path

import numpy as np
import pytest
from defusedxml import ElementTree
from PIL import Image, ImageFilter

from detection.boxes import area, intersection
from detection.data import scenes, toys
from detection.data.scenes import KINDS, draw_scene, write_scenes


@pytest.fixture
def only_cars(monkeypatch: pytest.MonkeyPatch) -> None:
    """No clutter and a black floor, which hides the shadows: every pixel that is not black belongs to a car."""
    monkeypatch.setattr(scenes, "CLUTTER_COUNT", (0, 0))
    monkeypatch.setattr(scenes, "draw_floor", lambda rng, size: Image.new("RGB", size))


@pytest.mark.usefixtures("only_cars")
def test_a_box_is_tight_around_the_pixels_of_its_car() -> None:
    kinds = set()
    for seed in range(30):
        picture, boxes = draw_scene(np.random.default_rng(seed), (320, 240), cars=(1, 1))
        assert boxes.xyxy.tolist() == [list(picture.getbbox() or ())]
        kinds.add(KINDS[boxes.labels[0]])
    assert kinds == set(KINDS)


@pytest.mark.usefixtures("only_cars")
def test_the_boxes_of_many_cars_hold_all_their_pixels_and_stay_apart() -> None:
    counts = set()
    for seed in range(25):
        picture, boxes = draw_scene(np.random.default_rng(seed), (200, 200))
        for box in boxes.xyxy.astype(int):
            picture.paste("black", tuple(box))
        assert picture.getbbox() is None
        assert boxes.xyxy.min() >= 0 and boxes.xyxy.max() <= 200
        longer_side = (boxes.xyxy[:, 2:] - boxes.xyxy[:, :2]).max(1)
        assert ((longer_side >= 20) & (longer_side <= 80)).all()
        shared = intersection(boxes.xyxy, boxes.xyxy) / area(boxes.xyxy) - np.eye(len(boxes))
        assert shared.max() <= scenes.MOST_SHARED
        counts.add(len(boxes))
    assert counts == {1, 2, 3, 4, 5}


def test_a_car_pushed_against_another_touches_it_and_hides_none_of_it() -> None:
    rng = np.random.default_rng(0)
    layout = scenes.Layout((300, 300))
    masks = []
    for kind in "bus", "truck":
        before = layout.taken.copy()
        sprite = toys.render(toys.car(rng, kind, 0.1), 0.1, 80)
        assert layout.drop(rng, sprite, touch=True)
        masks.append(layout.taken & ~before)
        assert masks[-1].sum() == np.count_nonzero(np.asarray(sprite.picture)[..., 3])
    grown = Image.fromarray(masks[0].astype(np.uint8)).filter(ImageFilter.MaxFilter(7))
    assert np.asarray(grown)[masks[1]].any()


def test_the_same_generator_state_gives_the_same_scene() -> None:
    first, again, other = (draw_scene(np.random.default_rng(seed), (128, 96)) for seed in (1, 1, 2))
    assert first[0].tobytes() == again[0].tobytes() != other[0].tobytes()
    assert repr(first[1]) == repr(again[1])


@pytest.mark.parametrize("size", [(16, 16), (97, 61), (400, 30), (30, 400), (640, 480)])
def test_any_size_has_room_for_five_cars(size: tuple[int, int]) -> None:
    picture, boxes = draw_scene(np.random.default_rng(size), size, cars=(5, 5))
    assert (picture.size, picture.mode, len(boxes)) == (size, "RGB", 5)
    assert (boxes.xyxy == boxes.clipped(*size).xyxy).all() and (area(boxes.xyxy) > 0).all()


def test_a_scene_may_have_no_cars() -> None:
    assert len(draw_scene(np.random.default_rng(0), (64, 64), cars=(0, 0))[1]) == 0


@pytest.mark.parametrize(
    ("size", "cars", "message"),
    [((0, 64), (1, 5), "positive size"), ((64, 64), (3, 2), "fewest, most"), ((2, 2), (9, 9), "no room")],
)
def test_an_impossible_scene_is_refused(size: tuple[int, int], cars: tuple[int, int], message: str) -> None:
    with pytest.raises(ValueError, match=message):
        draw_scene(np.random.default_rng(0), size, cars)


def test_write_scenes_writes_a_voc_set(tmp_path: Path) -> None:
    folder = write_scenes(tmp_path / "cars", train=2, val=1, seed=7)
    for split_index, (split, count) in enumerate([("train", 2), ("val", 1)]):
        names = (folder / "ImageSets/Main" / f"{split}.txt").read_text().split()
        assert len(names) == count
        for i, name in enumerate(names):
            picture, boxes = draw_scene(np.random.default_rng([7, split_index, i]))
            with Image.open(folder / "JPEGImages" / f"{name}.jpg") as saved:
                assert abs(np.asarray(saved, float) - np.asarray(picture)).mean() < 5
            objects = ElementTree.parse(folder / "Annotations" / f"{name}.xml").findall("object")
            assert [each.findtext("name") for each in objects] == [KINDS[label] for label in boxes.labels]
            assert [float(each.findtext("bndbox/xmax", "")) for each in objects] == boxes.xyxy[:, 2].tolist()
