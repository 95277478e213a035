"""Runs on whole photos: a folder through `center`, and the frozen parts of `dino` and `detr`. The weights are random.

Each case gives our run, and a function that makes PyTorch's for a memory order.
"""

import itertools
from functools import partial

import numpy as np
import torch
import transformer_peer
import workloads
from torch_peer import copy_params, mirror, tensor

from detection.backbones import make_backbone
from detection.data import read_image
from detection.data.loader import prefetch
from detection.data.scenes import KINDS
from detection.models.center import Center
from detection.models.detr import DETR, sine_positions
from minigrad import Variable, no_grad, parallel, test_mode

BATCH = 5  # PyTorch's, for many photos


def folder(quick):
    """Both sides read with Pillow on a thread of its own, and use our resizing and NMS."""
    model = workloads.detector(Center, KINDS, quick)
    photos = workloads.scenes(5 if quick else 200, model.size)
    files = [record.image for record in photos.records]
    conf = float(model.predict(files[0], 0.001).scores[:10].min()) * 0.98  # so that there are some boxes

    def ours(photos=photos):  # their folder lasts as long as they do
        return np.array([found.scores.max(initial=0) for found in model.predict_each(files, conf)])

    def theirs(twin, order):
        best = []
        for batch in itertools.batched(prefetch(lambda file: read_image(file)[0], files), BATCH, strict=False):
            with torch.inference_mode(), no_grad():
                maps = twin(tensor(model.as_batch([model.resize(image) for image in batch]), order))
                best += [boxes.scores.max(initial=0) for boxes in model.select(Variable(maps.numpy()), conf)]
        return np.array(best)

    return ours, lambda order: partial(theirs, mirror(model, copy_params(model, order)), order)


def passes(model, ours, theirs, arrays, count):
    """One picture, or `count` of them side by side. `theirs` takes all the arrays, and `ours` the first."""

    def run_ours():
        with no_grad(), test_mode():
            if count == 1:
                return ours(arrays[0]).data
            return parallel.run(lambda x: ours(x).data, [arrays[0]] * count)[-1]

    def run_theirs(twin, x, *others):
        with torch.inference_mode():
            return [theirs(twin, x, *others)[-1:] for _ in range(0, count, len(x))][-1]

    def make_theirs(order):
        inputs = [arrays[0].repeat(min(count, BATCH), axis=0), *arrays[1:]]
        return partial(run_theirs, mirror(model, copy_params(model, order)), *tensor(inputs, order))

    with no_grad(), test_mode():
        model(arrays[0][..., :64, :64])  # draws the weights
    return run_ours, make_theirs


def dinov2(count, side, quick):
    model, side = make_backbone("dinov2-small", np.random.default_rng(0)), 56 if quick else side
    return passes(model, model.tokens, transformer_peer.dinov2, [workloads.images(1, side, side)], count)


def detr(count, width, height, quick):
    model, x = DETR(KINDS, pretrained=False), workloads.images(1, *((64, 64) if quick else (height, width)))
    positions = sine_positions(Variable(np.zeros((1, model.width, x.shape[2] // 32, x.shape[3] // 32), "f"))).data
    if count == 1:
        return passes(model, lambda x: model(x).boxes, transformer_peer.detr, [x, positions], count)
    return passes(model, lambda x: model.encode_images(x).values, transformer_peer.encode, [x, positions], count)


CASES = {
    "folder: center, 200 photos with decoding": folder,
    "predict: dinov2-small, 392 px": partial(dinov2, 1, 392),
    "predict: detr, 640×480": partial(detr, 1, 640, 480),
    "features: dinov2-small, 50 pictures of 308 px": partial(dinov2, 50, 308),
    "features: detr, 50 pictures of 512×384": partial(detr, 50, 512, 384),
}
