"""Inputs for which a wrong number would look like a right one."""

import copy
import os
import pickle
import signal
import sys
import threading
from types import SimpleNamespace

import h5py
import numpy as np
import pytest

import minigrad.functions as F
import minigrad.layers as L
from minigrad import DeviceError, Function, Variable, backend, gradcheck, optimizers, serializers
from minigrad.kernels.cpu import memory, threads
from minigrad.models import Sequential


def test_a_heat_map_of_one_class_at_batch_1():
    x, w, g = Variable(np.ones((1, 8, 4, 4))), np.ones((1, 8, 3, 3)), np.arange(16.0).reshape(4, 4)
    (F.conv2d(x, w, pad=1).sum(1) * g).sum().backward()
    assert x.grad.data[0, 0, 0] == pytest.approx([10, 18, 24, 18])
    assert F.deconv2d(g[None, None], w, pad=1).data[0, 0, 0] == pytest.approx([10, 18, 24, 18])


@pytest.mark.parametrize(("loss", "factor"), [(F.sigmoid_cross_entropy, 1), (F.sigmoid_focal_loss, 0.25)])
def test_a_weight_never_makes_more_losses(loss, factor):
    for shape, weight in [((4, 1), np.ones(4)), ((4,), np.ones((4, 1))), ((4, 1), [1] * 4), ((4, 1), 1)]:
        assert float(loss(np.zeros(shape), np.ones(4), weight=weight)) == pytest.approx(factor * np.log(2))
    by_class = loss(np.zeros((4, 2)), np.ones((4, 2)), weight=np.array([1, 2]))
    assert float(by_class) == pytest.approx(3 * factor * np.log(2))
    with pytest.raises(ValueError, match="weight of shape"):
        loss(np.zeros((4, 1)), np.ones(4), weight=np.ones(3))


def test_bytes_do_not_wrap_around():
    x, t = Variable(np.uint8([10])), Variable(np.uint8([30]))
    assert (float(F.mean_squared_error(x, t)), float(F.smooth_l1_loss(x.data, t.data))) == (400, 19.5)
    (t - x).backward()
    assert x.grad.data.tolist() == [-1]


CHANGES = {
    "another array": lambda x: setattr(x, "data", x.data + 3),
    "an operator in place": lambda x: exec("x.data += 3"),
    "all elements": lambda x: x.data.fill(5),
}


class Square(Function):
    def forward(self, x):
        return x * x

    def backward(self, gy):
        return 2 * self.inputs[0] * gy


@pytest.mark.parametrize("size", [1, 100_000])
@pytest.mark.parametrize("square", [lambda x: x * x, lambda x: Square()(x)], ids=["ours", "a reader's"])
@pytest.mark.parametrize("change", CHANGES)
def test_a_change_before_backward_is_named(change, square, size):
    x = Variable(np.full(size, 2.0), name="width")
    y = square(x)
    CHANGES[change](x)
    with pytest.raises(RuntimeError, match="needs width .* changed"):
        y.backward()


def test_a_change_to_one_element_of_a_constant_or_of_an_output_is_noticed():
    x, constant = Variable(np.ones(50)), np.ones(50)
    product, power = x * constant, F.exp(x)
    constant[17] = power.data[17] = 0
    for y in product, power:
        with pytest.raises(RuntimeError, match="changed"):
            y.backward()


def test_a_change_that_no_gradient_reads_is_allowed():
    x = Variable(np.ones(2))
    y = x * 3 + x
    x.data += 1
    y.backward()
    assert x.grad.data.tolist() == [4, 4]


@pytest.mark.parametrize("width", [3, 300])
@pytest.mark.parametrize("name", ["SGD", "AdaDelta", "AdamW"])
def test_an_update_between_forward_and_backward_is_named(name, width, move):
    """As in a GAN. The weights are read through a view, and only one of them has a gradient."""
    critic = L.Linear(width, in_size=width)
    critic.W.data = move(critic.W.data)
    optimizer, fake = getattr(optimizers, name)().setup(critic), Variable(move(np.ones((1, width), np.float32)))
    generators_loss = (fake @ critic.W.T).sum()
    critic.W[1, 1].backward()
    optimizer.update()
    with pytest.raises(RuntimeError, match=r"MatMul.*optimizer.update\(\)"):
        generators_loss.backward()
    (fake @ critic.W.T).sum().backward()


def test_moving_a_model_to_where_it_is_changes_nothing():
    layer, x = L.Conv2d(1, 1), Variable(np.ones((1, 1, 1, 1)))
    y = layer(x)
    layer.to_cpu()
    y.backward()
    assert x.grad == layer.W


def test_two_variables_may_share_an_array(rng):
    x = rng.standard_normal(3)
    assert gradcheck(lambda a, b: (a * b * b) ** 2, x, x)


def test_only_inputs_and_outputs_can_be_saved():
    class Doubled(Square):
        def forward(self, x):
            self.save_for_backward(2 * x)  # its own gradient would be lost
            return x * x

    with pytest.raises(ValueError, match="inputs and outputs"):
        Doubled()(Variable(np.ones(2)))


QUESTIONS = [
    *["z == 0", "z != 0", "z < 1", "z <= 0", "1 > z", "z >= z", "bool(z)", "int(z)", "z.item()", "f'{z:.3f}'"],
    *["v == 3", "np.ones(3) < v", "v == v", "v.tolist()", "np.asarray(v)", "np.array([z, z])", "np.argmax(v)"],
    *["np.allclose(v, v)", "np.mean(v)", "np.sum(v, axis=0)", "np.concatenate([v, v])", "max(v)", "sorted(v)"],
]


@pytest.mark.parametrize("question", QUESTIONS)
def test_a_variable_answers_as_its_array_does(question):
    z, v = np.array(0.0), np.array([1.0, 3.0, 2.0])
    ours, truth = (np.asarray(eval(question, {"np": np, "z": kind(z), "v": kind(v)})) for kind in (Variable, np.array))
    np.testing.assert_array_equal(ours, truth, strict=True)


def test_a_list_of_variables_is_not_taken_for_constants():
    x = Variable(np.array(1.0))
    for call in lambda: F.sum([x, x]), lambda: x * [[x]], lambda: Variable(x):
        with pytest.raises(TypeError, match="F.concat"):
            call()


def test_equal_variables_are_two_members_of_a_set():
    a, b = Variable(np.ones(2)), Variable(np.ones(2))
    assert len({a, b, a}) == 2 and {a: 1, b: 2}[b] == 2


@pytest.mark.parametrize("duplicate", [lambda y: pickle.loads(pickle.dumps(y)), copy.deepcopy])
def test_a_result_is_copied_without_its_graph(duplicate):
    y = F.exp(Variable(np.zeros(2)))
    assert duplicate(y).tolist() == [1, 1] and duplicate(y).creator is None and y.creator is not None


@pytest.mark.parametrize("number", [-1, 3])
def test_a_class_or_an_id_out_of_range_is_refused(number, move):
    table = move(np.ones((3, 3)))
    for numbers in np.array([0, number, 1]), move(np.array([0, number, 1])):
        with pytest.raises(ValueError, match="class numbers must be from 0 to 2"):
            F.softmax_cross_entropy(table, numbers)
        with pytest.raises(ValueError, match="IDs must be from 0 to 2"):
            F.embed_id(numbers, table)


def test_an_index_out_of_range_is_refused(move):
    for index in [3], np.array([-4]), move(np.array([0, 3])):
        with pytest.raises(IndexError, match="out of bounds"):
            Variable(move(np.ones((2, 3))))[:, index]


@pytest.mark.parametrize("steps_before", [0, 1])
@pytest.mark.parametrize("own_generator", [False, True])
@pytest.mark.parametrize("kind", [L.RNN, L.LSTM])
def test_a_summary_changes_nothing(kind, own_generator, steps_before):
    def last_output(look):
        np.random.seed(0)
        model, x = Sequential(kind(3, rng=np.random.default_rng(0) if own_generator else None)), np.ones((2, 4))
        for _ in range(steps_before):
            model(x)
        look(model, x)
        return model(x).tolist()

    assert last_output(L.summary) == last_output(lambda model, x: None)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork here")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_child_computes_though_a_thread_was_in_a_kernel_at_the_fork():
    inside, leave, workers = threading.Event(), threading.Event(), threads.count()

    def job(_):
        with memory._lock:
            inside.set()
            leave.wait()

    other = threading.Thread(target=threads.run, args=[job, [0]])
    other.start()
    inside.wait()
    if not (child := os.fork()):
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(20)
            y = F.conv2d(np.ones((2, 8, 64, 64)), np.ones((8, 8, 3, 3)))
            os._exit(int(not np.allclose(y.data, 72) or threads.count() != workers))
        finally:
            os._exit(2)
    leave.set()
    other.join()
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.parametrize("mode", ["r", "r+"])
def test_a_file_that_is_open_in_h5py_loads(tmp_path, mode):
    saved, loaded, path = L.Linear(2, in_size=3), L.Linear(2), tmp_path / "weights.h5"
    saved.save_weights(path)
    with h5py.File(path, mode):
        loaded.load_weights(path)
        assert serializers.read_notes(path) == {}
    assert np.array_equal(loaded.W.data, saved.W.data)


@pytest.mark.parametrize("error", ["ImportError", "OSError", "AttributeError", "RuntimeError"])
def test_a_cupy_that_does_not_load_gives_its_reason(tmp_path, monkeypatch, error):
    (tmp_path / "cupy.py").write_text(f"raise {error}('no libcuda')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "cupy", raising=False)
    with pytest.raises(DeviceError, match=f"{error}: no libcuda"):
        backend.require_gpu()


@pytest.mark.parametrize("part", ["driver", "compiler", "cuBLAS"])
def test_a_cupy_that_cannot_compute_gives_its_reason(stand_in, monkeypatch, part):
    def fail(*arguments):
        raise RuntimeError(f"no {part}")

    places = {"driver": (stand_in.cuda, "is_available"), "compiler": (stand_in.ndarray, "__add__")}
    monkeypatch.setattr(*places.get(part, (stand_in.ndarray, "__matmul__")), fail)
    backend._start.cache_clear()
    with pytest.raises(DeviceError, match=f"no {part}"):
        backend.require_gpu()


def test_the_cpu_works_beside_what_is_left_of_a_cupy(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", SimpleNamespace())
    assert not backend.gpu_available() and float(F.sum([1.0, 2.0])) == 3
