"""Keep files of the present format, with what they predict and how they resume. Run this when a format is released.

    python -m tests.released.make

The networks are the real ones, so the files pin every parameter's name and shape. Their weights repeat a short
pattern, which lets xz pack tens of megabytes into tens of kilobytes. Files that are there already are left alone.
"""

import csv
import json
import lzma
import math
import signal
import tarfile
import tempfile
from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

import numpy as np

import detection
from detection import models
from detection.data.scenes import write_scenes
from detection.models import model_named
from detection.training import checkpoint
from minigrad import optimizers, serializers

FOLDER = Path(__file__).parent
PERIOD = 251  # a prime, so that no two neighbouring filters are alike
# These backbones change the layers that follow them.
OTHER_BACKBONES = {"box": "vgg16", "ssd": "vgg16", "faster-rcnn": "vgg16", "rcnn": "vgg16", "yolov1": "darknet"}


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


def patterned(kind, backbone=None, classes=("car", "救急車")):
    detector, rng = kind(classes, backbone, size=96, pretrained=False), np.random.default_rng(0)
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
    if detector.name == "yolov1":  # its scores have no sigmoid, and would all be clipped to 0
        detector.head.W.data *= 0.1
        detector.head.b.data += 0.5
    return detector


def keep_checkpoint(stem, detector, folder):
    checkpoint.save(path := folder / "last.h5", detector, epoch=1, step=2)
    (FOLDER / f"{stem}.h5.xz").write_bytes(lzma.compress(path.read_bytes()))
    (FOLDER / f"{stem}.json").write_text(json.dumps(predictions(detector)) + "\n", encoding="utf-8")


def losses_of(run):
    with (run / "results.csv").open(encoding="utf-8") as file:
        return [float(row["train_loss"]) for row in csv.DictReader(file)]


def keep_stopped_run(stem, model, run):
    """A run of four epochs that got Ctrl-C within its second, with its photos inside, and the losses of all four."""
    update, updates = optimizers.Optimizer.update, []

    def update_and_repeat(optimizer):
        update(optimizer)
        for param, states in optimizer.states.items():
            for array in param.data, *states:
                array[...] = np.resize(array.ravel()[:PERIOD], array.shape)
        updates.append(None)
        if len(updates) == 3:
            signal.raise_signal(signal.SIGINT)

    data = write_scenes(run / "photos", train=4, val=2)
    checkpoint.save(run / "start.h5", patterned(model_named(model), classes=["object"]))
    with patch.object(optimizers.Optimizer, "update", update_and_repeat), suppress(KeyboardInterrupt):
        detection.train(data, epochs=4, batch=2, single_class=True, device="cpu", init=run / "start.h5", out=run)
    with tarfile.open(FOLDER / f"{stem}.tar.xz", "w:xz") as archive:
        for name in "photos", "config.json", "results.csv", "last.h5", "best.h5":
            archive.add(run / name, name)
    detection.train(resume=run)
    (FOLDER / f"{stem}.json").write_text(json.dumps(losses_of(run)) + "\n", encoding="utf-8")


if __name__ == "__main__":
    prefix = f"format{serializers.FORMAT_VERSION}"
    with tempfile.TemporaryDirectory() as temporary:
        for name, backbone in [*dict.fromkeys(models.MODELS).items(), *OTHER_BACKBONES.items()]:
            if not (FOLDER / f"{(stem := '-'.join(filter(None, [prefix, name, backbone])))}.json").exists():
                keep_checkpoint(stem, patterned(model_named(name), backbone), Path(temporary))
        for name in "center", "faster-rcnn":
            if not (FOLDER / f"{(stem := f'{prefix}-run-{name}')}.json").exists():
                keep_stopped_run(stem, name, Path(temporary, name))
