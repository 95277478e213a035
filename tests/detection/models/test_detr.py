"""DETR, made small; and, marked slow, the published one against `transformers` and on real photos."""

import itertools
import json
import re
import subprocess
import sys

import numpy as np
import pytest

import detection
from detection.boxes import Boxes, cxcywh_to_xyxy
from detection.data.augment import Sample
from detection.data.scenes import KINDS, draw_scene
from detection.models import coco, detr
from detection.models.detr import DETR, Outputs
from detection.training import checkpoint
from minigrad import Variable, no_grad, pretrained, test_mode
from tests.detection.running import minidet
from tests.helpers import relative_error

SHAPES = [(640, 640), (640, 427), (203, 640), (640, 9)]
LOAD_PRETRAINED = DETR.load_pretrained  # which the small DETR does without


@pytest.fixture(scope="module")
def transformers(torch):
    return pytest.importorskip("transformers", reason="it comes with the `oracles` extra")


def scene(size):
    return draw_scene(np.random.default_rng(size), (320, 320))[0].resize(size)


def random_outputs(rng, pictures=3, layers=2, queries=8, classes=4):
    logits, boxes = (
        rng.normal(0, 2, (pictures, layers, queries, 1 + classes)),
        rng.random((pictures, layers, queries, 4)),
    )
    return Outputs(Variable(logits), Variable(0.1 + boxes / 2), Variable(np.array([[200.0, 100]])))


def random_truth(rng, count):
    return Boxes(cxcywh_to_xyxy(rng.uniform(0.2, 0.4, (count, 4))), rng.integers(0, 4, count))


def assert_alike_alone_and_together(model, shapes, tolerance):
    samples = [Sample(scene(shape), Boxes()) for shape in shapes]
    with no_grad(), test_mode():
        together = model.candidates(model(model.inputs(samples)))
        for index, sample in enumerate(samples):
            boxes, scores = model.candidates(model(model.as_batch([sample.image])))
            assert abs(boxes.data[0] - together[0].data[index]).max() < tolerance
            assert abs(scores.data[0] - together[1].data[index]).max() < tolerance / 100


def test_a_batch_of_different_shapes_gives_each_photo_the_boxes_that_it_gets_alone(tiny_backbones):
    assert_alike_alone_and_together(DETR(KINDS), SHAPES, 0.01)


def test_the_matching_is_the_cheapest_of_all(rng):
    p, boxes, objects = rng.dirichlet(np.ones(5), (2, 6)), rng.uniform(0.1, 0.6, (2, 6, 4)), random_truth(rng, 3)

    def cost(layer, queries):
        l1, giou = detr.box_errors(Variable(boxes[layer, list(queries)]), objects.xyxy)
        return (5 * l1.data - 2 * giou.data - p[layer, list(queries), 1 + objects.labels]).sum()

    for layer, (queries, partners) in enumerate(detr.hungarian_match(p, boxes, objects)):
        best = min(itertools.permutations(range(6), 3), key=lambda queries: cost(layer, queries))  # noqa: B023
        assert tuple(queries[np.argsort(partners)]) == best


def test_the_loss_and_its_gradients_are_those_of_transformers(tiny_backbones, torch, transformers, rng):
    from transformers.loss.loss_for_object_detection import HungarianMatcher, ImageLoss

    outputs, truths = random_outputs(rng, layers=1), [random_truth(rng, count) for count in (3, 0, 5)]
    ours = DETR("abcd").losses(outputs, [truth.moved((200, 100)) for truth in truths])
    sum(ours.values()).backward()

    logits, boxes = (torch.tensor(part.data[:, 0], dtype=torch.float32, requires_grad=True) for part in outputs[:2])
    targets = [
        {"class_labels": torch.tensor(truth.labels), "boxes": torch.tensor(detr.xyxy_to_cxcywh(truth.xyxy)).float()}
        for truth in truths
    ]
    criterion = ImageLoss(HungarianMatcher(1, 5, 2), 4, 0.1, ["labels", "boxes"])
    terms = criterion({"logits": logits.roll(-1, -1), "pred_boxes": boxes}, targets)  # "no object" is their last
    theirs = {"class": 3 * terms["loss_ce"], "l1": 5 * terms["loss_bbox"], "giou": 2 * terms["loss_giou"]}
    sum(theirs.values()).backward()
    assert {name: float(term) for name, term in ours.items()} == pytest.approx(
        {name: term.item() for name, term in theirs.items()}, rel=1e-4
    )
    assert relative_error(outputs.logits.grad.data[:, 0], logits.grad.numpy()) < 1e-4
    assert relative_error(outputs.boxes.grad.data[:, 0], boxes.grad.numpy()) < 1e-3


def test_every_layer_is_matched_and_scored_on_its_own(tiny_backbones, rng):
    outputs, truths, model = random_outputs(rng), [random_truth(rng, 3).moved((200, 100))] * 3, DETR("abcd")
    each = [outputs._replace(logits=outputs.logits[:, i : i + 1], boxes=outputs.boxes[:, i : i + 1]) for i in (0, 1)]
    for name, term in model.losses(outputs, truths).items():
        assert float(term) == pytest.approx(np.mean([float(model.losses(one, truths)[name]) for one in each]))


@pytest.mark.parametrize("mark", ["difficult", "crowd"])
def test_a_query_on_an_ignored_box_is_taught_nothing(mark):
    boxes, truth = np.array([[[0.2, 0.2, 0.2, 0.2], [0.7, 0.7, 0.2, 0.2]]]), Boxes([0.1, 0.1, 0.3, 0.3], **{mark: True})
    weights, _ = detr.set_targets(np.full((1, 2, 2), 0.5), boxes, truth)
    assert weights.tolist() == [[[0, 0], [0.1, 0]]]


def test_more_objects_than_queries_are_learned_in_part_and_named(tiny_backbones, scenes, rng):
    model, truth = DETR("abcd"), random_truth(rng, 12).moved((200, 100))
    assert np.isfinite(float(sum(model.losses(random_outputs(rng, 1), [truth]).values())))
    record = detection.data.read_dataset(scenes).records[0]
    (warning,) = model.warnings([record, record.__replace__(boxes=truth)])
    assert "at most 10 objects" in warning and "1 of the photos" in warning


@pytest.fixture
def small_coco(tiny_backbones, tmp_path, monkeypatch):
    """A small DETR in the place of the published one."""
    model = DETR(coco.CLASSES, size=64, seed=5)
    model.predict(scene((64, 64)))
    model.class_head.b.data[:] = np.linspace(-1, 1, 81)
    checkpoint.save(tmp_path / "detr-resnet50.h5", model)
    monkeypatch.setenv("MINIDET_WEIGHTS", str(tmp_path))
    monkeypatch.setattr(DETR, "load_pretrained", LOAD_PRETRAINED)
    monkeypatch.chdir(tmp_path)
    return model


def test_a_class_that_coco_has_starts_from_its_row(small_coco):
    ours, theirs = DETR(["Truck", "ambulance", "car"]).class_head, small_coco.class_head
    assert (ours.W.data[:, [0, 1, 3]] == theirs.W.data[:, [0, 8, 3]]).all()
    assert (ours.b.data[[0, 1, 3]] == theirs.b.data[[0, 8, 3]]).all()
    np.testing.assert_allclose(ours.W.data[:, 2], theirs.W.data[:, 1:].mean(axis=1), atol=1e-7)
    assert ours.b.data[2] == pytest.approx(theirs.b.data[1:].mean() + np.log(80))
    with pytest.raises(detection.InputError, match="for resnet50, not resnet18"):
        DETR(["car"], "resnet18")


def test_a_new_class_moves_to_the_row_that_its_objects_are_taken_for(small_coco):
    small_coco.class_head.b.data[8] = 20  # it sees trucks everywhere
    checkpoint.save("detr-resnet50.h5", small_coco)
    model, photo = DETR(["car", "ambulance", "unseen"], size=64), scene((64, 64))
    before, box = model.class_head.W.data.copy(), small_coco.predict(photo, conf=0.5).xyxy[0]
    with no_grad():
        model.look_ahead([Sample(photo, Boxes([box, box], [0, 1]))] * 2)
    assert (model.class_head.W.data[:, 2] == small_coco.class_head.W.data[:, 8]).all()
    assert model.class_head.b.data[2] == 20
    assert (model.class_head.W.data[:, [0, 1, 3]] == before[:, [0, 1, 3]]).all()


def test_starting_from_coco_by_name_is_the_same_and_can_be_resumed(small_coco, scenes, tmp_path):
    plain = detection.train(scenes, "detr", size=64, epochs=1, out="plain")
    named = detection.train(scenes, init="coco", epochs=1, out="named")
    (tmp_path / "named/last.h5").unlink()  # as if it had been killed early
    again = detection.train(resume="named")
    for model in named, again:
        assert all((ours.data == theirs.data).all() for ours, theirs in zip(model.params(), plain.params()))


def test_coco_is_a_checkpoint_unless_a_file_has_that_name(small_coco, tmp_path):
    scene((90, 70)).save("photo.png")
    (tmp_path / "coco").mkdir()
    status, out, _ = minidet("predict", "coco", "photo.png", "--conf", 0.02, "--json")
    assert status == 0 and json.loads(out) and detection.load("coco").classes == coco.CLASSES
    assert minidet("weights", "detr-resnet50")[1].strip() == str(tmp_path / "detr-resnet50.h5")
    (tmp_path / "coco").rmdir()
    (own := DETR(["own"], pretrained=False)).predict("photo.png")
    checkpoint.save("coco", own)
    assert detection.load("coco").classes == ["own"]


def write_labelled(folder, photo, objects):
    folder.mkdir()
    photo.save(folder / "a.png")
    corners = "<xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax>"
    parts = [f"<object><name>{name}</name><bndbox>{corners.format(*box)}</bndbox></object>" for name, box in objects]
    (folder / "a.xml").write_text(f"<annotation><filename>a.png</filename>{''.join(parts)}</annotation>")
    return folder


def test_eval_scores_the_classes_that_both_have_and_lists_the_others(small_coco, tmp_path, monkeypatch):
    found = Boxes(
        [[1, 1, 20, 20], [30, 30, 60, 60]], [coco.CLASSES.index("person"), coco.CLASSES.index("car")], [0.9, 0.8]
    )
    monkeypatch.setattr(DETR, "select", lambda *_: [found])
    objects = [("CAR", (30, 30, 60, 60)), ("Tram", (5, 30, 25, 60))]
    data = write_labelled(tmp_path / "both", scene((64, 64)), objects)
    status, out, err = minidet("eval", "coco", data, "--split", "all", "--json")
    assert status == 0 and "Not scored" in err and "'Tram'" in err and "CAR" not in err
    assert json.loads(out)["ap50"] == json.loads(out)["precision"] == 1  # nobody labelled the people
    status, _, err = minidet(
        "eval", "coco", write_labelled(tmp_path / "none", scene((64, 64)), objects[1:]), "--split", "all"
    )
    assert status == 1 and "has no class 'Tram'" in err


def test_with_no_network_coco_says_how_to_bring_the_file(tmp_path, monkeypatch):
    def offline(*_, **__):
        raise ConnectionError

    monkeypatch.setenv("MINIDET_WEIGHTS", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.hf_hub_download", offline)
    with pytest.raises(detection.InputError, match="resolve/main/model.safetensors .*detr-resnet50.safetensors"):
        detection.load("coco")


def test_prediction_does_not_wait_for_scipy():
    code = "import sys, detection.cli.commands, detection.models.detr; sys.exit('scipy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def published_detr(transformers):
    """With their own ResNet in place of timm's, which only has other names."""
    from tests.oracles import published

    renamings = {
        r"model\.conv1": "model.embedder.embedder.convolution",
        r"model\.bn1": "model.embedder.embedder.normalization",
        r"layer(\d)\.(\d)": lambda match: f"encoder.stages.{int(match[1]) - 1}.layers.{match[2]}",
        r"\.conv(\d)": lambda match: f".layer.{int(match[1]) - 1}.convolution",
        r"\.bn(\d)": lambda match: f".layer.{int(match[1]) - 1}.normalization",
        r"downsample\.0": "shortcut.convolution",
        r"downsample\.1": "shortcut.normalization",
    }
    weights = published(coco.REPOSITORY)
    for old, new in renamings.items():
        weights = {re.sub(old, new, name): array for name, array in weights.items()}
    config = transformers.DetrConfig(backbone_config=transformers.ResNetConfig(out_features=["stage4"]), num_labels=91)
    return transformers.DetrForObjectDetection.from_pretrained(None, config=config, state_dict=weights).eval()


@pytest.mark.slow
def test_coco_gives_the_logits_boxes_and_names_of_transformers(torch, transformers):
    ours, theirs = detection.load("coco"), published_detr(transformers)
    for shape in SHAPES:
        pixels = ours.as_batch([scene(shape)])
        with no_grad(), test_mode(), torch.no_grad():
            outputs, expected = ours(pixels), theirs(torch.tensor(pixels))
        assert relative_error(outputs.logits.data[:, -1], expected.logits.numpy()[..., coco.ROWS]) < 1e-4
        assert relative_error(outputs.boxes.data[:, -1], expected.pred_boxes.numpy()) < 1e-4
    names = json.loads(pretrained.download(coco.REPOSITORY, "config.json").read_bytes())["id2label"]
    assert ours.classes == [names[str(row)] for row in coco.ROWS[1:]]


@pytest.mark.slow
def test_coco_gives_the_same_boxes_in_a_batch_and_through_onnx(tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime", reason="needs the onnx extra")
    model = detection.load("coco")
    assert_alike_alone_and_together(model, SHAPES, 0.5)
    assert minidet("export", "coco", "--out", tmp_path / "coco.onnx")[0] == 0
    session = onnxruntime.InferenceSession(tmp_path / "coco.onnx")
    for photo in map(scene, SHAPES):
        boxes, scores = session.run(None, {"images": np.float32([photo]).transpose(0, 3, 1, 2) / 255})
        with no_grad(), test_mode():
            expected = model.candidates(model(model.as_batch([photo])))
        assert abs(boxes - expected[0].data).max() < 0.5 and abs(scores - expected[1].data).max() < 5e-3


@pytest.mark.slow
def test_coco_finds_everyday_objects(real_data):
    scores = detection.evaluate(detection.load("coco"), real_data / "coco-sample")
    assert scores.ap50 >= 0.62 and scores.ap >= 0.42
