"""Anchors, matching, box coding and sampling."""

import numpy as np
import pytest

from detection.boxes import Boxes, area, intersection, iou
from detection.models import coding
from detection.models.anchors import anchor_shapes, tile_anchors
from detection.models.matching import BACKGROUND, IGNORED, hard_examples, match, sample
from minigrad import Variable, gradcheck


def random_boxes(rng, count):
    corner = rng.uniform(0, 20, (count, 2))
    return np.hstack([corner, corner + rng.uniform(4, 14, (count, 2))])


def test_anchors_match_a_naive_loop():
    expected = []
    for y, x, side, ratio in np.ndindex(2, 3, 2, 3):
        half = np.array([(0.5, 1, 2)[ratio] ** 0.5, (0.5, 1, 2)[ratio] ** -0.5]) * (32, 64)[side] / 2
        centre = np.array([16 * x + 8, 16 * y + 8])
        expected.append([*(centre - half), *(centre + half)])
    np.testing.assert_allclose(tile_anchors(anchor_shapes([32, 64], [0.5, 1, 2]), (2, 3), 16), expected, atol=1e-5)


def test_a_worked_example_of_the_coder():
    offsets = coding.encode(np.array([[0, 0.2, 0.4, 0.5]]), np.array([[0.1, 0.1, 0.3, 0.3]]))
    np.testing.assert_allclose(offsets, [[0, 7.5, 5 * np.log(2), 5 * np.log(1.5)]], atol=1e-6)


@pytest.mark.parametrize("weights", [coding.WEIGHTS, (1, 1, 1, 1)])
def test_decoding_undoes_encoding(rng, weights):
    boxes, priors = random_boxes(rng, 30), random_boxes(rng, 30)
    offsets = coding.encode(boxes, priors, weights)
    np.testing.assert_allclose(coding.decode(Variable(offsets[None]), priors, weights).data[0], boxes, atol=1e-4)
    gradcheck(lambda x: coding.decode(x, priors, weights), offsets.astype(np.float64))


def test_a_wild_size_is_clamped():
    box = coding.decode(Variable(np.float32([[0, 0, 1e4, 1e4]])), np.array([[-8.0, -8, 8, 8]]))
    np.testing.assert_allclose(box.data, [[-500, -500, 500, 500]], rtol=1e-6)


def naive_match(priors, truth, positive, negative):
    for prior in priors[:, None]:
        overlaps = iou(prior, truth.xyxy)[0]
        best, index = max(((overlaps[i], i) for i in range(len(truth)) if not truth.ignored[i]), default=(0, None))
        inside = intersection(prior, truth.xyxy)[0] / area(prior)
        ignored = (overlaps[truth.ignored] >= negative).any() or (inside[truth.crowd] > 0.5).any()
        yield index if best >= positive else IGNORED if best >= negative or ignored else BACKGROUND


@pytest.mark.parametrize("objects", [0, 1, 6])
@pytest.mark.parametrize("thresholds", [(0.5, 0.5), (0.7, 0.3)])
def test_matching_agrees_with_a_naive_loop(rng, objects, thresholds):
    priors, number = random_boxes(rng, 300), np.arange(objects)
    truth = Boxes(random_boxes(rng, objects), difficult=number == 1, crowd=number == 3)
    expected = np.array(list(naive_match(priors, truth, *thresholds)))
    assert match(priors, truth, *thresholds, force_best=False).tolist() == expected.tolist()
    for index in np.flatnonzero(~truth.ignored):
        expected[iou(truth.xyxy[[index]], priors).argmax()] = index
    assert match(priors, truth, *thresholds).tolist() == expected.tolist()


def test_two_objects_with_one_best_prior_each_get_one():
    priors = np.array([[0.0, 0, 10, 10], [0, 0, 20, 20], [50, 50, 60, 60]])
    truth = Boxes([[0, 0, 4, 4], [0, 0, 6, 6], [90, 90, 95, 95]])  # the last touches no prior
    assert match(priors, truth, 0.5, 0.5).tolist() == [1, 0, BACKGROUND]
    assert len(match(priors[:0], truth, 0.5, 0.5)) == 0


@pytest.mark.parametrize(("positives", "negatives", "expected"), [(50, 90, (8, 24)), (3, 90, (3, 29)), (0, 5, (0, 5))])
def test_sampling_fills_up_with_negatives(rng, positives, negatives, expected):
    matches = rng.permutation([0] * positives + [BACKGROUND] * negatives + [IGNORED] * 40)
    chosen = np.split(sample(matches, 32, 8, rng), [expected[0]])
    assert tuple(len(set(part)) for part in chosen) == expected
    assert (matches[chosen[0]] == 0).all() and (matches[chosen[1]] == BACKGROUND).all()


def test_hard_negatives_are_the_worst_of_the_background():
    matches, losses = np.array([0, BACKGROUND, IGNORED, BACKGROUND, BACKGROUND]), np.array([9, 1, 8, 3, 2.0])
    assert [hard_examples(matches, losses, count).tolist() for count in (1, 3, 9)] == [[0], [0, 3, 4], [0, 3, 4, 1]]
