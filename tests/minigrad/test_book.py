"""A reader's programs run with only their imports changed, and from one seed compute what DeZero does."""

import re
from pathlib import Path

import numpy as np
import pytest

import minigrad
import minigrad.functions as F
import minigrad.layers as L
from minigrad import DataLoader, Dataset, SeqDataLoader, Variable, backend, gradcheck, optimizers
from minigrad.models import MLP, Sequential
from tests.helpers import relative_error

PROGRAMS = Path(__file__).with_name("book_programs.py")


@pytest.fixture
def dezero(monkeypatch):
    monkeypatch.setattr(np, "int", int, raising=False)  # DeZero was written for NumPy 1
    return pytest.importorskip("dezero", reason="DeZero is not installed; it comes with the `oracles` extra")


def run(framework, program, *arguments):
    names = {}
    source = re.sub(r"(?m)^(import|from) dezero", rf"\1 {framework}", PROGRAMS.read_text(encoding="utf-8"))
    exec(compile(source, PROGRAMS, "exec"), names)
    np.random.seed(0)
    return np.array(names[program](*arguments))


@pytest.mark.parametrize(
    "call",
    [
        ["newtons_method"],
        ["higher_derivatives"],
        *[["spiral", name] for name in ("SGD", "MomentumSGD", "AdaGrad", "AdaDelta", "Adam")],
        ["sine_wave", "RNN"],
        ["sine_wave", "LSTM"],
        ["autoencoder"],
        ["convolution_by_hand"],
        ["grid_detector"],
    ],
    ids=" ".join,
)
def test_a_program_computes_what_it_does_in_dezero(dezero, call):
    assert relative_error(run("minigrad", *call), run("dezero", *call)) < 1e-4


def test_the_programs_learn():
    assert run("minigrad", "newtons_method")[-1] == pytest.approx(1)
    assert run("minigrad", "spiral")[-1, 1] > 0.8
    first, *_, last = run("minigrad", "sine_wave")
    assert last < first / 3


@pytest.mark.slow
def test_the_grid_detector_learns_from_pretrained_weights():
    losses = run("minigrad", "grid_detector", 10, True)
    assert losses[-2:].mean() < losses[:2].mean() / 4


def test_dezeros_names_are_here(dezero):
    def names(module):
        ours = {name: value for name, value in vars(module).items() if callable(value)}
        return {name for name, value in ours.items() if value.__module__.startswith("dezero")}

    functions = {name for name in names(dezero.functions) if name.islower() and not name.endswith("_simple")}
    assert functions - set(F.__all__) == {"as_array", "as_variable", "rsub", "batch_nrom"}
    assert names(dezero.layers) - set(L.__all__) == {"pair"}
    assert names(dezero.optimizers) <= set(vars(optimizers))
    assert names(dezero) - set(minigrad.__all__) == {"setup_variable"}


@pytest.mark.parametrize("seed", range(20))
def test_deconv2d_is_pytorchs(torch, seed, move):
    rng = np.random.default_rng(seed)
    size, stride, dilation = (tuple(rng.integers(1, 4, 2).tolist()) for _ in range(3))
    pad, extra = tuple(rng.integers(0, 3, 2).tolist()), tuple(rng.integers(0, stride).tolist())
    arrays = [rng.standard_normal(shape) for shape in [(2, 3, 6, 5), (3, 9, *size), (9,)]]
    expected = torch.conv_transpose2d(*map(torch.tensor, arrays), stride, pad, extra, 1, dilation).numpy()
    y = F.deconv2d(*map(move, arrays), stride, pad, expected.shape[2:] if any(extra) else None, dilation)
    assert relative_error(y, expected) < 1e-12


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: F.deconv2d(x, np.ones((3, 2, 1, 1))), "filters"),
        (lambda x: F.deconv2d(x, np.ones((2, 3, 1, 1)), np.ones(2)), "bias"),
        (lambda x: F.deconv2d(x, np.ones((2, 3, 1, 1)), stride=2, outsize=9), "cannot make"),
        (lambda x: F.deconv2d(x, np.ones((2, 3, 1, 1)), pad=2), "cannot make"),
        (lambda x: F.im2col(x[0], 2), "images"),
        (lambda x: F.col2im(F.im2col(x, 2).T, x.shape, 2), "expected windows"),
        (lambda x: F.embed_id(x > 0, np.ones((2, 3))), "integers"),
        (lambda x: F.expand_dims(x, 5), "out of bounds"),
    ],
)
def test_what_does_not_fit_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call(np.ones((1, 2, 4, 4)))


@pytest.mark.parametrize("kind", [L.RNN, L.LSTM])
def test_gradients_flow_back_through_time(kind, rng, move):
    layer = kind(3, in_size=2, rng=rng)
    for param in layer.params():
        param.data = move(param.data)

    def last_state(xs):
        layer.reset_state()
        return [layer(xs[step]) for step in range(3)][-1]

    assert gradcheck(last_state, move(rng.standard_normal((3, 2, 2))))


def test_unchaining_cuts_the_gradient_and_frees_the_past():
    x = Variable(np.array(3.0))
    state = x * x
    loss = state * 2
    loss.unchain_backward()
    later = state * x + loss
    later.backward()
    assert (float(x.grad), float(state.grad), len(later.history())) == (9, 3, 2)


def test_the_new_layers_train_alike_on_the_gpu(cupy):
    def train(gpu):
        np.random.seed(0)
        words = [(np.array([i % 5, i % 3]), i % 2) for i in range(12)]
        as_images = lambda x: x.reshape(-1, 2, 2, 2)  # noqa: E731
        model = Sequential(L.EmbedID(5, 4), as_images, L.Deconv2d(2, 2, 2), F.flatten, L.LSTM(4), L.RNN(4), MLP((3, 2)))
        optimizer = optimizers.AdaDelta().setup(model)
        if gpu:
            model.to_gpu()
        for x, t in SeqDataLoader(words, 3, gpu):
            y = model(x)
            loss = F.softmax_cross_entropy(y, t)
            loss.backward()
            loss.unchain_backward()
            optimizer.update()
            model.cleargrads()
        results = [F.accuracy(y, t), *model.params()]
        assert all(backend.on_gpu(result.data) == gpu for result in results)
        return np.concatenate([backend.to_cpu(result.data).ravel() for result in results])

    assert relative_error(train(gpu=True), train(gpu=False)) < 1e-5


def test_an_mlp_is_saved_and_loaded_under_the_books_names(tmp_path):
    saved, loaded, x = MLP((4, 2)), MLP((4, 2)), np.ones((1, 3))
    expected = saved(x).data
    saved.save_weights(tmp_path / "my_mlp.npz")
    loaded.load_weights(tmp_path / "my_mlp.npz")
    assert list(loaded.named_params()) == ["l0/W", "l0/b", "l1/W", "l1/b"]
    assert np.array_equal(loaded(x).data, expected)


def test_a_dataset_needs_no_labels():
    dataset = Dataset(transform=np.negative)
    dataset.data = np.arange(3)
    x, t = DataLoader(dataset, 3, shuffle=False).next()
    assert (x.tolist(), t.tolist()) == ([0, -1, -2], [None] * 3)
