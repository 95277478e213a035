"""What the three R-CNNs share. Each is a choice of proposals and of region features, in front of one head.

`forward` stops at the proposals. In training the head sees a sample of them, and in prediction all.

With `vgg16` the network is the papers': conv5_3 at stride 16, then the pretrained fc6 and fc7. They depart in these:
- The default backbone is ResNet18, with a light head. Its three maps are summed into one of 64 channels at stride 8,
  which shows small objects better, and leaves dense layers of 256 little to learn from few photos.
- The longer side is 320 pixels, not up to 1,000, and so there are fewer proposals.
- A region gets one corrected box, not one a class, so that all classes share the few boxes there are to learn from.
- Hard negatives are mined within each step (Shrivastava et al., 2016), and may lie anywhere in the picture.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

import minigrad.functions as F
import minigrad.layers as L
from detection.backbones.vgg import VGG16Features
from detection.boxes import Boxes
from detection.data.records import Record
from detection.models import coding
from detection.models.center import Center
from detection.models.detector import Detector
from detection.models.matching import match
from detection.models.region_head import RegionHead, region_losses
from detection.models.sampling import hard_negatives, sample
from minigrad import Variable, as_variable, backend, no_grad, serializers, test_mode

WIDTH, HEAD_WIDTH = 64, 256  # of the light model's map and dense layers
MATCH_IOU = 0.5
POSITIVE_SHARE = 0.25


class Proposed(NamedTuple):
    """A batch after the first stage."""

    source: Any  # what the regions' features are taken from: pictures, or their maps
    proposals: list[np.ndarray]  # (P, 4) for each picture
    anchors: Any = None  # what a region proposal network said of its anchors


class TwoStage(Detector):
    default_backbone, default_size = "resnet18", 320
    stretches, nms_iou, two_stage = False, 0.3, True
    taught: int  # regions a picture in a training step
    tried: int  # regions a picture, drawn at random, among which the hard negatives are sought
    at_once: int  # regions that go through the head together in prediction, which bounds the memory

    @classmethod
    def size_for(cls, records: list[Record]) -> int:
        return Center.size_for(records)  # its map has the same stride

    def build(self, rng: np.random.Generator) -> None:
        self.is_vgg = isinstance(self.backbone, VGG16Features)
        if self.is_vgg:
            self.stride, self.head = 16, RegionHead(len(self.classes), 4096, 0.5, rng)
        else:
            self.backbone.shorten()
            self.laterals, self.blend = [L.ConvNorm(WIDTH, 1, rng=rng) for _ in range(3)], L.ConvNorm(WIDTH, 3, rng=rng)
            self.stride, self.head = 8, RegionHead(len(self.classes), HEAD_WIDTH, 0, rng)

    def load_pretrained(self) -> None:
        super().load_pretrained()
        if self.is_vgg:
            dense = {name: param for name, param in self.head.named_params().items() if name.startswith("fc")}
            serializers.load_weights(self.backbone.weights_file(), dense, allow_extra=True)

    def feature_map(self, images: Any) -> Variable:
        """Images (N, 3, H, W) to (N, C, H / stride, W / stride)."""
        if not self.is_vgg:
            fine, middle, coarse = (lateral(x) for lateral, x in zip(self.laterals, self.backbone(images)))
            return F.relu(self.blend(fine + F.upsample(middle + F.upsample(coarse))))
        x = images
        for stage in range(1, 5):
            x = self.backbone.stage(stage, x)
        for conv in self.backbone.stage_layers(5):  # without the last pooling
            x = F.relu(conv(x))
        return x

    def region_features(self, source: Any, regions: Sequence[np.ndarray]) -> Variable:
        """Features (R, C, rows, columns) of each picture's regions (P, 4), one picture after another."""
        raise NotImplementedError

    def classify(self, source: Any, regions: Sequence[np.ndarray]) -> Variable:
        """The head's outputs (R, 4 + 1 + classes)."""
        return self.head(self.region_features(source, regions), self.rng)

    def candidates(self, outputs: Proposed) -> tuple[Variable, Variable]:
        """A picture with fewer proposals than another is filled up with empty boxes that score 0."""
        shape = len(outputs.proposals), max(map(len, outputs.proposals))
        boxes, scores = np.zeros((*shape, 4), np.float32), np.zeros((*shape, len(self.classes)), np.float32)
        for index, regions in enumerate(outputs.proposals):
            said = self.inspect(outputs.source[index : index + 1], regions)
            boxes[index, : len(regions)] = coding.decode(said[:, :4], regions).data
            scores[index, : len(regions)] = F.softmax(said[:, 4:]).data[:, 1:]
        return as_variable(boxes), as_variable(scores)

    def inspect(self, source: Any, regions: np.ndarray) -> Variable:
        """`classify` for any number of regions of one picture, on the host and with nothing learned."""
        said = np.empty((len(regions), 5 + len(self.classes)), np.float32)
        with no_grad(), test_mode():
            for start in range(0, len(regions), self.at_once):
                part = slice(start, start + self.at_once)
                said[part] = backend.to_cpu(self.classify(source, [regions[part]]).data)
        return as_variable(said)

    def losses(self, outputs: Proposed, truths: list[Boxes]) -> dict[str, Variable]:
        lessons = [self.lesson(outputs.source[i : i + 1], outputs.proposals[i], truths[i]) for i in range(len(truths))]
        regions, labels, offsets = zip(*lessons)
        # If all lay in crowds or out of view, an output with no rows gives a loss of 0.
        said = self.classify(outputs.source, regions) if any(map(len, regions)) else self.head.last.W[:0]
        return region_losses(said, np.concatenate(labels), np.concatenate(offsets))

    def lesson(self, source: Any, proposals: np.ndarray, truth: Boxes) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The regions that one picture teaches, their labels (0 is background), and the offsets of the objects."""
        regions = np.concatenate([proposals, truth.xyxy[~truth.ignored]])  # so that every object has a region
        matches = match(regions, truth, MATCH_IOU, MATCH_IOU, force_best=False)
        positives, tried = sample(matches, self.tried, POSITIVE_SHARE * self.taught / self.tried, self.rng)
        surprise = -F.log_softmax(self.inspect(source, regions[tried])[:, 4:]).data[:, 0]
        negatives = tried[hard_negatives(matches[tried], surprise, self.taught - len(positives))]
        objects = truth[matches[positives]]
        labels = np.concatenate([objects.labels + 1, np.zeros_like(negatives)])
        return regions[np.concatenate([positives, negatives])], labels, coding.encode(objects.xyxy, regions[positives])
