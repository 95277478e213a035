"""VGG16's weights from the files that Keras and DeZero write, converted to ours.

Keras' published .h5    block1_conv1/block1_conv1_W_1:0 …     filters (kh, kw, in, out)
the same, saved again   model_weights/…/kernel:0, in the order of the attributes layer_names and weight_names
Keras 3 .weights.h5     layers/conv2d/vars/0, layers/conv2d_1/vars/0 …
DeZero's .npz           conv1_1/W …                           filters (out, in, kh, kw)
"""

import re
import sys
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from minigrad import WeightsError, pretrained, serializers
from minigrad.models import VGG16
from minigrad.pretrained import Arrays

BGR_MEAN = np.array([103.939, 116.779, 123.68])  # both take BGR from 0 to 255, less this

_STAGES = [(stage, n, width) for stage, row in enumerate(VGG16.STAGES, 1) for n, width in enumerate(row, 1)]
_INPUTS = [3, *(width for _, _, width in _STAGES)]
# Each layer's weights, in our names and axes.
CONVS = {f"conv{stage}_{n}": (width, inputs, 3, 3) for (stage, n, width), inputs in zip(_STAGES, _INPUTS)}
DENSE = {"fc6": (512 * 7 * 7, 4096), "fc7": (4096, 4096), "fc8": (4096, 1000)}
KERAS_CONVS, KERAS_DENSE = [f"block{stage}_conv{n}" for stage, n, _ in _STAGES], ["fc1", "fc2", "predictions"]


def import_vgg16(source: Path) -> Path:
    """Convert a file to the one that all models load for `vgg16`, and return that one's path."""
    if not source.is_file():
        raise WeightsError(f"{source}: no such file")
    with source.open("rb") as file:
        is_zip = file.read(2) == b"PK"
    arrays = _read_dezero(source) if is_zip else _read_keras(source)
    _fold_preprocessing(arrays)
    path = pretrained.weights_folder() / "vgg16.h5"
    if path.exists():
        print(f"Replacing {path}; delete it to go back to the downloaded weights", file=sys.stderr)
    if "fc6/W" not in arrays:
        print(f"{source} has no dense layers, so it cannot serve a model that starts from fc6 and fc7", file=sys.stderr)
    serializers.save_arrays(path, arrays, {"source": source.name, "layout": "DeZero" if is_zip else "Keras"})
    return path


def _fold_preprocessing(arrays: Arrays) -> None:
    """Make the first layer take our input x. Theirs, in RGB order, is 255 · (x · deviation + mean) - their mean.

    Only the padding differs: zero stands for our mean colour in place of theirs, which is within 0.5 of 255.
    """
    W = arrays["conv1_1/W"][:, ::-1].astype(np.float64)
    scale, shift = 255 * pretrained.DEVIATION, 255 * pretrained.MEAN - BGR_MEAN[::-1]
    arrays["conv1_1/W"] = (W * scale[:, None, None]).astype(np.float32)
    arrays["conv1_1/b"] = (arrays["conv1_1/b"] + W.sum(axis=(2, 3)) @ shift).astype(np.float32)


def _checked(source: Path, name: str, array: Any, shape: tuple[int, ...]) -> np.ndarray:
    """An array, or an HDF5 dataset, which is read only if it has the right shape."""
    if array is None:
        raise WeightsError(f"{source} lacks {name}")
    if array.shape != shape or array.dtype.kind != "f":
        raise WeightsError(f"{source}: {name} is {array.dtype} of shape {array.shape}, but VGG16 has floats of {shape}")
    if not np.isfinite(numbers := np.asarray(array, np.float32)).all():
        raise WeightsError(f"{source}: {name} has numbers that are not finite")
    return numbers


def _read_dezero(source: Path) -> Arrays:
    arrays, name = {}, "its index"
    try:
        with np.load(source, allow_pickle=False) as file:
            layers = {key.split("/")[0] for key in file}
            wanted = CONVS | DENSE if layers & DENSE.keys() else CONVS
            for layer, shape in wanted.items():
                for name, expected in (f"{layer}/W", shape), (f"{layer}/b", (shape[0 if layer in CONVS else 1],)):
                    if name in file and file.zip.getinfo(f"{name}.npy").file_size > 8 * np.prod(expected) + 1024:
                        raise WeightsError(f"{source}: {name} is larger than VGG16's, which has shape {expected}")
                    arrays[name] = _checked(source, name, file.get(name), expected)
    except WeightsError:
        raise
    except Exception as error:  # zipfile, zlib and NumPy each have their own errors
        raise WeightsError(f"{source} is damaged or is not DeZero's vgg16.npz: cannot read {name}: {error}") from error
    if extra := sorted(layers - wanted.keys()):
        raise WeightsError(f"{source} is not VGG16, which has no layer {extra[0]!r}")
    return arrays


def _read_keras(source: Path) -> Arrays:
    arrays = {}
    with serializers.open_hdf5(source, "Keras' .h5 or DeZero's .npz") as file:
        layers = _keras_layers(file, serializers.checked_datasets(file, source))
        convs, dense = ([name for name, layer in layers.items() if ndim in layer] for ndim in (4, 2))
        names = dict(zip(CONVS, _in_order(convs, KERAS_CONVS)))
        names |= dict(zip(DENSE, _in_order(dense, KERAS_DENSE))) if dense else {}
        for ours, theirs in names.items():
            shape, layer = (CONVS | DENSE)[ours], layers.get(theirs, {})
            shape = (3, 3, shape[1], shape[0]) if ours in CONVS else shape
            W = _checked(source, f"the kernel of {theirs} ({ours})", layer.get(len(shape)), shape)
            arrays[f"{ours}/W"] = W.transpose(3, 2, 0, 1) if ours in CONVS else W
            arrays[f"{ours}/b"] = _checked(source, f"the bias of {theirs} ({ours})", layer.get(1), shape[-1:])
    if extra := [name for name in layers if name not in names.values()]:
        raise WeightsError(f"{source} is not VGG16, which has no layer {extra[0]!r}")
    if dense:  # Keras flattens (height, width, channel), and we flatten (channel, height, width)
        W = arrays["fc6/W"]
        arrays["fc6/W"] = W.reshape(7, 7, 512, -1).transpose(2, 0, 1, 3).reshape(W.shape)
    return arrays


def _keras_layers(file: Any, datasets: dict[str, Any]) -> dict[str, dict[int, Any]]:
    """The layers that have weights, in the network's order. Each has its datasets by their number of axes."""
    paths = sorted(datasets, key=lambda path: re.sub(r"\d+", lambda digits: digits[0].zfill(9), path))
    root = "model_weights/" if "model_weights" in file else ""
    if "layer_names" in (attributes := file[root or "/"].attrs):
        groups = [root + name for name in _texts(attributes["layer_names"])]
        paths = [f"{group}/{name}" for group in groups for name in _texts(file[group].attrs["weight_names"])]
    layers: dict[str, dict[int, Any]] = defaultdict(dict)
    for path in paths:
        parts = re.split(r"[/\\]", path)
        if path in datasets and not parts[0].startswith(("optimizer", "metrics")) and "seed_generator" not in parts:
            published = [part for part in parts if part in KERAS_CONVS + KERAS_DENSE]
            layer = [part for part in parts[:-1] if part != "vars"] or parts
            layers[(published or layer)[-1]][datasets[path].ndim] = datasets[path]
    return dict(layers)


def _texts(names: Any) -> list[str]:
    return [name.decode() if isinstance(name, bytes) else str(name) for name in names]


def _in_order(found: list[str], published: list[str]) -> list[str]:
    """A name for each layer that there should be, so that one that is missing is the one that is named."""
    if not found or found[0] in published:
        return published
    if found[0] in ("conv2d", "dense") and len(found) < len(published):
        return [found[0], *(f"{found[0]}_{number}" for number in range(1, len(published)))]
    return found + published[len(found) :]
