"""An optimiser's rule for many parameters in one launch. Each list has an array for each parameter, of one dtype."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

from minigrad.backend import Array, memory_id
from minigrad.kernels import elementwise
from minigrad.kernels.cuda.launch import ARRAYS, launch
from minigrad.kernels.cuda.sums import RUN

type Arrays = Sequence[Array]


def sgd(w: Arrays, g: Arrays, lr: float) -> None:
    _update("sgd", [w, g], lr)


def momentum(w: Arrays, g: Arrays, v: Arrays, lr: float, momentum: float) -> None:
    _update("momentum", [w, g, v], lr, momentum)


def adagrad(w: Arrays, g: Arrays, h: Arrays, lr: float, eps: float) -> None:
    _update("adagrad", [w, g, h], lr, eps)


def adam(
    w: Arrays, g: Arrays, m: Arrays, v: Arrays, lr: float, beta1: float, beta2: float, eps: float, shrink: float
) -> None:
    # In float32, 1 - 0.999 would keep only four digits.
    _update("adam", [w, g, m, v], lr, 1 - beta1, 1 - beta2, eps, shrink)


def squared_norm(g: Arrays) -> Array:
    sums = []
    for size, *table in _tables([[array if elementwise.is_dense(array) else elementwise.copy(array) for array in g]]):
        folded = elementwise.empty((-(-size // RUN),), g[0])
        launch("updates", "fold_squares", folded.size, folded, *table, size)
        sums.append(folded.sum())
    return sum(sums[1:], sums[0])


def scale(g: Arrays, factor: Array) -> None:
    _update("scale", [g], factor)


def _update(kernel: str, columns: list[Arrays], *settings: Any) -> None:
    """A parameter's arrays must lie alike in memory, with no gaps. Any other is worked on in a copy."""
    used = [[array if elementwise.is_dense(array) else elementwise.copy(array) for array in columns[0]]]
    used += [list(map(_laid_like, column, used[0])) for column in columns[1:]]
    are_tied = len(set(map(memory_id, used[0]))) < len(used[0])  # then two threads might meet
    for table in _tables(used, 1 if are_tied else ARRAYS):
        launch("updates", kernel, *table, *settings)
    for number, (arrays, copies) in enumerate(zip(columns, used)):
        for array, copy in zip(arrays, copies):
            if copy is not array and number != 1:  # a rule only reads its gradients
                array[...] = copy


def _laid_like(array: Array, model: Array) -> Array:
    if array.dtype == model.dtype and elementwise.lie_alike(array, model):
        return array
    copy = elementwise.empty(model.shape, model, elementwise.memory_order(model))
    copy[...] = array
    return copy


def _tables(columns: list[list[Array]], most: int = ARRAYS) -> Iterator[tuple[Any, ...]]:
    """For each launch: its number of elements, its share of each list, and where each of those arrays starts."""
    for first in range(0, len(columns[0]), most):
        shares = [column[first : first + most] for column in columns]
        *starts, size = itertools.accumulate([array.size for array in shares[0]], initial=0)
        yield size, *shares, (*starts, *[size] * (ARRAYS - len(starts)))
