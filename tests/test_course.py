"""Each lesson runs, prints what its page shows, and bears out what its page claims."""

import contextlib
import io
import re
import runpy
import shutil
import sys
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

import minigrad.functions as F
from detection.boxes import intersection
from minigrad import pretrained
from tests.detection.conftest import tiny_backbones  # noqa: F401
from tests.helpers import snippets

ROOT = Path(__file__).parent.parent
LESSONS, PAGES = ROOT / "examples/lessons", ROOT / "docs/course"


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Run a lesson as a reader does, then its page's code. Gives the lesson's variables."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(LESSONS)

    def run(name, quick=True, draws=True):
        script, page = LESSONS / f"{name}.py", PAGES / f"{name}.md"
        monkeypatch.setattr(sys, "argv", [str(script), *["--quick"] * quick])
        if quick:
            monkeypatch.setattr(pretrained, "fetch", lambda *_: pytest.fail("a quick lesson asked for weights"))
        with contextlib.redirect_stdout(io.StringIO()) as output:
            names = runpy.run_path(str(script), run_name="__main__")
        printed = output.getvalue().splitlines()
        assert [line for block in snippets(page, "text") for line in block.splitlines() if line not in printed] == []
        if draws:
            with Image.open(f"runs/lessons/{name}.png") as picture:
                assert np.std(picture.convert("L")) > 5
        for code in snippets(page, "python"):
            exec(code, dict(names))
        return SimpleNamespace(**names, printed=output.getvalue())

    return run


def test_each_lesson_has_a_page_a_place_in_the_list_and_a_test():
    names = sorted(path.stem for path in LESSONS.glob("[0-9]*.py"))
    assert names == sorted(path.stem for path in PAGES.glob("[0-9]*.md"))
    assert names == re.findall(r"\((\d\d_\w+)\.md\)", (PAGES / "README.md").read_text(encoding="utf-8"))
    assert set(names) == set(re.findall(r'run\("(\w+)"', Path(__file__).read_text(encoding="utf-8")))


def test_three_ways_give_one_gradient_and_it_leads_downhill(run):
    lesson = run("01_gradient")
    assert lesson.by_hand == lesson.by_backward == -16 == pytest.approx(lesson.by_nudge, abs=0.01)
    assert lesson.path == pytest.approx(3 - 2 * 0.6 ** np.arange(12))


def test_the_gradients_of_two_paths_add(run):
    lesson = run("02_graph", draws=find_spec("graphviz") and shutil.which("dot"))
    assert float(lesson.a.grad) == 2 * 6 - 4 and lesson.bias.grad.data.tolist() == [5, 5, 5]


def test_the_graphs_lesson_says_what_its_picture_needs(run, monkeypatch):
    monkeypatch.setitem(sys.modules, "graphviz", None)
    assert "pip install" in run("02_graph", draws=False).printed


def test_the_best_nudge_is_central_in_float64_and_not_the_smallest(run):
    errors = run("03_gradcheck").errors
    assert errors["central, float64"].min() < 1e-10 < errors["one_sided, float64"].min() < 1e-6
    assert errors["central, float32"].min() > 1e-6
    assert all(error[0] > 100 * error.min() < error[-1] for error in errors.values())


def test_an_own_op_has_a_second_derivative(run):
    lesson = run("04_own_op")
    x, s = lesson.points, 1 / (1 + np.exp(-lesson.points))
    assert lesson.curvature.data == pytest.approx(s * (1 - s) * (2 + x * (1 - 2 * s)))


def test_the_network_learns_the_spirals_and_plain_sgd_lags(run):
    accuracy = run("05_network").accuracy
    assert accuracy.pop("SGD") < 0.8 and len(accuracy) == 3 and min(accuracy.values()) > 0.95


def test_loops_im2col_and_the_op_agree(run):
    lesson = run("06_im2col")
    assert lesson.by_loops.tolist() == lesson.by_product.tolist() == lesson.y.data[0, 0].tolist()
    assert lesson.edges[0, 0, 9, 9] == pytest.approx((lesson.grey[9:12, 9:12] * lesson.W).sum())


def test_five_stages_give_a_cell_for_32_pixels(run):
    lesson = run("07_vgg16")
    assert lesson.x.shape[1:] == (512, lesson.side // 32, lesson.side // 32) and "14,714,688 weights" in lesson.printed


@pytest.mark.slow
def test_pretrained_vgg16_tells_cars_best_in_its_last_stage(run):
    lesson = run("07_vgg16", quick=False)
    assert [lesson.chance, *lesson.precision.values()] == pytest.approx([0.19, 0.48, 0.61, 0.58, 0.65, 0.8], abs=0.03)


def test_boxes_follow_their_pixels(run):
    lesson = run("08_boxes")
    assert "IoU [[0.167]]" in lesson.printed
    original, mirrored = (
        np.asarray(view.image.crop(tuple(view.boxes.xyxy[0]))) for view in (lesson.sample, lesson.views["mirror"])
    )
    assert original.size and np.array_equal(original[:, ::-1], mirrored)


def test_the_target_decodes_and_the_loss_is_the_one_by_hand(run):
    lesson = run("09_detector")
    assert lesson.decoded.tolist() == lesson.truth.xyxy.tolist()
    assert [float(term) for term in lesson.terms.values()] == pytest.approx([0.1 * 49 * np.log(2), 2 * 0.25**2])
    assert np.isfinite(lesson.history).all() and np.any(lesson.model.hidden.b.data != 0)  # it starts at 0


@pytest.mark.slow
def test_the_lessons_detector_finds_cars(run):
    assert run("09_detector", quick=False).ap50 > 0.7


def test_winograd_is_convolution_with_fewer_multiplications_and_more_rounding(run):
    lesson = run("10_winograd")
    assert lesson.multiplications[3] == 9 / 4
    assert 2 * lesson.errors[1] < lesson.errors[5] and max(lesson.errors) < 2e-5


def test_with_no_gpu_the_lesson_says_why_and_trains_on_the_cpu(run, monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    lesson = run("11_gpu")
    assert "needs CuPy" in lesson.printed and list(lesson.losses) == ["cpu"]


@pytest.mark.usefixtures("cupy")
def test_with_a_gpu_the_losses_are_the_same_through_another_kernel(run):
    lesson = run("11_gpu")
    assert lesson.losses["gpu"] == pytest.approx(lesson.losses["cpu"], rel=1e-3)
    assert "convolution by minigrad.kernels.cuda.winograd" in lesson.printed


def test_the_gradient_vanishes_then_explodes_and_skips_tame_it(run):
    lesson = run("12_depth")
    plain, normed, skipping = lesson.growth.values()
    assert plain < 1e-5 and normed > 50 * skipping > 50
    assert lesson.accuracy["plain"] < 0.5 and lesson.accuracy["batch norm and skips"] > 0.9


def test_giou_leads_a_box_to_its_car(run):
    assert run("13_three_mends").reached == pytest.approx({"IoU": 0, "GIoU": 1}, abs=0.02)


@pytest.mark.slow
def test_the_pyramid_beats_each_of_its_maps(run):
    assert list(run("13_three_mends", quick=False).overlap.values()) == pytest.approx([0.47, 0.58, 0.7], abs=0.04)


def test_each_output_that_answers_for_a_car_lies_on_it(run):
    lesson = run("14_assignment")
    for _, xyxy, cars in lesson.answers.values():
        assert (np.diag(intersection(xyxy, lesson.truth.xyxy[cars])) > 0).all()


def test_attention_finds_a_far_patch_of_the_same_colour(run):
    lesson = run("15_attention")
    rows, columns = np.indices((28, 28))
    assert lesson.looks[np.hypot(rows - lesson.row, columns - lesson.column) > 10].sum() > 0.2


def test_a_transformer_has_a_token_for_16_pixels(run):
    lesson = run("16_transformer")
    assert lesson.features["DINOv2"].shape == (lesson.count, lesson.side // 16, lesson.side // 16, 768)


@pytest.mark.slow
def test_a_linear_layer_does_best_on_dinov2(run):
    dino, resnet, colours = (shares[-1] for shares in run("16_transformer", quick=False).accuracy.values())
    assert dino > 0.9 > resnet > 0.7 > colours


@pytest.mark.usefixtures("tiny_backbones")
def test_the_decoder_by_hand_is_detrs(run, monkeypatch):
    calls, attention = [], F.attention
    monkeypatch.setattr(F, "attention", lambda q, k, *others: calls.append((q, k)) or attention(q, k, *others))
    lesson = run("17_detr")
    q, k = [(q, k) for q, k in calls if q.shape[2] != k.shape[2]][lesson.model.depth - 1]  # the first scene's last look
    weights = attention(q, k, np.eye(k.shape[2], dtype=np.float32)).data  # with these values, the output is the weights
    assert lesson.looks == pytest.approx(weights[0].mean(axis=0), abs=1e-5)
    logits = lesson.model.class_head(lesson.model.norm(lesson.x))
    assert logits.data[0] == pytest.approx(lesson.outputs[0].logits.data[0, -1], abs=1e-4)


@pytest.mark.slow
def test_queries_keep_to_their_places_and_stop_repeating_each_other(run):
    lesson = run("17_detr", quick=False)
    assert lesson.own < 0.6 * lesson.overall and lesson.repeats[-1] < lesson.repeats[0] / 2


def test_the_classifier_changes_the_default_detectors_scores(run):
    found = run("18_default").found
    assert not np.array_equal(found["both"][0].scores, found["both, and a classifier"][0].scores)


@pytest.mark.slow
def test_the_head_finds_and_the_classifier_names(run):
    lesson = run("18_default", quick=False)
    *heads, whole = (scores.ap50 for scores in lesson.scores.values())
    assert whole > 0.9 and whole > max(heads) + 0.1 and lesson.finding["both"] > 0.9
