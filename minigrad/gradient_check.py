"""Check backpropagation against numerical differentiation."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from minigrad import backend
from minigrad.config import using_config
from minigrad.core import Variable, as_variable

DIRECTIONS = 3  # tried for each input
VALUES = "backward gives {:.9g}, but the numerical slope is {:.9g}"


class GradientError(AssertionError):
    """Backpropagation and numerical differentiation disagree."""


def gradcheck(
    f: Callable[..., Variable], *inputs: Any, order: int = 2, step: float = 1e-6, rtol: float = 1e-5, seed: int = 0
) -> bool:
    """Check the derivatives of `f(*inputs)` up to `order`, in float64. Returns True, or raises GradientError.

    Along a random direction v, the slope (f(x + step·v) - f(x - step·v)) / (2·step) must equal gradient · v. That
    tests all elements at once, at a cost that does not grow with their number. Then the gradient is taken as the
    function, for the next order. Inputs that are not floating-point are passed to `f` unchanged.

    What is differentiated is a sum of f's outputs with random weights, so that errors cannot cancel. A failure names
    one element of one input, with both values: those of the plain sum, `f(*inputs).sum()`, if it shows the error too.
    """
    rng = np.random.default_rng(seed)
    arrays = [as_variable(x).data for x in inputs]
    arrays = [array.astype(np.float64, copy=False) if array.dtype.kind == "f" else array for array in arrays]
    checked = [index for index, array in enumerate(arrays) if array.dtype.kind == "f"]
    if not checked:
        raise ValueError("gradcheck needs at least one floating-point input")

    def random_like(array: Any) -> Any:
        return backend.beside(rng.standard_normal(array.shape), array)

    with using_config("enable_backprop", True):
        weights = random_like(f(*_variables(arrays)).data)
        scalar: Callable[..., Variable] = lambda *xs: (f(*xs) * weights).sum()  # noqa: E731
        for level in range(1, order + 1):
            gradients = _gradients(scalar, _variables(arrays))
            for index in checked * DIRECTIONS:
                compare = partial(_compare, scalar, arrays, index, gradients[index].data, step)
                direction = rng.standard_normal(arrays[index].shape)
                analytic, numeric, rounding = compare(direction)
                if not abs(analytic - numeric) <= rtol * abs(numeric) + rounding:
                    name = f" ({inputs[index].name})" if getattr(inputs[index], "name", None) else ""
                    element, unit = _worst_element(compare, direction)
                    values = _plain_values(f, arrays, index, step, unit) if level == 1 else None
                    values = values or VALUES.format(*compare(unit)) + ", with the outputs weighted at random"
                    raise GradientError(f"derivative of order {level} for input {index}{name}, at {element}: {values}")
            scalar = _directional_derivative(scalar, {index: random_like(arrays[index]) for index in checked})
    return True


def _variables(arrays: list[Any]) -> list[Any]:
    return [Variable(array) if array.dtype.kind == "f" else array for array in arrays]


def _gradients(scalar: Callable[..., Variable], xs: Any) -> dict[int, Variable]:
    """The gradient for each Variable among xs, as a function of them all."""
    variables = {index: x for index, x in enumerate(xs) if isinstance(x, Variable)}
    y = scalar(*xs)
    for x in variables.values():
        x.cleargrad()
    if y.requires_grad:
        y.backward(create_graph=True)
    return {index: x * 0 if x.grad is None else x.grad for index, x in variables.items()}


def _directional_derivative(scalar: Callable[..., Variable], directions: dict[int, Any]) -> Callable[..., Any]:
    return lambda *xs: sum((g * directions[index]).sum() for index, g in _gradients(scalar, xs).items())


def _compare(
    scalar: Callable[..., Variable], arrays: list[Any], index: int, gradient: Any, step: float, direction: np.ndarray
) -> tuple[float, float, float]:
    """The slope along `direction` by the gradient and by a central difference, and how much could be rounding."""
    analytic = float(np.sum(backend.to_cpu(gradient) * direction, where=direction != 0))  # NaN · 0 would be NaN
    move = backend.beside(step * direction, gradient)
    ahead, behind = (
        float(scalar(*_variables([*arrays[:index], moved, *arrays[index + 1 :]])))
        for moved in (arrays[index] + move, arrays[index] - move)
    )
    return analytic, (ahead - behind) / (2 * step), 1e-13 * (abs(ahead) + abs(behind)) / step


def _worst_element(compare: Callable[..., Any], direction: np.ndarray) -> tuple[str, np.ndarray]:
    """An element whose derivative is wrong, and the direction along it. Keep the worse half until one is left."""
    places = np.arange(direction.size).reshape(direction.shape)

    def error(suspects: range) -> float:
        analytic, numeric, _ = compare(direction * ((places >= suspects.start) & (places < suspects.stop)))
        return np.nan_to_num(abs(analytic - numeric), nan=np.inf)

    suspects = range(direction.size)
    while half := len(suspects) // 2:
        suspects = max(suspects[:half], suspects[half:], key=error)
    element = tuple(map(int, np.unravel_index(suspects[0], direction.shape)))
    return f"element {element}", 1.0 * (places == suspects[0])


def _plain_values(f: Callable[..., Variable], arrays: list[Any], index: int, step: float, unit: Any) -> str | None:
    """The two derivatives as one would work them out by hand, unless they agree."""

    def total(*xs: Any) -> Variable:
        return f(*xs).sum()

    gradient = _gradients(total, _variables(arrays))[index].data
    analytic, numeric, rounding = _compare(total, arrays, index, gradient, step, unit)
    return None if np.isclose(analytic, numeric, atol=step + rounding) else VALUES.format(analytic, numeric)
