"""All that surrounds a training step: recipes, the schedule, validation, checkpoints and the run folder."""

from detection.training.loop import read_training_data, train
from detection.training.recipes import RECIPES, Recipe
from detection.training.run_folder import RunFolder
from detection.training.trainer import Trainer

__all__ = ["RECIPES", "Recipe", "RunFolder", "Trainer", "read_training_data", "train"]
