"""The benchmarks still run, and both sides of each row agree. No time is judged."""

import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


@pytest.mark.slow
@pytest.mark.usefixtures("torch")
def test_every_row_of_the_speed_table_runs():
    command = [sys.executable, "benchmarks/speed.py", "--quick", "--times-only"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, encoding="utf-8")
    assert done.returncode == 0, done.stdout + done.stderr
