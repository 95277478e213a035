"""A one-stage detector as an ONNX file, from resized pictures to boxes and scores. NMS is left to the caller."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from detection.data.augment import GREY
from detection.errors import InputError, require
from detection.models.detector import MOST_BOXES, MOST_CANDIDATES, STRIDE, Detector
from minigrad import Function, Variable, backend, onnx, pretrained, serializers

HOW_TO_RUN = """An object detector. Each value in the metadata is JSON.
1. Set the photo upright, and resize it with a bilinear filter that averages as it shrinks (Pillow: reducing_gap=3).
   If `resize` is "stretch", to `size` x `size`; if "longer side", by size / its longer side, rounding both sides.
2. `images` is float32 (N, 3, H, W), RGB from 0 to 1. The model itself pads and normalises it.
3. `boxes` (N, A, 4) is x0, y0, x1, y1 in the resized pixels. `scores` (N, A, classes) follows the order of `classes`.
4. Take each pair of box and class with a score of at least `threshold`: the best `most_candidates`. Best first, drop
   those whose IoU with a kept box of their class is above `nms_iou`, and keep at most `most_boxes`.
5. Scale the boxes back to the photo, clip them to it, and drop those with no area."""


def export_onnx(detector: Detector, path: str | Path) -> None:
    """Write `images` (N, 3, H, W) to `boxes` (N, A, 4) and `scores` (N, A, classes), with notes on how to use them."""
    if detector.two_stage:
        raise InputError(
            f"{detector.name} has two stages, and chooses its regions between them with NumPy, outside the graph that "
            "is exported; only one-stage detectors can be exported"
        )
    helper = require("onnx", extra="onnx", purpose="export").helper
    model = _traced(detector)
    model.doc_string = HOW_TO_RUN
    helper.set_model_props(model, {name: json.dumps(value) for name, value in _notes(detector).items()})
    with serializers.whole_file(path) as file:
        file.write(model.SerializeToString())


def _traced(detector: Detector) -> Any:
    """A detector that keeps a photo's shape takes any H and W, since more padding than `predict`'s would move boxes."""
    move = backend.to_gpu if detector.on_gpu else backend.to_cpu
    mean, deviation = (move(values[:, None, None]) for values in (pretrained.MEAN, pretrained.DEVIATION))

    def detect(images: Variable) -> tuple[Variable, Variable]:
        images = images if detector.stretches else Padding()(images)
        return detector.candidates(detector((images - mean) / deviation))

    side = detector.size if detector.stretches else 2 * STRIDE
    sides, places = ({}, {}) if detector.stretches else ({2: "H", 3: "W"}, {1: "A"})
    free_axes = {"images": {0: "N"} | sides, "boxes": {0: "N"} | places, "scores": {0: "N"} | places}
    example = move(np.zeros((1, 3, side, side), np.float32))
    return onnx.export(detect, example, free_axes, {"Padding": _padding, "CellCentres": _cell_centres})


def _notes(detector: Detector) -> dict[str, Any]:
    return {
        "model": detector.name,
        "backbone": detector.backbone_name,
        "classes": detector.classes,
        "resize": "stretch" if detector.stretches else "longer side",
        "size": int(detector.size),
        "threshold": float(detector.threshold),
        "nms_iou": float(detector.nms_iou),
        "most_candidates": MOST_CANDIDATES,
        "most_boxes": MOST_BOXES,
    }


class Padding(Function):
    """Marks where the file pads its input, as `Detector.as_batch` does. The example that is traced needs none."""

    def forward(self, images: np.ndarray) -> np.ndarray:
        return images.copy()


def _padding(graph: onnx.Graph, op: Padding, images: Variable) -> str:
    missing = graph.add("Mod", graph.add("Neg", graph.add("Shape", images)), [1, 1, STRIDE, STRIDE])
    return graph.add("Pad", images, graph.add("Concat", [0, 0, 0, 0], missing, axis=0), np.float32(GREY[0] / 255))


def _cell_centres(graph: onnx.Graph, op: Any, maps: Variable) -> str:
    """Cell number i is in column i mod columns and in row i div columns."""
    rows, columns = (graph.add("Gather", graph.add("Shape", maps), axis) for axis in (2, 3))
    cells = graph.add("Unsqueeze", graph.add("Range", 0, graph.add("Mul", rows, columns), 1), [1])
    places = graph.add("Concat", graph.add("Mod", cells, columns), graph.add("Div", cells, columns), axis=1)
    centres = graph.add("Add", graph.add("CastLike", places, maps), np.float32(0.5))
    return graph.add("Mul", centres, np.float32(op.stride))
