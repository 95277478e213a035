"""The box classifier against naive loops and the textbook's formula, and the sizes that a run chooses."""

from pathlib import Path

import numpy as np
import pytest

from detection.boxes import Boxes
from detection.data.records import Record
from detection.models import box_classifier
from detection.models.box_classifier import BINS, INNER, BoxClassifier, discriminant
from detection.models.center import Center
from detection.models.dino import Dino
from detection.settings import Settings
from detection.training.planning import size_for_run
from minigrad import Variable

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
