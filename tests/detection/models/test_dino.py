"""The box classifier against naive loops and the textbook's formula, and the sizes that a run chooses."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from detection.boxes import Boxes
from detection.data.augment import Sample
from detection.data.records import Record
from detection.models import box_classifier
from detection.models.box_classifier import BINS, INNER, BoxClassifier, discriminant
from detection.models.center import Center
from detection.models.dino import Dino, Unfrozen
from detection.settings import Settings
from detection.training.planning import recipe_for_run, size_for_run
from minigrad import Variable, gradcheck
from tests.detection.conftest import Tiny
from tests.detection.running import differences, minidet
from tests.detection.test_runs import SMALL, ctrl_c, during_step, heeds_ctrl_c, no_pictures  # noqa: F401

BOXES = Boxes([[8, 4, 68, 64], [30, 20, 90, 50]])


def test_a_bin_is_the_mean_of_the_pixels_under_it(rng):
    maps, fine = rng.standard_normal((1, 3, 4, 6), np.float32), 2  # every bin's edge lies on a half pixel
    pixels = maps[0].repeat(16 * fine, axis=1).repeat(16 * fine, axis=2)
    pooled = BoxClassifier(3, 2, stride=16).pooled(Variable(maps), BOXES).reshape(2, BINS, BINS, 3)
    for (x0, y0, x1, y1), bins in zip(BOXES.xyxy, pooled):
        steps = np.linspace(-INNER / 2, INNER / 2, BINS + 1)
        xs, ys = (np.rint(fine * ((a + b) / 2 + (b - a) * steps)).astype(int) for a, b in ((x0, x1), (y0, y1)))
        for row, column in np.ndindex(BINS, BINS):
            expected = pixels[:, ys[row] : ys[row + 1], xs[column] : xs[column + 1]].mean(axis=(1, 2))
            np.testing.assert_allclose(bins[row, column], expected, atol=0.06)


def test_pooling_the_votes_is_classifying_the_pooled_features(rng):
    classifier, maps = BoxClassifier(3, 2, stride=16), Variable(rng.standard_normal((1, 3, 4, 6), np.float32))
    W = rng.standard_normal((2, BINS * BINS, 3), np.float32)
    classifier.W.assign(W.transpose(1, 0, 2).reshape(classifier.W.shape))
    logits = classifier(maps, Variable(BOXES.xyxy[None].astype(np.float32))).data[0]
    np.testing.assert_allclose(logits, classifier.pooled(maps, BOXES) @ W.reshape(2, -1).T, atol=1e-4)


def test_the_discriminant_is_the_textbooks(rng, monkeypatch):
    monkeypatch.setattr(box_classifier, "SPREAD", 1e6)
    labels = np.arange(12) % 3
    x = (rng.standard_normal((12, 30)) + labels[:, None] * rng.standard_normal(30)).astype(np.float32)
    z = (x - x.mean(axis=0)) / (x.std(axis=0) + 1e-3)
    means = np.array([z[labels == label].mean(axis=0) for label in range(3)])
    rest = z - means[labels]
    W = np.linalg.solve(rest.T @ rest / 12 + box_classifier.SHRINKAGE * rest.var() * np.eye(30), means.T).T
    ours, bias = discriminant(x, labels, 4)
    logits = x @ ours.T + bias
    np.testing.assert_allclose(logits[:, :3], z @ W.T - (W * means).sum(axis=1) / 2, atol=2e-3)
    assert (logits.argmax(axis=1) == labels).all()  # and never the class that has no example


def test_it_tells_classes_apart_by_where_in_the_box_a_feature_is(rng):
    def picture(label):
        maps = 0.3 * rng.standard_normal((1, 4, 6, 6), np.float32)
        maps[0, 0, 3 * label : 3 * label + 3] += 1  # the upper half, or the lower
        return Variable(maps), Boxes([[0, 0, 96, 96]], [label])

    classifier = BoxClassifier(4, 2, stride=16)
    classifier.fit(picture(number % 2) for number in range(10))
    for label in 0, 1, 1, 0:
        maps, boxes = picture(label)
        assert classifier(maps, Variable(boxes.xyxy[None].astype(np.float32))).data.argmax() == label


@pytest.mark.parametrize("photo", [300, 640, 4000])
def test_more_time_takes_larger_pictures_up_to_the_photos_own_size(photo):
    records = [Record(Path("a.jpg"), (photo, photo), Boxes([[0, 0, 0.07 * photo, 0.07 * photo]]))]
    sizes = [size_for_run(Dino, records, Settings(minutes=minutes, device="cpu")) for minutes in (1, 5, 10, 60)]
    assert sizes == {300: [256, 288, 288, 288], 640: [288, 448, 448, 640], 4000: [288, 448, 448, 704]}[photo]
    assert (size_for_run(Dino, records, Settings(device="gpu")) > sizes[1]) == (photo > 300)
    assert size_for_run(Center, records, Settings(minutes=60)) == Center.size_for(records)


def test_an_object_that_fills_a_large_picture_is_taught(rng):
    photo = Sample(Image.new("RGB", (400, 400)), Boxes([[10, 10, 390, 390]]))
    views = [Dino.recipes[0].sample(lambda: photo, rng, 640) for _ in range(20)]
    assert sum((~view.boxes.ignored).sum() for view in views) >= 10


def test_a_long_run_or_a_gpu_unfreezes():
    runs = [Settings(), Settings(minutes=10), Settings(minutes=30), Settings(device="gpu")]
    assert [recipe_for_run(Dino, settings) for settings in runs] == ["frozen", "frozen", "unfrozen", "unfrozen"]
    assert recipe_for_run(Center, Settings(minutes=600)) == "center"


def test_the_classifiers_loss_is_the_mean_over_the_true_boxes(rng):
    classifier, maps = BoxClassifier(3, 2, stride=16), rng.standard_normal((3, 3, 4, 6))
    classifier.W.assign(rng.standard_normal(classifier.W.shape))
    truths = [BOXES.replace(labels=[1, 0]), Boxes(), BOXES[:1]]
    logits = [classifier(Variable(maps[i : i + 1]), Variable(truths[i].xyxy[None])).data[0] for i in (0, 2)]
    logits = np.concatenate(logits)
    expected = np.mean(np.logaddexp(*logits.T) - logits[range(3), [1, 0, 0]])
    assert float(classifier.loss(Variable(maps), truths)) == pytest.approx(expected)
    gradcheck(lambda x: classifier.loss(x, truths), maps)


@pytest.mark.usefixtures("tiny_backbones")
def test_the_last_layers_learn_only_after_the_views_and_a_run_resumes_in_either_part(scenes, tmp_path, monkeypatch):
    def look(trainer):
        layers = trainer.model.backbone.convs[2:4]
        seen.append((trainer.views is None, *[layer.conv.W.data.tobytes() for layer in layers]))

    monkeypatch.setattr(Tiny, "last_layers", lambda self, _: self.convs[3:4])
    monkeypatch.setattr(Unfrozen, "kept_until", 0.5)
    options, seen = ["train", scenes, *SMALL, "--model=dino", "--recipe=unfrozen", "--epochs=2", "--out"], []
    with during_step(None, look):
        assert minidet(*options, tmp_path / "whole")[0] == 0
    has_left, earlier, last = zip(*seen)
    assert has_left == (False,) * 3 + (True,) * 3 and len(set(earlier)) == 1
    assert len(set(last[:4])) == 1 and len(set(last[3:])) == 3
    with during_step(2, ctrl_c):
        assert minidet(*options, tmp_path / "run")[0] == 130
    with during_step(4, ctrl_c):
        assert minidet("train", "--resume", tmp_path / "run")[0] == 130
    assert minidet("train", "--resume", tmp_path / "run")[0] == 0
    assert differences(tmp_path / "run", tmp_path / "whole") == []
