"""`detr` (Carion et al., 2020): a transformer that gives a picture's objects as a set, with no anchors and no NMS.

Each cell of the backbone's last map becomes a token, and an encoder lets every token look at all the others. In the
decoder, 100 learned queries look at those tokens and at each other. Each query ends as one box with its class, or as
"no object". The loss pairs every object with exactly one query, so the queries learn not to repeat each other.
"""

from collections.abc import Iterable, Sequence
from copy import copy
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

import minigrad.functions as F
import minigrad.layers as L
from detection.boxes import Boxes, iou, xyxy_to_cxcywh
from detection.data import augment
from detection.data.augment import Sample
from detection.data.files import fold
from detection.data.records import Record
from detection.errors import OptionError
from detection.models import coco
from detection.models.cells import CellCentres, flatten_cells
from detection.models.coding import iou_and_giou
from detection.models.detector import Detector
from detection.models.matching import on_ignored
from detection.models.recipe import Draw, Recipe
from minigrad import Function, Layer, Parameter, Variable, backend, onnx, optimizers

L1_WEIGHT, GIOU_WEIGHT = 5.0, 2.0  # in the matching and in the loss
CLASS_WEIGHT = 3.0  # in the loss. The paper has 1; but COCO has taught the boxes, and it is the classes that are new
NO_OBJECT_WEIGHT = 0.1  # since nearly all queries find none
LOOKED_AT = 100  # views, before the first step


class Memory(NamedTuple):
    """What the encoder makes of pictures, for the decoder to look at."""

    keys: Variable  # (N, tokens, width): the values plus their positions
    values: Variable
    sizes: Variable  # (N, 2): each picture's width and height, or (1, 2) if they are all the same
    mask: Any = None  # (N, 1, 1, tokens): False for the tokens that are only padding


class Outputs(NamedTuple):
    """The answer of each decoder layer. Training scores all of them, and prediction takes the last."""

    logits: Variable  # (N, layers, queries, 1 + classes); the first is "no object"
    boxes: Variable  # (N, layers, queries, 4): centre and size, as shares of the picture
    sizes: Variable


class PictureSize(Function):
    """The width and height (1, 2) of images (N, 3, H, W). It is an op, so that an exported model takes any shape."""

    def forward(self, images: np.ndarray) -> np.ndarray:
        return backend.beside(np.array([[images.shape[3], images.shape[2]]], images.dtype), images)

    @staticmethod
    def to_onnx(graph: onnx.Graph, op: PictureSize, images: Variable) -> str:
        return graph.add("CastLike", graph.add("Gather", graph.add("Shape", images), [[3, 2]]), images)


class DecoderTuning(Recipe):
    """COCO's backbone and encoder stay as they are, so their output is kept, and a step runs only the decoder."""

    name, batch, pictures, zoom = "decoder", 4, 1200, 1.5
    lr, class_lr = 1e-4, 50.0  # the class layer's is a multiple of the other
    keeps_features = True

    def optimizer(self, model: Any) -> optimizers.Optimizer:
        for layer in model.backbone, model.projection, *model.encoder:
            layer.freeze()
        optimizer = optimizers.AdamW(self.lr, weight_decay=1e-4).setup(model)
        optimizer.scale_lr(model.class_head, self.class_lr)
        optimizer.add_hook(optimizers.ClipGrad(0.1))
        return optimizer

    def sample(self, draw: Draw, rng: np.random.Generator, size: int) -> Sample:
        """A window that lies wholly within the photo, enlarged by up to `zoom`."""
        photo = draw()
        whole = np.multiply(photo.image.size, size / max(photo.image.size))
        window, zoomed = np.ceil(whole * rng.uniform(0.8, 1, 2)), np.ceil(whole * rng.uniform(1, self.zoom))
        return augment.place(photo, (int(window[0]), int(window[1])), zoomed, rng.uniform(window - zoomed, 0))


class DETR(Detector):
    default_backbone, default_size, recipes = "resnet50", 512, [DecoderTuning()]
    stretches, size_step, nms_iou = False, 1, 1.0  # no IoU is above 1, so NMS drops nothing
    is_stateless = True
    onnx_rules = {"CellCentres": CellCentres.to_onnx, "PictureSize": PictureSize.to_onnx}
    width, heads, hidden, depth, query_count = 256, 8, 2048, 6, 100
    new_labels: Sequence[int] = ()  # the classes that the weights it started from did not know

    def build(self, rng: np.random.Generator) -> None:
        if self.backbone_name != self.default_backbone:
            raise OptionError(f"detr starts from COCO's weights, which are for resnet50, not {self.backbone_name}")
        self.projection = L.Conv2d(self.width, 1, rng=rng)
        self.encoder = [EncoderLayer(self.width, self.heads, self.hidden, rng) for _ in range(self.depth)]
        self.queries = Parameter(rng.standard_normal((self.query_count, self.width)).astype(np.float32), "queries")
        self.decoder = [DecoderLayer(self.width, self.heads, self.hidden, rng) for _ in range(self.depth)]
        self.norm = L.LayerNorm(self.width)
        self.class_head = L.Linear(1 + len(self.classes), in_size=self.width, rng=rng)
        self.box_head = [L.Linear(size, rng=rng) for size in (self.width, self.width, 4)]

    def forward(self, images: Any) -> Outputs:
        """Figure 2 of the paper, for images (N, 3, H, W) or for the list that `inputs` makes."""
        memory = self.encode_each(images) if isinstance(images, list) else self.encode_images(images)
        x, answers = Variable(0 * self.queries.data[None], requires_grad=False), []  # the queries start with no content
        for layer in self.decoder:
            x = layer(x, self.queries, memory)
            answers.append(x)
        x = self.norm(F.stack(answers, axis=1))
        first, second, third = self.box_head
        return Outputs(self.class_head(x), F.sigmoid(third(F.relu(second(F.relu(first(x)))))), memory.sizes)

    def encode_images(self, images: Any) -> Memory:
        maps = self.projection(self.backbone(images)[-1])
        x, positions = flatten_cells(maps), sine_positions(maps)
        for layer in self.encoder:
            x = layer(x, positions)
        return Memory(x + positions, x, PictureSize()(images))

    def inputs(self, samples: Sequence[Sample]) -> list[Any]:
        """For each picture its Memory, if that was kept, or else its pixels (1, 3, H, W)."""
        return [sample.features or self.as_batch([sample.image]) for sample in samples]

    def encode_each(self, pictures: list[Any]) -> Memory:
        """Only the tokens are padded to one length. A backbone has no mask, so padded pixels would move the boxes."""
        each = [picture if isinstance(picture, Memory) else self.encode_images(picture) for picture in pictures]
        lengths = np.array([memory.keys.shape[1] for memory in each])
        padding = [((0, 0), (0, missing), (0, 0)) for missing in (lengths.max() - lengths).tolist()]
        keys = F.concat([F.pad(memory.keys, widths) for memory, widths in zip(each, padding)], axis=0)
        values = F.concat([F.pad(memory.values, widths) for memory, widths in zip(each, padding)], axis=0)
        is_real = np.arange(lengths.max()) < lengths[:, None, None, None]
        mask = None if is_real.all() else backend.beside(is_real, keys.data)
        return Memory(keys, values, F.concat([memory.sizes for memory in each], axis=0), mask)

    def candidates(self, outputs: Outputs) -> tuple[Variable, Variable]:
        scale = F.concat([outputs.sizes, outputs.sizes], axis=1)[:, None]
        return corners(outputs.boxes[:, -1]) * scale, F.softmax(outputs.logits[:, -1], axis=-1)[..., 1:]

    def losses(self, outputs: Outputs, truths: list[Boxes]) -> dict[str, Variable]:
        """The set loss, as a mean over the decoder's layers, each of which is matched on its own."""
        log_p = F.log_softmax(outputs.logits, axis=-1)
        sizes = np.broadcast_to(backend.to_cpu(outputs.sizes.data), (len(truths), 2))
        truths = [truth.moved(1 / size) for truth, size in zip(truths, sizes)]
        p, boxes = np.exp(backend.to_cpu(log_p.data)), backend.to_cpu(outputs.boxes.data)
        weights, wanted = (np.stack(parts) for parts in zip(*map(set_targets, p, boxes, truths)))

        matched = np.nonzero(weights[..., 1:].any(axis=-1))  # picture, layer, query
        found = outputs.boxes[tuple(backend.beside(index, log_p.data) for index in matched)]
        l1, giou = box_errors(found, wanted[matched])
        count = max(1, len(found))
        return {
            "class": -CLASS_WEIGHT * (log_p * backend.beside(weights / max(weights.sum(), 1), log_p.data)).sum(),
            "l1": L1_WEIGHT * l1.sum() / count,
            "giou": GIOU_WEIGHT * (1 - giou).sum() / count,
        }

    def load_pretrained(self) -> None:
        earlier = copy(self)  # with the same layers, but for COCO's classes
        earlier.classes, earlier.class_head = coco.CLASSES, L.Linear(1 + len(coco.CLASSES))
        earlier.load_weights(coco.weights_file())
        self.start_classes(earlier)

    def start_classes(self, earlier: DETR) -> None:
        """A class that `earlier` knows takes its row. Another starts as "any of its K": their mean row, plus ln K."""
        rows = {fold(name): row for row, name in enumerate(earlier.classes, 1)}
        chosen = [0] + [rows.get(fold(name), -1) for name in self.classes]
        for ours, theirs, extra in zip(self.class_head.params(), earlier.class_head.params(), (0, np.log(len(rows)))):
            mean = theirs.data[..., 1:].mean(axis=-1, keepdims=True) + np.float32(extra)
            ours.assign(np.concatenate([theirs.data, mean], axis=-1)[..., chosen])
        self.new_labels = [label for label, row in enumerate(chosen[1:]) if row == -1]
        self.earlier_head = [param.data for param in earlier.class_head.params()]

    def look_ahead(self, samples: Iterable[Sample]) -> None:
        """A new class moves to the row of the earlier class that its objects are taken for: ambulance to truck."""
        if not self.new_labels:
            return
        earlier: Any = copy(self)
        W, b = (backend.beside(array, self.queries.data) for array in self.earlier_head)
        earlier.class_head, votes = lambda x: F.linear(x, W, b), np.zeros((len(self.classes), len(b) - 1))
        for sample in islice(samples, LOOKED_AT):
            found = earlier.candidates(earlier(self.inputs([sample])))
            boxes, scores = (backend.to_cpu(part.data)[0] for part in found)
            np.add.at(votes, sample.boxes.labels, (iou(sample.boxes.xyxy, boxes) >= 0.5) @ scores)
        for label in self.new_labels:
            if votes[label].max() >= 1:  # as much as one sure detection
                for param, array in zip(self.class_head.params(), (W, b)):
                    param.data[..., 1 + label] = array[..., 1 + int(votes[label].argmax())]

    @classmethod
    def size_for(cls, records: list[Record]) -> int:
        """Enlarging a photo shows little more, and costs time that more views of it would use better."""
        return int(np.clip(np.median([max(record.size) for record in records]), 384, cls.default_size))

    def warnings(self, records: list[Record]) -> list[str]:
        crowded = sum((~record.boxes.ignored).sum() > self.query_count for record in records)
        message = f"detr finds at most {self.query_count} objects in a photo, and {crowded} of the photos have more"
        return [message] if crowded else []


class EncoderLayer(Layer):
    """The tokens look at each other. Positions go into queries and keys, to say where to look, and not into values."""

    def __init__(self, width: int, heads: int, hidden: int, rng: np.random.Generator) -> None:
        self.self_attention = L.MultiHeadAttention(width, heads, rng)
        self.widen, self.narrow = L.Linear(hidden, rng=rng), L.Linear(width, rng=rng)
        self.norms = [L.LayerNorm(width) for _ in range(2)]

    def forward(self, x: Variable, positions: Variable) -> Variable:
        placed = x + positions
        x = self.norms[0](x + self.self_attention(placed, placed, x))
        return self.norms[1](x + self.narrow(F.relu(self.widen(x))))


class DecoderLayer(Layer):
    """The queries look at each other, to share out the objects, and then at the picture."""

    def __init__(self, width: int, heads: int, hidden: int, rng: np.random.Generator) -> None:
        self.self_attention, self.cross_attention = (L.MultiHeadAttention(width, heads, rng) for _ in range(2))
        self.widen, self.narrow = L.Linear(hidden, rng=rng), L.Linear(width, rng=rng)
        self.norms = [L.LayerNorm(width) for _ in range(3)]

    def forward(self, x: Variable, queries: Variable, memory: Memory) -> Variable:
        placed = x + queries
        x = self.norms[0](x + self.self_attention(placed, placed, x))
        x = self.norms[1](x + self.cross_attention(x + queries, memory.keys, memory.values, memory.mask))
        return self.norms[2](x + self.narrow(F.relu(self.widen(x))))


def sine_positions(maps: Variable) -> Variable:
    """A vector for each cell of maps (N, width, rows, columns), as (cells, width): waves of its y, then of its x.

    At the share t of the way down or across, wave i is sin(2πt / 10000^(4i / width)) and then the cosine of the same.
    """
    half = maps.shape[1] // 2
    waves = 2 * np.pi / 10_000 ** (np.arange(half) // 2 * 2 / half)
    rates = np.kron([[0, 1], [1, 0]], waves)  # (2, width): x drives the second half, and y the first
    phases = np.arange(2 * half) % 2 * np.pi / 2  # cos a = sin(a + π/2)
    rates, phases = (backend.beside(array.astype(maps.dtype), maps.data) for array in (rates, phases))
    places = CellCentres(1)(maps.data) + 0.5  # column and row, counted from 1
    return F.sin((places / places[-1]) @ rates + phases)


def corners(boxes: Any) -> Variable:
    """Centre and size (..., 4) to corners (..., 4)."""
    centre, half = boxes[..., :2], boxes[..., 2:] / 2
    return F.concat([centre - half, centre + half], axis=-1)


def box_errors(boxes: Variable, xyxy: np.ndarray) -> tuple[Variable, Variable]:
    """The L1 distance and the generalised IoU (...) of predicted boxes (..., 4) to true corners, which broadcast."""
    xyxy, wanted = (backend.beside(array.astype(boxes.dtype), boxes.data) for array in (xyxy, xyxy_to_cxcywh(xyxy)))
    return F.abs(boxes - wanted).sum(axis=-1), iou_and_giou(corners(boxes), xyxy)[1]


def hungarian_match(p: np.ndarray, boxes: np.ndarray, objects: Boxes) -> list[tuple[np.ndarray, np.ndarray]]:
    """For each layer, the queries and the objects that they are paired with, one to one, at the least total cost.

    With p (layers, queries, 1 + classes) and boxes (layers, queries, 4), a pair costs 5·L1 - 2·GIoU - p[class].
    """
    from scipy.optimize import linear_sum_assignment  # slow to import, and prediction does without it

    l1, giou = box_errors(Variable(boxes[:, :, None], requires_grad=False), objects.xyxy)
    costs = L1_WEIGHT * l1.data - GIOU_WEIGHT * giou.data - p[..., 1 + objects.labels]
    return [linear_sum_assignment(cost) for cost in np.nan_to_num(costs)]  # it is for the loss to report a NaN


def set_targets(p: np.ndarray, boxes: np.ndarray, truth: Boxes) -> tuple[np.ndarray, np.ndarray]:
    """For one picture: the weight of each of `p` in the cross-entropy, and the true corners for each of `boxes`.

    A query with no object is taught "no object", unless it lies on a difficult object or in a crowd.
    """
    weights, wanted, objects = np.zeros_like(p), np.zeros_like(boxes), truth[~truth.ignored]
    ignored = on_ignored(corners(boxes).data.reshape(-1, 4), truth, 0.5).reshape(p.shape[:2])
    weights[~ignored, 0] = NO_OBJECT_WEIGHT
    for layer, (queries, partners) in enumerate(hungarian_match(p, boxes, objects)):
        weights[layer, queries, 0], weights[layer, queries, 1 + objects.labels[partners]] = 0, 1
        wanted[layer, queries] = objects.xyxy[partners]
    return weights, wanted
