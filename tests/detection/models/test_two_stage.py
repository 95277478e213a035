import numpy as np
import pytest
from PIL import Image

import minigrad.functions as F
from detection.boxes import Boxes, iou
from detection.data import read_dataset
from detection.data.augment import Sample
from detection.data.loader import Photos
from detection.data.scenes import draw_scene
from detection.models import coding, model_named
from detection.models.rcnn import faster_rcnn, two_stage
from detection.models.rcnn.rcnn import RCNN, warp
from detection.training.validation import validate
from minigrad import as_variable, backend, gradcheck, no_grad
from minigrad import test_mode as in_test_mode
from minigrad.models import VGG16
from tests.helpers import relative_error

NAMES = ["rcnn", "fast-rcnn", "faster-rcnn"]
TRUTH = Boxes([[4, 6, 40, 30], [30, 34, 60, 60]], [2, 0])


def random_boxes(rng, count):
    low = rng.uniform(0, 40, (count, 2))
    return np.hstack([low, low + rng.uniform(8, 40, (count, 2))]).clip(0, 64)


def noise(rng, truth=TRUTH, proposals=200):
    image = Image.fromarray(rng.integers(0, 256, (64, 64, 3), np.uint8))
    return Sample(image, truth, Boxes(random_boxes(rng, proposals)))


def test_the_region_loss_matches_a_plain_loop_and_has_the_right_gradient(rng):
    outputs, labels, offsets = (
        2 * rng.standard_normal((6, 8)),
        np.array([2, 0, 0, 3, 1, 0]),
        rng.standard_normal((3, 4)),
    )
    box = sum(d * d / 2 if d < 1 else d - 0.5 for d in abs(outputs[[0, 3, 4], :4] - offsets).ravel()) / 3
    expected = np.mean([np.log(np.exp(row[4:]).sum()) - row[4 + label] for row, label in zip(outputs, labels)])
    terms = two_stage.region_losses(as_variable(outputs), labels, offsets)
    assert [float(terms["box"]), float(terms["class"])] == pytest.approx([two_stage.BOX_WEIGHT * box, expected])
    assert gradcheck(lambda x: sum(two_stage.region_losses(x, labels, offsets).values()), outputs)


def test_anchors_are_taught_by_the_papers_rule(rng):
    anchors = np.concatenate([random_boxes(rng, 2000), TRUTH.xyxy[:1] + 1])
    truth = Boxes([*TRUTH.xyxy, [0, 60, 3, 63]])
    anchors[0] = [0, 50, 14, 64]  # the last object fits no anchor well
    chosen, labels, offsets = faster_rcnn.anchor_targets(anchors, truth, rng)
    overlaps = iou(anchors, truth.xyxy)
    positives = set(np.flatnonzero(overlaps.max(axis=1) >= 0.7)) | set(overlaps.argmax(axis=0))
    assert len(set(chosen)) == 256 and set(chosen[labels == 1]) == positives and 0 in positives
    assert overlaps[chosen[labels == 0]].max() < 0.3
    boxes = coding.decode(as_variable(offsets), anchors[chosen[labels == 1]]).data
    assert (iou(boxes, truth.xyxy).max(axis=1) > 0.999).all()


def test_proposals_are_the_best_distinct_boxes_within_the_picture():
    anchors = np.float32([[0, 0, 20, 20], [1, 0, 21, 20], [30, 30, 70, 70], [70, 0, 90, 20], [10, 10, 30, 30]])
    predictions = np.zeros((5, 6), np.float32)
    predictions[:, 5], predictions[4, 0], predictions[2, 4] = [1, 2, 5, 9, 0], 10, 4
    expected = [[1, 0, 21, 20], [30, 30, 64, 48], [30, 10, 50, 30]]
    assert faster_rcnn.filter_proposals(predictions, anchors, 64, 48).xyxy.tolist() == expected


def test_a_warped_region_fills_the_square_but_for_its_surroundings():
    image = Image.new("RGB", (100, 80), "blue")
    image.paste("red", (0, 20, 60, 32))
    pixels = np.asarray(warp(image, np.array([[0.0, 20, 60, 32]]), 64, 8)[0])
    assert Image.fromarray((pixels[..., 0] > 128) & (pixels[..., 1] < 64)).getbbox() == (8, 8, 56, 56)
    assert pixels[32, 3].tolist() == [127, 127, 127] and pixels[32, 60].tolist() == [0, 0, 255]


@pytest.mark.slow
def test_with_vgg16_a_region_goes_through_the_pretrained_classifier(rng):
    picture, model = draw_scene(rng, (224, 224))[0], RCNN(["car"], "vgg16")
    classifier = VGG16(pretrained=True)
    model.head.last = classifier.fc8
    with no_grad(), in_test_mode():
        logits = model.head(model.region_features([picture], np.array([[0, 16.0, 16, 208, 208]])), rng)
        assert relative_error(logits, classifier(VGG16.preprocess(picture)[None])) < 1e-4


@pytest.mark.usefixtures("tiny_backbones")
class TestOnATinyBackbone:
    def test_a_picture_teaches_its_objects_and_its_hardest_negatives(self, rng):
        model, sample = model_named("fast-rcnn")(["a", "b", "c"], size=64), noise(rng, proposals=100)
        truth = Boxes.concatenate([TRUTH, Boxes([40, 0, 64, 30], difficult=True)])
        model.neck.freeze()  # so that batch norm gives the same map in both modes
        model.backbone.freeze()
        regions = model([sample._replace(boxes=truth)]).regions[:, 1:]
        on_objects = iou(regions, TRUTH.xyxy).max(axis=1) >= 0.5
        assert len(regions) == model.rois_per_image and (iou(TRUTH.xyxy, regions).max(axis=1) == 1).all()
        allowed = sample.proposals[iou(sample.proposals.xyxy, truth.xyxy).max(axis=1) < 0.5]
        with in_test_mode():
            background = F.softmax(model([sample._replace(proposals=allowed)]).predictions[:, 4:]).data[:, 0]
        hardest = allowed.xyxy[np.argsort(background)[: (~on_objects).sum()]]
        assert len(allowed) > len(hardest) and sorted(regions[~on_objects].tolist()) == sorted(hardest.tolist())

    @pytest.mark.parametrize("name", NAMES)
    def test_the_gradient_of_the_whole_loss(self, name, rng, monkeypatch):
        """The proposals and the choice among them are constants of a step, so they are held fixed."""
        model, samples = model_named(name)(["a", "b", "c"], size=64), [noise(rng), noise(rng, Boxes())]
        regions = model(samples).regions[[0, 1, -2, -1]]  # this draws the weights too
        monkeypatch.setattr(model, "choose_regions", lambda *_: regions)
        for param in model.params():
            param.data = param.data.astype(np.float64)
        first = model.backbone.convs[0].conv

        def loss(W):
            first.W, model.rng = W, np.random.default_rng(0)
            return sum(model.losses(model(model.inputs(samples)), [TRUTH, Boxes()]).values())

        assert gradcheck(loss, first.W.data, order=1, step=1e-8, rtol=1e-4)

    @pytest.mark.parametrize("name", NAMES)
    @pytest.mark.parametrize("proposals", [0, 20])
    @pytest.mark.parametrize("truth", [Boxes(), Boxes([0, 0, 64, 64], crowd=True)], ids=["empty", "crowd"])
    def test_a_batch_with_nothing_to_find(self, name, truth, proposals, rng, move):
        model, sample = model_named(name)(["a"], size=64), noise(rng, truth, proposals)
        model.to_device("gpu" if move is backend.to_gpu else "cpu")
        terms = model.losses(model(model.inputs([sample])), [truth])
        sum(terms.values()).backward()
        assert float(terms["box"]) == 0 and (float(terms["class"]) == 0 or not truth.crowd.any())
        arrays = [x.data for param in model.params() for x in (param, param.grad) if x is not None]
        assert all(np.isfinite(backend.to_cpu(array)).all() for array in arrays if array is not None)

    @pytest.mark.slow
    @pytest.mark.parametrize("name", NAMES)
    def test_a_picture_gets_the_same_candidates_alone_and_in_parts(self, name, rng):
        model, samples = model_named(name)(["a", "b"], size=64), [noise(rng, proposals=30), noise(rng, proposals=11)]
        with no_grad(), in_test_mode():
            boxes, scores = model.candidates(model(model.inputs(samples)))
            model.chunk_size = 4
            alone = model.candidates(model(model.inputs(samples[1:])))
        count = alone[0].shape[1]
        assert (
            relative_error(boxes[1:, :count], alone[0]) < 1e-5 and relative_error(scores[1:, :count], alone[1]) < 1e-5
        )
        assert not scores.data[1, count:].any()

    def test_scoring_searches_each_photo_once_and_draws_the_same_anchors(self, scenes):
        model, searched = model_named("fast-rcnn")(read_dataset(scenes).classes, size=64), []
        model.propose = lambda image, propose=model.propose: searched.append(image) or propose(image)
        photos, losses = Photos(read_dataset(scenes).split("val")[:2], 64, cache_bytes=0, propose=model.propose), []
        faster = model_named("faster-rcnn")(model.classes, size=64)
        for seed in 1, 2:
            faster.rng = np.random.default_rng(seed)
            losses.append((validate(model, photos).loss, validate(faster, photos).loss))
        assert len(searched) == 2 and losses[0] == losses[1]
