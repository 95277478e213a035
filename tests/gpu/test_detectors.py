"""Both detectors on the stand-in for CuPy, against themselves on NumPy."""

import csv
import json

import numpy as np
import pytest

import detection
from detection.backbones.resnet import ResNet18
from detection.boxes import Boxes
from detection.data import read_dataset
from detection.models import MODELS
from minigrad.backend import on_gpu, to_gpu
from tests.helpers import relative_error

pytestmark = pytest.mark.usefixtures("cupy", "tiny_backbones")


def losses_of(run):
    with (run / "results.csv").open(encoding="utf-8") as file:
        return [float(row["train_loss"]) for row in csv.DictReader(file)]


@pytest.mark.parametrize("model", MODELS)
def test_train_and_predict(model, scenes, tmp_path):
    detector = detection.train(scenes, model, epochs=2, size=64, device="gpu", out=tmp_path / "run")
    assert all(on_gpu(param.data) and param.dtype == np.float32 for param in detector.params())
    assert json.loads((tmp_path / "run" / "config.json").read_text(encoding="utf-8"))["device"] == "gpu"
    losses = losses_of(tmp_path / "run")
    assert len(losses) == 2 and np.isfinite(losses).all()

    photo = read_dataset(scenes).split("val")[0].image
    found = detector.predict(photo, conf=0)
    assert len(found) > 0
    for device in ("cpu", "auto"):
        loaded = detection.load(tmp_path / "run" / "last.h5", device)
        assert loaded.on_gpu == (device == "auto")
        again = loaded.predict(photo, conf=0)
        assert again.scores[0] == pytest.approx(found.scores[0], rel=1e-3)


@pytest.mark.parametrize("objects", [0, 2])
@pytest.mark.parametrize("model", MODELS)
def test_losses_and_gradients_match(model, objects, rng):
    images = rng.standard_normal((2, 3, 96, 96)).astype(np.float32)
    boxes = Boxes(np.array([[4.0, 6, 50, 40], [30, 34, 90, 80]]), np.array([0, 1]))
    results = []
    for device, batch in ("gpu", to_gpu(images)), ("cpu", images):
        detector = MODELS[model](["a", "b"], size=96)
        detector.to_device(device)
        terms = detector.losses(detector(batch), [boxes[np.arange(objects)], Boxes()])
        sum(terms.values()).backward()
        results.append([*terms.values(), *[param.grad for param in detector.params() if param.grad is not None]])
    for ours, truth in zip(*results, strict=True):
        assert on_gpu(ours.data) and ours.dtype == truth.dtype
        assert relative_error(ours, truth) < 1e-3


def test_the_stages_of_a_resnet_with_frozen_norms_match(rng):
    images, results = rng.standard_normal((1, 3, 64, 64)).astype(np.float32), []
    for batch in to_gpu(images), images:
        backbone = ResNet18(np.random.default_rng(0))
        backbone.freeze_norms()
        if on_gpu(batch):
            backbone.to_gpu()
        y = backbone.stage(2, backbone.stage(1, batch))
        y.backward()
        results.append([y, backbone.stem.conv.W.grad])
    for ours, truth in zip(*results):
        assert on_gpu(ours.data) and relative_error(ours, truth) < 1e-3
