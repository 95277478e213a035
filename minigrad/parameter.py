"""Parameters: the Variables that a Layer owns and an optimiser updates."""

from typing import Any

from minigrad import backend
from minigrad.core import Variable
from minigrad.kernels.windows import from_hwck, to_hwck


class Parameter(Variable):
    """Its data may be None until the first call shows the input's width. That width is None in `expected_shape`."""

    def __init__(
        self,
        data: Any,
        name: str | None = None,
        requires_grad: bool = True,
        expected_shape: tuple[int | None, ...] | None = None,
    ) -> None:
        super().__init__(data, name, requires_grad)
        self.expected_shape = expected_shape
        self.on_gpu_once_made = False

    def fits(self, shape: tuple[int, ...]) -> bool:
        """Whether an array of this shape can be this Parameter's data."""
        expected = self.expected_shape if self.data is None else self.shape
        if expected is None:
            return True
        return len(shape) == len(expected) and all(size in (None, given) for size, given in zip(expected, shape))

    def assign(self, array: Any) -> None:
        """Take this array as data, on the Parameter's device."""
        on_gpu = self.on_gpu_once_made if self.data is None else backend.on_gpu(self.data)
        self.data = backend.to_gpu(array) if on_gpu else backend.to_cpu(array)

    def to_cpu(self) -> None:
        super().to_cpu()
        self.on_gpu_once_made = False

    def to_gpu(self) -> None:
        backend.require_gpu()
        super().to_gpu()
        self.on_gpu_once_made = True


class Filters(Parameter):
    """Convolution filters (out, in, kh, kw), which lie in memory as the fast kernels read them."""

    def assign(self, array: Any) -> None:
        super().assign(array)
        self.data = from_hwck(to_hwck(self.data))

    def _move(self, move: Any) -> None:
        before = self.data
        super()._move(move)
        if self.data is not before:
            self.assign(self.data)  # a copy to another device may come out in another order
