import os
import shutil
import sys
import warnings
from pathlib import Path

import numpy as np
import pytest

from minigrad import backend
from tests.gpu import stand_in as cupy_stand_in


def pytest_addoption(parser):
    parser.addoption("--card", action="store_true", help="run the GPU's tests on the real CuPy, not on its stand-in")
    parser.addoption("--all-tools", action="store_true", help="fail, where a test would be skipped for lack of a tool")


@pytest.fixture(scope="session")
def real_data():
    """The folder of published datasets, which are not part of the project."""
    if "MINIDET_TEST_DATA" not in os.environ:
        pytest.skip("MINIDET_TEST_DATA does not name a folder of real photos")
    return Path(os.environ["MINIDET_TEST_DATA"])


@pytest.fixture(scope="session")
def torch():
    """PyTorch, as an oracle."""
    return pytest.importorskip("torch", reason="PyTorch is not installed; it comes with the `oracles` extra")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def missing(request):
    """Call it with what a test lacks, to skip that test. Under --all-tools it fails instead."""
    return pytest.fail if request.config.getoption("--all-tools") else pytest.skip


@pytest.fixture
def stand_in(request, monkeypatch, missing):
    """The stand-in, under CuPy's name, with its counts at zero."""
    if request.config.getoption("--card"):
        pytest.skip("this test needs the stand-in, and --card asks for the real CuPy")
    if sys.platform == "win32" or not shutil.which("g++"):
        missing("the stand-in for CuPy runs the GPU's kernels through g++, on Linux or macOS")
    monkeypatch.setitem(sys.modules, "cupy", cupy_stand_in)
    monkeypatch.setitem(sys.modules, "cupyx.scipy.special", cupy_stand_in.special)
    cupy_stand_in.counts.clear()
    return cupy_stand_in


@pytest.fixture
def cupy(request):
    """The real CuPy under --card, and else the stand-in. A kernel that fails its self-check fails the test."""
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "minigrad.kernels.cuda")
        yield backend.require_gpu() if request.config.getoption("--card") else request.getfixturevalue("stand_in")


@pytest.fixture(params=["cpu", "gpu"])
def move(request):
    """Run a test once for each device. This function puts an array there."""
    if request.param == "cpu":
        return backend.to_cpu
    request.getfixturevalue("cupy")
    return backend.to_gpu
