"""A small backbone that needs no download, so that whole runs take seconds."""

from contextlib import ExitStack
from unittest.mock import patch

import pytest

import minigrad.functions as F
import minigrad.layers as L
from detection import backbones
from detection.backbones.resnet import EarlyResNet18
from detection.data.scenes import write_scenes
from detection.models.detr import DETR


class Tiny(backbones.Backbone):
    channels = (32, 32, 32)

    def build(self, rng):
        self.convs = [L.ConvNorm(width, 3, stride=2, rng=rng) for width in (8, 16, 32, 32, 32)]

    def stage(self, stage, x):
        return F.relu(self.convs[stage - 1](x))

    def stage_layers(self, stage):
        return []  # random filters are not worth freezing

    def load_pretrained(self):
        pass


def all_tiny():
    """From now until the end of this context, every backbone's name gives the small one, and DETR is small too.

    A run that names no model gets `center`, which is the quickest.
    """
    patches, tiny = ExitStack(), "tests.detection.conftest:Tiny"
    patches.enter_context(patch.dict(backbones.BACKBONES, dict.fromkeys(backbones.BACKBONES, tiny)))
    small = {"width": 32, "heads": 2, "hidden": 64, "depth": 2, "query_count": 10}
    patches.enter_context(patch.multiple(DETR, **small, load_pretrained=lambda _: None))
    patches.enter_context(patch.object(EarlyResNet18, "load_pretrained", lambda _: None))
    patches.enter_context(patch("detection.training.loop.choose_model", lambda *_: ("center", 0)))
    return patches


@pytest.fixture
def tiny_backbones():
    with all_tiny():
        yield


@pytest.fixture(scope="session")
def scenes(tmp_path_factory):
    return write_scenes(tmp_path_factory.mktemp("scenes"), train=10, val=4)
