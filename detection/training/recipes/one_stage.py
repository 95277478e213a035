"""The recipes of `box`, `yolov1` and `ssd`. All mirror the photo, so none suits classes such as b and d."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.random import Generator

from detection.boxes import Boxes, iou, xyxy_to_cxcywh
from detection.data import augment
from detection.data.augment import Sample
from detection.models.box import Flattened
from detection.training.recipes.recipe import FineTuning
from minigrad import optimizers

CROP_TRIALS = 50


def mirror_and_tint(sample: Sample, rng: Generator) -> Sample:
    return augment.jitter_colour(augment.apply([(augment.mirror, 0.5)], sample, rng), rng, 0.3)


class BoxRecipe(FineTuning):
    name, batch, pictures = "box", 8, 10_000
    lr, backbone_lr, frozen_stages = 1e-3, 0.4, 3
    zoom, shift = 0.25, 0.15

    def optimizer(self, model: Any) -> optimizers.Optimizer:
        optimizer = super().optimizer(model)
        if isinstance(model.head, Flattened):  # Adam moves each weight alike, which is too much for 25,088 inputs
            optimizer.scale_lr(model.head.dense.hidden[0], 0.05)
        return optimizer

    def sample(self, draw: Callable[[], Sample], rng: Generator, size: int) -> Sample:
        return mirror_and_tint(augment.zoom_and_shift(draw(), rng, size, self.zoom, self.shift), rng)


class YOLORecipe(FineTuning):
    """The paper's zoom and shift of up to 20%."""

    name, batch, pictures = "yolov1", 4, 5000
    lr, backbone_lr, frozen_stages = 1e-3, 0.3, 3

    def optimizer(self, model: Any) -> optimizers.Optimizer:
        optimizer = super().optimizer(model)
        if model.dense:  # Adam moves each weight alike, so layers with this many inputs would move far too much
            optimizer.scale_lr(model.dense, 0.01)
            optimizer.scale_lr(model.head, 0.05)
        return optimizer

    def sample(self, draw: Callable[[], Sample], rng: Generator, size: int) -> Sample:
        return mirror_and_tint(augment.zoom_and_shift(draw(), rng, size, 0.2, 0.2), rng)


class SSDRecipe(FineTuning):
    """The paper's augmentation: zoom out to make small objects, then crop to make large ones."""

    name, batch, pictures = "ssd", 4, 8000
    lr, backbone_lr, frozen_stages = 1e-3, 0.3, 2
    zoom_out = 4.0

    def optimizer(self, model: Any) -> optimizers.Optimizer:
        optimizer = super().optimizer(model)
        if model.backbone_name == "vgg16":  # it has no batch norm, and a quicker rate kills many of its ReLUs
            optimizer.scale_lr(model.backbone, self.backbone_lr / 3)
        return optimizer

    def sample(self, draw: Callable[[], Sample], rng: Generator, size: int) -> Sample:
        photo = draw()
        canvas = zoomed_out(photo.image.size, rng, self.zoom_out)
        return mirror_and_tint(seen_through(photo, random_crop(canvas, photo.boxes, rng), size), rng)


def zoomed_out(size: tuple[int, int], rng: Generator, most: float) -> np.ndarray:
    """A window (4,) in the photo's pixels: the photo itself or, half of the time, up to `most` times as wide."""
    extent = np.multiply(size, rng.uniform(1, most) if rng.random() < 0.5 else 1)
    corner = (size - extent) * rng.random(2)
    return np.concatenate([corner, corner + extent])


def random_crop(window: np.ndarray, truth: Boxes, rng: Generator) -> np.ndarray:
    """A part of the window that holds an object's centre, and has at least a randomly chosen IoU with that object.

    It has 0.3 to 1 of each side, and is stretched by at most 2. If no trial passes, the result is the whole window.
    """
    least = rng.choice([0, 0.1, 0.3, 0.5, 0.7, 0.9, np.inf])
    shares = rng.uniform(0.3, 1, (CROP_TRIALS, 2))
    low = (1 - shares) * rng.random((CROP_TRIALS, 2))
    crops = np.hstack([window[:2] + corner * (window[2:] - window[:2]) for corner in (low, low + shares)])
    holds = (holds_centres(crops, truth) & (iou(crops, truth.xyxy) >= least)).any(axis=1)
    passed = crops[holds & (shares.max(axis=1) <= 2 * shares.min(axis=1))]
    return passed[0] if len(passed) else window


def holds_centres(windows: np.ndarray, truth: Boxes) -> np.ndarray:
    """Whether each of the windows (N, 4) holds each box's centre, as (N, boxes)."""
    centres = xyxy_to_cxcywh(truth.xyxy)[:, :2]
    inside = (windows[:, None, :2] < centres) & (centres < windows[:, None, 2:])
    return inside[..., 0] & inside[..., 1]


def seen_through(photo: Sample, window: np.ndarray, side: int) -> Sample:
    """The window, stretched to a square, with the objects whose centres it holds."""
    photo = photo._replace(boxes=photo.boxes[holds_centres(window[None], photo.boxes)[0] | photo.boxes.crowd])
    scale = side / (window[2:] - window[:2])
    return augment.place(photo, (side, side), photo.image.size * scale, -window[:2] * scale)
