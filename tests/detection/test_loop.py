"""The commands and the Python of "From photos to counts" run as they are written."""

import json
import shlex
from pathlib import Path

import numpy as np
import pytest

import detection
from detection.data.scenes import write_scenes
from tests.detection.models.test_detr import small_coco  # noqa: F401
from tests.detection.painted import painted, write_video
from tests.detection.running import minidet
from tests.helpers import snippets

PAGE = Path(__file__).parents[2] / "docs/loop.md"


@pytest.mark.slow
@pytest.mark.usefixtures("small_coco")
def test_the_page_runs(scenes, tmp_path, monkeypatch):
    pytest.importorskip("av", reason="needs the video extra")
    Path("photos").symlink_to(scenes)
    (write_scenes(tmp_path / "others", 4, 1, seed=5) / "JPEGImages").rename("new")
    write_video("clip.mov", [painted()] * 3)
    Path("clip.mov").rename("clip.mp4")
    train, rng = detection.train, np.random.default_rng(0)
    monkeypatch.setattr(
        detection, "train", lambda **options: train(**options | {"minutes": None, "epochs": 1, "size": 64})
    )
    monkeypatch.setattr("detection.suspects.describer", lambda _: lambda record, xyxy: rng.random((len(xyxy), 8)))
    for line in "".join(snippets(PAGE, "")).splitlines():
        unsure = ["--conf=0.002"] * line.startswith("minidet label")  # one epoch leaves a model unsure of everything
        status, out, err = minidet(*shlex.split(line)[1:], *unsure)
        assert status == 0, (line, out, err)
    exec(snippets(PAGE, "python")[0], {})
    assert len(list(Path("more").rglob("*.jpg"))) == 5 and Path("runs/check/suspects.jpg").exists()
    assert Path("boxes.csv").exists() and Path("runs/predict/clip.mp4").exists()
    report = json.loads(minidet("check", "photos", "--model", "runs/second/best.h5", "--json")[1])
    assert report["images"] == 14 and Path(report["suspects"][0]["file"]).exists()
