"""What makes a Variable read like an array: `a + b` calls `F.add(a, b)`, and `x.sum()` calls `F.sum(x)`."""

from collections.abc import Callable
from operator import attrgetter
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import minigrad

OPS: dict[str, Callable[..., Any]] = {}  # minigrad.functions, which builds on Variable, enters its ops here


def _op(name: str, swapped: bool = False) -> Callable[..., minigrad.Variable]:
    """A method that calls the op of this name: `a - b` is `sub(a, b)`, and `2 - a` swaps the arguments."""
    return lambda *args, **options: OPS[name](*(args[::-1] if swapped else args), **options)


class Operators:
    data: Any
    __array_ufunc__ = None  # so that NumPy leaves `array + variable` to us

    shape, ndim = property(attrgetter("data.shape")), property(attrgetter("data.ndim"))
    size, dtype = property(attrgetter("data.size")), property(attrgetter("data.dtype"))
    T = property(_op("transpose"))

    __add__, __radd__ = _op("add"), _op("add", swapped=True)
    __sub__, __rsub__ = _op("sub"), _op("sub", swapped=True)
    __mul__, __rmul__ = _op("mul"), _op("mul", swapped=True)
    __truediv__, __rtruediv__ = _op("div"), _op("div", swapped=True)
    __matmul__, __rmatmul__ = _op("matmul"), _op("matmul", swapped=True)
    __neg__, __pow__, __abs__, __getitem__ = _op("neg"), _op("pow"), _op("abs"), _op("get_item")
    reshape, transpose, astype, dot = _op("reshape"), _op("transpose"), _op("cast"), _op("matmul")
    sum, mean, max, min = _op("sum"), _op("mean"), _op("max"), _op("min")

    def __len__(self) -> int:
        return len(self.data)

    def __float__(self) -> float:
        return float(self.data.item())

    def __repr__(self) -> str:
        return "variable(" + str(self.data).replace("\n", "\n" + " " * 9) + ")"
