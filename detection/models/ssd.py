"""`ssd`: the single shot multibox detector (Liu et al., 2016).

One pass gives six maps, of 38, 19, 10, 5, 3 and 1 cells a side for a picture of 300×300. Each cell has 4 or 6 default
boxes, small on the fine maps and large on the coarse ones: 8,732 in all. For each, a 3×3 convolution predicts four
offsets, and a score for the background and for each class. So this is a region proposal network that names the class
itself, with no second stage.

With `vgg16` the network is the paper's. It departs in these:
- The default backbone is ResNet18, which is several times quicker. Its last three maps are the first three of the six.
- The subsampled fc6 and fc7 are scaled up, to keep the size of their outputs.
- The default boxes have the sizes and spacing of the authors' released model, not of the paper's formula.
- A picture with no object still gives three hard negatives. In the paper it would teach nothing.
- Other sizes than 300 work too: the default boxes grow with the picture.
"""

import math

import numpy as np

import minigrad.functions as F
import minigrad.layers as L
from detection.backbones.vgg import DilatedVGG16, VGG16Features
from detection.boxes import Boxes
from detection.models import coding
from detection.models.anchors import anchor_shapes, tile_anchors
from detection.models.cells import flatten_cells
from detection.models.detector import Detector
from detection.models.matching import match
from detection.models.sampling import hard_negatives
from minigrad import Layer, Variable, backend

SCALES = np.array([30, 60, 111, 162, 213, 264, 315]) / 300  # a default box's side on each map, and on one more
FEW, MANY = (1, 2, 1 / 2), (1, 2, 1 / 2, 3, 1 / 3)
RATIOS = (FEW, MANY, MANY, MANY, FEW, FEW)  # width to height, on each map
EXTRA_WIDTHS = (512, 256, 256, 256)
MATCH_IOU = 0.5
NEGATIVES_A_MATCH = 3
BACKGROUND_ODDS = 50  # against all the classes together, at the start


class SSD(Detector):
    name, default_backbone, default_size = "ssd", "resnet18", 300
    stretches, nms_iou, size_step = True, 0.45, 1

    def build(self, rng: np.random.Generator) -> None:
        given = 3  # maps that come from the backbone
        if isinstance(self.backbone, VGG16Features):
            self.backbone, given = DilatedVGG16(rng), 2
        self.backbone.shorten()
        sides = map_sides(self.size)
        self.extras = [Extra(EXTRA_WIDTHS[i - 2], sides[i] == sides[i - 1] - 2, rng) for i in range(given, 6)]
        start = np.zeros(4 + 1 + len(self.classes), np.float32)
        start[4] = math.log(BACKGROUND_ODDS * len(self.classes))
        self.heads = [L.Conv2d((len(ratios) + 1) * len(start), 3, pad=1, rng=rng) for ratios in RATIOS]
        for head in self.heads:
            assert head.b is not None
            head.b.data.reshape(-1, len(start))[:] = start
        self.priors = default_boxes(self.size)

    def forward(self, images: np.ndarray) -> Variable:
        """Images (N, 3, 300, 300) to (N, 8732, 4 + 1 + classes): offsets, then logits with the background's first."""
        maps = self.backbone(images)
        for extra in self.extras:
            maps.append(extra(maps[-1]))
        values = 5 + len(self.classes)
        return F.concat([flatten_cells(head(x)).reshape(len(x), -1, values) for head, x in zip(self.heads, maps)], 1)

    def candidates(self, outputs: Variable) -> tuple[Variable, Variable]:
        return coding.decode(outputs[..., :4], self.priors), F.softmax(outputs[..., 4:], axis=2)[..., 1:]

    def losses(self, outputs: Variable, truths: list[Boxes]) -> dict[str, Variable]:
        """Softmax loss of the matches and the hard negatives, and smooth L1 of the matches, over their number."""
        surprises = -backend.to_cpu(F.log_softmax(outputs.data[..., 4:], axis=2).data[..., 0])
        lessons = [self.lesson(truth, surprise) for truth, surprise in zip(truths, surprises)]
        image = np.repeat(np.arange(len(truths)), [len(priors) for priors, _, _ in lessons])
        prior, label, offsets = map(np.concatenate, zip(*lessons))
        chosen, matches = outputs[image, prior], max(1, len(offsets))
        box = F.smooth_l1_loss(chosen[np.flatnonzero(label), :4], backend.beside(offsets, outputs.data))
        return {"box": box, "class": F.softmax_cross_entropy(chosen[:, 4:], label) * (len(label) / matches)}

    def lesson(self, truth: Boxes, surprise: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The default boxes that one picture teaches, their labels (0 is background), and the matched ones' offsets.

        `surprise` (8732,) is the loss that each would have as background.
        """
        matches = match(self.priors, truth, MATCH_IOU, MATCH_IOU)
        positives = np.flatnonzero(matches >= 0)
        negatives = hard_negatives(matches, surprise, NEGATIVES_A_MATCH * max(1, len(positives)))
        objects = truth[matches[positives]]
        labels = np.concatenate([objects.labels + 1, np.zeros_like(negatives)])
        return np.concatenate([positives, negatives]), labels, coding.encode(objects.xyxy, self.priors[positives])


class Extra(Layer):
    """A 1×1 and a 3×3 convolution, which make the next map. It either halves the last, or trims off its border."""

    def __init__(self, width: int, trims: bool, rng: np.random.Generator) -> None:
        stride, pad = (1, 0) if trims else (2, 1)
        self.narrow, self.conv = L.Conv2d(width // 2, 1, rng=rng), L.Conv2d(width, 3, stride, pad, rng=rng)

    def forward(self, x: Variable) -> Variable:
        return F.relu(self.conv(F.relu(self.narrow(x))))


def map_sides(size: int) -> list[int]:
    """The cells along a side of each of the six maps."""
    sides = [math.ceil(size / stride) for stride in (8, 16, 32)]
    while len(sides) < 6:
        sides.append(sides[-1] - 2 if sides[-1] in (3, 5) else math.ceil(sides[-1] / 2))
    return sides


def default_boxes(size: int) -> np.ndarray:
    """(8732, 4). Each cell has a box in each of its map's ratios, and a square between its scale and the next."""
    boxes = []
    for level, (side, ratios) in enumerate(zip(map_sides(size), RATIOS)):
        scale, larger = SCALES[level : level + 2] * size
        shapes = np.concatenate([anchor_shapes(scale, ratios), anchor_shapes(math.sqrt(scale * larger), 1)])
        boxes.append(tile_anchors(shapes, (side, side), 8 * 2**level if side > 3 else size / side))
    return np.concatenate(boxes)
