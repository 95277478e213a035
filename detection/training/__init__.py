"""The training loop, and all that surrounds a step: the schedule, scoring, checkpoints and the run folder."""

from detection.settings import Settings
from detection.training.loop import train
from detection.training.reading import read_training_data
from detection.training.run_folder import RunFolder
from detection.training.trainer import Trainer

__all__ = ["RunFolder", "Settings", "Trainer", "read_training_data", "train"]
