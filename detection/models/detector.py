"""What all detectors share: from a photo to the network's input, and from its candidates to boxes on the photo."""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image

from detection.backbones import make_backbone
from detection.boxes import Boxes, area, nms
from detection.data.augment import GREY, Sample
from detection.data.images import ImageSource, read_image
from detection.data.records import Record
from detection.errors import InputError
from detection.results import Detections, encode
from minigrad import Model, Variable, backend, no_grad, pretrained, test_mode

STRIDE = 32  # of a backbone's last map
MIN_SIZE, MAX_SIZE = 2 * STRIDE, 4096
MOST_CANDIDATES = 3000  # a picture, before NMS
MOST_BOXES = 300  # a picture, after NMS


class Detector(Model):
    """A subclass builds its layers and writes `forward`, and two methods on its outputs: `losses` and `candidates`."""

    name: str
    default_backbone: str
    default_size: int
    stretches: bool  # whether a photo is stretched to a square, or keeps its shape with its longer side at `size`
    nms_iou: float
    size_step = STRIDE  # an input's sides are multiples of this
    scoring_cost = 1 / 3  # about how long a picture takes to score, if it takes 1 to train on
    two_stage = False  # whether it first proposes regions, and then classifies each

    def __init__(
        self,
        classes: Sequence[str],
        backbone: str | None = None,
        size: int | None = None,
        pretrained: bool = True,
        seed: int = 0,
    ) -> None:
        self.classes, self.size = list(classes), self.default_size if size is None else size
        if self.size % self.size_step or not MIN_SIZE <= self.size <= MAX_SIZE:
            steps = f"a multiple of {self.size_step} " if self.size_step > 1 else ""
            raise InputError(f"the size must be {steps}from {MIN_SIZE} to {MAX_SIZE}, not {size}")
        self.threshold = 0.25  # the confidence that `predict` asks for; training sets it to that of the best F1
        self.single_class = False  # whether it learned all of its data's classes as one
        self.on_gpu = False
        self.rng = np.random.default_rng(seed)  # for what a loss draws at random; a trainer renews it at each step
        self.backbone_name, rng = backbone or self.default_backbone, np.random.default_rng(seed)
        self.backbone = make_backbone(self.backbone_name, rng)
        self.build(rng)
        if pretrained:
            self.load_pretrained()

    @classmethod
    def size_for(cls, records: list[Record]) -> int:
        """The size that suits these training photos."""
        return cls.default_size

    def build(self, rng: np.random.Generator) -> None:
        """Make the layers that follow the backbone."""
        raise NotImplementedError

    def load_pretrained(self) -> None:
        self.backbone.load_pretrained()

    def propose(self, image: Image.Image) -> np.ndarray | None:
        """Regions (P, 4) of a photo that may hold an object, if this detector needs them beside the pixels."""
        return None

    def losses(self, outputs: Any, truths: list[Boxes]) -> dict[str, Variable]:
        """The terms of a batch's loss, by name. The true boxes are in the input's pixels."""
        raise NotImplementedError

    def candidates(self, outputs: Any) -> tuple[Variable, Variable]:
        """Boxes (N, A, 4) in the input's pixels, and their scores (N, A, classes), before NMS."""
        raise NotImplementedError

    def heatmap(self, outputs: Any) -> np.ndarray | None:
        """A map (N, rows, columns) of where objects are, if this detector has one to show."""
        return None

    def warnings(self, records: list[Record]) -> list[str]:
        """What this detector cannot learn of these labels."""
        return []

    def predict(self, source: ImageSource, conf: float | None = None) -> Boxes:
        """The objects in a photo, best first, in its upright pixels. `conf` replaces the saved threshold."""
        image, size = read_image(source)
        fitted = self.fit(image)
        with no_grad(), test_mode():
            outputs = self(self.inputs([Sample(fitted, Boxes())]))
            (found,) = self.select(outputs, self.threshold if conf is None else conf)
        return Detections(restore(found, fitted.size, size), encode(fitted, "JPEG"), size, self.classes)

    def fitted_size(self, size: tuple[int, int]) -> tuple[int, int]:
        if self.stretches:
            return self.size, self.size
        width, height = (max(1, round(side * self.size / max(size))) for side in size)
        return width, height

    def fit(self, image: Image.Image) -> Image.Image:
        """The photo at the size that the network sees."""
        return image.resize(self.fitted_size(image.size), Image.Resampling.BILINEAR, reducing_gap=3)

    def inputs(self, samples: Sequence[Sample]) -> Any:
        """What `forward` takes for these samples."""
        return self.as_batch([sample.image for sample in samples])

    def as_batch(self, images: Sequence[Image.Image]) -> np.ndarray:
        """Pictures as the network's input (N, 3, H, W) on its device, padded with grey on the right and below."""
        width, height = -(-np.max([image.size for image in images], axis=0) // self.size_step) * self.size_step
        pixels = np.full((len(images), height, width, 3), GREY[0], np.uint8)
        for slot, image in zip(pixels, images):
            slot[: image.height, : image.width] = image
        return pretrained.normalize(backend.to_gpu(pixels) if self.on_gpu else pixels)  # bytes are less to upload

    def select(self, outputs: Any, conf: float) -> list[Boxes]:
        """Each picture's candidates with a score of at least `conf`, after non-maximum suppression."""
        found = []
        for xyxy, scores in zip(*[backend.to_cpu(part.data) for part in self.candidates(outputs)]):
            places, labels = np.nonzero(scores >= np.float64(conf))
            best = np.argsort(-scores[places, labels], kind="stable")[:MOST_CANDIDATES]
            boxes = Boxes(xyxy[places[best]], labels[best], scores[places[best], labels[best]])
            found.append(boxes[nms(boxes, self.nms_iou, MOST_BOXES)])
        return found

    def to_device(self, device: str) -> None:
        """Move to "cpu" or "gpu". "auto" takes a GPU if there is one, and says which it chose."""
        if device not in ("auto", "cpu", "gpu"):
            raise InputError(f"unknown device {device!r}; choose from auto, cpu, gpu")
        if device == "auto":
            device = "gpu" if backend.gpu_available() else "cpu"
            print(f"Using the {device.upper()}", file=sys.stderr)
        self.to_gpu() if device == "gpu" else self.to_cpu()

    def to_gpu(self) -> None:
        super().to_gpu()
        self.on_gpu = True

    def to_cpu(self) -> None:
        super().to_cpu()
        self.on_gpu = False


def restore(found: Boxes, fitted: tuple[int, int], original: tuple[int, int]) -> Boxes:
    """Boxes on the fitted picture as boxes on the original. Any that lay wholly in the padding are dropped."""
    boxes = found.moved(np.divide(original, fitted)).clipped(*original)
    return boxes[area(boxes.xyxy) > 0]
