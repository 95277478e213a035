import json

import numpy as np
import pytest

from detection.boxes import Boxes, xywh_to_xyxy, xyxy_to_xywh
from detection.metrics import confusion_matrix, evaluate, mistakes, voc_ap

CLASSES = ["a", "b", "c", "never true"]
A, B, C, D = ([x, 0, x + 10, 10] for x in (0, 20, 40, 60))  # four boxes that do not touch


def random_pictures(seed, difficult=0.0, most=40):
    """Small whole-pixel boxes and two-digit scores, so that overlaps and scores tie often."""
    rng = np.random.default_rng(seed)
    found, truth = [], []
    for n_true, n_found in [(6, most), (0, 5), (4, 0), (0, 0), *rng.integers(1, [12, most], (5, 2))]:
        xywh = np.hstack([rng.integers(0, 8, (n_true + 2, 2)), rng.integers(4, 12, (n_true + 2, 2))])
        labels = rng.integers(0, 3, n_true + 2)
        marks = rng.random((2, n_true))
        boxes = xywh_to_xyxy(xywh[:n_true])
        truth.append(Boxes(boxes, labels[:n_true], difficult=marks[0] < difficult, crowd=marks[1] < 0.15))
        source = rng.integers(0, n_true + 2, n_found)
        jitter = rng.integers(-1, 2, (n_found, 4)) if seed % 2 else rng.uniform(-1, 1, (n_found, 4))
        guesses = np.where(rng.random(n_found) < 0.8, labels[source], rng.integers(0, 4, n_found))
        found.append(Boxes(xywh_to_xyxy(xywh[source] + jitter), guesses, rng.integers(1, 100, n_found) / 100))
    return found, truth


def coco_precision(found, truth):
    """pycocotools' table of precision (IoU, recall, class), with -1 for a class without objects."""
    coco, cocoeval = pytest.importorskip("pycocotools.coco"), pytest.importorskip("pycocotools.cocoeval")

    def dataset(pictures):
        rows = [
            {"image_id": image, "category_id": label, "bbox": box, "area": box[2] * box[3], "score": s, "iscrowd": c}
            for image, b in enumerate(pictures)
            for box, label, s, c in zip(xyxy_to_xywh(b.xyxy).tolist(), b.labels.tolist(), b.scores, b.crowd)
        ]
        result = coco.COCO()
        result.dataset = {
            "images": [{"id": image} for image in range(len(pictures))],
            "categories": [{"id": label} for label in range(len(CLASSES))],
            "annotations": [row | {"id": number} for number, row in enumerate(rows, 1)],
        }
        result.createIndex()
        return result

    run = cocoeval.COCOeval(dataset(truth), dataset(found), "bbox")
    run.params.areaRng, run.params.maxDets = run.params.areaRng[:1], [100]
    run.evaluate()
    run.accumulate()
    return run.eval["precision"][..., 0, 0]


@pytest.mark.parametrize("seed", range(20))
def test_equal_to_pycocotools(seed):
    found, truth = random_pictures(seed, most=600 if seed < 4 else 40)  # 600 goes past the limit of 100 a class
    expected = coco_precision(found, truth)
    scores = evaluate(found, truth, CLASSES)
    assert scores.ap == pytest.approx(expected[expected >= 0].mean(), abs=1e-12)
    assert scores.ap50 == pytest.approx(expected[0][expected[0] >= 0].mean(), abs=1e-12)
    for label, name in enumerate(CLASSES[:3]):
        assert scores.per_class[name].ap == pytest.approx(expected[..., label].mean(), abs=1e-12)
        np.testing.assert_allclose(scores.curves[name], expected[0, :, label], atol=1e-12)


def naive_overlap(a, b, crowd):
    shared = max(min(a[2], b[2]) - max(a[0], b[0]), 0) * max(min(a[3], b[3]) - max(a[1], b[1]), 0)
    area_a, area_b = (a[2] - a[0]) * (a[3] - a[1]), (b[2] - b[0]) * (b[3] - b[1])
    return shared / (area_a if crowd else area_a + area_b - shared)


def naive_curve(found, truth, label, min_iou, rule):
    """[(recall, precision)] after each detection of one class, straight from the definitions."""
    objects = sum(((boxes.labels == label) & ~boxes.ignored).sum() for boxes in truth)
    detections = [(i, j) for i, boxes in enumerate(found) for j in range(len(boxes)) if boxes.labels[j] == label]
    taken, counted, curve = set(), 0, []
    for i, j in sorted(detections, key=lambda d: -found[d[0]].scores[d[1]]):
        true = truth[i]
        own = np.flatnonzero(true.labels == label)
        overlap = {k: naive_overlap(found[i].xyxy[j], true.xyxy[k], true.crowd[k]) for k in own}
        near = [k for k in own if overlap[k] >= min_iou]
        if rule == "voc":
            best = sorted((k for k in near if not true.crowd[k]), key=lambda k: -overlap[k])[:1]
            near = best + [k for k in near if true.crowd[k]]
        free = [k for k in near if not true.ignored[k] and (i, k) not in taken]
        if free:
            taken.add((i, max(free, key=lambda k: (overlap[k], k))))
        elif true.ignored[near].any():
            continue
        counted += 1
        curve.append((len(taken) / objects, len(taken) / counted))
    return curve


def naive_ap(curve, recalls):
    return np.mean([max([p for r, p in curve if r >= recall], default=0) for recall in recalls])


@pytest.mark.parametrize("seed", range(4))
def test_equal_to_plain_loops(seed):
    found, truth = random_pictures(seed, difficult=0.2)
    scores = evaluate(found, truth, CLASSES)
    for label, name in enumerate(CLASSES[:3]):
        ours = scores.per_class[name]
        curves = [naive_curve(found, truth, label, min_iou, "coco") for min_iou in np.linspace(0.5, 0.95, 10)]
        aps = [naive_ap(curve, np.linspace(0, 1, 101)) for curve in curves]
        assert (ours.ap50, ours.ap) == pytest.approx((aps[0], np.mean(aps)))

        curve = naive_curve(found, truth, label, 0.5, "voc")
        steps = np.diff([0] + [recall for recall, _ in curve])
        assert ours.voc_ap_11 == pytest.approx(naive_ap(curve, [tenth / 10 for tenth in range(11)]))
        assert ours.voc_ap_all == pytest.approx(sum(step * naive_ap(curve, [r]) for step, (r, _) in zip(steps, curve)))
    assert voc_ap(found, truth) == pytest.approx((scores.voc_ap_11, scores.voc_ap_all))


def test_published_voc_example(real_data):
    def read(folder):
        for path in sorted((real_data / "ap-example" / folder).glob("*.txt")):
            rows = np.array([line.split()[1:] for line in path.read_text().splitlines() if line.strip()], float)
            inclusive = xywh_to_xyxy(rows[:, -4:]) + [0, 0, 1, 1]
            yield Boxes(inclusive, scores=rows[:, 0] if folder == "detections" else 1)

    aps = voc_ap(list(read("detections")), list(read("groundtruths")), min_iou=0.3)
    assert aps == pytest.approx((0.268398, 0.245687), abs=1e-6)


def test_only_coco_lets_a_detection_take_its_second_choice():
    truth = Boxes([[0, 0, 10, 10], [2, 0, 12, 10]])
    scores = evaluate([Boxes([A, A], scores=[0.9, 0.8])], [truth], ["a"])
    assert (scores.ap50, scores.voc_ap_all, scores.voc_ap_11) == pytest.approx((1, 0.5, 6 / 11))


def test_a_crowd_excuses_a_small_box_inside_it_and_a_difficult_box_does_not():
    found = Boxes([[21, 1, 23, 3], B, B, A], scores=[0.9, 0.8, 0.7, 0.6])
    assert evaluate([found], [Boxes([A, B], crowd=[False, True])], ["a"]).ap == 1
    assert evaluate([found], [Boxes([A, B], difficult=[False, True])], ["a"]).ap == 0.5


def test_the_limit_of_100_binds_only_coco_ap():
    boxes = Boxes([[20 * i, 0, 20 * i + 10, 10] for i in range(200)])
    scores = evaluate([boxes], [boxes], ["a"])
    assert (scores.ap, scores.voc_ap_all, scores.recall) == pytest.approx((51 / 101, 1, 1))


@pytest.mark.parametrize(
    "confidences, threshold, precision",
    [([0.9, 0.8, 0.2, 0.1], 0.5, 1), ([0.9, 0.8, 0.8, 0.1], 0.45, 2 / 3), ([0.6, 0.6, 0.6, 0.6], 0.3, 0.5)],
)
def test_threshold_lies_midway_in_a_gap(confidences, threshold, precision):
    scores = evaluate([Boxes([A, B, C, D], scores=confidences)], [Boxes([A, B])], ["a"])
    assert (scores.threshold, scores.precision, scores.recall) == pytest.approx((threshold, precision, 1))


@pytest.mark.parametrize("seed", range(2))
def test_no_threshold_has_a_better_f1(seed):
    found, truth = random_pictures(seed, difficult=0.2)

    def f1(threshold):
        counts = [list(map(len, mistakes(*picture, threshold))) for picture in zip(found, truth)]
        true_positives, false_positives, misses = np.sum(counts, axis=0)
        return 2 * true_positives / (2 * true_positives + false_positives + misses)

    scores = evaluate(found, truth, CLASSES)
    assert scores.f1 == pytest.approx(f1(scores.threshold))
    assert scores.f1 == pytest.approx(max(f1(percent / 100) for percent in range(100)))


@pytest.mark.parametrize(
    "found, truth", [([], []), ([Boxes()], [Boxes()]), ([Boxes()], [Boxes(A)]), ([Boxes(A)], [Boxes()])]
)
def test_nothing_found_or_nothing_to_find(found, truth):
    scores = evaluate(found, truth, ["a"])
    assert (scores.ap50, scores.ap, scores.voc_ap_11, scores.precision, scores.recall, scores.f1) == (0,) * 6
    assert scores.threshold == 0.25
    assert voc_ap(found, truth) == (0, 0)
    json.dumps(scores.as_dict(), allow_nan=False)


def test_a_class_without_objects_is_left_out_of_the_means_but_its_false_positives_count():
    scores = evaluate([Boxes([A, B], [0, 1], [0.8, 0.9])], [Boxes([A, C], [0, 1], difficult=[0, 1])], ["a", "b"])
    result = json.loads(json.dumps(scores.as_dict(), allow_nan=False))
    assert (result["ap50"], result["ap"], result["precision"]) == (1, 1, 0.5)
    assert set(result["per_class"]["a"].values()) == {1}
    assert result["per_class"]["b"] == dict.fromkeys(result["per_class"]["a"]) | {"objects": 0}


def test_lists_of_different_lengths_are_refused():
    with pytest.raises(ValueError):
        evaluate([Boxes(A)], [Boxes(A), Boxes(B)], ["a"])


def test_mistakes():
    truth = Boxes([A, B, C, D], difficult=[False, False, True, True])
    found = Boxes([A, A, B, C], scores=[0.5, 0.9, 0.4, 0.8])
    true_positives, false_positives, misses = mistakes(found, truth, threshold=0.5)
    assert (true_positives.scores.tolist(), false_positives.scores.tolist(), misses.xyxy.tolist()) == (
        [0.9],
        [0.5],
        [B],
    )


def test_confusion_matrix():
    truth = Boxes([A, B, C], [0, 0, 1])
    found = Boxes([A, A, B, C, D], [1, 0, 1, 1, 0], [0.9, 0.8, 0.7, 0.1, 0.6])
    matrix = confusion_matrix([found, Boxes()], [truth, Boxes(A, 1)], n_classes=2, threshold=0.5)
    assert matrix.tolist() == [[1, 1, 0], [0, 0, 2], [1, 1, 0]]
