"""`rcnn`: regions with CNN features (Girshick et al., 2014).

Detection becomes classification. Selective search proposes regions; each is cut out with a little of its
surroundings, warped to a square, and sent through the whole network, which names it and corrects its box. That is
simple and slow: regions overlap, so every pixel is convolved dozens of times.

With `vgg16` a region is warped to 224×224, as in the paper. Beyond the departures in `two_stage.py`, it:
- warps to 64×64 for a ResNet, which takes seconds a photo on a CPU, not minutes;
- learns the features, the classes and the boxes together, with Fast R-CNN's loss. The paper fits SVMs and box
  regressors afterwards, to features kept on disk, and its sequel found that to be no better.
"""

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageOps

import minigrad.functions as F
from detection.data.augment import GREY, Sample
from detection.models.selective_search import selective_search
from detection.models.two_stage import Proposed, TwoStage
from minigrad import Variable


class SearchedRegions(TwoStage):
    """A detector whose proposals come from selective search."""

    def propose(self, image: Image.Image) -> np.ndarray:
        fitted = self.fit(image)
        scale = np.divide(image.size, fitted.size, dtype=np.float32)
        return selective_search(fitted) * np.tile(scale, 2)

    def proposals(self, samples: Sequence[Sample]) -> list[np.ndarray]:
        """Those that came with each sample, or else new ones."""
        return [self.propose(s.image) if s.proposals is None else s.proposals.xyxy for s in samples]


class RCNN(SearchedRegions):
    name = "rcnn"
    taught, tried = 16, 32
    scoring_cost = 10  # training sees dozens of a picture's regions, and scoring all

    def build(self, rng: np.random.Generator) -> None:
        super().build(rng)
        self.side, self.context, self.at_once = (224, 16, 8) if self.is_vgg else (64, 8, 128)

    def inputs(self, samples: Sequence[Sample]) -> Proposed:
        return Proposed([sample.image for sample in samples], self.proposals(samples))

    def forward(self, inputs: Proposed) -> Proposed:
        """The regions share no work, so there is nothing to do yet."""
        return inputs

    def region_features(self, source: list[Image.Image], regions: Sequence[np.ndarray]) -> Variable:
        crops = [crop for pair in zip(source, regions) for crop in warp(*pair, self.side, self.context)]
        return F.pooling(self.feature_map(self.as_batch(crops)), 2, 2)


def warp(image: Image.Image, boxes: np.ndarray, side: int, context: int) -> list[Image.Image]:
    """For each box (P, 4), a square that it fills but for `context` pixels on each side. Beyond the picture is grey."""
    margins = (boxes[:, 2:] - boxes[:, :2]) * context / (side - 2 * context)
    windows = boxes + np.hstack([-margins, margins])
    border = int(np.hstack([-windows[:, :2], windows[:, 2:] - image.size]).max(initial=0)) + 1
    framed = ImageOps.expand(image, border, GREY)
    return [framed.resize((side, side), Image.Resampling.BILINEAR, window) for window in (windows + border).tolist()]
