"""Classes keep their meaning: through `--init`, through mirroring, and where two claim one object."""

import json

import numpy as np
import pytest
from PIL import Image

import detection
from detection.boxes import Boxes, overlapping_classes, without_second_guesses
from detection.data import Record, read_dataset
from detection.data.augment import Sample
from detection.data.formats.voc import write_annotation
from detection.data.loader import Photos
from detection.models import MODELS, model_named
from detection.training import RunFolder, Settings, Trainer, transfer
from detection.training.validation import validate
from minigrad import as_variable, no_grad
from minigrad import test_mode as in_test_mode
from tests.detection.running import minidet

pytestmark = pytest.mark.usefixtures("tiny_backbones")
PHOTO = Image.fromarray(np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8))


def trained(name, classes, seed):
    model, rng = model_named(name)(classes, size=64, seed=seed), np.random.default_rng(seed)
    model.predict(PHOTO)
    for param in model.params():
        if param.name == "b":
            param.data += rng.uniform(0, 0.3, param.shape).astype(np.float32)
    return model


def candidates(model):
    with no_grad(), in_test_mode():
        return [part.data for part in model.candidates(model(model.inputs([Sample(PHOTO, Boxes())])))]


@pytest.mark.parametrize("name", MODELS)
def test_classes_carry_over_by_name(name):
    earlier = trained(name, ["cat", "dog", "fox"], 0)
    boxes, scores = candidates(earlier)
    reordered = trained(name, ["Fox", "cat", "dog"], 1)
    assert transfer.start_from(reordered, earlier) == ""
    np.testing.assert_allclose(candidates(reordered)[1], scores[..., [2, 0, 1]], atol=1e-6)
    for classes in ["dog", "emu", "fox"], ["emu", "dog", "cat", "fox"]:
        model = trained(name, classes, 1)
        assert transfer.start_from(model, earlier) == "; starting anew: emu"
        new_boxes, new_scores = candidates(model)
        dog, emu, fox = (new_scores[..., classes.index(animal)] for animal in ("dog", "emu", "fox"))
        np.testing.assert_allclose(new_boxes, boxes, atol=1e-3)
        np.testing.assert_allclose(dog * scores[..., 2], fox * scores[..., 1], atol=1e-6)  # a softmax keeps the ratio
        assert not any(np.allclose(emu, scores[..., old], rtol=1e-4, atol=0) for old in range(3))


def test_a_grid_of_one_class_starts_one_of_several_and_back():
    one, two = trained("grid", ["dog"], 0), trained("grid", ["cat", "dog"], 1)
    transfer.start_from(two, one)
    transfer.start_from(again := trained("grid", ["dog"], 2), two)
    np.testing.assert_array_equal(candidates(again)[1], candidates(one)[1])


def mirrored_share(name, scenes, run, single_class=None, **options):
    """Of photos that are red on the left and blue on the right, the share that training sees the other way round."""
    dataset, halves = read_dataset(scenes, single_class), Image.new("RGB", (64, 64), "blue")
    halves.paste("red", (0, 0, 32, 64))
    model, sides = model_named(name)(dataset.classes, size=64), []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Photos, "__getitem__", lambda *_: Sample(halves, Boxes([24, 24, 40, 40]), Boxes()))
        with Trainer(model, dataset, RunFolder(run), Settings(epochs=9, batch=60, **options)) as trainer:
            for sample in next(trainer.batches):
                redness = np.asarray(sample.image)[..., ::2].astype(int) @ [1, -1]
                left, right = redness[:, :-4], redness[:, 4:]
                if sample.boxes.xyxy.shape == (1, 4) and redness.max() > 50 and redness.min() < -50:
                    sides.append(((left < -50) & (right > 50)).sum() > ((left > 50) & (right < -50)).sum())
    assert len(sides) > 10
    return np.mean(sides)


@pytest.mark.parametrize("name", ["box", "yolov1", "ssd", "grid"])
def test_photos_are_mirrored_if_asked_or_safe_and_by_grid_if_there_is_one_class(name, scenes, tmp_path, monkeypatch):
    monkeypatch.setattr("detection.training.mirroring.may_mirror", lambda _, classes: (classes == ["dog"], ""))
    assert mirrored_share(name, scenes, tmp_path) < 0.1  # two photos of a mosaic may meet the other way round
    assert mirrored_share(name, scenes, tmp_path, mirror=True) > 0.25
    assert mirrored_share(name, scenes, tmp_path, "car" if name == "grid" else "dog") > 0.25
    assert mirrored_share(name, scenes, tmp_path, "dog", mirror=False) < 0.1


def test_an_object_that_two_classes_claim_is_given_once(monkeypatch):
    model, box = trained("center", ["a", "b", "c"], 0), [[[8.0, 8, 40, 40], [9, 8, 41, 40], [30, 30, 60, 60]]]
    scores = [[[0.9, 0, 0], [0, 0.6, 0], [0, 0.5, 0]]]
    monkeypatch.setattr(model, "candidates", lambda _: (as_variable(box), as_variable(scores)))
    for model.overlapping, expected in ([], [0.9, 0.5]), ([[1, 2]], [0.9, 0.5]), ([[0, 1]], [0.9, 0.6, 0.5]):
        assert model.predict(PHOTO).scores.tolist() == expected


def test_a_second_guess_that_is_dropped_drops_no_other():
    boxes = Boxes([[0, 0, 40, 40], [6, 0, 46, 40], [12, 0, 52, 40]], [0, 1, 2], [0.9, 0.8, 0.7])
    assert without_second_guesses(boxes, []).labels.tolist() == [0, 2]


def test_ap_credits_a_second_guess_and_recall_does_not(monkeypatch, tmp_path):
    model, box, scores = trained("center", ["a", "b"], 0), [[[8.0, 8, 40, 40]]], [[[0.9, 0.6]]]
    monkeypatch.setattr(model, "candidates", lambda _: (as_variable(box), as_variable(scores)))
    PHOTO.save(tmp_path / "a.png")
    model.overlapping, photos = [], Photos([Record(tmp_path / "a.png", (64, 64), Boxes(box, 1))], 64)
    result = validate(model, photos).scores
    assert (result.ap50, result.recall, len(model.predict(PHOTO, 0.001)), len(model.predict(PHOTO, 0.01))) == (
        1,
        0,
        2,
        1,
    )


def test_classes_that_overlap_in_the_training_labels_are_remembered(tmp_path):
    truth = Boxes([[0, 0, 30, 60], [2, 0, 30, 58], [20, 0, 64, 64]], [2, 0, 1])
    assert overlapping_classes([truth, Boxes()]) == [[0, 2]]
    (data := tmp_path / "data").mkdir()
    for number in range(5):
        PHOTO.rotate(number).save(data / f"{number}.png")
        write_annotation(data / f"{number}.xml", f"{number}.png", (64, 64), truth, ["person", "pony", "rider"])
    assert minidet("train", data, "--epochs", 1, "--size", 64, "--out", tmp_path / "run")[0] == 0
    assert detection.load(tmp_path / "run/best.h5").overlapping == [[0, 2]]
    assert json.loads((tmp_path / "run/config.json").read_bytes())["mirror"] is False


@pytest.mark.parametrize("conf", [50, float("nan"), -1, "0.5"])
def test_a_confidence_that_is_no_score_is_refused(conf):
    with pytest.raises(detection.InputError, match="from 0 to 1"):
        trained("center", ["a"], 0).predict(PHOTO, conf)


def test_no_confident_box_is_lost_in_a_crowded_photo(monkeypatch):
    model, corners = trained("center", ["a"], 0), np.indices((32, 32)).reshape(2, -1).T * 2.0
    boxes, scores = np.tile(np.hstack([corners, corners + 2]), (1, 4, 1)), np.full((1, 4096, 1), 0.9)
    monkeypatch.setattr(model, "candidates", lambda _: (as_variable(boxes), as_variable(scores)))
    assert len(model.predict(PHOTO)) == 1024
    scores[:] = 0.01
    assert len(model.predict(PHOTO, conf=0.001)) == 300
