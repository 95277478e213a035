"""DINOv2 (Oquab et al., 2023): a vision transformer that learned from 142 million photos without labels.

The picture is cut into patches of 14 px, and each becomes a token. In twelve blocks the tokens look at each other, so
every one of them ends up knowing the whole picture. Laid out as the patches were, they are a feature map.
"""

from pathlib import Path
from typing import Any

import numpy as np

import minigrad.functions as F
import minigrad.layers as L
from detection.backbones.backbone import Backbone, halve
from minigrad import Layer, Parameter, Variable, pretrained

PATCH, STRIDE = 14, 16  # the picture is shrunk by 14/16, so that a token stands for 16 px, as detectors expect
EPS = 1e-6


class Block(Layer):
    """Attention moves knowledge between tokens, and two dense layers work on each. Both add a correction."""

    def __init__(self, width: int, heads: int, rng: np.random.Generator | None) -> None:
        self.norm1, self.attention = L.LayerNorm(width, EPS), L.MultiHeadAttention(width, heads, rng)
        self.norm2, self.fc1, self.fc2 = L.LayerNorm(width, EPS), L.Linear(4 * width, rng=rng), L.Linear(width, rng=rng)

    def forward(self, x: Variable) -> Variable:
        y = self.norm1(x)
        x = x + self.attention(y, y, y)
        return x + self.fc2(F.gelu(self.fc1(self.norm2(x))))


class Embedding(Layer):
    """What makes patches into tokens: what each shows, plus a learned vector for where it is."""

    def __init__(self, width: int, side: int, rng: np.random.Generator | None) -> None:
        self.patches = L.Conv2d(width, PATCH, stride=PATCH, rng=rng)
        positions = (rng or np.random).standard_normal((1, width, side, side)) * 0.02
        self.positions = Parameter(positions.astype(np.float32), "positions")
        self.class_token = Parameter(np.zeros((1, 1, width), np.float32), "class_token")

    def forward(self, images: Any) -> tuple[Variable, Variable]:
        """Tokens (N, 1 + rows · columns, width), and the grid of patches (N, rows, columns, width).

        The first token belongs to no patch. It comes to describe the picture as a whole.
        """
        x = self.patches(images)
        grid = (x + F.resize(self.positions, x, mode="bicubic")).transpose(0, 2, 3, 1)
        tokens = grid.reshape(len(grid), -1, grid.shape[3])
        for_each_picture = 0 * tokens[:, :1] + self.class_token
        return F.concat([for_each_picture, tokens], axis=1), grid


class DINOv2Small(Backbone):
    """A transformer has one stride throughout, so the maps are block 8's enlarged, block 12's, and that one pooled."""

    name, repository = "dinov2-small", "facebook/dinov2-small"
    width, heads, depth, side = 384, 6, 12, 37  # its positions were learned on 37×37 patches
    channels, deep_channels = (width, width, width), 2 * width

    def build(self, rng: np.random.Generator | None) -> None:
        self.embedding = Embedding(self.width, self.side, rng)
        self.blocks = [Block(self.width, self.heads, rng) for _ in range(self.depth)]
        self.norm = L.LayerNorm(self.width, EPS)

    def tokens(self, images: Any) -> Variable:
        """The network as it was published: images (N, 3, H, W) to (N, 1 + (H // 14) · (W // 14), width)."""
        x, _ = self.embedding(images)
        for block in self.blocks:
            x = block(x)
        return self.norm(x)

    def token_maps(self, images: Any) -> list[Variable]:
        """The tokens after blocks 8 and 12, each as a map (N, width, H/16, W/16)."""
        height, width = images.shape[2:]
        if height % STRIDE or width % STRIDE:  # a last, partial cell counts, as it does in the other backbones
            images = F.pad(images, {2: (0, -height % STRIDE), 3: (0, -width % STRIDE)})
        (x, grid), maps = self.embedding(F.resize(images, scale=PATCH / STRIDE)), []
        for number, block in enumerate(self.blocks, 1):
            x = block(x)
            if number in (self.depth * 2 // 3, self.depth):
                maps.append(F.reshape_like(self.norm(x)[:, 1:], grid).transpose(0, 3, 1, 2))
        return maps

    def deep_map(self, images: Any) -> Variable:
        return F.concat(self.token_maps(images), axis=1)

    def forward(self, images: Any) -> list[Variable]:
        maps, (height, width) = self.token_maps(images), images.shape[2:]
        fine = F.resize(maps[0], scale=2)
        if height % STRIDE or width % STRIDE:
            fine = fine[:, :, : -(-height // 8), : -(-width // 8)]
        return [fine, maps[1], halve(maps[1])]

    def last_layers(self, count: int) -> list[Any]:
        return self.blocks[-count:]

    def freeze_stages(self, count: int) -> None:
        """All of it. Its features serve as they are, and the learning rates that suit a ResNet would spoil them."""
        self.freeze()

    @classmethod
    def weights_file(cls) -> Path:
        return pretrained.fetch(cls.name, cls.repository, cls.convert)

    @classmethod
    def convert(cls, source: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """The published arrays under our names.

        Two steps are done here once and for all: the class token gets its position, and the scale of each correction
        (LayerScale) goes into the weights of the layer that makes it.
        """
        positions = source["embeddings.position_embeddings"]
        arrays = {
            "embedding/patches/W": source["embeddings.patch_embeddings.projection.weight"],
            "embedding/patches/b": source["embeddings.patch_embeddings.projection.bias"],
            "embedding/positions": positions[:, 1:].reshape(1, cls.side, cls.side, -1).transpose(0, 3, 1, 2),
            "embedding/class_token": source["embeddings.cls_token"] + positions[:, :1],
        }
        in_a_block = {f"attention/{name}": f"attention.attention.{name}" for name in ("query", "key", "value")}
        in_a_block |= {"attention/out": "attention.output.dense", "fc1": "mlp.fc1", "fc2": "mlp.fc2"}
        in_a_block |= {"norm1": "norm1", "norm2": "norm2"}
        layers, scales = {"norm": "layernorm"}, {}
        for number in range(cls.depth):
            ours, theirs = f"blocks/{number}", f"encoder.layer.{number}"
            layers |= {f"{ours}/{name}": f"{theirs}.{their_name}" for name, their_name in in_a_block.items()}
            scales[f"{ours}/attention/out"] = source[f"{theirs}.layer_scale1.lambda1"]
            scales[f"{ours}/fc2"] = source[f"{theirs}.layer_scale2.lambda1"]
        for ours, theirs in layers.items():
            weight, bias = ("gamma", "beta") if "norm" in ours else ("W", "b")
            arrays[f"{ours}/{weight}"] = source[f"{theirs}.weight"].T * scales.get(ours, 1)
            arrays[f"{ours}/{bias}"] = source[f"{theirs}.bias"] * scales.get(ours, 1)
        return arrays
