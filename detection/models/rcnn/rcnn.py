"""`rcnn`: regions with CNN features (Girshick et al., 2014).

Detection becomes classification. Selective search proposes regions; each is cut out with a little of its
surroundings, warped to a square, and sent through the whole network, which names it and corrects its box. That is
simple and slow: regions overlap, so every pixel is convolved dozens of times.

With `vgg16` a region is warped to 224×224, as in the paper. Beyond the departures in `two_stage.py`, it:
- warps to 64×64 for a ResNet, which takes seconds a photo on a CPU, not minutes;
- learns the features, the classes and the boxes together, with Fast R-CNN's loss. The paper fits SVMs and box
  regressors afterwards, to features kept on disk, and its sequel found that to be no better.
"""

import numpy as np
from PIL import Image, ImageOps

import minigrad.functions as F
from detection.boxes import Boxes
from detection.data.augment import GREY, Sample
from detection.models.rcnn.selective_search import search_at
from detection.models.rcnn.two_stage import Outputs, RegionRecipe, TwoStage
from minigrad import Variable


class RCNN(TwoStage):
    name, recipes = "rcnn", [RegionRecipe(pictures=3000)]
    rois_per_image, mining_pool = 16, 32
    scoring_cost = 10  # training sees dozens of a picture's regions, and scoring all

    def build(self, rng: np.random.Generator) -> None:
        super().build(rng)
        # Pretrained dense layers take only the size that they were trained at.
        self.side, self.context, self.chunk_size = (224, 16, 8) if self.backbone.dense_width else (64, 8, 128)

    def propose(self, image: Image.Image) -> Boxes:
        return search_at(image, self.resize(image))

    def forward(self, samples: list[Sample]) -> Outputs:
        images = [sample.image for sample in samples]
        proposals = [sample.proposals for sample in samples]  # from `propose`
        regions = self.choose_regions(images, proposals, samples)
        features = (self.region_features(images, chunk) for chunk in self.chunks(regions))
        return Outputs(len(samples), regions, self.classify(features))

    def region_features(self, images: list[Image.Image], regions: np.ndarray) -> Variable:
        """Each region (R, 5) goes through the whole backbone, as a picture of its own."""
        crops = []
        for picture in np.unique(regions[:, 0]):
            boxes = regions[regions[:, 0] == picture, 1:].astype(np.float32)
            crops += warp(images[int(picture)], boxes, self.side, self.context)
        return F.pooling(self.features(crops), 2, 2)


def warp(image: Image.Image, boxes: np.ndarray, side: int, context: int) -> list[Image.Image]:
    """For each box (P, 4), a square that it fills but for `context` pixels on each side. Beyond the picture is grey."""
    margins = (boxes[:, 2:] - boxes[:, :2]) * context / (side - 2 * context)
    windows = boxes + np.hstack([-margins, margins])
    beyond = windows[:, 2:] - image.size
    border = int(max(-windows.min(initial=0), beyond.max(initial=0))) + 1
    framed = ImageOps.expand(image, border, GREY)
    return [framed.resize((side, side), Image.Resampling.BILINEAR, window) for window in (windows + border).tolist()]
