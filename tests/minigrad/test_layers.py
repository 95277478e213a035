import numpy as np
import pytest

import minigrad
import minigrad.functions as F
import minigrad.layers as L
from minigrad import DataLoader, Model, Parameter, backend, optimizers
from minigrad.models import Sequential
from tests.helpers import relative_error


def test_layers_learn_their_width_and_draw_with_variance_one_over_fan_in(rng):
    conv, linear = L.Conv2d(50, 3, 2, 1, rng=rng), L.Linear(70, rng=rng)
    y = linear(F.flatten(conv(np.ones((2, 20, 8, 8)))))
    assert (y.shape, y.dtype, conv.W.shape, linear.W.shape) == ((2, 70), np.float32, (50, 20, 3, 3), (800, 70))
    assert conv.W.data.var() == pytest.approx(1 / 180, rel=0.05)
    assert linear.W.data.var() == pytest.approx(1 / 800, rel=0.05)


def test_layers_draw_from_numpys_global_state_by_default():
    def draw():
        np.random.seed(3)
        return L.Linear(2, in_size=3).W.data

    assert np.array_equal(draw(), draw())


def test_parameters_are_found_once_wherever_they_are():
    model, shared = Model(), L.Linear(2, nobias=True)
    model.scale, model.parts, model.again, model.itself = (
        Parameter(np.ones(1)),
        [shared, {"a": L.Linear(1)}],
        shared,
        model,
    )
    assert list(model.named_params()) == ["scale", "parts/0/W", "parts/1/a/W", "parts/1/a/b"]


def test_a_frozen_layer_passes_gradients_on_but_does_not_change(rng):
    first, frozen = L.Linear(3, in_size=3, rng=rng), L.Linear(3, rng=rng)
    model = Sequential(first, frozen)
    frozen.freeze()
    model(np.ones((2, 3))).sum().backward()
    before = [layer.W.data.copy() for layer in (first, frozen)]
    optimizers.AdamW().setup(model).update()
    assert not np.array_equal(first.W.data, before[0])
    assert np.array_equal(frozen.W.data, before[1]) and frozen.W.grad is None


def test_batch_norm_tracks_statistics_as_pytorch_does(torch, rng):
    ours, theirs = L.BatchNorm(eps=1e-5), torch.nn.BatchNorm2d(3)
    for _ in range(3):
        x = rng.normal(2, 3, (4, 3, 5, 5)).astype("f")
        ours(x), theirs(torch.tensor(x))
    expected = theirs.eval()(torch.tensor(x)).detach().numpy()
    with minigrad.test_mode():
        assert relative_error(ours(x), expected) < 1e-6
    ours.freeze()
    assert relative_error(ours(x), expected) < 1e-6
    assert relative_error(ours.avg_var, theirs.running_var.numpy()) < 1e-6


def test_batch_norm_measures_a_small_variance_beside_a_large_mean(rng):
    x = (rng.standard_normal((8, 4, 150, 150)) + np.reshape([0, 3.9, 30, 1000], (4, 1, 1))).astype(np.float32)
    np.testing.assert_allclose(L.BatchNorm()(x).data.std((0, 2, 3), dtype=np.float64), 1, rtol=1e-4)


def test_a_fixed_norm_is_folded_into_the_convolution(rng, monkeypatch):
    layer, x = L.ConvNorm(6, 3, 2, rng=rng), rng.normal(1, 2, (2, 4, 16, 16)).astype("f")
    layer(x)
    with minigrad.test_mode():
        expected = layer.norm(layer.conv(x))
        monkeypatch.setattr(layer.norm, "forward", None)
        assert relative_error(layer(x), expected) < 1e-6


@pytest.mark.parametrize("seed", range(24))
def test_a_convolution_and_what_follows_give_the_same_as_one_op(seed):
    rng = np.random.default_rng(seed)
    c, k, size, stride, side = (int(rng.choice(c)) for c in ([3, 9, 200], [5, 176], [1, 3, 3], [1, 1, 2], [2, 13, 50]))
    layer, relu = L.ConvNorm(k, size, stride, rng=rng), seed % 2 == 0
    x = minigrad.Variable(rng.standard_normal((2, c, side, side + 3), np.float32))
    plus = minigrad.Variable(rng.standard_normal(layer(x).shape, np.float32)) if seed % 3 else None
    layer.norm.gamma.data, layer.norm.beta.data = rng.standard_normal((2, k), np.float32)
    layer.norm.freeze()
    apart = layer.norm(layer.conv(x)) + (0 if plus is None else plus)
    gy, results = rng.standard_normal(apart.shape, np.float32) * (abs(apart.data) > 1e-3), []  # not at ReLU's corner
    together = layer(x, plus, relu)
    assert type(together.creator).__name__ == "ConvBlock"
    for y in together, F.relu(apart) if relu else apart:
        x.grad = layer.conv.W.grad = None
        (y * gy).sum().backward()
        results.append([y, x.grad, layer.conv.W.grad] + ([] if plus is None else [plus.grad]))
        if plus is not None:
            plus.cleargrad()
    with minigrad.no_grad():
        assert relative_error(layer(x, plus, relu), results[1][0]) < 2e-5
    assert all(relative_error(ours, truth) < 3e-5 for ours, truth in zip(*results))


def test_a_small_network_learns_a_sine(rng):
    x = rng.random((100, 1))
    model = Sequential(L.Linear(20, rng=rng), F.relu, L.Linear(20, rng=rng), F.relu, L.Linear(1, rng=rng))
    optimizer = optimizers.Adam(0.02).setup(model)
    for _ in range(300):
        loss = F.mean_squared_error(model(x * 2 - 1), np.sin(2 * np.pi * x))
        model.cleargrads()
        loss.backward()
        optimizer.update()
    assert float(loss) < 0.01


def test_the_loader_gives_each_sample_once_a_pass_in_a_new_order(rng):
    loader = DataLoader([(np.full(2, i, np.float32), i) for i in range(10)], 4, rng=rng)
    next(loader)
    passes = [list(loader) for _ in range(2)]
    assert [x.shape for x, _ in passes[0]] == [(4, 2), (4, 2), (2, 2)]
    first, second = (np.concatenate([t for _, t in batches]).tolist() for batches in passes)
    assert sorted(first) == sorted(second) == list(range(10)) and first != second


@pytest.mark.skipif(backend.gpu_available(), reason="there is a GPU")
def test_without_a_gpu_the_error_says_what_is_missing():
    with pytest.raises(minigrad.DeviceError, match="CuPy"):
        L.Linear(2).to_gpu()


def test_a_later_update_of_running_statistics_does_not_change_a_gradient(rng):
    norm, x = L.BatchNorm(), rng.normal(5, 1, (4, 2)).astype("f")
    with minigrad.test_mode():
        y = norm(x)
    norm(x)
    y.backward()
    assert relative_error(norm.gamma.grad, x.sum(axis=0)) < 1e-4


def test_an_empty_batch_passes_through():
    model = Sequential(L.Conv2d(8, 3), L.BatchNorm(), F.relu, lambda x: F.pooling(x, 2, 2), F.flatten, L.Linear(2))
    y = model(np.zeros((0, 3, 6, 6), np.float32))
    y.sum().backward()
    assert y.shape == (0, 2) and not model.layers[0].W.grad.data.any()
