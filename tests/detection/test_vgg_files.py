"""VGG16 from Keras' and DeZero's files, against plain NumPy on those files' own axes and BGR input."""

import h5py
import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import minigrad.functions as F
from detection.backbones import vgg_files
from detection.data.scenes import draw_scene
from minigrad import Parameter, no_grad, pretrained, serializers
from minigrad.models import VGG16
from tests.detection.running import minidet
from tests.helpers import relative_error

BLOCKS = [[64, 64], [128, 128], [256] * 3, [512] * 3, [512] * 3]
SMALL_DENSE = {"fc6": (25088, 6), "fc7": (6, 5), "fc8": (5, 4)}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("MINIDET_WEIGHTS", str(tmp_path / "weights"))
    monkeypatch.setattr(vgg_files, "DENSE", SMALL_DENSE)  # the real ones are 500 MB
    return tmp_path / "weights"


@pytest.fixture(scope="module")
def layers():
    """Kernels and biases as Keras has them."""
    rng, shapes, inputs = np.random.default_rng(0), {}, 3
    for block, widths in enumerate(BLOCKS, 1):
        for number, width in enumerate(widths, 1):
            shapes[f"block{block}_conv{number}"], inputs = (3, 3, inputs, width), width
    shapes |= dict(zip(["fc1", "fc2", "predictions"], SMALL_DENSE.values()))
    return {
        name: ((rng.random(shape, "f") - 0.5) * float(24 / np.prod(shape[:-1])) ** 0.5, rng.random(shape[-1], "f"))
        for name, shape in shapes.items()
    }


@pytest.fixture(scope="module")
def photo_and_features(layers):
    pixels = np.asarray(draw_scene(np.random.default_rng(0))[0].resize((64, 32)))
    x = pixels[..., ::-1] - np.array([103.939, 116.779, 123.68])
    for block, widths in enumerate(BLOCKS, 1):
        for number in range(1, len(widths) + 1):
            kernel, bias = layers[f"block{block}_conv{number}"]
            windows = sliding_window_view(np.pad(x, [(1, 1), (1, 1), (0, 0)]), (3, 3), (0, 1))  # (H, W, in, 3, 3)
            x = np.maximum(np.tensordot(windows, kernel, ([3, 4, 2], [0, 1, 2])) + bias, 0)
        x = x.reshape(len(x) // 2, 2, -1, 2, x.shape[2]).max(axis=(1, 3))
    return pixels, x.transpose(2, 0, 1)


def published(path, layers):
    with h5py.File(path, "w") as file:
        for name, (kernel, bias) in layers.items():
            file[f"{name}/{name}_W_1:0"], file[f"{name}/{name}_b_1:0"] = kernel, bias


def saved_again(path, layers):
    with h5py.File(path, "w") as file:
        root = file.create_group("model_weights")
        root.attrs["layer_names"] = ["input_1", *layers]
        root.create_group("input_1").attrs["weight_names"] = []
        for name, (kernel, bias) in layers.items():
            root[f"{name}/{name}_1/kernel:0"], root[f"{name}/{name}_1/bias:0"] = kernel, bias
            root[name].attrs["weight_names"] = [f"{name}_1/kernel:0", f"{name}_1/bias:0"]
            file[f"optimizer_weights/Adam/{name}/bias/m:0"] = bias * 0


def renamed(path, layers):
    """Only the attributes, here in bytes, give the order."""
    with h5py.File(path, "w") as file:
        names = [f"mine{99 - number}" for number in range(len(layers))]
        file.attrs["layer_names"] = np.array(names, "S")
        for name, (kernel, bias) in zip(names, layers.values()):
            file[f"{name}/w"], file[f"{name}/b"] = kernel, bias
            file[name].attrs["weight_names"] = np.array(["w", "b"], "S")


def keras_3(path, layers):
    every = vgg_files.KERAS_CONVS + vgg_files.KERAS_DENSE
    names = dict(zip(every, ["conv2d", *(f"conv2d_{n}" for n in range(1, 13)), "dense", "dense_1", "dense_2"]))
    with h5py.File(path, "w") as file:
        file["optimizer/vars/0"] = 7
        for name, (kernel, bias) in layers.items():
            file[f"layers/{names.get(name, 'conv2d_13')}/vars/0"] = kernel
            file[f"layers/{names.get(name, 'conv2d_13')}/vars/1"] = bias


def dezero(path, layers):
    arrays = {}
    for name, (kernel, bias) in layers.items():
        ours = {"fc1": "fc6", "fc2": "fc7", "predictions": "fc8"}.get(name) or f"conv{name[5]}_{name[-1]}"
        if name == "fc1":
            kernel = kernel.reshape(49, 512, -1).swapaxes(0, 1).reshape(kernel.shape)
        arrays |= {f"{ours}/W": kernel.transpose(3, 2, 0, 1) if kernel.ndim == 4 else kernel, f"{ours}/b": bias}
    with path.open("wb") as file:
        np.savez(file, **arrays)


@pytest.mark.parametrize("write", [published, saved_again, renamed, keras_3, dezero])
def test_each_layout_gives_the_oracles_features_and_logits(write, layers, photo_and_features, folder, tmp_path, rng):
    write(tmp_path / "theirs", layers)
    assert minidet("weights", "vgg16", "--from", tmp_path / "theirs") == (0, f"{folder / 'vgg16.h5'}\n", "")
    pixels, expected = photo_and_features
    with no_grad():
        features = VGG16(pretrained=True, dense=False).features(pretrained.normalize(pixels[None]))
    assert relative_error(features[0], expected) < 1e-3

    dense = {f"{layer}/{part}": Parameter(None) for layer in SMALL_DENSE for part in "Wb"}
    serializers.load_weights(folder / "vgg16.h5", dense, allow_extra=True)
    maps = rng.random((7, 7, 512), "f")
    theirs, ours = maps.reshape(1, -1), F.flatten(maps.transpose(2, 0, 1)[None])
    for their_name, name in zip(["fc1", "fc2", "predictions"], SMALL_DENSE):
        theirs = theirs @ layers[their_name][0] + layers[their_name][1]
        ours = F.linear(ours, dense[f"{name}/W"], dense[f"{name}/b"])
    assert relative_error(ours, theirs) < 1e-4


def test_a_file_without_dense_layers_serves_as_a_backbone_only(layers, tmp_path):
    published(tmp_path / "notop.h5", {name: layer for name, layer in layers.items() if "conv" in name})
    status, _, err = minidet("weights", "vgg16", "--from", tmp_path / "notop.h5")
    assert status == 0 and "no dense layers" in err and VGG16(pretrained=True, dense=False).conv5_3.W.data.any()
    with pytest.raises(serializers.WeightsError, match="no weights for fc6/W"):
        VGG16(pretrained=True)


@pytest.mark.parametrize(
    ("write", "change", "cause"),
    [
        (published, {"block2_conv1": None}, "lacks the kernel of block2_conv1"),
        (saved_again, {"fc2": None}, "lacks the kernel of fc2"),
        (keras_3, {"block1_conv2": None}, "lacks the kernel of conv2d_1 (conv1_2)"),
        (dezero, {"block2_conv1": None}, "lacks conv2_1/W"),
        (published, {"block1_conv1": (np.ones((3, 3, 1, 64)), np.ones(64))}, "block1_conv1 (conv1_1) is float64 of"),
        (published, {"block1_conv1": (np.ones((3, 3, 3, 64)), np.full(64, np.nan))}, "not finite"),
        (dezero, {"block1_conv1": (np.ones((3, 3, 3, 640)), np.ones(64))}, "conv1_1/W is larger"),
        (dezero, {"block1_conv1": (np.array(None), np.ones(64))}, "cannot read conv1_1/W"),  # it would be unpickled
        (published, {"block3_conv4": (np.ones((3, 3, 2, 2)), np.ones(2))}, "no layer 'block3_conv4'"),  # VGG19
    ],
)
def test_a_wrong_file_is_refused_by_name_and_replaces_nothing(layers, folder, tmp_path, write, change, cause):
    write(tmp_path / "theirs", {name: layer for name, layer in (layers | change).items() if layer is not None})
    folder.mkdir()
    (folder / "vgg16.h5").write_text("earlier")
    status, _, err = minidet("weights", "vgg16", "--from", tmp_path / "theirs")
    assert status == 1 and cause in err and len(err.splitlines()) == 1
    assert [path.read_text() for path in folder.iterdir()] == ["earlier"]


@pytest.mark.parametrize("content", [b"", b"PK\x03\x04 cut short", b"\x89HDF\r\n\x1a\n cut short"])
def test_a_cut_file_is_refused(tmp_path, content):
    (tmp_path / "theirs").write_bytes(content)
    status, _, err = minidet("weights", "vgg16", "--from", tmp_path / "theirs")
    assert status == 1 and "theirs is damaged" in err
