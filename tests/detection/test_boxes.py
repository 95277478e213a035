import numpy as np
import pytest

from detection import boxes as B
from detection.boxes import Boxes


def random_boxes(rng, count):
    corner = rng.integers(0, 20, (count, 2))
    return np.hstack([corner, corner + rng.integers(1, 12, (count, 2))]).astype(float)


def test_boxes_are_parallel_arrays_even_when_empty():
    boxes = Boxes([[0, 0, 1, 1], [2, 2, 4, 4]], labels=[3, 5], crowd=[False, True])
    assert boxes[boxes.ignored].labels.tolist() == boxes[1].labels.tolist() == [5]
    none = boxes[boxes.scores > 2].moved((2, 2)).clipped(3, 3)
    assert none.xyxy.shape == (0, 4) and len(B.nms(none, 0.5)) == 0
    assert len(Boxes.concatenate([none, boxes])) == 2


def test_mirrored_boxes_keep_their_corners_in_order():
    assert Boxes([1, 2, 4, 8]).moved((-1, 0.5), (10, 1)).xyxy.tolist() == [[6, 2, 9, 5]]


def test_conversions(rng):
    box, many = np.array([1.0, 2, 5, 10]), random_boxes(rng, 20)
    assert (B.xyxy_to_cxcywh(box).tolist(), B.xyxy_to_xywh(box).tolist()) == ([3, 6, 4, 8], [1, 2, 4, 8])
    assert np.array_equal(B.cxcywh_to_xyxy(B.xyxy_to_cxcywh(many)), many)
    assert np.array_equal(B.xywh_to_xyxy(B.xyxy_to_xywh(many)), many)


def test_iou_matches_counting_pixels(rng):
    xyxy, masks = random_boxes(rng, 25), np.zeros((25, 32, 32), bool)
    for mask, (x0, y0, x1, y1) in zip(masks, xyxy.astype(int)):
        mask[y0:y1, x0:x1] = True
    expected = [[(a & b).sum() / (a | b).sum() for b in masks[:9]] for a in masks]
    np.testing.assert_allclose(B.iou(xyxy, xyxy[:9]), expected)


@pytest.mark.parametrize(("threshold", "kept"), [(0.5, [0, 1, 3]), (0.3, [0, 2, 3]), (0.2, [0, 3])])
def test_a_dropped_box_drops_no_other(threshold, kept):
    boxes = Boxes([[0, 0, 4, 4], [1, 1, 5, 5], [2, 1, 6, 5], [4, 0, 8, 4]], scores=[0.9, 0.8, 0.7, 0.6])
    assert B.nms(boxes, threshold).tolist() == kept


@pytest.mark.parametrize("count", [1, 60, 700])
def test_nms_matches_a_naive_loop(rng, count):
    boxes = Boxes(random_boxes(rng, count), rng.integers(0, 3, count), rng.integers(0, 50, count) / 50)
    overlaps, expected = B.iou(boxes.xyxy, boxes.xyxy), []
    for i in sorted(range(count), key=lambda i: -boxes.scores[i]):
        if all(overlaps[i, j] <= 0.4 or boxes.labels[i] != boxes.labels[j] for j in expected):
            expected.append(i)
    assert B.nms(boxes, 0.4).tolist() == expected
    assert B.nms(boxes, 0.4, limit=5).tolist() == expected[:5]
