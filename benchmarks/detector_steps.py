"""Training steps of the detectors whose loss has no twin in PyTorch. This never imports PyTorch.

PyTorch runs the network and the optimiser, and borrows our loss with its gradient, so that part costs both the same.
"""

from functools import partial

import numpy as np
from workloads import Work, detector, images

from detection.boxes import Boxes
from detection.data.scenes import KINDS
from detection.models import detr, dino
from detection.models.anchors import tile_anchors
from detection.models.rcnn import two_stage
from detection.models.rcnn.faster_rcnn import FasterRCNN
from detection.models.ssd import SSD
from detection.models.yolov1 import YOLOv1
from minigrad import Variable, as_variable, no_grad, test_mode


class Step(Work):
    """`network(*x)` gives a list of Variables, and `pack` makes of those what the detector's `losses` takes."""

    def __init__(self, model, x, side, network, pack=lambda y: y):
        corners = np.random.default_rng(0).uniform(0, 0.7 * side, (len(x[0]), 3, 2))
        self.truths = [Boxes(np.hstack([corner, corner + 0.25 * side]), [0, 1, 1]) for corner in corners]
        self.model, self.x, self.network, self.pack = model, x, network, pack
        with no_grad(), test_mode():
            model.predict(np.zeros((64, 64, 3), np.uint8))  # draws the weights
        self.optimizer = model.recipes[0].optimizer(model)
        self.optimizer.lr *= 0.02  # as early in the warm-up; at the full rate, rounding soon sends two runs apart

    def forward(self):
        return self.network(*self.x)

    def loss(self, outputs):
        self.model.rng = np.random.default_rng(0)
        return sum(self.model.losses(self.pack(*outputs), self.truths).values())

    def lend_loss(self, arrays):
        loss = self.loss(outputs := [Variable(array) for array in arrays])
        loss.backward()
        return loss.data, [y.grad.data for y in outputs]


def one_stage(kind, quick):
    model = detector(kind, KINDS, quick)
    return Step(model, [images(model.recipes[0].batch, model.size, model.size)], model.size, lambda x: [model(x)])


def faster_rcnn(quick):
    """The regions are fixed: proposing and mining them is left out, on both sides."""
    model, rng = detector(FasterRCNN, KINDS, quick), np.random.default_rng(0)
    batch, side = model.recipes[0].batch, 64 if quick else 256
    corners, sides = rng.uniform(0, side / 2, (2, batch * model.rois_per_image, 2))
    pictures = np.arange(batch).repeat(model.rois_per_image)
    regions = np.column_stack([pictures, corners, corners + sides / 2 + side / 8]).astype(np.float32)
    anchors = tile_anchors(model.shapes, (side // model.stride,) * 2, model.stride)

    def network(x, regions):
        maps = model.neck(model.backbone(x))
        return [model.head(model.region_features(maps, regions), model.rng), model.rpn(maps)]

    def pack(predictions, rpn):
        return two_stage.Outputs(batch, regions, predictions, (anchors, rpn))

    return Step(model, [images(batch, side, side), regions], side, network, pack)


def dino_head(quick):
    """On kept features. No channel is dropped, since the two sides would drop different ones; both still multiply."""
    model, side, dino.DROPPED = detector(dino.Dino, KINDS, quick), 64 if quick else dino.FrozenFeatures.largest, 0
    shapes = (side // 16, side // 16, 8, model.backbone.deep_channels), (side // 8, side // 8, 8, 128)
    x = [np.random.default_rng(0).standard_normal(shape, np.float32).transpose(2, 3, 0, 1) for shape in shapes]

    def network(*x):
        return [model(dino.Features(*map(as_variable, x))).maps]

    return Step(model, x, side, network, lambda maps: dino.Outputs(maps, as_variable(x[0])))


def detr_decoder(quick):
    model, batch = detector(detr.DETR, KINDS, quick), detr.DecoderTuning.batch
    keys, values = np.random.default_rng(0).standard_normal((2, batch, 4 if quick else 192, model.width), np.float32)
    sizes = as_variable(np.full((batch, 2), model.size, np.float32))

    def network(keys, values):
        each = [detr.Memory(as_variable(k[None]), as_variable(v[None]), sizes[:1]) for k, v in zip(keys, values)]
        return list(model(each)[:2])

    return Step(model, [keys, values], model.size, network, lambda logits, boxes: detr.Outputs(logits, boxes, sizes))


STEPS = {
    "step: dino's head, batch 8, 352 px": dino_head,
    "step: detr's decoder, batch 4, 512×384": detr_decoder,
    "step: ssd, batch 4, 300 px": partial(one_stage, SSD),
    "step: yolov1, batch 4, 448 px": partial(one_stage, YOLOv1),
    "step: faster-rcnn, batch 4, 256 px": faster_rcnn,
}
