"""What all detectors share: from a photo to the network's input, and from its candidates to boxes on the photo."""

import importlib
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import copy
from itertools import batched
from numbers import Integral
from pathlib import Path
from typing import Any, Self

import numpy as np
from PIL import Image

from detection.backbones import make_backbone
from detection.boxes import Boxes, area, nms, without_second_guesses
from detection.data.augment import GREY, Sample
from detection.data.images import ImageSource
from detection.data.records import Record
from detection.errors import InputError, OptionError
from detection.inference.frames import Frame
from detection.inference.predictor import AP_CONFIDENCE, Predictor
from detection.inference.sources import Sources, frames_of, one_photo
from detection.models.recipe import FineTuning, Recipe
from detection.results import Detections
from detection.settings import DEVICES
from minigrad import DeviceError, Model, Variable, backend, no_grad, parallel, pretrained, test_mode

STRIDE = 32  # of a backbone's last map
MIN_SIZE, MAX_SIZE = 2 * STRIDE, 4096
MOST_CANDIDATES, MOST_BOXES = 3000, 300  # a picture, before and after NMS; but only unsure boxes are ever cut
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
    is_stateless = False  # whether a call keeps nothing on it, so that several pictures may go through side by side
    scoring_cost = 1 / 3  # about how long a picture takes to score, if it takes 1 to train on
    onnx_rules: dict[str, Any] | None = {}  # for ops of its own. None if NumPy, which is not recorded, does some steps

    def __init_subclass__(cls) -> None:
        cls.name = vars(cls).get("name", cls.__name__.lower())
        cls.is_stateless = vars(cls).get("is_stateless", False)  # a parent cannot vouch for it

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

    def __repr__(self) -> str:
        names = ", ".join(self.classes[:8]) + (f" and {len(self.classes) - 8} more" if self.classes[8:] else "")
        return f"<{self.name} on {self.backbone_name} at {self.size} px, threshold {self.threshold:.2f}: {names}>"

    def __call__(self, first: Any, *others: Any, **options: Any) -> Any:
        """A photo is predicted. Anything else is what `inputs` made, and goes through the network."""
        is_array = isinstance(first, np.ndarray) and first.shape[2:] == (3,)
        if is_array or isinstance(first, str | os.PathLike | Image.Image):
            return self.predict(first, *others, **options)
        if isinstance(first, list) and first and isinstance(first[0], str | os.PathLike | Image.Image):
            raise InputError("for a list of photos, loop over detector.predict_each(photos)")
        return super().__call__(first, *others, **options)

    def predict(
        self,
        source: ImageSource,
        conf: float | None = None,
        iou: float | None = None,
        classes: Iterable[str] | None = None,
        size: int | None = None,
        tile: int | None = None,
    ) -> Detections:
        """The objects in a photo, best first, in its upright pixels.

        For this call, `conf` replaces the threshold, `iou` that of NMS, and `size` and `tile` the detector's own.
        `classes` names those to keep.
        """
        (found,) = self.predict_each(one_photo(source), conf, iou, classes, size, tile)
        return found

    def predict_each(
        self,
        sources: Sources,
        conf: float | None = None,
        iou: float | None = None,
        classes: Iterable[str] | None = None,
        size: int | None = None,
        tile: int | None = None,
        track: bool = False,
    ) -> Iterator[Detections]:
        """As `predict`, for each picture of a list, a folder, a video or a camera. `track` adds `ids`."""
        predictor, frames = Predictor(self, conf, iou, classes, size, tile), frames_of(sources, by_number=track)
        return (self._result(*found) for found in (predictor.tracked if track else predictor.each)(frames))

    def _result(self, frame: Frame, boxes: Boxes, ids: np.ndarray | None) -> Detections:
        frame.release_soon()
        return Detections(frame, boxes, ids, self.classes)

    def detect(self, images: Sequence[Image.Image], conf: float) -> list[Boxes]:
        """One batch, from whole pictures to the boxes in their own pixels."""
        resized = [self.resize(image) for image in images]
        with no_grad(), test_mode():
            found = self.select(self(self.inputs([Sample(image, Boxes()) for image in resized])), conf)
        return [scale_boxes(boxes, small.size, image.size) for boxes, small, image in zip(found, resized, images)]

    @property
    def cores(self) -> int:
        """How many calls may run side by side. Weights that are yet to be drawn must be drawn by one."""
        is_ready = self.is_stateless and not self.on_gpu and all(param.data is not None for param in self.params())
        return parallel.cores() if is_ready else 1

    def side_by_side[In, Out](self, work: Callable[[In], Out], jobs: Iterable[In]) -> Iterator[Out]:
        """`map(work, jobs)` for work that calls this detector: a job on each core, if there are enough of them."""
        cores = self.cores
        for some in batched(jobs, 4 * cores if cores > 1 else 1, strict=False):
            yield from parallel.run(work, some) if 1 < cores < 1.5 * len(some) else map(work, some)

    def export(self, path: str | Path) -> None:
        """Write an ONNX file. Exporting knows of checkpoints, which know of detectors, so it is found by name."""
        importlib.import_module("detection.export").export_onnx(self, path)

    def at_size(self, size: int) -> Self:
        """A detector with the same weights, which sees photos at another size."""
        if not isinstance(size, Integral) or not MIN_SIZE <= size <= MAX_SIZE:
            raise OptionError(f"the size must be from {MIN_SIZE} to {MAX_SIZE} pixels, not {size!r}")
        if self.stretches and size != self.size:
            raise OptionError(f"{self.name} is built for a size of {self.size} alone; for small objects, try tiles")
        other = copy(self)
        other.size = int(size)
        return other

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
        self.to_gpu() if chosen_device(device) == "gpu" else self.to_cpu()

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

    def look_ahead(self, samples: Iterable[Sample]) -> None:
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


def chosen_device(device: str) -> str:
    """Either "cpu" or "gpu". "auto" takes a GPU if there is one, and says which it chose."""
    if device not in DEVICES:
        raise InputError(f"unknown device {device!r}; choose from {', '.join(DEVICES)}")
    if device == "auto":
        try:
            backend.require_gpu()
            device, reason = "gpu", ""
        except DeviceError as error:
            device, reason = "cpu", f" ({error})"
        print(f"Using the {device.upper()}{reason}", file=sys.stderr)
    return device


def start_near(layer: Any, outputs: Sequence[float]) -> None:
    """Make a new last layer give about these outputs for each anchor, so that no steps are spent on learning them."""
    layer.W.data *= 0.1
    layer.b.data.reshape(-1, len(outputs))[:] = outputs


def scale_boxes(found: Boxes, resized: tuple[int, int], original: tuple[int, int]) -> Boxes:
    """Boxes on the resized picture as boxes on the original. Any that lay wholly in the padding are dropped."""
    boxes = found.moved(np.divide(original, resized)).clipped(*original)
    return boxes[area(boxes.xyxy) > 0]
