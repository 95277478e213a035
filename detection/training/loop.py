"""From a folder of photos to a trained detector."""

from copy import replace
from typing import Any

from detection.errors import InputError, OptionError
from detection.models import Detector, model_named
from detection.models.detector import chosen_device
from detection.settings import Settings
from detection.training import checkpoint
from detection.training.choosing import choose_model
from detection.training.planning import recipe_for_run, size_for_run
from detection.training.progress import quoted
from detection.training.reading import named, read_training_data
from detection.training.resume import settings_to_resume
from detection.training.run_folder import RunFolder
from detection.training.schedule import now
from detection.training.team import Team, joined
from detection.training.tiling import as_windows, tile_for
from detection.training.trainer import Trainer


def train(*arguments: Any, **options: Any) -> Detector:
    """Train a detector on a folder of labelled photos, and return it as it is at the end, which is `last.h5`.

    The arguments are those of `Settings`, which are the options of `minidet train`.
    """
    settings = Settings(*arguments, **options)
    # The team is the processes that share the run: one, unless mpiexec started several.
    with joined(settings.device) as team, set_up(settings, team) as trainer:
        fit(trainer)
    return trainer.model


def fit(trainer: Trainer) -> None:
    model, optimizer, team = trainer.model, trainer.optimizer, trainer.team
    while not trainer.is_over:  # the epochs or the minutes are used up, or Ctrl-C was pressed
        images, truths = trainer.next_batch()  # augmented photos and their boxes; it sets the learning rate too
        outputs = model(images)
        loss = trainer.total(team.losses(model, outputs, truths))  # `model.losses`, over all processes if several
        loss.backward()
        optimizer.update()
        model.cleargrads()

        trainer.count_step()
        if trainer.scoring_is_due:
            trainer.score()  # on the validation photos; it keeps best.h5
        if trainer.saving_is_due:
            trainer.save()  # last.h5, from which the run can be resumed
    trainer.finish()


def set_up(settings: Settings, team: Team) -> Trainer:
    """Read the photos and make the detector: anew, like the one that `init` names, or like that of a resumed run."""
    classes, resumed = ["object"], bool(settings.resume)  # that is the name of a single class
    if resumed:
        folder = RunFolder(settings.resume, resumed=True)
        settings, classes = settings_to_resume(folder.path, settings)
    if settings.data is None:
        raise OptionError("name a folder of labelled photos, or a run to go on with --resume")
    start = now()
    dataset = read_training_data(settings.data, classes[0] if settings.single_class else None)
    reading = now() - start  # a timed run counts that, but not the download of weights
    if not resumed:
        folder = RunFolder(settings.out, dataset.roots)
    elif dataset.classes != classes:
        raise InputError(
            f"{named(dataset)} now has the classes {dataset.classes}, and the run has {classes}; "
            f"start a new run with --init {quoted(folder.path / 'last.h5')}"
            + checkpoint.model_option(model_named(settings.model or "center"))
        )
    if settings.init:  # only its kind and size are taken here; the trainer loads the weights
        settings = _like(checkpoint.load(settings.init, model=settings.model), settings)
    settings = replace(settings, device=chosen_device(settings.device))
    records, has_weights = dataset.split("train"), bool(settings.init or folder.has_checkpoint)
    name, choosing = (settings.model, 0.0) if settings.model else choose_model(records, settings)
    kind = model_named(name)
    tile = tile_for(kind, records, settings.size) if settings.tile is None else settings.tile
    size = size_for_run(kind, as_windows(records, tile), settings) if settings.size is None else settings.size
    model = kind(dataset.classes, settings.backbone, size, pretrained=not has_weights, seed=settings.seed or 0)
    model.to_device(settings.device)
    settings = replace(settings, tile=tile, recipe=settings.recipe or recipe_for_run(kind, settings))
    return Trainer(model, dataset, folder, settings, team, reading + choosing)


def _like(earlier: Detector, settings: Settings) -> Settings:
    if settings.backbone not in (None, earlier.backbone_name):
        raise InputError(f"{settings.init} has backbone {earlier.backbone_name!r}, not {settings.backbone!r}")
    return replace(settings, model=type(earlier), backbone=earlier.backbone_name, size=settings.size or earlier.size)
