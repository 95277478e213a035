"""The model answers pass, the starting files fail, and a usual slip gets a message that says where it is."""

import ast
import runpy
import sys
from pathlib import Path

import pytest

EXERCISES = Path(__file__).parent.parent / "examples/exercises"
NAMES = sorted(path.name for path in EXERCISES.glob("[0-9]*.py"))


@pytest.fixture
def check(monkeypatch, capsys):
    """The command's exit code and its last line."""
    monkeypatch.syspath_prepend(EXERCISES)

    def check(file):
        monkeypatch.setattr(sys, "argv", ["check.py", str(file)])
        with pytest.raises(SystemExit) as end:
            runpy.run_path(str(EXERCISES / "check.py"), run_name="__main__")
        return end.value.code, "".join(capsys.readouterr()).splitlines()[-1]

    return check


@pytest.mark.parametrize("name", NAMES)
def test_the_answer_passes_and_the_starting_file_does_not(check, name):
    assert check(EXERCISES / "answers" / name) == (0, "All is right.")
    code, line = check(EXERCISES / name)
    assert code == 1 and line.startswith("not written yet: ")


@pytest.mark.parametrize("name", NAMES)
def test_a_starting_file_asks_for_what_its_answer_gives_and_the_page_lists_it(name):
    def docstrings(file):
        nodes = ast.walk(ast.parse(file.read_text(encoding="utf-8")))
        return [ast.get_docstring(node) for node in nodes if isinstance(node, ast.Module | ast.FunctionDef)]

    assert docstrings(EXERCISES / name) == docstrings(EXERCISES / "answers" / name)
    assert name in (EXERCISES.parent.parent / "docs/course/README.md").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("name", "right", "slip", "message"),
    [
        ("1_op", "gy * (1 - share)", "gy * share", "order 1 for input 1 (b), at element ("),
        ("1_op", "F.sigmoid(a - b)", "F.sigmoid(a - b).data", "must use ops on Variables"),
        ("1_op", "np.maximum(a, b)", "0", "has inf at [0], but should have 1000.69"),
        ("2_im2col", "np.add.at(image, places, rows)", "image[places] += rows", "col2im to (1, 3, 3)"),
        ("3_boxes", ".clip(min=0)", "", "iou of [0. 0. 4. 2.] and [5. 0. 9. 2.]"),
        ("3_boxes", "np.argsort(-scores)", "np.argsort(scores)", "keeps [0, 1], but should keep [1, 0]"),
        ("4_matcher", "matches[overlaps.argmax(axis=1)] =", "_ =", "has 0 at [1], but should have 1"),
        ("5_attention", "np.sqrt(q.shape[2])", "np.sqrt(6)", "attention with three heads has"),
        ("5_attention", "/ np.sqrt(q.shape[2])", "/ np.sqrt(q.shape[2]); scores = scores.data", "input 0 (q)"),
        ("6_detector", "[columns, rows]", "[rows, columns]", "the best box of decode(encode("),
        pytest.param("6_detector", "5 * boxes", "0 * boxes", "should be over 0.9", marks=pytest.mark.slow),
    ],
)
def test_a_slip_is_named(check, tmp_path, name, right, slip, message):
    answer = (EXERCISES / "answers" / f"{name}.py").read_text(encoding="utf-8")
    (file := tmp_path / f"{name}.py").write_text(answer.replace(right, slip), encoding="utf-8")
    code, line = check(file)
    assert code == 1 and line.startswith("wrong: ") and message in line


def test_a_file_of_another_name_gets_the_list_of_tasks(check, tmp_path):
    code, line = check(tmp_path / "mine.py")
    assert code == 2 and all(name in line for name in NAMES)
