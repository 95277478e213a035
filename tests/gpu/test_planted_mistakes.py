"""Mistakes of each kind, planted in the kernels: the tests catch them, and so does the self-check at first use."""

import numpy as np
import pytest

import minigrad.functions as F
from minigrad import DeviceError, Layer, Parameter, Variable, fuse, optimizers
from minigrad.backend import to_gpu
from minigrad.kernels import cuda, im2col, plain, selector
from minigrad.kernels.cuda import blas, formulas, launch, self_check
from tests.gpu.emulator import KernelFault
from tests.gpu.test_kernels import PADDED, assert_convolves, assert_matches, assert_multiplies
from tests.helpers import relative_error


@pytest.fixture(autouse=True)
def forget_kernels(stand_in):
    def forget():
        launch._kernel.cache_clear()
        self_check.passes.cache_clear()

    forget()
    yield
    forget()


def plant(monkeypatch, right, wrong, source=launch.source):
    monkeypatch.setattr(launch, "source", lambda *arguments: source(*arguments).replace(right, wrong))


IN_THE_SOURCE = {
    "a wrong sign": ("sum += x[i]", "sum -= x[i]", AssertionError, "total"),
    "a read past the end": ("i < size", "i <= size", AssertionError, "total"),
    "an output left unwritten": ("t >= threads", "t >= threads - 1", AssertionError, "total"),
    "a write past the end": ("if (t >= threads) return;", "", KernelFault, "wrote outside"),
    "threads that meet": ("out[t] = sum", "out[t / 2] = sum", KernelFault, "order of its threads"),
    "a parameter of another size": ("KERNEL fold(Index", "#define Index long\nKERNEL fold(Index", KernelFault, "type"),
}


@pytest.mark.parametrize("name", IN_THE_SOURCE)
def test_a_mistake_in_a_kernel_is_caught(rng, monkeypatch, name):
    right, wrong, error, message = IN_THE_SOURCE[name]
    plant(monkeypatch, right, wrong)
    with pytest.raises(error, match=message):
        assert_matches(cuda.sums, plain, "total", rng.standard_normal((2001, 5)), (0,))


IN_THE_PRODUCT = {
    "a forgotten transpose": lambda turn, step, matrix: (0, step, matrix),
    "a needless transpose": lambda turn, step, matrix: (1, step, matrix),
    "a short leading dimension": lambda turn, step, matrix: (turn, step - 1, matrix),
    "a long leading dimension": lambda turn, step, matrix: (turn, step + 1, matrix),
}


@pytest.mark.parametrize("sizes", [(2, 4, 4, 4), (2, 3, 4, 5)])
@pytest.mark.parametrize("name", IN_THE_PRODUCT)
def test_a_mistake_in_the_call_of_cublas_is_caught(rng, monkeypatch, name, sizes, layout=blas.layout):
    monkeypatch.setattr(blas, "layout", lambda stack: IN_THE_PRODUCT[name](*layout(stack)))
    with pytest.raises((AssertionError, KernelFault)):
        assert_multiplies(rng, sizes, True, False)


def after_an_update(x):
    layer = Layer()
    layer.w = Parameter(x.copy())
    layer.w.grad = Variable(x)
    optimizers.Adam(0.5).setup(layer).update()
    return layer.w


FOR_THE_SELF_CHECK = {
    "winograd": ("{1, -2, 4, -8}", "{1, -2, 4, 8}", "is off by", (2, 8, 6, 6), lambda x: F.conv2d(x, x[..., :3, :3])),
    "columns": ("x[t] = sum", "x[t] = sum / 0", "is off by (inf|nan)", (2, 3, 6, 6), lambda x: F.conv2d(x, x, pad=1)),
    "pool": ("y[t] = best;", "y[t] = best", "cannot run", (2, 3, 6, 6), lambda x: F.pooling(x, 2, 2)),
    "sums": ("i < size", "i < size - threads", "is off by", (2000, 9), lambda x: F.sum(x, 0)),
    "channels": ("scale2[c]", "scale[c]", "is off by", (4, 4), lambda x: F.channel_affine(x, x[0], x[1])),
    "tokens": ("/ width + eps", "/ width", "is off by", (4, 4), lambda x: F.layer_norm(x, x[0], x[1])),
    "updates": ("rate2 * (", "rate1 * (", "is off by", (4, 4), after_an_update),
}


@pytest.mark.parametrize("name", FOR_THE_SELF_CHECK)
def test_the_self_check_says_so_once_and_falls_back(rng, monkeypatch, name):
    right, wrong, message, shape, f = FOR_THE_SELF_CHECK[name]
    plant(monkeypatch, right, wrong)
    x = rng.standard_normal(shape, np.float32)
    with pytest.warns(RuntimeWarning, match=f"(?s)cuda.{name} {message}.*using the slower") as warnings:
        for _ in range(2):
            assert relative_error(f(to_gpu(x)), f(x)) < 1e-5
    assert len(warnings) == 1


def test_the_self_check_catches_a_formula_put_wrongly_into_c(rng, monkeypatch):
    monkeypatch.setitem(formulas.IN_C, "maximum", formulas.IN_C["minimum"])
    monkeypatch.setattr(formulas, "_traced", {})
    x = rng.standard_normal(9)
    with pytest.warns(RuntimeWarning, match="cuda.formulas is off by"):
        assert relative_error(fuse(F.maximum)(to_gpu(x), 0), np.maximum(x, 0)) == 0


def test_a_fault_in_one_kernel_leaves_the_others_in_use(rng, monkeypatch):
    plant(monkeypatch, "gw[(8 - (i * 3 + j))", "gw[(i * 3 + j)")
    x = to_gpu(np.ones(1, np.float32))
    with pytest.raises(AssertionError, match="filter_gradient"):
        assert_convolves(cuda.winograd, rng, (2, 8, 6, 6), 4, PADDED)
    with pytest.warns(RuntimeWarning, match="plain version"):
        assert [selector.conv_kernel(x, channels, PADDED) for channels in (64, 3)] == [im2col, cuda.columns]


def test_lack_of_memory_does_not_condemn_a_kernel(stand_in, monkeypatch):
    x, pool = to_gpu(np.ones(1, np.float32)), stand_in.get_default_memory_pool()
    with monkeypatch.context() as patch, pytest.raises(DeviceError):
        patch.setattr(pool, "_limit", 1)
        selector.conv_kernel(x, 64, PADDED)
    assert selector.conv_kernel(x, 64, PADDED) is cuda.winograd
