import gc
import threading
import tracemalloc
import weakref

import numpy as np
import pytest

import minigrad.functions as F
import minigrad.layers as L
from minigrad import Config, Function, GradientError, Layer, Parameter, Variable, gradcheck, no_grad, optimizers
from minigrad.models import Sequential


def test_broadcast_gradients_have_their_inputs_shapes():
    a, b = Variable(np.arange(4.0).reshape(4, 1)), Variable(np.ones((1, 4)))
    (a * b).backward()
    assert a.grad.data.tolist() == [[4]] * 4
    assert b.grad.data.tolist() == [[6] * 4]


def test_clipping_scales_each_gradient_of_a_sum_once():
    layer = Layer()
    layer.a, layer.b = Parameter(np.zeros(2)), Parameter(np.zeros(2))
    optimizer = optimizers.SGD(1).setup(layer)
    optimizer.add_hook(optimizers.ClipGrad(1))
    (layer.a + layer.b).backward()
    optimizer.update()
    assert layer.a.data.tolist() == layer.b.data.tolist() == [-0.5, -0.5]


@pytest.mark.parametrize("f", [lambda a, b: (a + b).sum(), lambda a, b: a.reshape(2, 1) + b.T.reshape(2, 1)])
def test_gradients_can_be_changed_in_place(f):
    a, b = Variable(np.zeros(2)), Variable(np.zeros(2))
    f(a, b).backward()
    a.grad.data[0] *= 5
    assert (a.grad.data.tolist(), b.grad.data.tolist()) == ([5, 1], [1, 1])


def test_an_element_picked_twice_gets_both_gradients():
    x = Variable(np.zeros(2))
    x[[0, 0]].sum().backward()
    assert x.grad.data.tolist() == [2, 0]


def test_a_long_chain_differentiates_and_is_freed():
    y = x = Variable(np.array(0.0))
    for _ in range(100_000):
        y = y + x
    y.backward()
    del y
    assert float(x.grad) == 100_001


def test_memory_is_flat_with_the_collector_off(rng):
    model = Sequential(L.Conv2d(8, 3, 1, 1), F.relu, L.Conv2d(8, 3, 1, 1), L.BatchNorm(), F.sigmoid)
    optimizer, x, used = optimizers.Adam().setup(model), rng.standard_normal((2, 3, 24, 24), np.float32), []
    only_arrays = [tracemalloc.DomainFilter(True, np.lib.tracemalloc_domain)]  # Python's free lists come and go
    gc.disable()
    tracemalloc.start()
    try:
        for steps in (10, 100):
            gc.collect()
            for _ in range(steps):
                F.pooling(model(x), 2, 2).sum().backward()
                optimizer.update()
                model.cleargrads()
            used.append(sum(trace.size for trace in tracemalloc.take_snapshot().filter_traces(only_arrays).traces))
        assert gc.collect() == 0  # the steps made no reference cycle
    finally:
        tracemalloc.stop()
        gc.enable()
    assert 0 < used[1] < used[0] + 10_000  # each activation is 37 kB


def test_an_op_keeps_only_what_its_gradient_needs():
    x, W = Variable(np.ones((1, 1, 4, 4))), Variable(np.ones((1, 1, 3, 3)))
    before_relu = F.conv2d(x, W)
    after_relu = F.relu(before_relu)
    loss = (after_relu * 2).sum()
    arrays = [weakref.ref(v.data) for v in (before_relu, after_relu)]
    del before_relu, after_relu
    assert [array() is None for array in arrays] == [True, False]
    loss.backward()
    assert arrays[1]() is None


def test_frozen_filters_do_not_keep_their_input():
    hidden = Variable(np.ones((1, 1, 4, 4))) * 2
    y, array = F.conv2d(hidden, np.ones((1, 1, 3, 3))), weakref.ref(hidden.data)
    del hidden
    assert array() is None and y.requires_grad


@pytest.mark.parametrize("constant", [np.ones(3), np.arange(3), np.float64(2), 2, 2.5, [1, 2, 3]])
def test_constants_follow_the_variable(constant):
    x = Variable(np.ones(3, np.float32))
    for y in (constant + x, constant * x, constant - x, constant / x, x + constant):
        assert isinstance(y, Variable) and y.dtype == np.float32


def test_integers_are_not_truncated():
    x = Variable(np.array([1, 2]))
    assert (x * 0.5).data.tolist() == (x / 2).data.tolist() == [0.5, 1]
    assert (x + 1).dtype.kind == "i"


def test_each_gradient_has_its_inputs_dtype():
    a, b = Variable(np.ones(2, np.float32)), Variable(np.ones(2))
    (a * b).backward()
    assert (a.grad.dtype, b.grad.dtype) == (np.float32, np.float64)


def test_a_gradient_can_be_differentiated():
    x = Variable(np.array(2.0))
    (x**4 - 2 * x**2).backward(create_graph=True)
    slope = x.grad
    x.cleargrad()
    slope.backward()
    assert (float(slope), float(x.grad)) == (24, 44)


def test_gradients_add_up_until_cleared_and_intermediate_ones_are_kept_on_request():
    x = Variable(np.array(3.0))
    hidden = x * x
    y = hidden * 2
    y.backward(retain_graph=True)
    assert (hidden.grad, y.grad, float(x.grad)) == (None, None, 12)
    y.backward(retain_grad=True)
    assert (float(hidden.grad), float(y.grad), float(x.grad)) == (2, 1, 24)
    with pytest.raises(RuntimeError, match="retain_graph"):
        y.backward()


def test_constants_are_not_differentiated():
    x, constant = Variable(np.ones(2)), Variable(np.ones(2), requires_grad=False)
    (x * constant).backward()
    assert constant.grad is None
    with no_grad():
        y = x * 2
    with pytest.raises(RuntimeError, match="no_grad"):
        y.backward()


def test_no_grad_is_for_this_thread_only():
    seen = []
    with no_grad():
        other = threading.Thread(target=lambda: seen.append(Config.enable_backprop))
        other.start()
        other.join()
    assert seen == [True]


def test_a_variable_holds_numbers():
    with pytest.raises(TypeError, match="str"):
        Variable("one")


class CubeAndExp(Function):
    """A reader's own op, in the book's style."""

    def forward(self, x):
        return x**3, np.exp(x)

    def backward(self, g_cube, g_exp):
        return g_cube * 3 * self.inputs[0] ** 2 + g_exp * self.outputs[1]()


@pytest.mark.parametrize("use", [lambda a, b: a + b, lambda a, b: a, lambda a, b: b])
def test_a_readers_function_finds_its_inputs_and_outputs(rng, use):
    assert gradcheck(lambda x: use(*CubeAndExp()(x * 2)), rng.standard_normal(3), order=3)


def test_every_op_goes_through_the_one_call(monkeypatch):
    calls, call = [], Function.__call__
    monkeypatch.setattr(Function, "__call__", lambda self, *xs: calls.append(type(self).__name__) or call(self, *xs))
    x = Variable(np.ones((1, 1, 2, 2)))
    CubeAndExp()(F.conv2d(x + x, x))
    assert calls == ["Add", "Conv2d", "CubeAndExp"]


def test_a_function_is_called_once():
    f, x = CubeAndExp(), Variable(np.ones(2))
    f(x)
    with pytest.raises(RuntimeError, match="new one"):
        f(x)


def cube_with(backward):
    return lambda x: type("Cube", (Function,), {"forward": lambda self, x: x**3, "backward": backward})()(x)


@pytest.mark.parametrize(
    ("backward", "order"),
    [
        (lambda self, gy: gy * 3.001 * self.inputs[0] ** 2, 1),
        (lambda self, gy: (gy * 3 * self.inputs[0] ** 2)[::-1], 1),
        (lambda self, gy: gy * np.nan, 1),
        (lambda self, gy: None, 1),
        (lambda self, gy: gy * 3 * self.inputs[0].data ** 2, 2),  # right, but cut off from the graph
    ],
)
def test_gradcheck_fails_on_a_wrong_gradient(rng, backward, order):
    with pytest.raises(GradientError, match=f"order {order} for input 0"):
        gradcheck(cube_with(backward), rng.standard_normal(5))


def test_a_gradient_of_the_wrong_shape_is_refused():
    with pytest.raises(ValueError, match=r"\(2,\) cannot be summed to shape \(3,\)"):
        cube_with(lambda self, gy: gy[:2])(Variable(np.ones(3))).backward()


def test_a_readers_function_may_use_any_plain_name():
    class Scale(Function):
        def forward(self, x):
            self.time = self.keep = self.output = self.results = self.sources = 2.0
            return x * 2

        def backward(self, gy):
            return gy * self.time * self.outputs[0]() / self.outputs[0]()

    x = Variable(np.array(3.0))
    Scale()(x).backward()
    assert float(x.grad) == 2


def test_a_constant_gradient_can_be_differentiated():
    x = Variable(np.array(3.0))
    (x * 3).backward(create_graph=True)
    slope = x.grad
    x.cleargrad()
    slope.backward()
    assert x.grad is None


def test_a_gradient_is_neither_the_callers_seed_nor_read_only():
    x, seed = Variable(np.ones(2)), np.full(2, 10.0)
    y = x + 1
    y.grad = Variable(seed)
    y.backward()
    x.grad.data *= 0
    scalar = Variable(np.ones(()))
    (scalar.sum() * 100).backward()
    scalar.grad.data *= 2
    assert (seed.tolist(), float(scalar.grad)) == ([10, 10], 200)


def test_float16_is_computed_in_float32():
    assert float(F.mean(Variable(np.full(100_000, 0.5, np.float16)))) == 0.5
