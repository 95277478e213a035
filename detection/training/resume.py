"""Setting up an earlier run again, from its `config.json`. The trainer then takes the rest from `last.h5`."""

import json
from copy import replace
from pathlib import Path
from typing import Any

from detection.errors import InputError, OptionError
from detection.registry import COCO
from detection.settings import Settings
from detection.training import checkpoint
from detection.training.progress import quoted

KEPT = ("backbone", "size", "batch", "seed", "single_class", "mirror", "recipe", "tile", "lr")


def settings_to_resume(run: Path, asked: Settings) -> tuple[Settings, list[str]]:
    """The run's settings and classes. What is `asked` may change its length, its device and the data's place."""
    path, given = run / "config.json", asked.given()
    if not path.is_file():
        raise InputError(f"{run} is not a run's folder, which has a config.json; --init starts from a checkpoint")
    try:
        config = json.loads(path.read_bytes())
        config = _as_it_was(config) | config
        saved = Settings(**{name: value for name, value in config.items() if name not in ("classes", "own_class")})
        data, init, classes = [run / source for source in saved.sources], saved.init, config["classes"]
        init = init if init in (None, COCO) else run / str(init)
        if not (isinstance(classes, list) and classes and isinstance(saved.model, str) and data):
            raise ValueError("it has no model, no data or no classes")
    except (InputError, ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
        raise InputError(f"{path} is damaged: {error!r}") from error
    try:
        model = checkpoint.class_for(config, asked.model, run)
    except InputError as error:
        raise OptionError(str(error)) from error
    for name in given.keys() & KEPT:
        if given[name] != (kept := getattr(saved, name)):
            raise OptionError(f"{run} has {name} {kept}, and a resumed run keeps it; --init starts a new run")
    if not asked.data and (gone := [source for source in data if not source.exists()]):
        places = " ".join("DATA" if source in gone else quoted(source) for source in data)
        raise InputError(f"{gone[0]} is gone; name its new place: minidet train {places} --resume {quoted(run)}")
    _check_last(run, config)
    if asked.epochs or asked.minutes:
        saved = replace(saved, epochs=None, minutes=None)
    device = "cpu" if saved.device == "cpu" else "auto"  # a GPU gives other bits
    given |= {"model": model, "init": None if (run / "last.h5").exists() else init, "resume": None}
    return replace(replace(saved, data=data, device=device), **given), classes


def _as_it_was(config: dict[str, Any]) -> dict[str, Any]:
    """What a run did whose config.json is older than these settings."""
    mirrored = config.get("recipe") in ("box", "modern", "ssd", "yolov1") and len(config["classes"]) == 1
    return {"tile": 0, "mirror": mirrored}


def _check_last(run: Path, config: dict[str, object]) -> None:
    """A run that was killed before its first `last.h5` starts again. One that has lost it must not."""
    last, results = run / "last.h5", run / "results.csv"
    if not last.exists():
        if results.exists() and len(results.read_bytes().splitlines()) > 2:
            raise InputError(f"{run} has lost its last.h5; a new run can start with --init {quoted(run / 'best.h5')}")
        return
    notes = checkpoint.read_notes(last)
    if "training" not in notes:
        raise InputError(f"{last} holds no optimiser state; start a new run: minidet train DATA --init {quoted(last)}")
    if other := [name for name in ("model", "backbone", "size", "classes") if notes[name] != config.get(name)]:
        raise InputError(f"{last} is not from the run in config.json: they differ in {other[0]}")
