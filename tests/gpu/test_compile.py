"""NVRTC compiles each kernel for the oldest card that we serve, a GTX 1060, and for an H100."""

import re
from importlib.resources import files

import numpy as np
import pytest

from minigrad.kernels.cuda import formulas
from minigrad.kernels.cuda.launch import BLOCK, source
from tests.gpu import nvrtc
from tests.gpu.emulator import elementwise_source

FILES = sorted(file.name[:-3] for file in files("minigrad.kernels.cuda").iterdir() if file.name.endswith(".cu"))
REGISTERS = 1 << 16  # that a block may use, on every card


@pytest.fixture(scope="module")
def compiler(missing):
    return nvrtc.load() or missing("NVRTC is not installed; on Linux it comes with the `oracles` extra")


def assert_compiles(compiler, code, architecture):
    log = nvrtc.compile_for(compiler, code, architecture)
    assert "warning #" not in log  # those about the source are numbered
    kernels = re.findall(r"^KERNEL (\w+)", code, re.MULTILINE)
    assert kernels and sorted(re.findall(r"Compiling entry function '(\w+)'", log)) == sorted(kernels)
    assert max(map(int, re.findall(r"Used (\d+) registers", log))) * BLOCK <= REGISTERS
    assert set(re.findall(r"(\d+) bytes stack frame", log)) == {"0"}, "an array has left the registers"


@pytest.mark.parametrize(
    ("real", "index"),
    [(np.float32, np.int32), pytest.param(np.float64, np.int64, marks=pytest.mark.slow)],
)
@pytest.mark.parametrize("architecture", ["sm_61", "sm_90"])
@pytest.mark.parametrize("file", FILES)
def test_it_compiles_and_stays_in_registers(compiler, file, architecture, real, index):
    assert_compiles(compiler, source(file, real, index), architecture)


@pytest.mark.parametrize("architecture", ["sm_61", "sm_90"])
def test_a_formula_with_every_operation_compiles(compiler, architecture):
    def formula(x, y):
        ufuncs = [getattr(np, name) for name in formulas.IN_C]
        return sum(ufunc(*(x, y)[: ufunc.nin]) for ufunc in ufuncs) * x**0.5 * x**2

    assert_compiles(compiler, elementwise_source(*formulas.source(formula, 2, np.dtype("f"))), architecture)


def test_planted_mistakes_are_caught(compiler):
    code = source("sums", np.float32, np.int32)
    with pytest.raises(nvrtc.CompileError, match="thread_index"):  # g++ sees no difference between host and device
        assert_compiles(compiler, code.replace("DEVICE Index thread_index", "__host__ Index thread_index"), "sm_90")
    too_new = code.replace("Real sum = 0;", "Real sum = 0; __nanosleep(1);")
    assert_compiles(compiler, too_new, "sm_90")
    with pytest.raises(nvrtc.CompileError, match="nanosleep"):
        assert_compiles(compiler, too_new, "sm_61")
    with pytest.raises(AssertionError, match="left the registers"):
        assert_compiles(compiler, code.replace("sum += x[i];", "{ Real a[99] = {}; a[i] = 1; sum += a[t]; }"), "sm_90")
