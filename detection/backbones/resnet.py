"""ResNet (He et al., 2016). Each block learns a correction, and adds it to its input."""

from pathlib import Path
from typing import Any

import numpy as np

import minigrad.functions as F
import minigrad.layers as L
from detection.backbones.backbone import Backbone
from minigrad import Layer, Variable, pretrained


class Block(Layer):
    """relu(x + convolutions(x)). Where the size or the width changes, a 1×1 convolution makes x match."""

    def __init__(self, convs: list[L.ConvNorm], shortcut: L.ConvNorm | None) -> None:
        self.convs, self.shortcut = convs, shortcut

    def forward(self, x: Variable) -> Variable:
        y = x
        for conv in self.convs[:-1]:
            y = conv(y, relu=True)
        return self.convs[-1](y, plus=self.shortcut(x) if self.shortcut else x, relu=True)


class ResNet(Backbone):
    name: str
    repository: str
    depths: tuple[int, ...]  # blocks in each of stages 2 to 5
    bottleneck: bool  # whether a block is 1×1, 3×3, 1×1 with a fourfold output, or two 3×3

    def build(self, rng: np.random.Generator | None) -> None:
        self.stem = L.ConvNorm(64, 7, stride=2, rng=rng)
        self.groups = [
            [self.block(group, number == 0, rng) for number in range(depth)] for group, depth in enumerate(self.depths)
        ]

    def block(self, group: int, first: bool, rng: np.random.Generator | None) -> Block:
        width, stride = 64 * 2**group, 2 if first and group else 1
        if self.bottleneck:
            shapes = [(width, 1, 1), (width, 3, stride), (4 * width, 1, 1)]  # channels, kernel size, stride
        else:
            shapes = [(width, 3, stride), (width, 3, 1)]
        reshapes = first and (group > 0 or self.bottleneck)
        shortcut = L.ConvNorm(shapes[-1][0], 1, stride, rng) if reshapes else None
        return Block([L.ConvNorm(*shape, rng) for shape in shapes], shortcut)

    def shorten(self) -> None:
        del self.groups[-1][1:]

    def stage_layers(self, stage: int) -> list[Any]:
        return [self.stem] if stage == 1 else self.groups[stage - 2]

    def stage(self, stage: int, x: Any) -> Variable:
        if stage == 2:
            x = F.relu(F.pooling(x, 3, 2, 1))  # the stem's ReLU gives the same after the pooling, on a quarter as much
        for layer in self.stage_layers(stage):
            x = layer(x)
        return x

    @classmethod
    def weights_file(cls) -> Path:
        return pretrained.fetch(cls.name, cls.repository, cls.convert)

    @classmethod
    def convert(cls, source: dict[str, np.ndarray], classifier: bool = True) -> dict[str, np.ndarray]:
        """timm's arrays under our names."""
        pairs = {"stem": ("conv1", "bn1")}  # our ConvNorm, and their convolution and norm
        for group, blocks in enumerate(cls().groups):
            for number, block in enumerate(blocks):
                ours, theirs = f"groups/{group}/{number}", f"layer{group + 1}.{number}"
                for index in range(len(block.convs)):
                    pairs[f"{ours}/convs/{index}"] = (f"{theirs}.conv{index + 1}", f"{theirs}.bn{index + 1}")
                if block.shortcut:
                    pairs[f"{ours}/shortcut"] = (f"{theirs}.downsample.0", f"{theirs}.downsample.1")
        norm_names = {"gamma": "weight", "beta": "bias", "avg_mean": "running_mean", "avg_var": "running_var"}
        arrays = {"fc/W": source["fc.weight"].T, "fc/b": source["fc.bias"]} if classifier else {}
        for ours, (conv, norm) in pairs.items():
            arrays[f"{ours}/conv/W"] = source[f"{conv}.weight"]
            arrays |= {f"{ours}/norm/{name}": source[f"{norm}.{theirs}"] for name, theirs in norm_names.items()}
        return arrays


class ResNet18(ResNet):
    name, repository = "resnet18", "timm/resnet18.tv_in1k"
    depths, bottleneck, channels = (2, 2, 2, 2), False, (128, 256, 512)


class EarlyResNet18(ResNet):
    """Only as far as stride 8."""

    depths, bottleneck, strides, channels = (2, 2), False, (8,), (128,)

    @classmethod
    def weights_file(cls) -> Path:
        return ResNet18.weights_file()

    def forward(self, x: Any) -> list[Variable]:
        return [self.stage(3, self.stage(2, self.stage(1, x)))]


class ResNet50(ResNet):
    name, repository = "resnet50", "timm/resnet50.a1_in1k"
    depths, bottleneck, channels = (3, 4, 6, 3), True, (512, 1024, 2048)
