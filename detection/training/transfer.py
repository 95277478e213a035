"""Starting a detector from another's weights. Each class that both know keeps what was learned of it."""

import math

import numpy as np

from detection.data.files import fold
from detection.models import Detector
from detection.training.checkpoint import Blank, call_every_layer
from minigrad import backend


def start_from(model: Detector, earlier: Detector) -> str:
    """Take the weights of `earlier`, which is on the CPU. Returns a line that says what starts anew."""
    call_every_layer(model)
    model.start_classes(earlier)
    numbers = {fold(name): number for number, name in enumerate(earlier.classes)}
    pairs = [(ours, numbers[fold(name)]) for ours, name in enumerate(model.classes) if fold(name) in numbers]
    theirs, anew = earlier.named_params(), [name for name in model.classes if fold(name) not in numbers]
    with_two, with_three = _shapes(model, classes=2), _shapes(model, classes=3)
    for name, param in model.named_params().items():
        new, old = backend.to_cpu(param.data).copy(), theirs[name].data if name in theirs else np.empty(0)
        axis = next((i for i, sizes in enumerate(zip(with_two[name], with_three[name])) if sizes[0] != sizes[1]), None)
        if axis is None and old.shape == new.shape:
            new = old
        elif axis is None or (earlier.size != model.size and with_two[name] != _shapes(earlier, classes=2)[name]):
            anew.append(name)  # its shape depends on the picture's size
        else:
            anchors = with_three[name][axis] - with_two[name][axis]
            _copy_outputs(old, new, axis, anchors, with_two[name][axis] // anchors - 2, pairs)
        param.assign(new)
    return f"; starting anew: {', '.join(anew)}" if anew else ""


def _shapes(model: Detector, classes: int) -> dict[str, tuple[int, ...]]:
    """Those of its parameters, if it had this many classes. Comparing two such shows where the class scores are."""
    twin = type(model)([f"{n}" for n in range(classes)], model.backbone_name, model.size, False, Blank(room=math.inf))
    call_every_layer(twin)
    return {name: param.shape for name, param in twin.named_params().items()}


def _copy_outputs(
    old: np.ndarray, new: np.ndarray, axis: int, anchors: int, others: int, pairs: list[tuple[int, int]]
) -> None:
    """Along this axis each anchor has `others` outputs, such as its box, and then a score for each class."""
    ours, theirs = (np.arange(array.shape[axis]).reshape(anchors, -1) for array in (new, old))
    for to, source in [(i, i) for i in range(others)] + [(others + a, others + b) for a, b in pairs]:
        if to < ours.shape[1] and source < theirs.shape[1]:  # with one class, a detector may need no class score
            np.moveaxis(new, axis, 0)[ours[:, to]] = np.moveaxis(old, axis, 0)[theirs[:, source]]
