"""Labelled photos: reading, checking, splitting and converting them. Start at `dataset.read_dataset`."""

from detection.data.convert import check_destination, write_dataset, write_predictions
from detection.data.dataset import read_dataset
from detection.data.images import find_images, read_image
from detection.data.records import Dataset, Problem, Record

__all__ = [
    "Dataset", "Problem", "Record", "check_destination", "find_images",
    "read_dataset", "read_image", "write_dataset", "write_predictions",
]  # fmt: skip
