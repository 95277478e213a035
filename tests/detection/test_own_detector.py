"""A user's detector runs only when they name its file. tests/test_docs.py runs the one in the manual."""

import pytest

import detection
from detection.export import export_onnx
from detection.models import model_named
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

class Uncalled(Center):
    recipes = [type(Center.recipes[0])]

class Unsummed(Center):
    def losses(self, outputs, truths):
        return {"all": outputs}

class Logits(Center):
    def candidates(self, outputs):
        return super().candidates(outputs)[0], super().candidates(outputs)[1] - 1

class Untraced(Center):
    def candidates(self, outputs):
        return super().candidates(outputs)[0], super().candidates(type(outputs)(outputs.data.copy()))[1]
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
    status, _, err = minidet("train", scenes, *SMALL, *model, "--epochs", 1, "--out", "run")
    assert status == 0 and err.rstrip().endswith(f"mine.py:{name}")  # in the command that it suggests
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
    [
        ("centre", "choose from"),
        ("code/gone.py:Mine", "no such Python file"),
        ("code/mine.py:mine", "has no class 'mine'"),
        ("code/mine.py:Path", "not a subclass"),
        ("code/mine.py:Uncalled", "instances of Recipe"),
        ("code/mine.py:Unsummed", "Unsummed.losses must give"),
        ("code/mine.py:Logits", "from 0 to 1"),
    ],
)
def test_a_mistake_in_the_model_is_named(scenes, model, cause):
    status, _, err = minidet("train", scenes, *SMALL, "--epochs", 1, "--model", model)
    assert status in (1, 2) and cause in err.splitlines()[-1]


def test_scores_that_export_cannot_follow_are_refused():
    pytest.importorskip("onnx", reason="needs the onnx extra")
    with pytest.raises(detection.InputError, match="not from ops"):
        export_onnx(model_named("code/mine.py:Untraced")(["car"], size=64), "model.onnx")
