"""A small backbone that needs no download, so that whole runs take seconds."""

from unittest.mock import patch

import pytest

import minigrad.functions as F
import minigrad.layers as L
from detection import backbones
from detection.data.scenes import write_scenes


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
    """A context in which every backbone's name gives the small one."""
    return patch.dict(backbones.BACKBONES, dict.fromkeys(backbones.BACKBONES, "tests.detection.conftest:Tiny"))


@pytest.fixture
def tiny_backbones():
    with all_tiny():
        yield


@pytest.fixture(scope="session")
def scenes(tmp_path_factory):
    return write_scenes(tmp_path_factory.mktemp("scenes"), train=10, val=4)
