"""From a folder of photos to a trained detector."""

from pathlib import Path
from typing import Any

from detection.data import Dataset
from detection.errors import InputError, OptionError
from detection.models import Detector, checkpoint, model_named
from detection.training import distributed
from detection.training.progress import quoted, read_and_report
from detection.training.recipes import RECIPES
from detection.training.resume import settings_to_resume
from detection.training.run_folder import RunFolder
from detection.training.schedule import check_options
from detection.training.trainer import Trainer
from detection.training.validation import with_objects


@distributed.one_job()
def train(
    data: str | Path | None = None,
    model: str | None = None,
    backbone: str | None = None,
    epochs: int | None = None,
    minutes: float | None = None,
    batch: int | None = None,
    size: int | None = None,
    single_class: bool = False,
    device: str = "auto",
    seed: int | None = None,
    out: str | Path | None = None,
    init: str | Path | None = None,
    resume: str | Path | None = None,
) -> Detector:
    """Train a detector on a folder of labelled photos, and return it as it is at the end, which is `last.h5`.

    `init` is a checkpoint whose weights a new run starts from. `resume` is the folder of a run that is to go on.
    """
    check_options(epochs, minutes, batch, seed)
    options = {
        "data": data, "model": model, "backbone": backbone, "epochs": epochs, "minutes": minutes, "batch": batch,
        "size": size, "seed": seed, "single_class": single_class or None,
        "device": None if device == "auto" else device,
    }  # fmt: skip
    given = {name: value for name, value in options.items() if value is not None}
    if resume is None:
        defaults = {"model": "center", "seed": 0, "device": "auto", "init": init, "classes": ["object"], "recipe": None}
        trainer = set_up(options | defaults | settings_to_start(init, given), out, resumed=False)
    elif init or out:
        raise OptionError("a resumed run keeps its weights and its folder, so it takes neither --init nor --out")
    else:
        run = Path(resume).parent if Path(resume).name == "last.h5" else Path(resume)
        trainer = set_up(settings_to_resume(run, given), run, resumed=True)
    fit(trainer)
    return trainer.model


def settings_to_start(init: str | Path | None, given: dict[str, Any]) -> dict[str, Any]:
    """A checkpoint to start from settles the model and the backbone, and gives the default size."""
    if "data" not in given:
        raise OptionError("name a folder of labelled photos, or a run to go on with --resume")
    if init is None:
        return given
    notes = checkpoint.read_notes(init)
    for name in "model", "backbone":
        if given.get(name, notes[name]) != notes[name]:
            raise InputError(f"{init} has {name} {notes[name]!r}, so it cannot start {given[name]!r}")
    checkpoint.load(init)  # a bad file is named now, before its notes build a detector
    return {name: notes[name] for name in ("model", "backbone", "size")} | given


def set_up(settings: dict[str, Any], out: str | Path | None, resumed: bool) -> Trainer:
    kind = distributed.join(settings["device"])
    dataset = read_training_data(settings["data"], settings["classes"][0] if settings["single_class"] else None)
    folder = RunFolder(out, dataset.root, resumed)
    if resumed and dataset.classes != settings["classes"]:
        raise InputError(
            f"{settings['data']} now has the classes {dataset.classes}, and the run has {settings['classes']}; "
            f"start a new run with --init {quoted(folder.path / 'last.h5')}"
        )
    has_weights = settings["init"] or (folder.path / "last.h5").exists()
    name, seed = settings["model"], settings["seed"]
    detector = new_detector(dataset, name, settings["backbone"], settings["size"], seed, pretrained=not has_weights)
    detector.to_device(settings["device"])
    recipe = RECIPES[name][settings["recipe"] or next(iter(RECIPES[name]))]
    epochs, minutes, batch = settings["epochs"], settings["minutes"], settings["batch"]
    return kind(detector, dataset, recipe, folder, epochs, minutes, batch, seed, settings["init"])


def new_detector(
    dataset: Dataset, model: str, backbone: str | None, size: int | None, seed: int, pretrained: bool = True
) -> Detector:
    kind = model_named(model)
    size = kind.size_for(dataset.split("train")) if size is None else size
    try:
        return kind(dataset.classes, backbone, size, pretrained, seed)
    except InputError as error:  # only the detector knows which sizes and backbones suit it
        raise OptionError(str(error)) from error


def fit(trainer: Trainer) -> None:
    model = trainer.model
    optimizer = trainer.recipe.optimizer(model)
    for images, truths in trainer.batches(optimizer):
        loss = trainer.total(trainer.losses(images, truths))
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
