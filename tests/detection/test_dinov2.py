"""DINOv2 against `transformers`: a small one with random weights, and, marked slow, the published one."""

import numpy as np
import pytest
from safetensors.numpy import load_file

import detection
from detection.backbones import BACKBONES, make_backbone
from detection.backbones.dinov2 import DINOv2Small
from detection.data.scenes import draw_scene
from minigrad import backend, gradcheck, no_grad, onnx, pretrained
from tests.helpers import relative_error


class Little(DINOv2Small):
    width, heads, depth, side = 8, 2, 4, 3
    channels = (8, 8, 8)


@pytest.fixture(scope="module")
def transformers():
    return pytest.importorskip("transformers", reason="it comes with the `oracles` extra")


def picture(height, width):
    return pretrained.normalize(np.asarray(draw_scene(np.random.default_rng(0))[0].resize((width, height)))[None])


def their_tokens(torch, model, images):
    with torch.no_grad():
        return model.eval()(torch.tensor(images)).last_hidden_state.numpy()


def test_converted_weights_give_the_same_tokens(torch, transformers, tmp_path, move):
    config = transformers.Dinov2Config(hidden_size=8, num_attention_heads=2, num_hidden_layers=4, image_size=42)
    torch.manual_seed(0)
    theirs, ours = transformers.Dinov2Model(config), Little()
    for param in theirs.parameters():
        torch.nn.init.normal_(param, std=0.5)
    theirs.save_pretrained(tmp_path)
    arrays = Little.convert(load_file(tmp_path / "model.safetensors"))
    assert set(arrays) == set(ours.named_params())
    for name, param in ours.named_params().items():
        param.data = move(arrays[name])
    for size in (42, 42), (14, 14), (75, 30):
        images = np.concatenate([picture(*size), -picture(*size)])
        assert relative_error(ours.tokens(move(images)), their_tokens(torch, theirs, images)) < 1e-4


@pytest.mark.parametrize("size", [(64, 96), (75, 33), (8, 17), (48, 16)], ids=str)
def test_maps_have_the_sizes_that_resnets_have(size, rng, move):
    backbone, images = Little(rng), picture(*size)
    expected = [(1, 8, *maps.shape[2:]) for maps in make_backbone("resnet18", rng)(images)]
    if move is backend.to_gpu:
        backbone.to_gpu()
    assert [maps.shape for maps in backbone(move(images))] == expected


def test_each_cell_lies_over_its_own_pixels(rng):
    backbone, images = Little(rng), picture(70, 100)
    backbone(images)
    for block in backbone.blocks:
        block.attention.out.W.data[:] = 0  # with no attention, a token knows only its patch
    changed = images.copy()
    changed[..., 48:64, 80:96] = 0
    fine, middle, _ = (abs(a.data - b.data)[0].max(0) > 1e-5 for a, b in zip(backbone(images), backbone(changed)))
    assert np.argwhere(middle).tolist() == [[3, 5]]
    assert np.argwhere(fine)[[0, -1]].tolist() == [[5, 9], [8, 12]]


def test_the_gradient_reaches_the_positions_through_every_map(rng):
    backbone, images = Little(rng), picture(40, 24).astype(np.float64)

    def total(positions):
        backbone.embedding.positions = positions
        return sum((maps**3).sum() for maps in backbone(images))

    assert gradcheck(total, rng.standard_normal((1, 8, 3, 3)), order=1)


@pytest.mark.parametrize("name", ["center", "ssd", "faster-rcnn"])
def test_a_detector_trains_on_it_and_leaves_it_as_it_was(name, scenes, tmp_path, monkeypatch):
    monkeypatch.setitem(BACKBONES, "dinov2-small", f"{__name__}:Little")
    monkeypatch.setenv("MINIDET_WEIGHTS", str(tmp_path))
    images, published = picture(64, 64), Little(np.random.default_rng(1))
    expected = published.tokens(images).data
    published.save_weights(tmp_path / "dinov2-small.h5")
    detection.train(scenes, model=name, backbone="dinov2-small", size=64, epochs=1, device="cpu", out=tmp_path / "run")
    assert relative_error(detection.load(tmp_path / "run/last.h5").backbone.tokens(images), expected) < 1e-6


def test_an_exported_one_takes_other_sizes(rng):
    onnxruntime = pytest.importorskip("onnxruntime", reason="needs the onnx extra")
    backbone, images = Little(rng), np.concatenate([picture(96, 160), -picture(96, 160)])
    free = {name: {0: "N", 2: f"{name} rows", 3: f"{name} columns"} for name in ("x", "fine", "middle", "coarse")}
    model = onnx.export(backbone, picture(64, 64), free).SerializeToString()
    found = onnxruntime.InferenceSession(model).run(None, {"x": np.ascontiguousarray(images)})
    assert max(map(relative_error, found, backbone(images))) < 1e-4


@pytest.mark.slow
@pytest.mark.parametrize("size", [(224, 224), (518, 518), (300, 451), (700, 98)], ids=str)
def test_the_published_one_gives_the_same_tokens(torch, transformers, size):
    ours, images = make_backbone("dinov2-small"), picture(*size)
    ours.load_pretrained()
    pretrained.download(ours.repository, "config.json")
    folder = pretrained.download(ours.repository).parent
    expected = their_tokens(torch, transformers.Dinov2Model.from_pretrained(folder), images)
    with no_grad():
        print(f"dinov2-small: {(error := relative_error(ours.tokens(images), expected)):.1e}")
    assert error < 1e-4
