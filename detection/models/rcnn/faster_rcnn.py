"""`faster-rcnn`: Faster R-CNN (Ren et al., 2015).

A two-stage detector first proposes regions that may hold an object, and then a head names each and corrects its box.
Here one feature map serves both. Each of its cells has nine anchors: fixed boxes of three sizes and three shapes. A
region proposal network (RPN) says of each whether an object is there, and gives four offsets that make it fit: a shift
in units of its size, and the logarithm of its growth. The best 300 of those boxes are the proposals.

`two_stage.py` lists where all R-CNNs depart from their papers. This one also:
- trains both stages at once (the paper's "approximate joint training"), not in four alternating steps;
- has anchors from 32 pixels to half the size, since its pictures are smaller than the paper's;
- learns from anchors that cross the picture's edge, which in a small picture most of the large ones do.
"""

import numpy as np

import minigrad.functions as F
import minigrad.layers as L
from detection.boxes import Boxes, nms
from detection.data.augment import Sample
from detection.models import coding
from detection.models.anchors import anchor_shapes, tile_anchors
from detection.models.cells import flatten_cells
from detection.models.matching import match, sample, targets
from detection.models.rcnn.two_stage import Outputs, TwoStage, region_losses
from minigrad import Layer, Variable, as_variable, backend

SMALLEST_ANCHOR, RATIOS = 32, (1 / 2, 1, 2)
POSITIVE_IOU, NEGATIVE_IOU = 0.7, 0.3  # an anchor is an object from the first, and background below the second
ANCHORS_PER_IMAGE, MOST_POSITIVES = 256, 128  # that a training step learns from
BEFORE_NMS, NMS_IOU, AFTER_NMS = 6000, 0.7, 300
SMALLEST_PROPOSAL = 2  # pixels


class RPN(Layer):
    """A 3×3 convolution to 512, then 1×1 convolutions to four offsets and two scores for each of k anchors."""

    def __init__(self, k: int, rng: np.random.Generator) -> None:
        self.hidden = L.Conv2d(512, 3, pad=1, rng=rng)
        self.offsets, self.scores = (L.Conv2d(values * k, 1, in_channels=512, rng=rng) for values in (4, 2))
        for conv in self.offsets, self.scores:
            conv.W.data *= 0.1  # so that the first proposals are nearly the anchors themselves

    def forward(self, maps: Variable) -> Variable:
        """Maps (N, C, rows, columns) to (N, anchors, 4 + 2): offsets, then logits of background and of object."""
        x = F.relu(self.hidden(maps))
        offsets, scores = flatten_cells(self.offsets(x)), flatten_cells(self.scores(x))
        return F.concat([offsets.reshape(len(x), -1, 4), scores.reshape(len(x), -1, 2)], axis=2)


class FasterRCNN(TwoStage):
    name = "faster-rcnn"

    def build(self, rng: np.random.Generator) -> None:
        super().build(rng)  # the neck and the head
        self.shapes = anchor_shapes(np.geomspace(min(SMALLEST_ANCHOR, self.size / 8), self.size / 2, 3), RATIOS)
        self.rpn = RPN(len(self.shapes), rng)

    def forward(self, samples: list[Sample]) -> Outputs:
        # 1. Features: one map (N, C, rows, columns) serves both stages.
        maps = self.features([sample.image for sample in samples])
        # 2. Proposals: the anchors that the RPN believes in, corrected. Training goes on with a sample of them.
        anchors, rpn = tile_anchors(self.shapes, maps.shape[2:], self.stride), self.rpn(maps)
        height, width = np.multiply(maps.shape[2:], self.stride)
        proposals = [filter_proposals(one, anchors, width, height) for one in backend.to_cpu(rpn.data)]
        regions = self.choose_regions(maps, proposals, samples)  # (R, 5): the picture's number, and corners
        # 3. Region features: each region's part of the map, pooled to 7×7. A chunk at a time bounds the memory.
        features = (self.region_features(maps, chunk) for chunk in self.chunks(regions))
        # 4. The head: dense layers give each region four more offsets, and a score for each class.
        return Outputs(len(samples), regions, self.classify(features), rpn=(anchors, rpn))

    def region_features(self, maps: Variable, regions: np.ndarray) -> Variable:
        return F.roi_pooling(maps, regions, size=7, scale=1 / self.stride)

    def losses(self, outputs: Outputs, truths: list[Boxes]) -> dict[str, Variable]:
        """Softmax loss of the class and smooth L1 of the offsets: for the head, and for a sample of the anchors."""
        anchors, rpn = outputs.rpn
        chosen, labels, offsets = zip(*[anchor_targets(anchors, truth, self.rng) for truth in truths])
        picture = np.repeat(np.arange(len(truths)), [len(indices) for indices in chosen])
        terms = region_losses(rpn[picture, np.concatenate(chosen)], np.concatenate(labels), np.concatenate(offsets))
        return {f"rpn_{name}": term for name, term in terms.items()} | super().losses(outputs, truths)


def filter_proposals(predictions: np.ndarray, anchors: np.ndarray, width: int, height: int) -> Boxes:
    """One picture's proposals, best first, from the RPN's predictions (anchors, 6). No gradient flows through."""
    objectness = predictions[:, 5] - predictions[:, 4]
    best = np.argsort(-objectness, kind="stable")[:BEFORE_NMS]
    corners = coding.decode(as_variable(predictions[best, :4]), anchors[best]).data
    boxes = Boxes(corners, scores=objectness[best]).clipped(width, height)
    boxes = boxes[(boxes.xyxy[:, 2:] - boxes.xyxy[:, :2] >= SMALLEST_PROPOSAL).all(axis=1)]
    return boxes[nms(boxes, NMS_IOU, AFTER_NMS)]


def anchor_targets(anchors: np.ndarray, truth: Boxes, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
    """The anchors that one picture teaches, their labels (1 is an object), and the offsets of the objects."""
    matches = match(anchors, truth, POSITIVE_IOU, NEGATIVE_IOU)
    chosen = sample(matches, ANCHORS_PER_IMAGE, MOST_POSITIVES, rng)
    return chosen, *targets(anchors[chosen], matches[chosen], truth.replace(labels=0))
