"""A table of a model's layers."""

import operator
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np

from minigrad.config import no_grad, test_mode
from minigrad.layers.base import Layer, members
from minigrad.parameter import Parameter


def summary(model: Layer, *inputs: Any) -> str:
    """Each layer with its output's shape and its number of parameters, those of the layers within it included.

    The model is called once on the inputs, in test mode, and then put back as it was. A layer that was not called has a
    dash for its shape.
    """
    shapes: dict[int, list[str]] = defaultdict(list)

    def note(layer: Layer, forward: Callable[..., Any], *args: Any, **options: Any) -> Any:
        output = forward(*args, **options)
        shapes[id(layer)].append(_shape(output))
        return output

    rows = [("Layer", "Type", "Output", "Parameters")]
    with _put_back(model), no_grad(), test_mode():
        for layer in model.sublayers():
            if hasattr(layer, "forward"):
                layer.forward = partial(note, layer, layer.forward)
        model(*inputs)
        for path, layer in model.named_layers().items():
            output = " and ".join(dict.fromkeys(shapes[id(layer)])) or "-"
            rows.append((path or "(all)", type(layer).__name__, output, f"{_count(layer):,}"))
    a, b, c, d = (max(map(len, column)) for column in zip(*rows))
    return "\n".join(f"{path:{a}}  {kind:{b}}  {output:{c}}  {count:>{d}}" for path, kind, output, count in rows)


def _put_back(model: Layer) -> ExitStack:
    """Leaving this block restores all that a call may change: a layer's state, weights yet to be drawn, generators."""
    undo = ExitStack()
    undo.callback(np.random.set_state, np.random.get_state(legacy=False))
    for _, member in members(model):
        holder: Any = vars(member) if isinstance(member, Layer | Parameter) else member
        if isinstance(holder, dict | list):  # the last callback runs first
            undo.callback(operator.ior if isinstance(holder, dict) else operator.iadd, holder, holder.copy())
            undo.callback(holder.clear)
        for value in holder.values() if isinstance(holder, dict) else holder:
            if isinstance(value, np.random.Generator):
                undo.callback(setattr, value.bit_generator, "state", value.bit_generator.state)
    return undo


def _shape(output: Any) -> str:
    if isinstance(output, list | tuple):
        return f"[{', '.join(map(_shape, output))}]"
    return str(getattr(output, "shape", type(output).__name__))


def _count(layer: Layer) -> int:
    """Batch norm's running statistics are saved with the parameters, but they are measured and not learned."""
    learned = [param for param in layer.params() if param.name not in ("avg_mean", "avg_var")]
    return sum(param.size for param in learned if param.data is not None)
