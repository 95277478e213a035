"""What `last.h5` holds besides a detector, so that a run can go on as if it had never stopped.

No generator's state is among it: all that is random in a step follows from the seed and the step's number.
"""

import hashlib
import math
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from detection.data.records import Record
from detection.errors import InputError
from detection.models import Detector
from detection.settings import Settings
from detection.training import checkpoint
from detection.training.schedule import LearningRate, Schedule
from minigrad import WeightsError, backend, serializers
from minigrad.optimizers import Optimizer


@dataclass
class State:
    schedule: Schedule
    data: dict[str, str]  # each split's fingerprint
    rate: LearningRate = field(default_factory=LearningRate)
    scored_at: float = -1.0  # the progress at the latest scoring
    rows: list[dict[str, float]] = field(default_factory=list)  # of results.csv
    sums: dict[str, float] = field(default_factory=dict)  # of each loss term, over this epoch's steps so far
    summed: int = 0  # those steps
    views: int = 0  # that a timed run on kept features had time for, to train on
    scored: int = 0  # and to score


def fingerprint(records: list[Record]) -> str:
    """It changes if a photo or a label does, but not if the files are moved."""
    digest = hashlib.sha256()
    for record in records:
        digest.update(record.digest + repr([column.tolist() for column in vars(record.boxes).values()]).encode())
    return f"{len(records)} photos, sum {digest.hexdigest()[:12]}"


def save(path: Path, model: Detector, optimizer: Optimizer, state: State) -> None:
    columns = list(dict.fromkeys(column for row in state.rows for column in row))
    arrays = {"results": np.array([[row.get(column, math.nan) for column in columns] for row in state.rows], float)}
    updates = {name: optimizer.steps[param] for name, param in model.named_params().items() if param in optimizer.steps}
    for name, param in model.named_params().items():
        arrays |= {f"optimizer/{name}/{index}": array for index, array in enumerate(optimizer.states.get(param, []))}
    training = {
        "schedule": asdict(state.schedule) | asdict(state.rate) | {"scored_at": state.scored_at},
        "columns": columns, "sums": state.sums, "summed": state.summed, "data": state.data, "updates": updates,
        "views": state.views, "scored": state.scored,
    }  # fmt: skip
    checkpoint.save(path, model, arrays, epoch=state.schedule.epoch, step=state.schedule.step, training=training)


def load(path: Path, model: Detector, optimizer: Optimizer) -> State:
    """Fill in the model and the optimiser, and return the rest."""
    notes = checkpoint.read_notes(path)
    checkpoint.load_into(model, path, notes)
    try:
        arrays, training = serializers.read_state(path), notes["training"]
        _fill_optimizer(optimizer, checkpoint.stored_params(model, path), training["updates"], arrays)
        rows = [_row(training["columns"], values) for values in arrays["results"].tolist()]
        sums = {_name(name): float(value) for name, value in training["sums"].items()}
        schedule, rate, scored_at = _schedule(**training["schedule"])
        counts = map(_count, [training["summed"], training.get("views", 0), training.get("scored", 0)])
        return State(schedule, dict(training["data"]), rate, scored_at, rows, sums, *counts)
    except WeightsError as error:
        raise InputError(str(error)) from error
    except (InputError, LookupError, TypeError, ValueError, AttributeError, OverflowError) as error:
        raise InputError(
            f"{path}: the state of its run makes no sense ({error!r}); --init takes its weights"
        ) from error


def _fill_optimizer(optimizer: Optimizer, params: Any, updates: dict[str, int], arrays: dict[str, Any]) -> None:
    for name, count in updates.items():
        param = params[name]
        optimizer.steps[param], optimizer.states[param] = _count(count), []
        for index in range(optimizer.state_size):
            array = arrays.pop(f"optimizer/{name}/{index}")
            if array.shape != param.shape or not np.isfinite(array).all():
                raise ValueError(f"the optimiser's state for {name}")
            kept = backend.array_module(param.data).zeros_like(param.data)  # in the weights' order in memory
            kept += backend.beside(array, kept)
            optimizer.states[param].append(kept)


def _row(columns: list[str], values: list[float]) -> dict[str, float]:
    row = {_name(column): value for column, value in zip(columns, values, strict=True) if not math.isnan(value)}
    return row | {"epoch": _count(int(row["epoch"])), "step": _count(int(row["step"]))}


def _schedule(
    steps_an_epoch: int, epochs: int | None, minutes: float | None, step: int, seconds: float, **shares: float
) -> tuple[Schedule, LearningRate, float]:
    Settings(epochs=epochs, minutes=minutes, batch=_count(steps_an_epoch))  # which refuses what makes no sense
    if not (0 <= seconds < 1e9 and all(-1 <= share <= 1 for share in shares.values()) and shares["changed_at"] < 1):
        raise ValueError("the schedule")
    progress, scored_at = shares.pop("progress"), shares.pop("scored_at")
    return Schedule(steps_an_epoch, epochs, minutes, _count(step), seconds, progress), LearningRate(**shares), scored_at


def _name(text: str) -> str:
    if not text.isprintable():
        raise ValueError(f"{text!a} is not a name")
    return text


def _count(value: Any) -> int:
    if not (isinstance(value, int) and 0 <= value < 2**53):
        raise ValueError(f"{value} is not a count")
    return value
