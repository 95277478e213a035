"""The stand-in refuses the mistakes that it is there to catch, and allows what CuPy allows."""

import numpy as np
import pytest

import minigrad.functions as F
from minigrad import Variable, using_config
from minigrad.functions import shape
from minigrad.kernels import im2col, plain
from tests.gpu.emulator import KernelFault


@pytest.fixture
def cupy(stand_in):
    return stand_in


HOST = np.arange(3.0)
MISTAKES = {
    "conversion": (TypeError, lambda xp, x: np.asarray(x)),
    "host operand": (TypeError, lambda xp, x: x + HOST),
    "host operand first": (TypeError, lambda xp, x: HOST * x),
    "0-d host operand": (TypeError, lambda xp, x: x * np.array(2.0)),
    "list operand": (TypeError, lambda xp, x: xp.maximum(x, [1, 2, 3])),
    "host output": (TypeError, lambda xp, x: xp.exp(x, out=np.empty(3))),
    "host array assigned": (TypeError, lambda xp, x: x.__setitem__(slice(None), HOST)),
    "list assigned": (TypeError, lambda xp, x: x.__setitem__(slice(None), [1, 2, 3])),
    "host array joined": (TypeError, lambda xp, x: xp.concatenate([x, HOST])),
    "device index into a host array": (TypeError, lambda xp, x: HOST[xp.arange(2)]),
    "reduction as an integer": (TypeError, lambda xp, x: range(xp.arange(3).max())),
    "where": (TypeError, lambda xp, x: xp.add(x, x, where=x > 0)),
    "initial": (TypeError, lambda xp, x: x.max(initial=0)),
    "casting": (TypeError, lambda xp, x: x.astype(int, casting="unsafe")),
    "add.at on bytes": (TypeError, lambda xp, x: xp.add.at(x.astype(np.uint8), [0], 1)),
    "writeable": (AttributeError, lambda xp, x: x.flags.writeable),
    "errstate": (AttributeError, lambda xp, x: xp.errstate),
    "index out of range": (KernelFault, lambda xp, x: x[[3]]),
    "element assigned twice": (IndexError, lambda xp, x: x.__setitem__([0, 0], x[:2])),
}


@pytest.mark.parametrize("name", MISTAKES)
def test_it_refuses(cupy, name):
    error, mistake = MISTAKES[name]
    with pytest.raises(error):
        mistake(cupy, cupy.asarray(HOST))


def test_it_allows_what_cupy_allows(cupy):
    x = cupy.asarray(HOST)
    for result in (x.sum(), x[0], x @ x, x[HOST > 0], x[[0, 0]], np.float32(2) * x, np.exp(x)):
        assert isinstance(result, cupy.ndarray)
    assert isinstance(x + Variable(x), Variable)
    assert x.base is None and x[1:].reshape(1, 2).T.base is x and x[[1]].base is None
    assert not np.shares_memory(x.get(), HOST)


@pytest.mark.parametrize(
    ("module", "f"),
    [
        (shape, lambda x: F.concat([x, x])),
        (im2col, lambda x: F.conv2d(x, x)),
        (plain, lambda x: F.average_pooling(x, 2)),
    ],
    ids=["shape", "im2col", "plain"],
)
def test_an_op_that_allocates_on_the_host_is_caught(cupy, monkeypatch, module, f):
    x = Variable(cupy.ones((1, 1, 2, 2)))
    with using_config("force_im2col", True):
        f(x).backward()
        monkeypatch.setattr(module, "array_module", lambda *arrays: np)
        with pytest.raises(TypeError):
            f(x).backward()


WAITS = {
    "float": lambda x: float(x[0]),
    "if": lambda x: bool(x[0]),
    "item": lambda x: x[0].item(),
    "text": str,
    "download": lambda x: x.get(),
    "mask": lambda x: x[x > 0],
    "mask from the host": lambda x: x[HOST > 0],
    "assignment by mask": lambda x: x.__setitem__(x > 0, 1),
}


@pytest.mark.parametrize("name", WAITS)
def test_it_counts_waits(cupy, name):
    x = cupy.asarray(HOST)
    x = x[[2, 1, 0]] * x.sum()
    assert cupy.counts["waits"] == 0
    WAITS[name](x)
    assert cupy.counts["waits"] == 1


def test_it_counts_passes_against_the_memory_order(cupy):
    x = cupy.ones((100, 100))
    cupy.exp(x[::2] + x[0]), x.T @ x
    assert cupy.counts["elements against the order"] == 0
    assert cupy.exp(x.T).flags.c_contiguous
    assert cupy.counts["elements against the order"] == x.size
