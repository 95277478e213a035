"""Whether photos may be mirrored, as decided from drawn letters and arrows."""

import json

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont, ImageOps

from detection.boxes import Boxes
from detection.data import Dataset, Record, write_dataset
from detection.training.mirroring import may_mirror
from tests.detection.running import minidet

ARROW = [(4, 32), (26, 12), (26, 26), (60, 26), (60, 38), (26, 38), (26, 52)]


def mask_of(sign, rng, turn):
    mask = Image.new("L", (64, 64))
    if sign in "<>":
        ImageDraw.Draw(mask).polygon(ARROW, 255)
    else:
        ImageDraw.Draw(mask).text((32, 32), sign, 255, ImageFont.load_default(48), "mm", stroke_width=rng.integers(3))
    mask = (ImageOps.mirror(mask) if sign == ">" else mask).rotate(rng.uniform(-turn, turn), Image.Resampling.BILINEAR)
    return mask.resize(rng.integers(36, 64, 2).tolist())


def drawn(folder, classes, photos=30, seed=0, turn=20, sides=False):
    """Each class is some signs. Each photo has one sign of each class, dark or light, on a blotchy ground."""
    rng, records = np.random.default_rng(seed), []
    for number in range(photos):
        image, boxes = Image.fromarray(rng.integers(80, 176, (12, 24, 3), np.uint8)).resize((280, 140)), []
        for signs, slot in zip(classes, [0, 3] if sides else rng.permutation(4)):
            mask, corner = mask_of(rng.choice(list(signs)), rng, turn), (int(70 * slot + 3), int(rng.integers(5, 70)))
            image.paste(rng.choice(["black", "white", "navy", "yellow"]), corner, mask)
            boxes.append(np.add(mask.getbbox(), corner * 2) + rng.uniform(-2, 2, 4))
        image.save(path := folder / f"{number}.jpg")
        records.append(Record(path, image.size, Boxes(boxes, range(len(classes))), "train" if number else "val"))
    return records


@pytest.mark.parametrize("classes", [["b"], ["b", "d"], ["<"], ["<", ">"], ["o", "A", "b"], ["23457"], ["S"]], ids=str)
@pytest.mark.parametrize("photos", [12, pytest.param(40, marks=pytest.mark.slow)])
def test_signs_with_a_handedness_are_not_mirrored(tmp_path, classes, photos):
    assert may_mirror(drawn(tmp_path, classes, photos), classes)[0] is False


@pytest.mark.parametrize("classes", [["bd"], ["<>"], ["o", "A", "<>"]], ids=str)
def test_signs_without_one_are(tmp_path, classes):
    assert may_mirror(drawn(tmp_path, classes, 60), classes)[0] is True


def test_classes_that_differ_by_their_side_and_few_photos_are_not(tmp_path):
    records, classes = drawn(tmp_path, ["o", "o"], sides=True), ["left eye", "right eye"]
    assert may_mirror(records, classes) == (False, "left eye keeps to one side of the photos")
    assert "too few photos of left eye" in may_mirror(records[:5], classes)[1]


@pytest.mark.parametrize(
    ("sign", "options", "mirrors", "says"),
    [
        ("<", [], False, "Not mirroring the photos: < looks different in a mirror"),
        ("<>", [], True, "Mirroring the photos"),
        ("<", ["--mirror"], True, ""),
        ("<>", ["--no-mirror"], False, ""),
    ],
)
@pytest.mark.slow
@pytest.mark.usefixtures("tiny_backbones")
def test_the_command_says_what_it_chose_and_can_be_overruled(tmp_path, monkeypatch, sign, options, mirrors, says):
    monkeypatch.setattr("detection.training.pictures.draw_results", lambda *_: None)
    write_dataset(Dataset([sign], drawn(tmp_path, [sign])), "voc", tmp_path / "data")
    status, _, err = minidet("train", tmp_path / "data", "--size=64", "--epochs=1", "--out", tmp_path / "run", *options)
    assert status == 0 and says in err and ("irroring" in err) == bool(says)
    assert json.loads((tmp_path / "run/config.json").read_bytes())["mirror"] is mirrors
