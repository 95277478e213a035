"""An array that a Function keeps for its gradient. If it changed meanwhile, that gradient would be wrong unnoticed.

To keep a copy would double the memory, so a change is detected instead. `x.data -= step`, which is how an optimiser
writes, is noted on the memory that it wrote, so views such as `x.T` know of it too. A write that bypasses the Variable,
as `x.data[:] = 0` does, shows in a sample of the values.
"""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from minigrad.backend import Array, memory_id

clock = itertools.count()  # puts calls of Functions and changes of arrays in one order
_changed_at: dict[int, int] = {}  # by `memory_id`
WHOLE, SAMPLES = 4096, 16  # elements: an array is compared whole up to the first size, and beyond it in samples


def note_change(array: Array) -> None:
    _changed_at[memory_id(array)] = next(clock)


def distinct(arrays: list[Array]) -> list[Array]:
    """The arrays, as views if one of them comes twice. Then it is clear whose array `save_for_backward` is given."""
    return arrays if len(arrays) < 2 or len(set(map(id, arrays))) == len(arrays) else [array[...] for array in arrays]


def places(chosen: Sequence[Array | None] | None, arrays: list[Array]) -> Sequence[int | None]:
    """Where each chosen array is among `arrays`. With no choice made, all places."""
    if chosen is None:
        return range(len(arrays))
    ids = list(map(id, arrays))
    try:
        return [None if array is None else ids.index(id(array)) for array in chosen]
    except ValueError:
        raise ValueError("save_for_backward takes the inputs and outputs of forward: keep others on self") from None


def _sample(array: Array) -> bytes | None:
    if type(array) is not np.ndarray:  # to read a GPU's values would be to wait for it
        return None
    return (array if array.size <= WHOLE else array.flat[:: array.size // SAMPLES + 1]).tobytes()


class Saved:
    """The array that a Variable holds now. An output's Variable is not held: it points to the Function that saves."""

    def __init__(self, variable: Any, is_input: bool) -> None:
        self.array, self.variable = variable._data, variable if is_input else None
        self.sample = _sample(self.array)

    def check(self, function: object, time: int) -> None:
        replaced = self.variable is not None and self.variable._data is not self.array
        if replaced or _changed_at.get(memory_id(self.array), 0) > time or _sample(self.array) != self.sample:
            name = getattr(self.variable, "name", None) or "an array"
            raise RuntimeError(
                f"the gradient of {type(function).__name__} needs {name} {self.array.shape}, which was changed or "
                "modified in place after the forward pass: call backward() before optimizer.update() or any "
                "other write to its data, or run the forward pass again"
            )
