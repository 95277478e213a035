"""`box`, `yolov1` and `ssd` against their papers' figures and naive loops, and the augmentation of `ssd`."""

import numpy as np
import pytest
from PIL import Image

import minigrad.layers as L
from detection.backbones import vgg
from detection.backbones.backbone import halve
from detection.boxes import Boxes, cxcywh_to_xyxy, iou, xyxy_to_cxcywh
from detection.data.augment import Sample
from detection.data.records import Record
from detection.models import ssd
from detection.models.box import Box
from detection.models.ssd import SSD
from detection.models.yolov1 import YOLOv1
from minigrad import Variable, gradcheck, no_grad

TWENTY = [str(number) for number in range(20)]
TRUTHS = [Boxes([[10, 20, 70, 60], [66, 70, 120, 126], [90, 8, 96, 16]], [1, 0, 2]), Boxes(), Boxes([0, 0, 128, 100])]
SHAPES = {Box: (8,), YOLOv1: (2, 2, 13), SSD: (len(ssd.default_boxes(128)), 8)}


def small(kind):
    return kind(["a", "b", "c"], size=128, pretrained=False)


def losses(model, outputs, truths=TRUTHS):
    return {name: float(term) for name, term in model.losses(Variable(outputs), truths).items()}


def run(model):
    with no_grad():
        return model(np.zeros((1, 3, model.size, model.size), np.float32))


def cross_entropy(logits, label):
    return np.log(np.exp(logits).sum()) - logits[label]


def test_ssd_has_the_papers_boxes_and_parameters():
    model = SSD(TWENTY, "vgg16", pretrained=False)
    boxes, scores = model.candidates(run(model))
    assert (boxes.shape, scores.shape) == ((1, 8732, 4), (1, 8732, 20))
    assert sum(param.size for param in model.params()) == 26_285_486
    assert ssd.map_sides(300) == [38, 19, 10, 5, 3, 1]
    ends = [[4, 4, 30, 30], [4, 4, 30 * 2**0.5, 30 / 2**0.5], [150, 150, (264 * 315) ** 0.5, (264 * 315) ** 0.5]]
    np.testing.assert_allclose(xyxy_to_cxcywh(model.priors[[0, 1, -1]]), ends, rtol=1e-5)


@pytest.mark.parametrize(("backbone", "size"), [("vgg16", 67), ("darknet", 65), ("resnet18", 100), ("resnet18", 150)])
def test_ssd_has_a_default_box_for_each_output_at_any_size(backbone, size):
    model = SSD(["a"], backbone, size, pretrained=False)
    assert run(model).shape == (1, len(model.priors), 6)


def test_ceil_mode_pooling_matches_a_naive_loop(rng):
    x = rng.standard_normal((1, 2, 5, 7))
    expected = [[x[0, :, y : y + 2, z : z + 2].max(axis=(1, 2)) for z in range(0, 7, 2)] for y in range(0, 5, 2)]
    np.testing.assert_array_equal(halve(Variable(x)).data[0].transpose(1, 2, 0), expected)
    gradcheck(halve, x)


@pytest.mark.slow
def test_fc6_and_fc7_are_subsampled():
    full, ours = vgg.VGG16(pretrained=True), SSD(["a"], "vgg16").backbone
    for out, channel, y, x in (0, 0, 0, 0), (5, 17, 1, 2), (1023, 511, 2, 0):
        tap = full.fc6.W.data[channel * 49 + 3 * y * 7 + 3 * x, 4 * out]
        assert ours.conv6.W.data[out, channel, y, x] == pytest.approx(tap * 49 / 9)
        assert ours.conv7.W.data[out, channel, 0, 0] == 4 * full.fc7.W.data[4 * channel, 4 * out]
        assert (ours.conv6.b.data[out], ours.conv7.b.data[out]) == (full.fc6.b.data[4 * out], full.fc7.b.data[4 * out])
    assert np.array_equal(ours.conv5_3.W.data, full.conv5_3.W.data)


def test_the_loss_of_ssd_matches_a_naive_loop(rng):
    model, outputs = small(SSD), rng.standard_normal((3, *SHAPES[SSD]))
    box = label = matched = 0
    for rows, truth in zip(outputs, TRUTHS):
        overlaps = iou(model.priors, truth.xyxy)
        owners = {i: row.argmax() for i, row in enumerate(overlaps) if (row >= 0.5).any()}
        owners |= {column.argmax(): j for j, column in enumerate(overlaps.T)}
        for i, j in owners.items():
            (x, y, w, h), (px, py, pw, ph) = xyxy_to_cxcywh(np.array([truth.xyxy[j], model.priors[i]]))
            errors = abs(rows[i, :4] - [10 * (x - px) / pw, 10 * (y - py) / ph, 5 * np.log(w / pw), 5 * np.log(h / ph)])
            box += np.where(errors < 1, errors**2 / 2, errors - 0.5).sum()
            label += cross_entropy(rows[i, 4:], truth.labels[j] + 1)
        negatives = sorted(cross_entropy(row[4:], 0) for i, row in enumerate(rows) if i not in owners)
        label, matched = label + sum(negatives[-3 * max(1, len(owners)) :]), matched + len(owners)
    assert losses(model, outputs) == pytest.approx({"box": box / matched, "class": label / matched}, rel=1e-5)


def test_yolo_gives_7_by_7_by_30():
    model = YOLOv1(TWENTY, pretrained=False)
    outputs = run(model)
    assert outputs.shape == (1, 7, 7, 30) and model.candidates(outputs)[1].shape == (1, 98, 20)


def test_yolo_on_darknet_has_24_convolutions_and_two_dense_layers():
    model = YOLOv1(TWENTY, "darknet", size=64)
    assert run(model).shape == (1, 1, 1, 30)
    convs = [layer for layer in model.sublayers() if isinstance(layer, L.Conv2d)]
    assert len(convs) == 24 and all(conv.b is None for conv in convs)
    assert (convs[0].W.shape, convs[0].window.stride) == ((64, 3, 7, 7), (2, 2))
    assert (model.dense.W.shape, model.head.W.shape) == ((1024, 4096), (4096, 30))


def test_the_loss_of_yolo_matches_a_naive_loop(rng):
    outputs, expected = rng.random((3, *SHAPES[YOLOv1])), {"box": 0, "object": 0, "no_object": 0, "class": 0}
    for image, row, column in np.ndindex(3, 2, 2):
        guesses, classes = outputs[image, row, column, :10].reshape(2, 5), outputs[image, row, column, 10:]
        expected["no_object"] += 0.5 * (guesses[:, 0] ** 2).sum()
        for (x, y, w, h), label in zip(xyxy_to_cxcywh(TRUTHS[image].xyxy) / 128, TRUTHS[image].labels):
            if (int(2 * y), int(2 * x)) == (row, column):
                boxes = np.array([[(column + a) / 2, (row + b) / 2, c * c, d * d] for _, a, b, c, d in guesses])
                overlaps = iou(cxcywh_to_xyxy(boxes), cxcywh_to_xyxy(np.array([[x, y, w, h]])))[:, 0]
                errors = ((guesses[:, 1:] - [2 * x - column, 2 * y - row, w**0.5, h**0.5]) ** 2).sum(axis=1)
                best = overlaps.argmax() if overlaps.any() else errors.argmin()
                expected["box"] += 5 * errors[best]
                expected["object"] += (guesses[best, 0] - overlaps[best]) ** 2
                expected["no_object"] -= 0.5 * guesses[best, 0] ** 2
                expected["class"] += ((classes - np.eye(3)[label]) ** 2).sum()
    assert losses(small(YOLOv1), outputs) == pytest.approx({name: v / 3 for name, v in expected.items()}, rel=1e-5)


def test_the_loss_of_box_is_that_of_the_largest_object(rng):
    outputs = rng.random((3, 8))
    errors = outputs[[0, 2], :4] - np.array([[66, 70, 120, 126], [0, 0, 128, 100]]) / 128
    labels = np.mean([cross_entropy(row[4:], label) for row, label in zip(outputs, (1, 0, 1))])
    assert losses(small(Box), outputs) == pytest.approx({"box": 100 * (errors**2).sum() / 2, "class": labels})


def test_box_on_vgg16_is_the_classic_network():
    model = Box(["car"], "vgg16", size=64, pretrained=False)
    assert run(model).shape == (1, 6)
    shapes = [layer.W.shape for layer in model.sublayers() if isinstance(layer, L.Linear)]
    assert shapes == [(512 * 2 * 2, 128), (128, 64), (64, 32), (32, 4 + 2)]


@pytest.mark.parametrize("kind", [Box, YOLOv1])
def test_objects_that_cannot_be_learned_are_reported(kind):
    crowded, single = (Record("a.jpg", (128, 128), Boxes([[0, 0, 20, 20], [4, 4, 40, 40]][:n])) for n in (2, 1))
    (warning,) = small(kind).warnings([crowded, single])
    assert warning.startswith("1 of ") and small(kind).warnings([single]) == []


@pytest.mark.parametrize("kind", SHAPES)
def test_gradients_of_the_loss(kind, rng):
    model, outputs = small(kind), rng.random((3, *SHAPES[kind]))
    if kind is YOLOv1:  # the IoU is a target, and is held still
        held = {id(t): model.targets(o[..., :10].reshape(4, 2, 5), t) for o, t in zip(outputs, TRUTHS)}
        model.targets = lambda guesses, truth: held[id(truth)]
    gradcheck(lambda x: sum(model.losses(x, TRUTHS).values()), outputs, order=1)


@pytest.mark.parametrize("kind", SHAPES)
def test_an_empty_picture_is_background_and_a_crowd_is_not(kind):
    model = small(kind)
    for truth in Boxes(), Boxes([-200, -200, 300, 300] if kind is SSD else [0, 0, 128, 128], crowd=True):
        outputs = Variable(np.full((2, *SHAPES[kind]), 0.5, np.float32))
        loss = sum(model.losses(outputs, [truth, truth]).values())
        loss.backward()
        assert np.isfinite(float(loss)) and loss.dtype == np.float32
        assert outputs.grad.data.any() == (len(truth) == 0)


def test_boxes_follow_the_zoom_and_crop_of_ssd(rng):
    image, truth, widths = Image.new("RGB", (120, 90)), Boxes([30, 20, 80, 60]), []
    image.paste((255, 0, 0), (30, 20, 80, 60))
    for _ in range(60):
        window = ssd.random_crop(ssd.zoomed_out(image.size, rng, 4), truth, rng)
        seen = ssd.seen_through(Sample(image, truth), window, 100)
        rows, columns = np.nonzero(np.asarray(seen.image)[..., 0].astype(int) - np.asarray(seen.image)[..., 1] > 127)
        for box in seen.boxes.xyxy:
            np.testing.assert_allclose(box, [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1], atol=1.5)
            widths.append(box[2] - box[0])
    assert len(widths) > 55 and min(widths) < 20 and max(widths) > 70
    assert ssd.random_crop(np.array([0.0, 0, 9, 9]), Boxes(), rng).tolist() == [0, 0, 9, 9]
