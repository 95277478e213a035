"""An optimiser's rule in one launch, where array operations would take up to a dozen."""

from minigrad.backend import Array
from minigrad.kernels.cuda.launch import launch
from minigrad.kernels.elementwise import contiguous, memory_order


def sgd(w: Array, g: Array, lr: float) -> None:
    _update("sgd", g, [w], lr)


def momentum(w: Array, g: Array, v: Array, lr: float, momentum: float) -> None:
    _update("momentum", g, [w, v], lr, momentum)


def adagrad(w: Array, g: Array, h: Array, lr: float, eps: float) -> None:
    _update("adagrad", g, [w, h], lr, eps)


def adam(
    w: Array, g: Array, m: Array, v: Array, lr: float, beta1: float, beta2: float, eps: float, shrink: float
) -> None:
    # In float32, 1 - 0.999 would keep only four digits.
    _update("adam", g, [w, m, v], lr, 1 - beta1, 1 - beta2, eps, shrink)


def _update(kernel: str, g: Array, changed: list[Array], *settings: float) -> None:
    """The kernel takes contiguous arrays of one dtype. Any other is changed in a copy, which is written back."""
    order = memory_order(changed[0])
    g, *changed = (array.transpose(order) for array in (g, *changed))
    g, *copies = (contiguous(array.astype(changed[0].dtype, copy=False)) for array in (g, *changed))
    launch("updates", kernel, g.size, g, *copies, *settings)
    for array, copy in zip(changed, copies):
        if copy is not array:
            array[...] = copy
