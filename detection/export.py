"""A one-stage detector as an ONNX file, from resized pictures to boxes and scores. NMS is left to the caller.

`Exported` is such a caller: it opens the file as a detector again.
"""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from detection.boxes import SAME_OBJECT
from detection.data.augment import GREY, Sample
from detection.errors import InputError, require
from detection.models.detector import MOST_BOXES, MOST_CANDIDATES, STRIDE, Detector
from detection.training.checkpoint import NOTES, describe
from minigrad import Function, Variable, backend, onnx, pretrained, serializers

HOW_TO_RUN = """An object detector. Each value in the metadata is JSON.
1. Set the photo upright, and resize it with a bilinear filter that averages as it shrinks (Pillow: reducing_gap=3).
   If `resize` is "stretch", to `size` x `size`; if "longer side", by size / its longer side, rounding both sides.
2. `images` is float32 (N, 3, H, W), RGB from 0 to 1. The model itself pads and normalises it.
3. `boxes` (N, A, 4) is x0, y0, x1, y1 in the resized pixels. `scores` (N, A, classes) follows the order of `classes`.
4. Take each pair of box and class with a score of at least `threshold`. Best first, drop those whose IoU with a kept
   box of their class is above `nms_iou`. At a lower score, `most_candidates` and `most_boxes` bound the work.
5. Unless `overlapping` is null, and again best first, drop each box whose IoU with a kept box of another class is at
   least `same_object`, if `overlapping` does not list that pair of class numbers.
6. Scale the boxes back to the photo, clip them to it, and drop those with no area.
If `tile` is above 0, the model learned from windows of that many pixels a side: do all this for each such window."""


def is_onnx(path: str | Path) -> bool:
    return Path(path).suffix.lower() == ".onnx"


def export_onnx(detector: Detector, path: str | Path) -> None:
    """Write `images` (N, 3, H, W) to `boxes` (N, A, 4) and `scores` (N, A, classes), with notes on how to use them."""
    if detector.onnx_rules is None:
        raise InputError(f"{detector.name} cannot be exported: it chooses its regions with NumPy, outside the graph")
    if not is_onnx(path) or Path(path).is_dir():
        raise InputError(f"{path} is left as it is: export writes only ONNX, so name a file that ends in .onnx")
    helper = require("onnx", extra="onnx", purpose="export").helper
    try:
        model = _traced(detector)
    except NotImplementedError as error:  # an op with no rule
        raise InputError(f"{detector.name} cannot be exported: {error}") from error
    constants = {constant.name for constant in model.graph.initializer}
    if any(node.op_type == "Identity" and node.input[0] in constants for node in model.graph.node):
        raise InputError(f"{detector.name} cannot be exported: its candidates come from NumPy or `.data`, not from ops")
    model.doc_string = HOW_TO_RUN
    helper.set_model_props(model, {name: json.dumps(value) for name, value in _notes(detector).items()})
    with serializers.whole_file(path) as file:
        file.write(model.SerializeToString())


def _traced(detector: Detector) -> Any:
    """A detector that keeps a photo's shape takes any H and W, since more padding than `predict`'s would move boxes."""
    move = backend.to_gpu if detector.on_gpu else backend.to_cpu
    mean, deviation = (move(values[:, None, None]) for values in (pretrained.MEAN, pretrained.DEVIATION))

    def detect(images: Variable) -> tuple[Variable, Variable]:
        images = images if detector.stretches or detector.size_step == 1 else Padding()(images)
        return detector.candidates(detector((images - mean) / deviation))

    side = detector.size if detector.stretches else 2 * STRIDE
    sides, places = ({}, {}) if detector.stretches else ({2: "H", 3: "W"}, {1: "A"})
    free_axes = {"images": {0: "N"} | sides, "boxes": {0: "N"} | places, "scores": {0: "N"} | places}
    example = move(np.zeros((1, 3, side, side), np.float32))
    return onnx.export(detect, example, free_axes, {"Padding": _padding, **(detector.onnx_rules or {})})


def _notes(detector: Detector) -> dict[str, Any]:
    return describe(detector) | {
        "resize": "stretch" if detector.stretches else "longer side",
        "tile": int(detector.tile),
        "most_candidates": MOST_CANDIDATES,
        "most_boxes": MOST_BOXES,
        "same_object": SAME_OBJECT,
    }


class Padding(Function):
    """Marks where the file pads its input, as `Detector.as_batch` does. The example that is traced needs none."""

    def forward(self, images: np.ndarray) -> np.ndarray:
        return images.copy()


def _padding(graph: onnx.Graph, op: Padding, images: Variable) -> str:
    missing = graph.add("Mod", graph.add("Neg", graph.add("Shape", images)), [1, 1, STRIDE, STRIDE])
    return graph.add("Pad", images, graph.add("Concat", [0, 0, 0, 0], missing, axis=0), np.float32(GREY[0] / 255))


class Exported(Detector):
    """One of our ONNX files, run by ONNX Runtime on the CPU. All around the network is the same as for a checkpoint."""

    def __init__(self, path: str | Path) -> None:
        runtime = require("onnxruntime", extra="onnx", purpose=f"{path}: running it")
        content = Path(path).read_bytes()
        try:
            self.session = runtime.InferenceSession(content, providers=["CPUExecutionProvider"])
            notes = {name: json.loads(text) for name, text in self.session.get_modelmeta().custom_metadata_map.items()}
        except Exception as error:  # ONNX Runtime's errors have no base class of their own
            raise InputError(f"{path}: it is damaged, or not a file that `minidet export` wrote") from error
        if not notes.keys() >= {*NOTES, "resize"}:
            raise InputError(f"{path}: `minidet export` did not write it, so its classes and its size are unknown")
        self.notes = notes
        self.name, self.backbone_name, self.classes = notes["model"], notes["backbone"], notes["classes"]
        self.size, self.stretches, self.tile = notes["size"], notes["resize"] == "stretch", notes.get("tile", 0)
        self.threshold, self.nms_iou, self.overlapping = notes["threshold"], notes["nms_iou"], notes.get("overlapping")

    def inputs(self, samples: Sequence[Sample]) -> np.ndarray:
        return np.array([sample.image for sample in samples], np.float32).transpose(0, 3, 1, 2) / 255

    def forward(self, images: np.ndarray) -> list[np.ndarray]:
        return self.session.run(["boxes", "scores"], {"images": images})

    def candidates(self, outputs: list[np.ndarray]) -> tuple[Variable, Variable]:
        return Variable(outputs[0]), Variable(outputs[1])
