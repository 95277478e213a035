"""The second stage, which the three R-CNNs share: which regions the head sees, the head, and its loss.

A region is a row `picture, x0, y0, x1, y1`. With `vgg16` the network is the papers': conv5_3 at stride 16, then the
pretrained fc6 and fc7. They depart in these:
- The default backbone is ResNet18, with a light head. Its three maps are summed into one of 64 channels at stride 8,
  which shows small objects better, and leaves dense layers of 256 little to learn from few photos.
- The longer side is 320 pixels, not up to 1,000, and so there are fewer proposals.
- A region gets one corrected box, not one a class, so that all classes share the few boxes there are to learn from.
- Hard negatives are mined within each step (Shrivastava et al., 2016), and may lie anywhere in the picture.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

import minigrad.functions as F
import minigrad.layers as L
from detection.backbones import Neck
from detection.boxes import Boxes
from detection.data.augment import Sample
from detection.data.records import Record
from detection.models import coding
from detection.models.center import Center, CenterRecipe
from detection.models.detector import Detector, start_near
from detection.models.matching import background_losses, hard_examples, match, sample, targets
from minigrad import Config, Layer, Variable, as_variable, backend, no_grad, optimizers, serializers, test_mode

NECK_WIDTH, HEAD_WIDTH = 64, 256  # for a backbone that brings no dense layers
MATCH_IOU, POSITIVE_SHARE = 0.5, 0.25
BACKGROUND_ODDS = 3  # against all the classes together, at the start
BOX_WEIGHT = 0.25


class RegionRecipe(CenterRecipe):
    """That of `center`, in smaller batches, since each picture gives many regions to learn from."""

    name, batch = "regions", 4
    lr, backbone_lr, head_lr = 1e-3, 0.2, 1.0

    def __init__(self, pictures: int) -> None:
        self.pictures = pictures

    def optimizer(self, model: Any) -> optimizers.Optimizer:
        optimizer = super().optimizer(model)
        if model.backbone.dense_width:
            model.head.fc6.freeze()  # it holds three quarters of the weights, and would take 1.2 GB more to train
            optimizer.scale_lr(model.head.fc7, self.backbone_lr)
        optimizer.lr *= 1 if model.backbone.has_batch_norm else 0.25
        return optimizer


class RegionHead(Layer):
    """Two dense layers, named as VGG16's are, then four offsets and a logit for the background and each class."""

    def __init__(self, classes: int, width: int, dropout: float, rng: np.random.Generator) -> None:
        self.fc6, self.fc7, self.dropout = L.Linear(width, rng=rng), L.Linear(width, rng=rng), dropout
        self.last = L.Linear(4 + 1 + classes, in_size=width, rng=rng)
        start_near(self.last, [0] * 4 + [math.log(BACKGROUND_ODDS * classes)] + [0] * classes)

    def forward(self, features: Variable, rng: np.random.Generator) -> Variable:
        """Features (R, C, rows, columns) to (R, 4 + 1 + classes)."""
        x = F.flatten(features)
        for dense in self.fc6, self.fc7:
            x = F.relu(dense(x))
            x = F.dropout(x, self.dropout, rng) if self.dropout else x
        return self.last(x)


class Outputs(NamedTuple):
    pictures: int
    regions: np.ndarray  # (R, 5), picture by picture
    predictions: Variable  # (R, 4 + 1 + classes)
    rpn: Any = None  # the anchors, and a region proposal network's predictions for them


class TwoStage(Detector):
    default_size, stretches, nms_iou, onnx_rules = 320, False, 0.3, None
    backbone_options = {"short": True, "dense": "handed over"}
    recipes = [RegionRecipe(pictures=6000)]
    rois_per_image, mining_pool = 64, 128  # regions that a step learns from; random ones among which it seeks them
    chunk_size = 512  # regions that go through the head together, which bounds the memory
    region_features: Callable[[Any, np.ndarray], Variable]  # pictures or maps, and regions, to (R, C, rows, columns)

    @classmethod
    def size_for(cls, records: list[Record]) -> int:
        return Center.size_for(records)  # its map has the same stride

    def build(self, rng: np.random.Generator) -> None:
        dense, self.stride = self.backbone.dense_width, self.backbone.strides[0]
        self.neck = None if dense else Neck(self.backbone, NECK_WIDTH, 1, rng)
        self.head = RegionHead(len(self.classes), dense or HEAD_WIDTH, 0.5 if dense else 0, rng)

    def load_pretrained(self) -> None:
        super().load_pretrained()
        if self.backbone.dense_width:
            dense = {name: param for name, param in self.head.named_params().items() if name.startswith("fc")}
            serializers.load_weights(self.backbone.weights_file(), dense, allow_extra=True)

    def inputs(self, samples: Sequence[Sample]) -> list[Sample]:
        """The samples themselves, with their proposals. In training, their true boxes guide the choice of regions."""
        return [s._replace(proposals=self.propose(s.image)) if s.proposals is None else s for s in samples]

    def features(self, images: Sequence[Any]) -> Variable:
        """Pictures to one map each, (N, C, H / stride, W / stride)."""
        maps = self.backbone(self.as_batch(images))
        return self.neck(maps) if self.neck else maps[0]

    def choose_regions(self, source: Any, proposals: list[Any], samples: list[Sample]) -> np.ndarray:
        """All the proposals; but in training some objects, and the background that looks most like one."""
        chosen = []
        for picture, (boxes, truth) in enumerate(zip(proposals, (each.boxes for each in samples))):
            objects = truth.xyxy[~truth.ignored & Config.train]  # so that each has a region to learn from
            regions = np.insert(np.concatenate([boxes.xyxy, objects]), 0, picture, axis=1)
            chosen.append(self.mine(source, regions, truth) if Config.train else regions)
        return np.concatenate(chosen)

    def mine(self, source: Any, regions: np.ndarray, truth: Boxes) -> np.ndarray:
        """Try the head on a random pool of one picture's regions, and keep the objects and its worst mistakes."""
        matches = match(regions[:, 1:], truth, MATCH_IOU, MATCH_IOU, force_best=False)
        most_positives = int(POSITIVE_SHARE * self.rois_per_image)
        pool = sample(matches, self.mining_pool, most_positives, self.rng)
        with no_grad(), test_mode():
            features = (self.region_features(source, chunk) for chunk in self.chunks(regions[pool]))
            losses = background_losses(self.classify(features))
        return regions[pool[hard_examples(matches[pool], losses, self.rois_per_image)]]

    def chunks(self, regions: np.ndarray) -> list[np.ndarray]:
        return [regions[start : start + self.chunk_size] for start in range(0, len(regions), self.chunk_size)]

    def classify(self, features: Any) -> Variable:
        """The head's predictions for the features of each chunk, as one array. There may be no rows."""
        return F.concat([self.head.last.W[:0], *(self.head(chunk, self.rng) for chunk in features)], axis=0)

    def losses(self, outputs: Outputs, truths: list[Boxes]) -> dict[str, Variable]:
        """Of a picture's regions the hardest count. In training those are all that were chosen."""
        losses, each = background_losses(outputs.predictions), []
        for picture, truth in enumerate(truths):
            rows = np.flatnonzero(outputs.regions[:, 0] == picture)
            matches = match(boxes := outputs.regions[rows, 1:], truth, MATCH_IOU, MATCH_IOU, force_best=False)
            hard = hard_examples(matches, losses[rows], self.rois_per_image, int(POSITIVE_SHARE * self.rois_per_image))
            each.append((rows[hard], *targets(boxes[hard], matches[hard], truth)))
        rows, labels, offsets = map(np.concatenate, zip(*each))
        return region_losses(outputs.predictions[rows], labels, offsets)

    def candidates(self, outputs: Outputs) -> tuple[Variable, Variable]:
        """A picture with fewer regions than another is filled up with empty boxes that score 0."""
        picture, predictions = outputs.regions[:, 0].astype(int), as_variable(backend.to_cpu(outputs.predictions.data))
        place = np.arange(len(picture)) - np.searchsorted(picture, picture)
        boxes, scores = (np.zeros((outputs.pictures, place.max(initial=0) + 1, n)) for n in (4, len(self.classes)))
        boxes[picture, place] = coding.decode(predictions[:, :4], outputs.regions[:, 1:]).data
        scores[picture, place] = F.softmax(predictions[:, 4:]).data[:, 1:]
        return as_variable(boxes), as_variable(scores)


def region_losses(predictions: Variable, labels: np.ndarray, offsets: np.ndarray) -> dict[str, Variable]:
    """Fast R-CNN's loss, for predictions (R, 4 + 1 + classes), labels (R,) with 0 for background, and offsets (P, 4).

    It is the mean softmax loss of all R, and the mean smooth L1 loss of the P that are objects.
    """
    box = F.smooth_l1_loss(predictions[np.flatnonzero(labels), :4], backend.beside(offsets, predictions.data))
    return {"box": BOX_WEIGHT * box, "class": F.softmax_cross_entropy(predictions[:, 4:], labels)}
