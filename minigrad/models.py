"""Ready-made models."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import minigrad.functions as F
import minigrad.layers as L
from minigrad import pretrained as store
from minigrad import serializers
from minigrad.core import Operand, Variable
from minigrad.layers import Model


class Sequential(Model):
    """Layers or functions, called one after another."""

    def __init__(self, *layers: Callable[..., Any]) -> None:
        self.layers = list(layers)

    def forward(self, x: Any) -> Any:
        for layer in self.layers:
            x = layer(x)
        return x


class MLP(Model):
    """A multilayer perceptron: Linear layers l0, l1, … of these widths, with the activation between them."""

    def __init__(
        self,
        fc_output_sizes: Sequence[int],
        activation: Callable[..., Variable] = F.sigmoid,
        rng: np.random.Generator | None = None,
    ) -> None:
        layers = [L.Linear(size, rng=rng) for size in fc_output_sizes]
        for number, layer in enumerate(layers):
            setattr(self, f"l{number}", layer)
        self.layers, self.activation = layers, activation

    def forward(self, x: Operand) -> Variable:
        for layer in self.layers[:-1]:
            x = self.activation(layer(x))
        return self.layers[-1](x)


class VGG16(Model):
    """Simonyan and Zisserman, 2014: five stages of 3×3 convolutions, conv1_1 to conv5_3, then fc6, fc7 and fc8.

    Images (N, 3, 224, 224) from `preprocess` give logits (N, 1000) for ImageNet's classes. `dense=False` leaves out
    the dense layers, which hold nine tenths of the weights.
    """

    STAGES = ((64, 64), (128, 128), (256, 256, 256), (512, 512, 512), (512, 512, 512))

    def __init__(self, pretrained: bool = False, dense: bool = True, rng: np.random.Generator | None = None) -> None:
        for stage, widths in enumerate(self.STAGES, 1):
            for number, width in enumerate(widths, 1):
                setattr(self, f"conv{stage}_{number}", L.Conv2d(width, kernel_size=3, stride=1, pad=1, rng=rng))
        if dense:
            self.fc6, self.fc7, self.fc8 = (L.Linear(width, rng=rng) for width in (4096, 4096, 1000))
        if pretrained:
            # A subclass may have made layers of its own already, which the file knows nothing of.
            ours = {name: param for name, param in self.named_params().items() if name.split("/")[0] in _TIMM_NAMES}
            serializers.load_weights(self.weights_file(), ours, allow_extra=True)

    def convolutions(self, stage: int) -> list[L.Conv2d]:
        """The layers of one stage, from 1 to 5."""
        return [getattr(self, f"conv{stage}_{number + 1}") for number in range(len(self.STAGES[stage - 1]))]

    def stage(self, stage: int, x: Operand) -> Variable:
        """One stage's convolutions, then its pooling, which halves the size."""
        for conv in self.convolutions(stage):
            x = F.relu(conv(x))
        return F.pooling(x, 2, 2)

    def features(self, x: Any) -> Variable:
        """(N, 3, H, W) to (N, 512, H/32, W/32)."""
        for stage in range(1, 6):
            x = self.stage(stage, x)
        return x

    def forward(self, x: Operand) -> Any:
        x = F.flatten(self.features(x))
        x = F.dropout(F.relu(self.fc6(x)))
        x = F.dropout(F.relu(self.fc7(x)))
        return self.fc8(x)

    @staticmethod
    def preprocess(image: Any, size: tuple[int, int] | None = (224, 224), dtype: Any = np.float32) -> np.ndarray:
        """A PIL image, stretched to `size`, as the array (3, H, W) that the pretrained weights expect."""
        image = image.convert("RGB")
        return store.normalize(np.asarray(image.resize(size) if size else image)).astype(dtype)

    @staticmethod
    def weights_file() -> Path:
        return store.fetch("vgg16", "timm/vgg16.tv_in1k", _convert_vgg16)


_TIMM_NAMES = {
    "conv1_1": "features.0", "conv1_2": "features.2",
    "conv2_1": "features.5", "conv2_2": "features.7",
    "conv3_1": "features.10", "conv3_2": "features.12", "conv3_3": "features.14",
    "conv4_1": "features.17", "conv4_2": "features.19", "conv4_3": "features.21",
    "conv5_1": "features.24", "conv5_2": "features.26", "conv5_3": "features.28",
    "fc6": "pre_logits.fc1", "fc7": "pre_logits.fc2", "fc8": "head.fc",
}  # fmt: skip


def _convert_vgg16(source: store.Arrays) -> store.Arrays:
    """timm's arrays under our names. Its dense layers are (out, in) or filters; ours are (in, out)."""
    arrays = {}
    for ours, theirs in _TIMM_NAMES.items():
        W = source[f"{theirs}.weight"]
        arrays[f"{ours}/W"] = W.reshape(len(W), -1).T if ours.startswith("fc") else W
        arrays[f"{ours}/b"] = source[f"{theirs}.bias"]
    return arrays
