"""Files that released versions wrote still open, and predict or resume as they did. `make.py` made them."""

import json
import lzma
import tarfile

import h5py
import numpy as np
import pytest

import detection
from minigrad import serializers
from tests.released.make import FOLDER, losses_of, predictions

KEPT = sorted(path.name.removesuffix(".h5.xz") for path in FOLDER.glob("*.h5.xz"))
RUNS = sorted(path.name.removesuffix(".tar.xz") for path in FOLDER.glob("*.tar.xz"))
LARGE = ("-vgg16", "-darknet")  # up to 550 MB unpacked


def test_every_format_version_has_a_checkpoint():
    versions = {name.split("-")[0] for name in KEPT}
    assert versions == {f"format{version + 1}" for version in range(serializers.FORMAT_VERSION)}


@pytest.mark.parametrize("name", [pytest.param(n, marks=[pytest.mark.slow] * n.endswith(LARGE)) for n in KEPT])
def test_a_released_checkpoint_predicts_the_same(name, tmp_path):
    path = tmp_path / "last.h5"
    path.write_bytes(lzma.decompress((FOLDER / f"{name}.h5.xz").read_bytes()))
    with h5py.File(path) as file:
        assert name.startswith(f"format{file.attrs['format_version']}-")
    detector = detection.load(path)
    now, then = predictions(detector), json.loads((FOLDER / f"{name}.json").read_text(encoding="utf-8"))
    assert then["boxes"]
    # Proposals that cover the same cells tie. Which one wins depends on the CPU, in the released code too.
    if name.endswith("1-rcnn-vgg16"):  # here the winners also score differently, which changes the order
        is_same = abs(np.array(then.pop("boxes"))[:, None] - now.pop("boxes")).max(axis=2) <= 0.02
        is_same &= abs(np.subtract.outer(then.pop("scores"), now.pop("scores"))) <= 1e-4
        assert is_same.any(axis=1).sum() >= 3
    else:
        moved = abs(np.subtract(now.pop("boxes"), then.pop("boxes"))).max(axis=1) > 0.02  # pixels
        assert moved.sum() <= (2 if name.endswith("fast-rcnn") else 0)
        np.testing.assert_allclose(now.pop("scores"), then.pop("scores"), atol=1e-4)
    assert now == then


@pytest.mark.parametrize("name", RUNS)
def test_a_released_run_resumes_as_it_would_have(name, tmp_path):
    with tarfile.open(FOLDER / f"{name}.tar.xz") as archive:
        archive.extractall(tmp_path)
    assert len(losses_of(tmp_path)) == 1
    detection.train(resume=tmp_path)
    assert losses_of(tmp_path) == pytest.approx(json.loads((FOLDER / f"{name}.json").read_bytes()), rel=0.01)
