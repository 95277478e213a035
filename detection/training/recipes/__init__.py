"""Recipes: how a detector is trained. Each settles the batch, the optimiser, its schedule and the augmentation."""

from detection.training.recipes.center import CenterRecipe
from detection.training.recipes.grid import ClassicGrid, ModernGrid
from detection.training.recipes.one_stage import BoxRecipe, SSDRecipe, YOLORecipe
from detection.training.recipes.rcnn import RegionRecipe
from detection.training.recipes.recipe import Recipe

__all__ = ["RECIPES", "Recipe"]

RECIPES: dict[str, dict[str, Recipe]] = {  # by model; the first is the default
    "center": {"center": CenterRecipe()},
    "grid": {"modern": ModernGrid(), "classic": ClassicGrid()},
    "box": {"box": BoxRecipe()},
    "yolov1": {"yolov1": YOLORecipe()},
    "ssd": {"ssd": SSDRecipe()},
    "rcnn": {"regions": RegionRecipe(pictures=3_000)},
    "fast-rcnn": {"regions": RegionRecipe(pictures=6_000)},
    "faster-rcnn": {"regions": RegionRecipe(pictures=6_000)},
}
