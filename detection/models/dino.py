"""`dino`: `center`'s head on the frozen features of DINOv2, with "where" asked apart from "what".

DINOv2 knows what things are, but has one token for 16 px. The first stages of a ResNet know only edges and textures,
but at stride 8. Neither learns, so each runs once for a picture, and a step trains only the small head on top. The
head finds the boxes. A linear classifier on DINOv2's features within each box then helps to name it.
"""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

import minigrad.functions as F
import minigrad.layers as L
from detection.backbones.resnet import EarlyResNet18
from detection.boxes import Boxes, area
from detection.data import augment
from detection.data.augment import Sample
from detection.data.records import Record
from detection.models.box_classifier import BoxClassifier
from detection.models.cells import flatten_cells
from detection.models.center import Center, new_head
from detection.models.recipe import Draw, Recipe
from minigrad import Config, Variable, backend, optimizers

DEEP_WIDTH, FINE_WIDTH = 128, 64  # the head's channels at strides 16 and 8
DROPPED = 0.1  # of the frozen channels, at each step
CLASSIFIER_SAY = 0.5  # the weight of its logits, where that of the head's is 1


class Features(NamedTuple):
    deep: Variable  # (N, 768, H/16, W/16)
    fine: Variable  # (N, 128, H/8, W/8)


class Outputs(NamedTuple):
    maps: Variable  # as `center`'s
    deep: Variable  # for the classifier


class FrozenFeatures(Recipe):
    """Features cost twenty times as much as a step on them. So a view is small, and holds as many objects as it can."""

    name, batch, pictures, lr = "frozen", 8, 6000, 3e-3
    keeps_features, starts_whole, showings, features_share = True, False, 12, 0.55
    crop, largest = 0.9, 352  # a view's side, as a share of the model's size, and at most
    zoom, colour, mosaic, whole = 1.3, 0.2, 0.5, 0.6
    overhang = 1.2  # times a view's side: a longer object is shrunk, or it would always be cut and never taught
    easy_side, grows = 32, True

    def optimizer(self, model: Any) -> optimizers.Optimizer:
        for layer in model.backbone, model.detail, model.classifier:
            layer.freeze()
        optimizer = optimizers.AdamW(self.lr, beta2=0.99, weight_decay=0.05).setup(model)
        optimizer.add_hook(optimizers.ClipGrad(10))
        return optimizer

    def sample(self, draw: Draw, rng: np.random.Generator, size: int) -> Sample:
        """A window on one photo or, if its objects are small enough, on each of four or nine."""
        waiting, side = [photo := draw()], min(self.largest, max(64, round(size * self.crop / 32) * 32))

        def view(canvas: tuple[int, int]) -> Sample:
            source = waiting.pop() if waiting else draw()
            return augment.view_of_object(source, rng, canvas, size, self.zoom, self.whole, self.overhang * side)

        usual = np.sqrt(np.median(area(photo.boxes.xyxy))) * size / max(photo.image.size) if photo.boxes else side
        across = int(np.clip(side / (1.7 * usual), 1, 3)) if rng.random() < self.mosaic else 1
        return augment.jitter_colour(augment.mosaic(view, rng, side, across), rng, self.colour)


class Unfrozen(FrozenFeatures):
    """For a long run. It starts as the other. Then DINOv2's last blocks and the classifier learn too."""

    name, default_from = "unfrozen", 3
    kept_until, features_share, showings = 0.12, 0.12, 60
    blocks, blocks_lr, classifier_lr = 4, 0.04, 0.02  # the two rates are multiples of the head's
    later_lr = 1 / 3  # the second peak

    def lr_factor(self, step: int, progress: float) -> float:
        if progress < self.kept_until:
            return super().lr_factor(step, progress / self.kept_until)
        return self.later_lr * super().lr_factor(step, (progress - self.kept_until) / (1 - self.kept_until))

    def optimizer(self, model: Any) -> optimizers.Optimizer:
        optimizer = super().optimizer(model)
        model.classifier.freeze(False)
        optimizer.scale_lr(model.classifier, self.classifier_lr)
        for layer in model.backbone.last_layers(self.blocks):
            layer.freeze(False)
            optimizer.scale_lr(layer, self.blocks_lr)
        return optimizer


class Dino(Center):
    default_backbone, default_size, recipes, backbone_options = "dinov2-small", 448, [FrozenFeatures(), Unfrozen()], {}
    is_stateless, core = True, 0.5

    @classmethod
    def size_for(cls, records: list[Record]) -> int:
        """Smaller pictures leave time for more views, so large objects get those. A photo is hardly enlarged."""
        boxes = Boxes.concatenate([record.boxes.moved(1 / max(record.size)) for record in records])
        sides = np.sqrt(area(boxes.xyxy))  # as shares of their photos
        small = min((np.quantile(sides[boxes.labels == label], 0.25) for label in set(boxes.labels)), default=0.1)
        wanted = np.clip(cls.default_size * (0.07 / small) ** 0.33, 256, 576)
        return 32 * round(min(wanted, max(256, np.median([max(record.size) for record in records]))) / 32)

    def build(self, rng: np.random.Generator) -> None:
        self.detail = EarlyResNet18(rng)
        self.deep = [L.ConvNorm(DEEP_WIDTH, size, rng=rng) for size in (1, 3, 3)]
        self.narrow = L.ConvNorm(FINE_WIDTH, 1, rng=rng)
        self.fine = [L.ConvNorm(FINE_WIDTH, size, rng=rng) for size in (1, 3, 3)]
        self.head = new_head(FINE_WIDTH, len(self.classes), rng)
        self.classifier = BoxClassifier(self.backbone.deep_channels, len(self.classes), stride=16)

    def forward(self, images: Any) -> Outputs:  # type: ignore[override]
        """For images (N, 3, H, W), or for their Features."""
        features = images if isinstance(images, Features) else self.encode_images(images)
        x = self.deep[0](self.drop_channels(features.deep))
        for conv in self.deep[1:]:
            x = conv(x, relu=True)
        x = F.upsample(self.narrow(x)) + self.fine[0](self.drop_channels(features.fine))
        for conv in self.fine[1:]:
            x = conv(x, relu=True)
        return Outputs(self.head(x), features.deep)

    def encode_images(self, images: Any) -> Features:
        return Features(self.backbone.deep_map(images), self.detail(images)[0])

    def inputs(self, samples: Sequence[Sample]) -> Any:
        if samples[0].features is None:
            return super().inputs(samples)
        return Features(*[F.concat(parts, axis=0) for parts in zip(*[sample.features for sample in samples])])

    def drop_channels(self, maps: Variable) -> Variable:
        """A view comes round a dozen times. Without some of its channels, it is harder to learn by heart."""
        if not Config.train:
            return maps
        kept = self.rng.random((*maps.shape[:2], 1, 1)) >= DROPPED
        return maps * backend.beside(kept / np.float32(1 - DROPPED), maps.data)

    def candidates(self, outputs: Outputs) -> tuple[Variable, Variable]:  # type: ignore[override]
        """score = the head's best score · √P(class). The root keeps a sure object of doubtful class in view."""
        boxes, scores = super().candidates(outputs.maps)
        logits = CLASSIFIER_SAY * self.classifier(outputs.deep, boxes) + flatten_cells(outputs.maps)[..., 4:]
        return boxes, F.max(scores, axis=-1, keepdims=True) * F.softmax(logits, axis=-1) ** 0.5

    def losses(self, outputs: Outputs, truths: list[Boxes]) -> dict[str, Variable]:  # type: ignore[override]
        terms = super().losses(outputs.maps, truths)
        if outputs.deep.requires_grad:  # the features change, so the classifier must follow them
            terms["score"] += self.classifier.loss(outputs.deep, [truth[~truth.ignored] for truth in truths])
        return terms

    def load_pretrained(self) -> None:
        super().load_pretrained()
        self.detail.load_pretrained()

    def look_ahead(self, samples: Iterable[Sample]) -> None:
        self.classifier.fit((sample.features.deep, sample.boxes[~sample.boxes.ignored]) for sample in samples)
