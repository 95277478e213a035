"""From a folder of photos to a trained detector."""

from pathlib import Path

from detection.data import Dataset
from detection.errors import InputError, OptionError
from detection.models import Detector, model_named
from detection.training.progress import read_and_report
from detection.training.recipes import RECIPES
from detection.training.run_folder import RunFolder
from detection.training.schedule import check_options
from detection.training.trainer import Trainer
from detection.training.validation import with_objects


def train(
    data: str | Path,
    model: str = "center",
    backbone: str | None = None,
    epochs: int | None = None,
    minutes: float | None = None,
    batch: int | None = None,
    size: int | None = None,
    single_class: bool = False,
    device: str = "auto",
    seed: int = 0,
    out: str | Path | None = None,
) -> Detector:
    """Train a detector on a folder of labelled photos, and return it as it is at the end, which is `last.h5`."""
    check_options(epochs, minutes, batch, seed)
    dataset = read_training_data(data, "object" if single_class else None)
    folder = RunFolder(out, dataset.root)
    detector = new_detector(dataset, model, backbone, size, seed)
    detector.to_device(device)
    recipe = next(iter(RECIPES[model].values()))
    fit(Trainer(detector, dataset, recipe, folder, epochs, minutes, batch, seed))
    return detector


def new_detector(dataset: Dataset, model: str, backbone: str | None, size: int | None, seed: int) -> Detector:
    kind = model_named(model)
    size = kind.size_for(dataset.split("train")) if size is None else size
    try:
        return kind(dataset.classes, backbone, size, seed=seed)
    except InputError as error:  # only the detector knows which sizes and backbones suit it
        raise OptionError(str(error)) from error


def fit(trainer: Trainer) -> None:
    model = trainer.model
    optimizer = trainer.recipe.optimizer(model)
    for images, truths in trainer.batches(optimizer):
        loss = trainer.total(model.losses(model(images), truths))
        loss.backward()
        optimizer.update()
        model.cleargrads()
    trainer.finish()


def read_training_data(path: str | Path, single_class: str | None = None) -> Dataset:
    """Read a dataset and report what was wrong with it. It is an error only if little or nothing is left."""
    dataset = read_and_report(path, single_class)
    if len(dataset.records) == 1:
        raise InputError(f"{path}: there is one usable photo, and it takes two: one to train on and one to score")
    for split in ("train", "val"):
        with_objects(dataset, split)
    return dataset
