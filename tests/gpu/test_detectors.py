"""The detectors on the stand-in for CuPy, against themselves on NumPy."""

import csv
import importlib
import json
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import detection
import minigrad.functions as F
import minigrad.layers as L
from detection.backbones.resnet import Block, ResNet18
from detection.boxes import Boxes
from detection.data import read_dataset
from detection.data.augment import Sample
from detection.errors import InputError
from detection.models import MODELS, model_named
from detection.models.rcnn import faster_rcnn
from detection.training import RunFolder, Settings, Trainer, read_training_data
from minigrad import Config, optimizers
from minigrad.backend import on_gpu, to_cpu, to_gpu
from minigrad.kernels.cuda import self_check
from minigrad.kernels.windows import from_hwnc
from minigrad.models import Sequential
from tests.helpers import relative_error

pytestmark = pytest.mark.usefixtures("cupy", "tiny_backbones")


def losses_of(run):
    with (run / "results.csv").open(encoding="utf-8") as file:
        return [float(row["train_loss"]) for row in csv.DictReader(file)]


@pytest.mark.parametrize(
    "model", [pytest.param(name, marks=() if name == "center" else pytest.mark.slow) for name in MODELS]
)
def test_train_and_predict(model, scenes, tmp_path):
    detector = detection.train(scenes, model, epochs=2, size=64, device="gpu", out=tmp_path / "run")
    assert all(on_gpu(param.data) and param.dtype == np.float32 for param in detector.params())
    config = json.loads((tmp_path / "run" / "config.json").read_text(encoding="utf-8"))
    assert config["device"] == "gpu" and (config["recipe"] == "unfrozen") == (model == "dino")
    losses = losses_of(tmp_path / "run")
    detection.train(scenes, model, epochs=2, size=64, device="cpu", out=tmp_path / "twin", recipe=config["recipe"])
    assert len(losses) == 2 and losses == pytest.approx(losses_of(tmp_path / "twin"), rel=0.05)

    photo = read_dataset(scenes).split("val")[0].image
    found = detector.predict(photo, conf=0)
    assert len(found) > 0
    for device in ("cpu", "auto"):
        loaded = detection.load(tmp_path / "run" / "last.h5", device)
        assert loaded.on_gpu == (device == "auto")
        again = loaded.predict(photo, conf=0)
        assert again.scores[0] == pytest.approx(found.scores[0], rel=1e-3)


@pytest.mark.slow
def test_a_run_resumes_on_the_other_device(scenes, tmp_path):
    for run, devices in ("moved", ["cpu", "gpu", "cpu"]), ("still", ["cpu"] * 3):
        detection.train(scenes, "center", epochs=1, size=64, device=devices[0], out=tmp_path / run)
        for epochs, device in enumerate(devices[1:], 2):
            assert detection.train(resume=tmp_path / run, epochs=epochs, device=device).on_gpu == (device == "gpu")
    assert losses_of(tmp_path / "moved") == pytest.approx(losses_of(tmp_path / "still"), rel=1e-2)


# In float32, rounding may tip a ReLU or a pooling the other way, which the many regions of an R-CNN make likely.
PRECISIONS = [pytest.param(name, "float64", 1e-6, marks=[pytest.mark.slow] * ("rcnn" in name)) for name in MODELS]
PRECISIONS += [(name, "float32", 1e-3) for name in ("grid", "center")]


@pytest.mark.parametrize("objects", [0, 2])
@pytest.mark.parametrize(("model", "dtype", "tolerance"), PRECISIONS)
def test_losses_and_gradients_match(model, dtype, tolerance, objects, rng, monkeypatch):
    # Rounding may swap two proposals of nearly one score, and then other regions are sampled.
    monkeypatch.setattr(faster_rcnn, "filter_proposals", lambda _, anchors, *size: Boxes(anchors[::7].clip(0, 96)))
    samples = [Sample(Image.fromarray(rng.integers(0, 256, (96, 96, 3), np.uint8)), Boxes()) for _ in range(2)]
    boxes = Boxes(np.array([[4.0, 6, 50, 40], [30, 34, 90, 80]]), np.array([0, 1]))
    samples[0], results = samples[0]._replace(boxes=boxes[np.arange(objects)]), []
    for device in "gpu", "cpu":
        detector = model_named(model)(["a", "b"], size=96)
        detector.predict(samples[0].image)  # draws the weights
        for param in detector.params():
            param.data = param.data.astype(dtype)
        detector.to_device(device)
        terms = detector.losses(detector(detector.inputs(samples)), [sample.boxes for sample in samples])
        sum(terms.values()).backward()
        results.append([*terms.values(), *[param.grad for param in detector.params() if param.grad is not None]])
    for ours, truth in zip(*results, strict=True):
        assert on_gpu(ours.data) and ours.dtype == truth.dtype
        is_zero = max(abs(to_cpu(ours.data)).max(), abs(truth.data).max()) < 1e-13  # as for a bias of attention's keys
        assert is_zero or relative_error(ours, truth) < tolerance


def test_the_stages_of_a_resnet_with_frozen_norms_match(rng):
    images, results = rng.standard_normal((1, 3, 64, 64)).astype(np.float32), []
    for batch in to_gpu(images), images:
        backbone = ResNet18(np.random.default_rng(0))
        backbone.freeze_stages(0)
        if on_gpu(batch):
            backbone.to_gpu()
        y = backbone.stage(2, backbone.stage(1, batch))
        y.backward()
        results.append([y, backbone.stem.conv.W.grad])
    for ours, truth in zip(*results):
        assert on_gpu(ours.data) and relative_error(ours, truth) < 1e-3


def costs_of_a_step(stand_in, model, recipe, scenes, run):
    """The stand-in's counts over the second step, from getting its batch to being asked for the next."""
    model.to_gpu()
    settings = Settings(epochs=1, batch=2, recipe=recipe)
    with Trainer(model, read_training_data(scenes), RunFolder(run), settings) as trainer:
        for _ in range(2):  # the first has the self-checks
            stand_in.counts.clear()
            images, truths = trainer.next_batch()
            trainer.total(model.losses(model(images), truths)).backward()
            trainer.optimizer.update()
            model.cleargrads()
            trainer.count_step()
    return stand_in.counts.copy()


@pytest.mark.parametrize(("name", "recipe"), [("grid", "modern"), ("grid", "classic"), ("center", "center")])
def test_a_step_waits_once(stand_in, scenes, tmp_path, name, recipe):
    model = model_named(name)(read_dataset(scenes).classes, size=64)
    assert costs_of_a_step(stand_in, model, recipe, scenes, tmp_path / "run")["waits"] == 1


def test_the_wait_comes_after_backward_and_still_stops_a_bad_update(stand_in, scenes, tmp_path):
    model = model_named("center")(read_dataset(scenes).classes, size=64)
    model.to_gpu()
    with Trainer(
        model, read_training_data(scenes), RunFolder(tmp_path / "run"), Settings(epochs=1, batch=2)
    ) as trainer:
        for factor in 1, float("nan"):  # the first step has the self-checks
            images, truths = trainer.next_batch()
            stand_in.counts.clear()
            trainer.total({"box": model.losses(model(images), truths)["box"] * factor}).backward()
            if factor == 1:
                trainer.optimizer.update()
        assert stand_in.counts["waits"] == 0
        with pytest.raises(InputError, match="the box loss is nan"):
            trainer.optimizer.update()
    assert all(np.isfinite(to_cpu(param.data)).all() for param in model.params())


@pytest.mark.parametrize("tf32", [False, True])
def test_tf32_is_on_only_inside_a_run_that_asks_for_it(scenes, tmp_path, tf32):
    model = model_named("center")(read_dataset(scenes).classes, size=64)
    with Trainer(model, read_training_data(scenes), RunFolder(tmp_path / "run"), Settings(epochs=1, tf32=tf32)):
        assert Config.tf32 is tf32
    assert not Config.tf32


def test_a_step_of_center_makes_few_launches(stand_in, monkeypatch):
    """At its true size, since the sums over pixels take more launches for more pixels. Nothing is computed."""
    monkeypatch.syspath_prepend(Path(__file__).parent.parent.parent / "benchmarks")
    work = importlib.import_module("workloads").center_step(quick=False)
    work.model.to_gpu()
    work.x = to_gpu(work.x)
    monkeypatch.setattr(self_check, "passes", lambda *_: True)
    for name in "run_kernel", "gemm":
        monkeypatch.setattr(stand_in.emulator, name, lambda *_: None)
    for _ in range(2):
        stand_in.counts.clear()
        work()
    assert work.x.shape == (8, 3, 256, 256) and 200 < stand_in.counts["launches"] <= 450


def test_a_planted_wait_is_caught(stand_in, scenes, tmp_path, monkeypatch):
    monkeypatch.setattr(optimizers.ClipGrad, "__call__", lambda self, params: bool(params[0].grad.data.max() > 9))
    with pytest.raises(AssertionError, match="2 == 1"):
        test_a_step_waits_once(stand_in, scenes, tmp_path, "center", "center")


@pytest.mark.slow
def test_images_and_filters_keep_their_order_in_memory(stand_in, rng):
    """CuPy's own results are in C order. Each one left so would be copied back by the next kernel, slowly."""
    model = Sequential(L.Conv2d(32, 3, pad=1, rng=rng), F.relu, Block([L.ConvNorm(32, 3, rng=rng)] * 2, None))
    model.layers += [partial(F.pooling, kernel_size=2, stride=2), L.ConvNorm(16, 3, 2, rng), F.leaky_relu, F.upsample]
    model.layers[2].convs[0].norm.freeze()
    model.to_gpu()
    optimizer, x = optimizers.AdamW().setup(model), from_hwnc(to_gpu(rng.standard_normal((32, 32, 10, 8), np.float32)))
    optimizer.add_hook(optimizers.ClipGrad(1))
    for _ in range(2):
        stand_in.counts.clear()
        model.cleargrads()
        y = model(x)
        (y * y).sum().backward()
        optimizer.update()
    assert stand_in.counts["elements against the order"] == 0 < stand_in.counts["launches"]
