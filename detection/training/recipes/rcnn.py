"""The recipe of the three R-CNNs."""

from typing import Any

from detection.training.recipes.center import CenterRecipe
from minigrad import optimizers


class RegionRecipe(CenterRecipe):
    """That of `center`, in smaller batches, since each picture gives many regions to learn from."""

    name, batch = "regions", 4
    lr, backbone_lr, head_lr = 1e-3, 0.2, 1.0
    vgg_lr = 0.25  # a multiple of all those: with no batch norm and wide layers, VGG16 bears less

    def __init__(self, pictures: int) -> None:
        self.pictures = pictures

    def optimizer(self, model: Any) -> optimizers.Optimizer:
        optimizer = super().optimizer(model)
        if model.is_vgg:
            model.head.fc6.freeze()  # it holds three quarters of the weights, and would take 1.2 GB more to train
            optimizer.scale_lr(model.head.fc7, self.backbone_lr)
            optimizer.lr *= self.vgg_lr
        return optimizer
