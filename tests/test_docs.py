"""The manual's code runs, its links lead somewhere, and the names that it points to exist."""

import ast
import re
import shlex
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

import detection
import minigrad
import minigrad.functions as F
import minigrad.layers as L
from detection import cli, metrics
from detection.data.scenes import KINDS, draw_scene
from minigrad import optimizers
from minigrad.models import Sequential
from tests.detection.conftest import scenes, tiny_backbones  # noqa: F401
from tests.detection.models.test_detr import small_coco  # noqa: F401
from tests.detection.painted import painted, write_video
from tests.helpers import snippets

ROOT = Path(__file__).parent.parent
READMES = sorted(ROOT.glob("README*.md"))
PAGES = [*READMES, ROOT / "weights/README.md", *sorted(ROOT.glob("docs/**/*.md"))]
GUIDES = [ROOT / "docs/architecture.md", ROOT / "docs/extending.md", *sorted(ROOT.glob("docs/course/[0-9]*.md"))]
MANUAL = ["minidet", "data", "scoring", "tiles", "onnx", "detr", "center", "detectors"]

pytestmark = pytest.mark.usefixtures("tiny_backbones")


def each(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.relative_to(ROOT).as_posix())


def commands_of(page):
    """The arguments of each `minidet` line in the page's shell blocks."""
    lines = [line for block in snippets(page, "|sh|bash") for line in block.splitlines()]
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("minidet ")]


@pytest.fixture
def workplace(tmp_path, monkeypatch, request):
    """A user's folder with photos in it, where any training is one epoch at a small size."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(request.getfixturevalue("scenes"), "photos")
    shutil.copy("photos/JPEGImages/val_0000.jpg", "new_photo.jpg")
    train = detection.train

    def briefly(*arguments, **options):
        return train(*arguments, **options | {"minutes": None, "epochs": 1, "size": 64})

    monkeypatch.setattr(detection, "train", briefly)
    monkeypatch.setattr("detection.training.train", briefly)


@each(READMES)
@pytest.mark.usefixtures("workplace", "small_coco")
def test_the_readmes_commands_and_python_run(page):
    for arguments in commands_of(page):
        assert cli.main(arguments) == 0, arguments
    assert detection.load("runs/train/best.h5").size == 64 and Path("runs/predict/new_photo_2.jpg").exists()
    names = {}
    for code in snippets(page, "python"):
        exec(code, names)
    assert page.name != "README.md" or isinstance(names["found"], detection.Boxes)


@pytest.fixture
def after_training(workplace, small_coco):  # noqa: F811
    """With a run, and with every file that the manual's commands name."""
    pytest.importorskip("av", reason="needs the video extra")
    pytest.importorskip("onnxruntime", reason="needs the onnx extra")
    detection.train("photos/")
    Path("new").mkdir()
    for name in "photo.jpg", "big.jpg", "new/a.jpg":
        shutil.copy("new_photo.jpg", name)
    for name in "new-photos", "moved/photos":
        shutil.copytree("photos", name)
    write_video("clip.mov", [painted()] * 3)
    shutil.copy("clip.mov", "clip.mp4")


@pytest.mark.slow
@each([ROOT / f"docs/{name}.md" for name in MANUAL])
@pytest.mark.usefixtures("after_training")
def test_a_pages_commands_and_python_run(page, monkeypatch, rng):
    monkeypatch.setattr("detection.suspects.describer", lambda _: lambda record, xyxy: rng.random((len(xyxy), 8)))
    for arguments in (commands := commands_of(page)):
        needs_hardware = "gpu" in arguments or (arguments[0] == "predict" and "0" in arguments)  # or a camera
        if arguments != ["--version"] and not needs_hardware:
            assert cli.main(arguments) == 0, arguments
    names = {}
    for code in snippets(page, "python"):
        exec(code, names)
    assert commands or names


@pytest.mark.usefixtures("cupy")
def test_the_gpu_pages_python_runs():
    model, loader = Sequential(L.Linear(2)), minigrad.DataLoader([(np.ones(3, np.float32), 0)], 1)
    names = {"model": model, "loader": loader, "minigrad": minigrad, "F": F}
    for code in snippets(ROOT / "docs/gpu.md", "python"):
        exec(code, names)
    ((x, _),) = loader
    assert minigrad.backend.on_gpu(names["mish"](model(x)).data)


def test_no_page_has_python_that_nothing_runs():
    """The lessons' pages are run in test_course.py, and loop.md in detection/test_loop.py."""
    covered = {*MANUAL, "README", "README.ja", "minigrad", "extending", "gpu", "loop"}
    assert {page.stem for page in PAGES if snippets(page, "python") and page.parent.name != "course"} <= covered


def test_the_frameworks_snippets_run_and_learn():
    names = {}
    for code in snippets(ROOT / "docs/minigrad.md", "python"):
        exec(code, names)
    assert float(names["loss"]) < 0.01


def test_the_added_op_passes_its_gradient_check():
    """In a process of its own, since another test looks at every subclass of Function."""
    code = snippets(ROOT / "docs/extending.md", "python")[0]
    assert "gradcheck(arctan" in code
    subprocess.run([sys.executable, "-X", "utf8", "-"], input=code.encode(), check=True, cwd=ROOT)


@pytest.mark.usefixtures("workplace")
def test_the_added_detector_runs_from_the_commands_of_its_page():
    page = ROOT / "docs/extending.md"
    _, detector, *python = snippets(page, "python")
    Path("mine.py").write_text(detector, encoding="utf-8")
    (commands,) = [block.splitlines() for block in snippets(page, "") if "mine.py:Squares" in block]
    for line in commands:
        if "export" not in line or find_spec("onnx"):
            assert cli.main(shlex.split(line, comments=True)[1:]) == 0, line
    assert Path("runs/predict/new_photo.jpg").exists()
    exec(python[0], names := {})
    assert isinstance(names["found"], detection.Boxes) and names["detector"].name == "squares"


def test_the_added_detector_learns_a_few_scenes_by_heart(rng):
    names = {}
    exec(snippets(ROOT / "docs/extending.md", "python")[1], names)
    pictures, truths = zip(*[draw_scene(rng, (96, 96), cars=(cars, cars)) for cars in (0, 1, 2, 2)])
    model = names["Squares"](KINDS, size=96)
    optimizer, images = optimizers.Adam(0.003).setup(model), model.as_batch(pictures)
    for _ in range(80):
        sum(model.losses(model(images), truths).values()).backward()
        optimizer.update()
        model.cleargrads()
    found = [model.predict(picture, conf=0.3) for picture in pictures]
    assert metrics.evaluate(found, list(truths), list(KINDS)).ap50 > 0.9
    assert np.array_equal(list(map(len, found)), [0, 1, 2, 2])


@each(PAGES)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def defined_in(scope, prefix=""):
    """The classes, functions and constants of a parsed file, and "Class.member" for what each class holds."""
    for node in scope.body:
        if isinstance(node, ast.ClassDef):
            yield from defined_in(node, f"{node.name}.")
        if isinstance(node, ast.ClassDef | ast.FunctionDef):
            yield prefix + node.name
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            yield from (prefix + ast.unparse(target) for target in getattr(node, "targets", None) or [node.target])


@each(GUIDES)
def test_names_are_in_the_files_that_the_tables_give(page):
    rows = re.findall(r"^\| \[[^]]+\]\(([^)]+\.py)\) \|([^|]*)\|", page.read_text(encoding="utf-8"), re.M)
    assert rows
    for file, names in rows:
        defined = set(defined_in(ast.parse((page.parent / file).read_text(encoding="utf-8"))))
        assert set(re.findall(r"`(.+?)`", names)) <= defined, file


@pytest.mark.parametrize("package", ["minigrad", "detection"])
def test_the_architecture_page_lists_each_part_of_a_package(package):
    text = (ROOT / "docs/architecture.md").read_text(encoding="utf-8")
    table = text.split(f"| In `{package}/` |")[1].split("\n\n")[0]
    listed = re.findall(r"`(.+?)`", "".join(re.findall(r"^\|[^|]*", table, re.M)))
    parts = [path.name for path in (ROOT / package).glob("[!_]*.py")]
    parts += [f"{path.parent.name}/" for path in (ROOT / package).glob("*/__init__.py")]
    assert sorted(listed) == sorted(parts)
