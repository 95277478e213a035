"""Keep a checkpoint of each detector in the present format, with what it predicts. Run this when a format is released.

    python -m tests.released.make

The networks are the real ones, so the files pin every parameter's name and shape. Their weights repeat a short
pattern, which lets xz pack tens of megabytes into tens of kilobytes. Files that are there already are left alone.
"""

import json
import lzma
import math
import tempfile
from pathlib import Path

import numpy as np

from detection import models
from detection.models import checkpoint
from minigrad import serializers

FOLDER = Path(__file__).parent
PERIOD = 251  # a prime, so that no two neighbouring filters are alike


def picture():
    """Coloured blocks, from arithmetic alone."""
    y, x, channel = np.ogrid[:72, :96, :3]
    return ((x // 9 * 67 + y // 7 * 41) * (channel + 2) % 256).astype(np.uint8)


def predictions(detector):
    found = detector.predict(picture(), conf=0.001)[:5]
    return {
        "classes": detector.classes,
        "threshold": detector.threshold,
        "boxes": found.xyxy.tolist(),
        "scores": found.scores.tolist(),
        "labels": found.labels.tolist(),
    }


def patterned(kind):
    detector, rng = kind(["car", "救急車"], size=96, pretrained=False), np.random.default_rng(0)
    detector.predict(picture())  # layers learn their widths
    detector.threshold = 0.375
    for name, param in detector.named_params().items():
        shape = param.shape
        pattern = rng.permutation(np.resize([-1, 1], PERIOD if len(shape) > 1 else 7))
        if len(shape) > 1:
            values = pattern / math.sqrt(math.prod(shape[1:]) if len(shape) == 4 else shape[0])
        else:
            values = pattern / 8 + name.endswith(("gamma", "avg_var"))
        param.assign(np.resize(values.astype(np.float32), shape))
    return detector


if __name__ == "__main__":
    for name, kind in models.MODELS.items():
        stem = f"format{serializers.FORMAT_VERSION}-{name}"
        if not (FOLDER / f"{stem}.h5.xz").exists():
            detector = patterned(kind)
            with tempfile.TemporaryDirectory() as temporary:
                checkpoint.save(path := Path(temporary, "last.h5"), detector, epoch=1, step=2)
                (FOLDER / f"{stem}.h5.xz").write_bytes(lzma.compress(path.read_bytes()))
            (FOLDER / f"{stem}.json").write_text(json.dumps(predictions(detector)) + "\n", encoding="utf-8")
