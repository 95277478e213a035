"""A user's detector runs only when they name its file. tests/test_docs.py runs the one in the manual."""

import pytest

import detection
from detection.training import checkpoint
from tests.detection.running import minidet
from tests.detection.test_runs import SMALL, no_pictures  # noqa: F401

pytestmark = pytest.mark.usefixtures("tiny_backbones")
CODE = """
from pathlib import Path
from detection.models.center import Center
from its_neighbour import IOU

Path("ran").touch()

class Mine(Center):
    nms_iou = IOU

class Namesake(Center):
    name = "center"
"""


@pytest.fixture(autouse=True)
def workplace(tmp_path, monkeypatch):
    (tmp_path / "code").mkdir()
    (tmp_path / "code/mine.py").write_text(CODE, encoding="utf-8")
    (tmp_path / "code/its_neighbour.py").write_text("IOU = 0.6", encoding="utf-8")
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("name", ["Mine", "Namesake"])
def test_a_checkpoint_never_runs_code_by_itself(scenes, tmp_path, name):
    model = ["--model", f"code/mine.py:{name}"]
    assert minidet("train", scenes, *SMALL, *model, "--epochs", 1, "--out", "run")[0] == 0
    commands = [
        ["predict", "run/best.h5", scenes / "JPEGImages/val_0000.jpg"],
        ["eval", "run/best.h5", scenes],
        ["train", "--resume", "run", "--epochs", 2],
        ["train", scenes, "--init", "run/best.h5", "--epochs", 1, "--single-class"],
    ]
    (tmp_path / "ran").unlink()
    for command in commands:
        status, _, err = minidet(*command)
        assert status in (1, 2) and f"pass --model FILE.py:{name}" in err and not (tmp_path / "ran").exists()
    for command in commands:
        assert minidet(*command, *model)[0] == 0
    assert checkpoint.read_notes("run/last.h5")["epoch"] == 2
    assert type(detection.load("run/last.h5", model=model[1])).__name__ == name


@pytest.mark.parametrize(
    ("model", "cause"),
    [("code/gone.py:Mine", "no such Python file"), ("code/mine.py:Path", "not a subclass"), ("centre", "choose from")],
)
def test_a_model_that_is_not_there_is_named(scenes, model, cause):
    status, _, err = minidet("train", scenes, "--model", model)
    assert status in (1, 2) and cause in err and len(err.splitlines()) == 1
