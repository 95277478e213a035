"""What all detectors share: from a photo to the network's input, and from its candidates to boxes on the photo."""

import sys
from collections.abc import Callable, Sequence
from numbers import Real
from typing import Any

import numpy as np
from PIL import Image

from detection.backbones import make_backbone
from detection.boxes import Boxes, area, nms, without_second_guesses
from detection.data.augment import GREY, Sample
from detection.data.images import ImageSource, read_image
from detection.data.records import Record
from detection.errors import InputError, OptionError
from detection.models.recipe import FineTuning, Recipe
from detection.results import Detections
from detection.settings import DEVICES
from minigrad import DeviceError, Model, Variable, backend, no_grad, pretrained, test_mode

STRIDE = 32  # of a backbone's last map
MIN_SIZE, MAX_SIZE = 2 * STRIDE, 4096
MOST_CANDIDATES, MOST_BOXES = 3000, 300  # a picture, before and after NMS; but only unsure boxes are ever cut
AP_CONFIDENCE = 0.001  # AP ranks every guess down to this, and credits an object's second class if that is right
UNSURE = 0.1  # a score below this, or below the detector's threshold


class Detector(Model):
    """A subclass writes `build` and `forward`, and two methods on the outputs: `losses` and `candidates`."""

    name: str  # in checkpoints; by default that of the class, in lower case
    default_backbone, default_size = "resnet18", 224
    backbone_options: dict[str, Any] = {}  # see Backbone
    recipes: Sequence[Recipe] = [FineTuning()]  # the first is the default
    stretches = True  # whether a photo is stretched to a square, or keeps its shape with its longer side at `size`
    size_step = STRIDE  # an input's sides are multiples of this
    nms_iou = 0.5
    scoring_cost = 1 / 3  # about how long a picture takes to score, if it takes 1 to train on
    onnx_rules: dict[str, Any] | None = {}  # for ops of its own. None if NumPy, which is not recorded, does some steps

    def __init_subclass__(cls) -> None:
        cls.name = vars(cls).get("name", cls.__name__.lower())

    def __init__(
        self,
        classes: Sequence[str],
        backbone: str | None = None,
        size: int | None = None,
        pretrained: bool = True,
        seed: int | np.random.Generator = 0,
    ) -> None:
        self.classes, self.size = list(classes), self.default_size if size is None else size
        if self.size % self.size_step or not MIN_SIZE <= self.size <= MAX_SIZE:
            steps = f"a multiple of {self.size_step} " if self.size_step > 1 else ""
            raise OptionError(f"the size must be {steps}from {MIN_SIZE} to {MAX_SIZE}, not {size}")
        self.threshold = 0.25  # the confidence that `predict` asks for; training sets it to that of the best F1
        self.overlapping: list[list[int]] | None = None  # pairs of classes that may share a box; None allows all
        self.single_class = False  # whether it learned all of its data's classes as one
        self.tile = 0  # the side, in a photo's own pixels, of the windows that it is seen through; 0 for all at once
        self.on_gpu = False
        self.rng = np.random.default_rng(0)  # for what a step draws at random; a trainer renews it at each
        self.backbone_name, rng = backbone or self.default_backbone, np.random.default_rng(seed)
        self.backbone = make_backbone(self.backbone_name, rng, **self.backbone_options)
        self.build(rng)
        if pretrained:
            self.load_pretrained()

    build: Callable[..., None]  # (rng): makes the layers that follow the backbone
    losses: Callable[..., dict[str, Variable]]  # (outputs, true Boxes in the input's pixels): the loss's terms by name
    candidates: Callable[..., tuple[Variable, Variable]]  # (outputs): boxes (N, A, 4) and scores (N, A, classes)
    encode_images: Callable[..., tuple[Any, ...]]  # the frozen part, only for a recipe that keeps features

    def predict(self, source: ImageSource, conf: float | None = None) -> Boxes:
        """The objects in a photo, best first, in its upright pixels. `conf` replaces the saved threshold."""
        if conf is not None and not (isinstance(conf, Real) and 0 <= conf <= 1):
            raise OptionError(f"conf must be a score from 0 to 1, such as 0.5, not {conf!r}")
        image, size = read_image(source)
        resized = self.resize(image)
        with no_grad(), test_mode():
            outputs = self(self.inputs([Sample(resized, Boxes())]))
            (found,) = self.select(outputs, self.threshold if conf is None else conf)
        return Detections(scale_boxes(found, resized.size, size), resized, size, self.classes)

    def resized_size(self, size: tuple[int, int]) -> tuple[int, int]:
        if self.stretches:
            return self.size, self.size
        width, height = (max(1, round(side * self.size / max(size))) for side in size)
        return width, height

    def resize(self, image: Image.Image) -> Image.Image:
        """The photo at the size that the network sees."""
        return image.resize(self.resized_size(image.size), Image.Resampling.BILINEAR, reducing_gap=3)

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
        """Each picture's candidates with a score of at least `conf`, after NMS, and with one class an object."""
        found, bar = [], max(self.threshold, UNSURE)
        for xyxy, scores in zip(*[backend.to_cpu(part.data) for part in self.candidates(outputs)]):
            self.check_candidates(xyxy, scores)
            places, labels = np.nonzero(scores >= np.float64(conf))
            boxes = Boxes(xyxy[places], labels, scores[places, labels])
            sure = int((boxes.scores >= bar).sum())
            boxes = boxes[np.argsort(-boxes.scores, kind="stable")[: max(MOST_CANDIDATES, sure)]]
            boxes = boxes[nms(boxes, self.nms_iou, max(MOST_BOXES, sure))]
            boxes = boxes[: max(MOST_BOXES, (boxes.scores >= bar).sum())]
            found.append(boxes if conf <= AP_CONFIDENCE else without_second_guesses(boxes, self.overlapping))
        return found

    def check_candidates(self, xyxy: np.ndarray, scores: np.ndarray) -> None:
        """A slip in a new detector's `candidates` would otherwise show only as a low score."""
        fits = xyxy.shape[1:] == (4,) and scores.shape == (len(xyxy), len(self.classes))
        if not fits or (abs(scores - 0.5) > 0.501).any():
            expected = "boxes (N, A, 4), then scores (N, A, classes) from 0 to 1"
            raise InputError(f"{type(self).__name__}.candidates must give {expected}")

    def to_device(self, device: str) -> None:
        """Move to "cpu" or "gpu". "auto" takes a GPU if there is one, and says which it chose."""
        if device not in DEVICES:
            raise InputError(f"unknown device {device!r}; choose from {', '.join(DEVICES)}")
        if device == "auto":
            try:
                backend.require_gpu()
                device, reason = "gpu", ""
            except DeviceError as error:
                device, reason = "cpu", f" ({error})"
            print(f"Using the {device.upper()}{reason}", file=sys.stderr)
        self.to_gpu() if device == "gpu" else self.to_cpu()

    def to_gpu(self) -> None:
        super().to_gpu()
        self.on_gpu = True

    def to_cpu(self) -> None:
        super().to_cpu()
        self.on_gpu = False

    # What follows is for a detector to change if it needs to.

    @classmethod
    def size_for(cls, records: list[Record]) -> int:
        """The size that suits these training photos."""
        return cls.default_size

    def load_pretrained(self) -> None:
        self.backbone.load_pretrained()

    def start_classes(self, earlier: Any) -> None:
        """Before the weights of an earlier detector are taken: give a start to the classes that it does not know."""

    def look_ahead(self, samples: Sequence[Sample]) -> None:
        """Before the first step of a recipe that keeps features: learn what can be read off some of its views."""

    def propose(self, image: Image.Image) -> Boxes | None:
        """Regions of a photo that may hold an object, if this detector needs them beside the pixels."""
        return None

    def heatmap(self, outputs: Any) -> np.ndarray | None:
        """A map (N, rows, columns) of where objects are, if this detector has one to show."""
        return None

    def warnings(self, records: list[Record]) -> list[str]:
        """What this detector cannot learn of these labels."""
        return []


def start_near(layer: Any, outputs: Sequence[float]) -> None:
    """Make a new last layer give about these outputs for each anchor, so that no steps are spent on learning them."""
    layer.W.data *= 0.1
    layer.b.data.reshape(-1, len(outputs))[:] = outputs


def scale_boxes(found: Boxes, resized: tuple[int, int], original: tuple[int, int]) -> Boxes:
    """Boxes on the resized picture as boxes on the original. Any that lay wholly in the padding are dropped."""
    boxes = found.moved(np.divide(original, resized)).clipped(*original)
    return boxes[area(boxes.xyxy) > 0]
