"""Fetching and converting weights; and, marked slow, the real ones against PyTorch."""

import importlib
import itertools
import os
import socket
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from safetensors.numpy import save_file

import detection
from detection.backbones import make_backbone
from detection.data import read_dataset
from detection.data.loader import Photos, training_batches
from detection.data.scenes import draw_scene, write_scenes
from detection.models.grid import ClassicRecipe, Grid, encode
from minigrad import no_grad, pretrained, serializers, test_mode
from minigrad.models import VGG16
from tests.helpers import relative_error

ROOT = Path(__file__).parent.parent


def test_where_weights_go(monkeypatch, tmp_path):
    monkeypatch.delenv("MINIDET_WEIGHTS", raising=False)
    monkeypatch.setattr(pretrained, "__file__", str(ROOT / "minigrad/pretrained.py"))
    assert pretrained.weights_folder() == ROOT.resolve() / "weights"
    monkeypatch.setattr(pretrained, "__file__", str(tmp_path / "site-packages/minigrad/pretrained.py"))
    assert "minigrad" in pretrained.weights_folder().parts and tmp_path not in pretrained.weights_folder().parents
    monkeypatch.setenv("MINIDET_WEIGHTS", str(tmp_path))
    assert pretrained.weights_folder() == tmp_path


def test_weights_are_downloaded_once_and_record_their_source(monkeypatch, tmp_path):
    save_file({"w": np.ones(3, np.float32)}, tmp_path / "model.safetensors")
    downloads = [tmp_path / "model.safetensors"]
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda *_: downloads.pop())
    monkeypatch.setenv("MINIDET_WEIGHTS", str(tmp_path / "new"))
    first, second = (pretrained.fetch("net", "someone/net", lambda arrays: arrays) for _ in range(2))
    assert first == second == tmp_path / "new/net.h5"
    assert serializers.read_notes(first)["source"].endswith("someone/net")


def test_a_download_never_waits_for_years(monkeypatch):
    from huggingface_hub import constants

    monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", 10**12)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda *_: str(constants.HF_HUB_ETAG_TIMEOUT))
    with socket.socket() as unconnected:
        unconnected.settimeout(int(pretrained.download("someone/net").name))  # a huge one overflows
        assert unconnected.gettimeout() >= 3600


def test_no_network_is_one_line(tmp_path):
    with socket.socket() as closed:  # a port of our own, on which nothing listens
        closed.bind(("127.0.0.1", 0))
        hub = {"HF_ENDPOINT": f"http://127.0.0.1:{closed.getsockname()[1]}", "HF_HOME": str(tmp_path / "hub")}
        env = os.environ | hub | {"MINIDET_WEIGHTS": str(tmp_path), "HF_HUB_CACHE": str(tmp_path), "NO_PROXY": "*"}
        without_waiting = "import time; time.sleep = lambda seconds: None; import detection.__main__"
        command = [sys.executable, "-c", without_waiting, "weights", "vgg16"]
        result = subprocess.run(command, env=env, capture_output=True, text=True, cwd=ROOT)
    (line,) = result.stderr.splitlines()
    assert result.returncode == 1 and "check the network" in line
    assert "vgg16.tv_in1k/resolve/main/model.safetensors" in line and str(tmp_path / "vgg16.safetensors") in line
    assert not list(tmp_path.glob("*.h5"))


def test_a_file_that_was_fetched_by_hand_is_converted_or_named(monkeypatch, tmp_path):
    monkeypatch.setattr("huggingface_hub.hf_hub_download", None)
    monkeypatch.setenv("MINIDET_WEIGHTS", str(tmp_path))
    by_hand = tmp_path / "net.safetensors"
    save_file({"w": np.ones(3, np.float32)}, by_hand)
    whole = by_hand.read_bytes()
    for content, key in (whole[:-1], "w"), (whole, "of another model"):
        by_hand.write_bytes(content)
        with pytest.raises(serializers.WeightsError, match="net.safetensors is damaged or is not someone/net"):
            pretrained.fetch("net", "someone/net", lambda arrays, key=key: {"W": arrays[key]})
        assert list(tmp_path.iterdir()) == [by_hand]
    assert serializers.read_notes(pretrained.fetch("net", "someone/net", dict))["source"].endswith("someone/net")


def test_preprocess_gives_normalised_rgb():
    array = VGG16.preprocess(Image.new("RGBA", (30, 20), (255, 0, 51, 255)))
    assert (array.shape, array.dtype) == ((3, 224, 224), np.float32)
    np.testing.assert_allclose(array[:, 5, 5], [0.515 / 0.229, -0.456 / 0.224, -0.206 / 0.225], rtol=1e-5)


@pytest.fixture
def oracles(torch):
    return importlib.import_module("tests.oracles")


@pytest.fixture(params=["drawn", "real"])
def photo(request, rng):
    if request.param == "drawn":
        return VGG16.preprocess(draw_scene(rng)[0])[None]
    folder = request.getfixturevalue("real_data") / "toy-cars/JPEGImages"
    return VGG16.preprocess(Image.open(min(folder.iterdir())))[None]


def report(name, error):
    print(f"{name}: {error:.1e}")  # `pytest -m slow -s` shows the figures that the docs give
    return error


@pytest.mark.slow
def test_vgg16_matches_pytorch(torch, oracles, photo):
    weights, model = oracles.published("timm/vgg16.tv_in1k"), VGG16(pretrained=True)
    with torch.no_grad(), no_grad(), test_mode():
        features = oracles.vgg16_features(weights)(torch.tensor(photo))
        assert report("vgg16 features", relative_error(model.features(photo), features.numpy())) < 1e-4
        logits = oracles.vgg16_classifier(weights, features)
        assert report("vgg16 logits", relative_error(model(photo), logits.numpy())) < 1e-4


@pytest.mark.slow
@pytest.mark.parametrize("name", ["resnet18", "resnet50"])
def test_resnets_match_pytorch(torch, oracles, photo, name):
    backbone = make_backbone(name)
    backbone.load_pretrained()
    expected = oracles.resnet_maps(oracles.published(backbone.repository), torch.tensor(photo))
    with no_grad(), test_mode():
        errors = [relative_error(ours, theirs.numpy()) for ours, theirs in zip(backbone(photo), expected, strict=True)]
    assert report(name, max(errors)) < 1e-4


@pytest.mark.slow
def test_the_classic_recipe_matches_pytorch_for_ten_steps(torch, oracles, real_data):
    model, recipe = Grid(["car"]), ClassicRecipe()
    model(np.zeros((1, 3, 32, 32), np.float32))
    head = [torch.nn.Conv2d(512, 512, 3, padding=1), torch.nn.ReLU(), torch.nn.Conv2d(512, 5, 3, padding=1)]
    twin = torch.nn.Sequential(oracles.vgg16_features(oracles.published("timm/vgg16.tv_in1k")), *head)
    for theirs, ours in ((head[0], model.hidden), (head[2], model.head)):
        theirs.load_state_dict({"weight": torch.tensor(ours.W.data), "bias": torch.tensor(ours.b.data)})
    twin = twin.to(memory_format=torch.channels_last)
    optimizer, their_optimizer = recipe.optimizer(model), torch.optim.Adagrad(twin.parameters(), 1e-4, eps=1e-8)
    photos, losses = Photos(read_dataset(real_data / "toy-cars", "car").split("train"), 224), []
    batches = training_batches(photos, partial(recipe.sample_in_epoch, size=224), 10, 0, fill=False)
    for samples in itertools.islice(batches, 10):
        images, truths = model.inputs(samples), [sample.boxes for sample in samples]
        loss = sum(model.losses(model(images), truths).values())
        expected = oracles.grid_loss(twin(torch.tensor(images)), torch.tensor(np.stack(list(map(encode, truths)))))
        loss.backward(), optimizer.update(), model.cleargrads()
        expected.backward(), their_optimizer.step(), their_optimizer.zero_grad()
        losses.append((float(loss), expected.item()))
    ours, theirs = np.transpose(losses)
    report("worst single loss", np.abs(ours / theirs - 1).max())
    assert report("first loss", relative_error(ours[0], theirs[0])) < 1e-4
    assert report("ten losses", relative_error(ours, theirs)) < 1e-2


@pytest.mark.slow
def test_center_learns_drawn_scenes(tmp_path):
    data = write_scenes(tmp_path / "data", train=100, val=20)
    detector = detection.train(data, epochs=30, size=256, device="cpu", out=tmp_path / "run")
    assert detection.evaluate(detector, data).ap50 > 0.7
