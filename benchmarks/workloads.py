"""The networks, data and losses of the whole-network benchmarks, on minigrad's side. This never imports PyTorch."""

import itertools
import math
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

import minigrad.functions as F
import minigrad.layers as L
from detection.boxes import Boxes
from detection.data import read_dataset
from detection.data.loader import Photos, training_batches
from detection.data.scenes import KINDS, write_scenes
from detection.models import center, grid
from detection.models.center import CenterRecipe
from minigrad import Model, no_grad, optimizers, test_mode


@dataclass
class Work:
    """A training step, or without an optimiser a prediction. A peer's loss gets `targets` where ours has its own."""

    model: Model
    x: np.ndarray
    optimizer: optimizers.Optimizer | None = None
    loss: Callable | None = None
    targets: tuple = ()

    def __post_init__(self):
        with no_grad(), test_mode():
            self.model(self.x[:1, ..., :64, :64] if self.x.ndim == 4 else self.x)  # the first call draws the weights

    def forward(self):
        return self.model(self.x)

    def __call__(self):
        if self.optimizer is None:
            with no_grad(), test_mode():
                return self.forward().data
        loss = self.loss(self.forward())
        loss.backward()
        self.optimizer.update()
        self.model.cleargrads()
        return loss.data


class Stack(Model):
    def __init__(self, widths, rng):
        self.stages = [[L.Conv2d(width, 3, pad=1, rng=rng) for _ in range(2)] for width in widths]

    def forward(self, x):
        for stage in self.stages:
            for conv in stage:
                x = F.relu(conv(x))
            x = F.pooling(x, 2, 2)
        return x


class Dense(Model):
    def __init__(self, widths, rng):
        self.layers = [L.Linear(width, rng=rng) for width in widths]

    def forward(self, x):
        for layer in self.layers[:-1]:
            x = F.relu(layer(x))
        return self.layers[-1](x)


def images(batch, height, width):
    """Noise in the memory order of photos, as `Detector.as_batch` gives them."""
    return np.random.default_rng(0).standard_normal((batch, height, width, 3), np.float32).transpose(0, 3, 1, 2)


def detector(kind, classes, quick):
    return kind(classes, size=64 if quick else None, pretrained=False)


def scenes(count, size):
    """Drawn photos, read back from files. The folder is deleted when they are."""
    folder = tempfile.TemporaryDirectory()
    photos = Photos(read_dataset(write_scenes(folder.name, train=count, val=1)).split("train"), size)
    photos.folder = folder
    return photos


def grid_step(quick):
    model = detector(grid.Grid, ["car"], quick)
    corners = np.random.default_rng(0).uniform(0, 0.7 * model.size, (2 if quick else 10, 3, 2))
    truths = [Boxes(np.hstack([corner, corner + 0.25 * model.size])) for corner in corners]
    target = np.stack([grid.encode(boxes, model.size) for boxes in truths])
    x, optimizer = images(len(truths), model.size, model.size), grid.ClassicRecipe().optimizer(model)
    return Work(model, x, optimizer, partial(total_loss, model, truths), (target, grid.OBJECTNESS_WEIGHT))


def stack_step(widths, batch, height, width, quick):
    if quick:
        batch, height, width = 2, height // 4, width // 4
    rng, halvings = np.random.default_rng(0), len(widths)
    model, target = Stack(widths, rng), rng.random((batch, widths[-1], height >> halvings, width >> halvings), "f")
    loss = partial(F.mean_squared_error, x1=target)
    return Work(model, images(batch, height, width), optimizers.AdaGrad(1e-4).setup(model), loss, (target,))


def dense_step(widths, quick):
    rng = np.random.default_rng(0)
    x, labels = rng.standard_normal((64, widths[0]), np.float32), rng.integers(widths[-1], size=64)
    model = Dense(widths[1:], rng)
    return Work(model, x, optimizers.SGD(0.01).setup(model), partial(F.softmax_cross_entropy, t=labels), (labels,))


def prediction(kind, batch, quick):
    model = detector(kind, ["car"], quick)
    return Work(model, images(min(batch, 2) if quick else batch, model.size, model.size))


def center_step(quick):
    model, recipe = detector(center.Center, KINDS, quick), CenterRecipe()
    x, truths = next(batches(model, scenes(2 if quick else recipe.batch, model.size)))
    return Work(model, x, recipe.optimizer(model), partial(total_loss, model, truths), center_targets(x, truths))


def total_loss(model, truths, outputs):
    return sum(model.losses(outputs, truths).values())


def center_targets(x, truths):
    """The assignment of cells to objects, and the constants of the loss."""
    maps = x[:, :, :: center.STRIDE, :: center.STRIDE]
    centres = center.cell_centres(maps.shape[2:], center.STRIDE)
    objects = max(1, sum(int((~truth.ignored).sum()) for truth in truths))
    positives, counted = center.assign_batch(truths, centres), center.counted_cells(truths, maps.shape[2:])
    weights = center.BOX_WEIGHT / objects, 1 / (objects * center.CELLS_AN_OBJECT * center.USUAL_IOU)
    return counted, centres[positives.cell], list(positives), center.STRIDE, center.MAX_LOG_DISTANCE, *weights


def batches(model, photos):
    recipe = CenterRecipe()
    for samples in training_batches(photos, partial(recipe.sample_in_epoch, size=model.size), recipe.batch, seed=0):
        yield model.as_batch([sample.image for sample in samples]), [sample.boxes for sample in samples]


class Epoch:
    """A call runs `step(images, truths)` over the photos once, and notes the share of time spent getting batches."""

    def __init__(self, model, photos, step):
        self.batches, self.steps = batches(model, photos), math.ceil(len(photos) / CenterRecipe.batch)
        self.step, self.waits = step, []

    def __call__(self):
        losses, busy, start = [], 0.0, time.perf_counter()
        for batch in itertools.islice(self.batches, self.steps):
            ready = time.perf_counter()
            losses.append(float(self.step(*batch)))
            busy += time.perf_counter() - ready
        self.waits.append(1 - busy / (time.perf_counter() - start))
        return np.mean(losses)


GRID_STEP = "step: grid, batch 10, 224 px"
WORKLOADS = {
    GRID_STEP: grid_step,
    "step: stack 48-96-192, batch 5, 171×130": partial(stack_step, (48, 96, 192), 5, 171, 130),
    "step: stack 64-128-256, batch 16, 67×75": partial(stack_step, (64, 128, 256), 16, 67, 75),
    "step: stack 96-192-384, batch 4, 101×83": partial(stack_step, (96, 192, 384), 4, 101, 83),
    "step: center, ResNet18": center_step,
    "step: dense 784-128-64-10, batch 64": partial(dense_step, (784, 128, 64, 10)),
    "step: dense 2-32-3, batch 64": partial(dense_step, (2, 32, 3)),
    "predict: grid, batch 1": partial(prediction, grid.Grid, 1),
    "predict: grid, batch 10": partial(prediction, grid.Grid, 10),
    "predict: center, batch 1": partial(prediction, center.Center, 1),
}
