"""`fast-rcnn`: Fast R-CNN (Girshick, 2015).

R-CNN's regions overlap, so they can share their convolutions. The picture goes through the backbone once. Each
proposal is then cut from the feature map, not from the picture, and RoI pooling brings it to 7×7 for the head.
Thousands of regions now cost less than finding them: nearly all the time goes to selective search.

`two_stage.py` lists where all R-CNNs depart from their papers.
"""

import numpy as np
from PIL import Image

import minigrad.functions as F
from detection.boxes import Boxes
from detection.data.augment import Sample
from detection.models.rcnn.selective_search import search_at
from detection.models.rcnn.two_stage import Outputs, TwoStage
from minigrad import Variable


class FastRCNN(TwoStage):
    name = "fast-rcnn"

    def propose(self, image: Image.Image) -> Boxes:
        return search_at(image, self.resize(image))

    def forward(self, samples: list[Sample]) -> Outputs:
        maps = self.features([sample.image for sample in samples])
        proposals = [sample.proposals for sample in samples]  # from `propose`
        regions = self.choose_regions(maps, proposals, samples)
        features = (self.region_features(maps, chunk) for chunk in self.chunks(regions))
        return Outputs(len(samples), regions, self.classify(features))

    def region_features(self, maps: Variable, regions: np.ndarray) -> Variable:
        return F.roi_pooling(maps, regions, size=7, scale=1 / self.stride)
