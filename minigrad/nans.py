"""Find where a NaN comes from. One spreads to all that is computed from it, so the loss alone tells nothing."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import numpy as np

from minigrad import backend
from minigrad.config import using_config
from minigrad.core import Function, Variable


class NaNError(FloatingPointError):
    """An op gave a NaN under `detect_nans`."""


@contextmanager
def detect_nans() -> Iterator[None]:
    """Inside this block the first op to give a NaN, forward or backward, raises NaNError. Every result is read."""
    with using_config("watch", partial(_check, "forward")), using_config("watch_backward", partial(_check, "backward")):
        yield


def _check(method: str, function: Function, given: list[Variable], made: list[Variable]) -> None:
    if any(map(_holds_nan, made)):
        verb = "was given" if any(map(_holds_nan, given)) else "made"
        arguments = "; ".join(map(_describe, given))
        raise NaNError(f"{type(function).__name__}.{method} {verb} a NaN. Its arguments: {arguments}")


def _holds_nan(x: Variable) -> bool:
    return bool((x.data != x.data).any())  # only NaN differs from itself


def _describe(x: Variable) -> str:
    values = backend.to_cpu(x.data)
    numbers = values[~np.isnan(values)]
    facts = [f"{x.name or 'shape'} {values.shape}"]
    if numbers.size:
        facts.append(f"from {numbers.min():.4g} to {numbers.max():.4g}")
    if numbers.size < values.size:
        facts.append(f"with {values.size - numbers.size} NaN")
    return " ".join(facts)
