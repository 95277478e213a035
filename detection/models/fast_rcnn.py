"""`fast-rcnn`: Fast R-CNN (Girshick, 2015).

R-CNN's regions overlap, so they can share their convolutions. The picture goes through the backbone once. Each
proposal is then cut from the feature map, not from the picture, and RoI pooling brings it to 7×7 for the head.
Thousands of regions now cost less than finding them: nearly all the time goes to selective search.

`two_stage.py` lists where all R-CNNs depart from their papers.
"""

from collections.abc import Sequence

import numpy as np

import minigrad.functions as F
from detection.data.augment import Sample
from detection.models.rcnn import SearchedRegions
from detection.models.two_stage import Proposed, TwoStage
from minigrad import Variable

POOLED = 7  # bins down and across


class PooledRegions(TwoStage):
    """A detector whose regions' features are pooled from one map of the picture."""

    taught, tried, at_once = 64, 128, 512

    def region_features(self, source: Variable, regions: Sequence[np.ndarray]) -> Variable:
        picture = np.repeat(np.arange(len(regions)), [len(boxes) for boxes in regions])
        return F.roi_pooling(source, np.column_stack([picture, np.concatenate(regions)]), POOLED, 1 / self.stride)


class FastRCNN(SearchedRegions, PooledRegions):
    name = "fast-rcnn"

    def inputs(self, samples: Sequence[Sample]) -> Proposed:
        return Proposed(super().inputs(samples), self.proposals(samples))

    def forward(self, inputs: Proposed) -> Proposed:
        return Proposed(self.feature_map(inputs.source), inputs.proposals)
