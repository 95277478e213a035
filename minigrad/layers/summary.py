"""A table of a model's layers."""

from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import Any

from minigrad.config import no_grad, test_mode
from minigrad.layers.base import Layer


def summary(model: Layer, *inputs: Any) -> str:
    """Each layer with its output's shape and its number of parameters, those of the layers within it included.

    The model is called once on the inputs, in test mode. A layer that this did not call has a dash for its shape.
    """
    shapes = _output_shapes(model, inputs)
    rows = [("Layer", "Type", "Output", "Parameters")]
    for path, layer in model.named_layers().items():
        output = " and ".join(dict.fromkeys(shapes[id(layer)])) or "-"
        rows.append((path or "(all)", type(layer).__name__, output, f"{_count(layer):,}"))
    a, b, c, d = (max(map(len, column)) for column in zip(*rows))
    return "\n".join(f"{path:{a}}  {kind:{b}}  {output:{c}}  {count:>{d}}" for path, kind, output, count in rows)


def _output_shapes(model: Layer, inputs: tuple[Any, ...]) -> dict[int, list[str]]:
    """What each layer gave at each call. For this run, each `forward` is hidden behind one that takes notes."""
    layers = [layer for layer in model.sublayers() if hasattr(layer, "forward")]
    own = [vars(layer).get("forward") for layer in layers]  # None where it is the class's method, as is usual
    shapes: dict[int, list[str]] = defaultdict(list)

    def note(layer: Layer, forward: Callable[..., Any], *args: Any, **options: Any) -> Any:
        output = forward(*args, **options)
        shapes[id(layer)].append(_shape(output))
        return output

    for layer in layers:
        layer.forward = partial(note, layer, layer.forward)
    try:
        with no_grad(), test_mode():
            model(*inputs)
    finally:
        for layer, forward in zip(layers, own):
            del layer.forward
            if forward is not None:
                layer.forward = forward
    return shapes


def _shape(output: Any) -> str:
    if isinstance(output, list | tuple):
        return f"[{', '.join(map(_shape, output))}]"
    return str(getattr(output, "shape", type(output).__name__))


def _count(layer: Layer) -> int:
    """Batch norm's running statistics are saved with the parameters, but they are measured and not learned."""
    learned = [param for param in layer.params() if param.name not in ("avg_mean", "avg_var")]
    return sum(param.size for param in learned if param.data is not None)
