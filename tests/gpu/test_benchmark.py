"""benchmarks/gpu.py from end to end, at tiny sizes, with the stand-in in CuPy's place."""

import os
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent.parent
AS_CUPY = "import sys\nfrom tests.gpu import stand_in\nsys.modules[__name__] = stand_in\n"
NARROW_VGG = "from minigrad.models import VGG16\nVGG16.STAGES = [[8] * len(stage) for stage in VGG16.STAGES]\n"


def benchmark(folder, cupy_source):
    (folder / "cupy.py").write_text(cupy_source, encoding="utf-8")
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, [folder, ROOT]))}
    command = [sys.executable, ROOT / "benchmarks/gpu.py", "--quick"]
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)


@pytest.mark.slow
def test_every_part_passes(stand_in, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(NARROW_VGG, encoding="utf-8")
    done = benchmark(tmp_path, AS_CUPY)
    report = (tmp_path / "gpu-report.md").read_text(encoding="utf-8")
    assert done.returncode == 0 and report.count("- passed") == 9, report
    assert "conv 7x7/2" in report and "forward: DETR" in report and "relative error" in report and "AP50" in report


def test_without_cupy_it_says_what_to_install(tmp_path):
    done = benchmark(tmp_path, "raise ModuleNotFoundError(name='cupy')")
    assert done.returncode == 1 and done.stderr.startswith("error: the GPU needs CuPy")


def test_a_broken_cupy_is_told_from_a_missing_one(tmp_path):
    done = benchmark(tmp_path, "raise ImportError('====\\nOriginal error:\\n  no libcudart\\n====\\n')")
    assert done.returncode == 1 and done.stderr.startswith("error: CuPy does not load (ImportError: no libcudart)")


def test_the_report_goes_on_past_failures(tmp_path):
    report = runpy.run_path(str(ROOT / "benchmarks/gpu.py"))["Report"](tmp_path / "report.md", "A card", tmp_path)
    for title, code, limit in [
        ("crash", "import os; print('last words'); os._exit(3)", 100),
        ("hang", "import time; time.sleep(100)", 0.1),
        ("fall-back", "print('is off by 1; using the slower im2col')", 100),
        ("fine", "", 100),
    ]:
        report.add(title, *report.run(["-c", code], limit))
    assert [passed for _, passed, _ in report.parts] == [False, False, False, True]
    text = (tmp_path / "report.md").read_text(encoding="utf-8")
    assert text.count("- FAILED") == 3 and "last words" in text and "stopped after" in text
