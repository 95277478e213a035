"""Every detector, on a tiny backbone, learns a few drawn scenes by heart: its loss and its decoding agree."""

import numpy as np
import pytest

from detection import metrics
from detection.boxes import Boxes
from detection.data.augment import Sample, resize
from detection.data.scenes import KINDS, draw_scene
from detection.models import MODELS, model_named
from detection.models.recipe import warmup_and_decay
from minigrad import optimizers

pytestmark = pytest.mark.usefixtures("tiny_backbones")

QUICK = "center", "grid", "box", "ssd"
RUNS = {  # size, steps, learning rate
    "dino": (96, 80, 1e-2),
    "center": (96, 80, 1e-2),
    "grid": (128, 80, 3e-3),
    "box": (64, 120, 5e-3),
    "yolov1": (192, 80, 2e-3),
    "ssd": (96, 80, 3e-3),
    "rcnn": (96, 40, 5e-3),
    "fast-rcnn": (96, 50, 5e-3),
    "faster-rcnn": (96, 60, 5e-3),
    "detr": (96, 220, 7e-3),
}


def few_scenes(size, cars):
    """Four scenes, in which no two cars are close enough to share a cell of `grid` or `yolov1`."""
    drawn = (Sample(*draw_scene(np.random.default_rng(seed), (192, 192), (cars, cars))) for seed in range(100))
    apart = (scene for scene in drawn if cars == 1 or np.ptp(scene.boxes.xyxy.reshape(2, 2, 2).mean(1), 0).max() > 64)
    return [resize(next(apart), (size, size)) for _ in range(4)]


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=() if name in QUICK else pytest.mark.slow) for name in MODELS]
)
def test_learns_a_few_scenes(name):
    """From some starts DETR ends with a car unlearned, and rounding decides which. So it gets four."""
    assert any(ap50_after_training(name, seed) >= 0.95 for seed in range(4 if name == "detr" else 1))


def ap50_after_training(name, seed):
    size, steps, lr = RUNS[name]
    scenes, model = few_scenes(size, cars=1 if name == "box" else 2), model_named(name)(KINDS, size=size, seed=seed)
    truths, inputs = [scene.boxes for scene in scenes], model.inputs(scenes)
    assert len(set(Boxes.concatenate(truths).labels)) > 1

    def ap50():
        return metrics.evaluate([model.predict(scene.image, conf=0.001) for scene in scenes], truths, KINDS).ap50

    assert ap50() < 0.5
    optimizer = optimizers.Adam(beta2=0.99).setup(model)
    for step in range(steps):
        optimizer.lr = lr * warmup_and_decay(step / steps, 0.1)
        sum(model.losses(model(inputs), truths).values()).backward()
        optimizer.update()
        model.cleargrads()
    return ap50()
