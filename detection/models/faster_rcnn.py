"""`faster-rcnn`: Faster R-CNN (Ren et al., 2015).

The feature map that describes the regions can also propose them. A region proposal network (RPN) slides over it, and
says of nine anchors on each cell whether an object is there, and how the anchor must change to fit it. The best 300
of those boxes go to Fast R-CNN's head, and selective search is gone.

`two_stage.py` lists where all R-CNNs depart from their papers. This one also:
- trains both stages at once (the paper's "approximate joint training"), not in four alternating steps;
- has anchors from 32 pixels to half the size, since its pictures are smaller than the paper's;
- learns from anchors that cross the picture's edge, which in a small picture most of the large ones do.
"""

import numpy as np

import minigrad.functions as F
import minigrad.layers as L
from detection.boxes import Boxes, nms
from detection.models import coding
from detection.models.anchors import anchor_shapes, tile_anchors
from detection.models.cells import flatten_cells
from detection.models.fast_rcnn import PooledRegions
from detection.models.matching import match
from detection.models.region_head import region_losses
from detection.models.sampling import sample
from detection.models.two_stage import Proposed
from minigrad import Layer, Variable, as_variable, backend

SMALLEST_ANCHOR, RATIOS = 32, (1 / 2, 1, 2)
POSITIVE_IOU, NEGATIVE_IOU = 0.7, 0.3
TAUGHT_ANCHORS, POSITIVE_SHARE = 256, 0.5  # a picture, in a training step
BEFORE_NMS, NMS_IOU, AFTER_NMS = 6000, 0.7, 300
SMALLEST_PROPOSAL = 2  # pixels


class RPN(Layer):
    """A 3×3 convolution to 512, then 1×1 convolutions to four offsets and two scores for each of k anchors."""

    def __init__(self, k: int, rng: np.random.Generator) -> None:
        self.hidden = L.Conv2d(512, 3, pad=1, rng=rng)
        self.offsets, self.scores = (L.Conv2d(values * k, 1, in_channels=512, rng=rng) for values in (4, 2))
        for conv in self.offsets, self.scores:
            conv.W.data *= 0.1

    def forward(self, maps: Variable) -> Variable:
        """Maps (N, C, rows, columns) to (N, anchors, 4 + 2): offsets, then logits of background and of object."""
        x = F.relu(self.hidden(maps))
        offsets, scores = flatten_cells(self.offsets(x)), flatten_cells(self.scores(x))
        return F.concat([offsets.reshape(len(x), -1, 4), scores.reshape(len(x), -1, 2)], axis=2)


class FasterRCNN(PooledRegions):
    name = "faster-rcnn"

    def build(self, rng: np.random.Generator) -> None:
        super().build(rng)
        self.shapes = anchor_shapes(np.geomspace(min(SMALLEST_ANCHOR, self.size / 8), self.size / 2, 3), RATIOS)
        self.rpn = RPN(len(self.shapes), rng)

    def anchors(self, maps: Variable) -> np.ndarray:
        return tile_anchors(self.shapes, maps.shape[2:], self.stride)

    def forward(self, images: np.ndarray) -> Proposed:
        maps = self.feature_map(images)
        said, anchors, (height, width) = self.rpn(maps), self.anchors(maps), images.shape[2:]
        return Proposed(maps, [best_boxes(one, anchors, width, height) for one in backend.to_cpu(said.data)], said)

    def losses(self, outputs: Proposed, truths: list[Boxes]) -> dict[str, Variable]:
        """The RPN's loss on a sample of the anchors, and the head's on a sample of the proposals."""
        anchors = self.anchors(outputs.source)
        chosen, labels, offsets = zip(*[anchor_lesson(anchors, truth, self.rng) for truth in truths])
        picture = np.repeat(np.arange(len(truths)), [len(indices) for indices in chosen])
        said = outputs.anchors[picture, np.concatenate(chosen)]
        terms = region_losses(said, np.concatenate(labels), np.concatenate(offsets))
        return {f"rpn_{name}": term for name, term in terms.items()} | super().losses(outputs, truths)


def best_boxes(said: np.ndarray, anchors: np.ndarray, width: int, height: int) -> np.ndarray:
    """One picture's proposals (P, 4), best first, from the RPN's outputs (anchors, 6). No gradient flows through."""
    objectness = said[:, 5] - said[:, 4]
    best = np.argsort(-objectness, kind="stable")[:BEFORE_NMS]
    corners = coding.decode(as_variable(said[best, :4]), anchors[best]).data
    boxes = Boxes(corners, scores=objectness[best]).clipped(width, height)
    boxes = boxes[(boxes.xyxy[:, 2:] - boxes.xyxy[:, :2] >= SMALLEST_PROPOSAL).all(axis=1)]
    return boxes.xyxy[nms(boxes, NMS_IOU, AFTER_NMS)]


def anchor_lesson(anchors: np.ndarray, truth: Boxes, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
    """The anchors that one picture teaches, their labels (1 is an object), and the offsets of the objects."""
    matches = match(anchors, truth, POSITIVE_IOU, NEGATIVE_IOU)
    positives, negatives = sample(matches, TAUGHT_ANCHORS, POSITIVE_SHARE, rng)
    labels = np.repeat([1, 0], [len(positives), len(negatives)])
    offsets = coding.encode(truth.xyxy[matches[positives]], anchors[positives])
    return np.concatenate([positives, negatives]), labels, offsets
