"""What every layer can do: find its parameters, and clear, freeze, move and save them."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from minigrad import serializers
from minigrad.graph import plot_dot_graph
from minigrad.parameter import Parameter


class Layer:
    """A subclass writes `forward`. Parameters and Layers among its attributes, also in lists and dicts, are its own."""

    forward: Callable[..., Any]

    def __call__(self, *inputs: Any, **options: Any) -> Any:
        return self.forward(*inputs, **options)

    def named_params(self) -> dict[str, Parameter]:
        """Each Parameter under its path, such as "conv1_1/W". One that is shared appears once."""
        return {"/".join(map(str, path)): member for path, member in members(self) if isinstance(member, Parameter)}

    def named_layers(self) -> dict[str, Layer]:
        """As `sublayers`, each under its path."""
        return {"/".join(map(str, path)): member for path, member in members(self) if isinstance(member, Layer)}

    def sublayers(self) -> list[Layer]:
        """This layer and all those within it, at any depth."""
        return [member for _, member in members(self) if isinstance(member, Layer)]

    def params(self) -> Iterator[Parameter]:
        return iter([member for _, member in members(self) if isinstance(member, Parameter)])

    def cleargrads(self) -> None:
        for param in self.params():
            param.grad = None

    def freeze(self, frozen: bool = True) -> None:
        """Stop training this layer. Its gradients are no longer computed, and arrays are no longer kept for them."""
        for param in self.params():
            param.requires_grad, param.grad = not frozen, None

    def to_cpu(self) -> None:
        for param in self.params():
            param.to_cpu()

    def to_gpu(self) -> None:
        for param in self.params():
            param.to_gpu()

    def save_weights(self, path: str | Path) -> None:
        serializers.save_weights(path, self.named_params())

    def load_weights(self, path: str | Path, allow_extra: bool = False) -> None:
        """Load all of this layer's parameters, or none. With `allow_extra` the file may hold others too."""
        serializers.load_weights(path, self.named_params(), allow_extra)


_HOLDERS = (Parameter, Layer, dict, list, tuple)


def members(layer: Layer) -> list[tuple[tuple[Any, ...], Any]]:
    """The layer and all that it holds, each once, with the keys that lead to it."""
    found: dict[int, tuple[tuple[Any, ...], Any]] = {id(layer): ((), layer)}
    _walk(layer, (), found)
    return list(found.values())


def _walk(holder: Any, path: tuple[Any, ...], found: dict[int, Any]) -> None:
    held = vars(holder) if isinstance(holder, Layer) else holder
    for key, member in held.items() if isinstance(held, dict) else enumerate(held):
        if isinstance(member, _HOLDERS) and id(member) not in found:
            found[id(member)] = (*path, key), member
            if not isinstance(member, Parameter):
                _walk(member, (*path, key), found)


class Model(Layer):
    """A whole network. It is a Layer; the name tells the reader which one is outermost."""

    def plot(self, *inputs: Any, to_file: str | Path = "model.png") -> Any:
        """Call the model, and draw the graph of its output."""
        return plot_dot_graph(self(*inputs), to_file=to_file)
