"""Setting up an earlier run again, from its `config.json`. The trainer then takes the rest from `last.h5`."""

import json
from pathlib import Path
from typing import Any

from detection.errors import InputError, OptionError
from detection.models import checkpoint
from detection.training.progress import quoted
from detection.training.recipes import RECIPES
from detection.training.schedule import check_options

KINDS = {"data": str, "model": str, "backbone": str, "recipe": str, "classes": list, "size": int, "batch": int}
KINDS |= {"seed": int, "single_class": bool, "device": str}


def settings_to_resume(run: Path, given: dict[str, Any]) -> dict[str, Any]:
    """The run's settings. Of those `given`, the length, the device and the data's place may differ from them."""
    config = _read_config(run)
    for name in "data", "init":
        config[name] = config.get(name) and run / config[name]
    for name in "model", "backbone", "size", "batch", "seed", "single_class":
        if given.get(name, config[name]) != config[name]:
            raise OptionError(f"{run} has {name} {config[name]}, and a resumed run keeps it; --init starts a new run")
    _check_last(run, config)
    if "epochs" in given or "minutes" in given:
        config |= {"epochs": None, "minutes": None}
    if "data" not in given and not config["data"].exists():
        raise InputError(f"{config['data']} is gone; name its new place: minidet train DATA --resume {quoted(run)}")
    config["device"] = "cpu" if config["device"] == "cpu" else "auto"  # another device gives other bits
    return config | given


def _read_config(run: Path) -> dict[str, Any]:
    path = run / "config.json"
    if not path.is_file():
        raise InputError(f"{run} is not a run's folder, which has a config.json; --init starts from a checkpoint")
    try:
        config = json.loads(path.read_bytes())
        for name, kind in (KINDS | {"init": str | None}).items():
            if not isinstance(config.get(name), kind) or config.get(name) in ("", []):
                raise ValueError(f"{name} is {config.get(name)!r}")
        check_options(config["epochs"], config["minutes"], config["batch"], config["seed"])
        RECIPES[config["model"]][config["recipe"]]
    except (InputError, ValueError, KeyError, AttributeError, RecursionError) as error:
        raise InputError(f"{path} is damaged: {error!r}") from error
    return config


def _check_last(run: Path, config: dict[str, Any]) -> None:
    """A run that was killed before its first `last.h5` starts again. One that has lost it must not."""
    last, results = run / "last.h5", run / "results.csv"
    if not last.exists():
        if results.exists() and len(results.read_bytes().splitlines()) > 2:
            raise InputError(f"{run} has lost its last.h5; a new run can start with --init {quoted(run / 'best.h5')}")
        return
    notes = checkpoint.read_notes(last)
    if "training" not in notes:
        raise InputError(
            f"{last} holds no optimiser state, as an earlier version wrote it; "
            f"start a new run from its weights: minidet train DATA --init {quoted(last)}"
        )
    if other := [name for name in ("model", "backbone", "size", "classes") if notes[name] != config[name]]:
        raise InputError(f"{last} is not from the run in config.json: they differ in {other[0]}")
