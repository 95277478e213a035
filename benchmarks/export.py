"""How far ONNX Runtime is from `predict`: python benchmarks/export.py PHOTOS CHECKPOINT...

Each photo goes through examples/run_onnx.py, which has only the exported file. Boxes are in the photo's pixels.
"""

import contextlib
import functools
import io
import runpy
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnxruntime

import detection
from detection.data import find_images
from detection.export import export_onnx

EXAMPLE = str(Path(__file__).parent.parent / "examples/run_onnx.py")
THRESHOLD = 0.05  # lower than a trained one, for more boxes to compare


def run_example(model, photo):
    sys.argv = [EXAMPLE, str(model), str(photo)]
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        runpy.run_path(EXAMPLE)
    return np.array([line.split("\t")[1:] for line in printed.getvalue().splitlines()], float).reshape(-1, 5)


def compare(checkpoint, photos):
    detector, errors, unequal = detection.load(checkpoint), [], 0
    detector.threshold = THRESHOLD
    with tempfile.TemporaryDirectory() as folder:
        export_onnx(detector, model := Path(folder, "model.onnx"))
        for photo in photos:
            theirs, ours = run_example(model, photo), detector.predict(photo)
            if len(theirs) == len(ours):
                errors += list(abs(theirs - np.column_stack([ours.scores, ours.xyxy])))
            else:
                unequal += 1
    score, *corners = np.max(errors, axis=0)
    print(
        f"{detector.name} on {detector.backbone_name}: {len(errors)} boxes, within {max(corners):.3f} px and "
        f"{score:.1e} in score; {unequal} of {len(photos)} photos have another number of boxes"
    )


if __name__ == "__main__":
    onnxruntime.InferenceSession = functools.lru_cache(1)(onnxruntime.InferenceSession)  # once a model, not a photo
    photos, checkpoints = find_images(sys.argv[1]), sys.argv[2:]
    for checkpoint in checkpoints:
        compare(checkpoint, photos)
