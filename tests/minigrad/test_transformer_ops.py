"""The ops of transformers and mobile networks on drawn shapes: values and gradients against PyTorch's, or NumPy's."""

import math
import tracemalloc

import numpy as np
import pytest

import minigrad.functions as F
import minigrad.layers as L
from minigrad import Variable, backend, no_grad, using_config
from minigrad.kernels import tokens
from minigrad.kernels.cpu import memory

SEEDS = range(12)
TOLERANCE = {np.float32: 2e-5, np.float64: 1e-12}


@pytest.fixture(params=TOLERANCE, ids=["float32", "float64"])
def agree(request, torch, move):
    """A check that our function and theirs give one value and the same gradients, on normal arrays of these shapes."""
    dtype = request.param

    def check(ours, theirs, *shapes):
        rng = np.random.default_rng(1)
        arrays = [np.asarray(rng.standard_normal(shape), dtype) for shape in shapes]
        xs = [Variable(move(array)) for array in arrays]
        tensors = [torch.tensor(array, dtype=torch.float64, requires_grad=True) for array in arrays]
        y, expected = ours(*xs), theirs(*tensors)
        gy = np.asarray(rng.standard_normal(y.shape), dtype)
        (y * move(gy)).sum().backward()
        expected.backward(torch.tensor(gy, dtype=torch.float64))
        for found, truth in [(y, expected), *[(x.grad, tensor.grad) for x, tensor in zip(xs, tensors)]]:
            truth = truth.detach().numpy()
            assert (found.shape, found.dtype) == (truth.shape, dtype)
            limit = TOLERANCE[dtype] * max(1, abs(truth).max(initial=0))
            np.testing.assert_allclose(backend.to_cpu(found.data), truth, rtol=0, atol=limit, equal_nan=False)

    return check


def drawn(seed, *choices):
    rng = np.random.default_rng(seed)
    return [options[rng.integers(len(options))] for options in choices]


@pytest.mark.parametrize("seed", SEEDS)
def test_attention(seed, agree, torch, rng):
    n, heads, queries, keys, depth, width = drawn(seed, [1, 2], [1, 3], [1, 7, 530], [1, 9, 601], [1, 31], [2, 40])
    shape = [None, (n, 1, 1, keys), (queries, keys), (n, heads, queries, keys)][seed % 4]
    mask = None if shape is None else rng.random(shape) < 0.6
    if shape and seed % 3 == 0:
        mask = np.where(mask, rng.integers(-9, 9, shape), -np.inf)
    agree(
        lambda *xs: F.attention(*xs, mask),
        lambda *xs: torch.nn.functional.scaled_dot_product_attention(*xs, None if mask is None else torch.tensor(mask)),
        (n, heads, queries, depth),
        (n, heads, keys, depth),
        (n, heads, keys, width),
    )


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("shift", [-3000, -95, 60, 88, 3000])
def test_attention_is_right_where_exp_would_leave_its_range(shift, rng):
    q, k, v = rng.standard_normal((3, 1, 2, 300, 32), np.float32)
    bias = np.zeros((300, 1), np.float32)
    bias[::7] = shift  # the same for all of a query's keys, so it changes nothing
    np.testing.assert_allclose(F.attention(q, k, v, bias).data, F.attention(q, k, v).data, atol=2e-4)


@pytest.mark.parametrize("plain", [False, True])
def test_attention_never_holds_all_its_scores(plain, rng, monkeypatch):
    monkeypatch.setattr(memory, "empty", np.empty)  # where tracemalloc sees each array
    monkeypatch.setattr(tokens, "MOST_SCORES", 1 << 18)
    x, keep = rng.standard_normal((1, 1, 4000, 8), np.float32), np.arange(4000) < 3900
    with no_grad(), using_config("force_im2col", plain):
        expected = F.attention(x[:, :, -5:], x[:, :, keep], x[:, :, keep]).data
        tracemalloc.start()
        y = F.attention(x, x, x, keep).data
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
    assert peak < 4000 * 4000 * 4 / 4
    np.testing.assert_allclose(y[:, :, -5:], expected, atol=1e-5)


@pytest.mark.parametrize("bias", [(170,), (1,), (90, 170)], ids=str)
def test_a_dense_layer_on_many_tokens(bias, agree):
    agree(F.linear, lambda x, W, b: x @ W + b, (3, 90, 70), (70, 170), bias)


def test_multi_head_attention(agree, torch, move, rng):
    theirs = torch.nn.MultiheadAttention(12, 3, batch_first=True).requires_grad_(False).double()
    ours, keep = L.MultiHeadAttention(12, 3), np.arange(7) < [[7], [4]]
    weights, biases = rng.integers(-9, 9, (4, 12, 12)) / 16, rng.integers(-9, 9, (4, 12)) / 16
    for layer, W, b in zip([ours.query, ours.key, ours.value, ours.out], weights, biases):
        layer.W.data, layer.b.data = move(W.T.astype(np.float32)), move(b.astype(np.float32))
    state = {"in_proj_weight": weights[:3].reshape(36, 12), "in_proj_bias": biases[:3].ravel()}
    state |= {"out_proj.weight": weights[3], "out_proj.bias": biases[3]}
    theirs.load_state_dict({name: torch.tensor(array) for name, array in state.items()})
    agree(
        lambda *xs: ours(*xs, keep[:, None, None]),
        lambda *xs: theirs(*xs, key_padding_mask=torch.tensor(~keep))[0],
        (2, 5, 12),
        (2, 7, 12),
        (2, 7, 12),
    )


@pytest.mark.parametrize("shape", [(1,), (5,), (0, 4), (3, 1), (2, 3, 7), (3, 700, 33), (1, 300_000)], ids=str)
def test_layer_norm(shape, agree, torch):
    agree(
        lambda x, *others: F.layer_norm(x + 5, *others, eps=1e-2),
        lambda x, *others: torch.nn.functional.layer_norm(x + 5, shape[-1:], *others, eps=1e-2),
        shape,
        shape[-1:],
        shape[-1:],
    )


@pytest.mark.parametrize("name", ["gelu", "silu"])
@pytest.mark.parametrize("shape", [(), (0,), (3, 5), (7, 3001), (2, 300_001)], ids=str)
def test_activations(name, shape, agree, torch):
    agree(lambda x: getattr(F, name)(3 * x.T).T, lambda x: getattr(torch.nn.functional, name)(3 * x), shape)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("dtype", TOLERANCE)
def test_gelu_is_the_erf_form_to_the_last_digits(dtype):
    x = np.r_[np.linspace(-15, 15, 60_001), 1e-30, 1e30, -1e30].astype(dtype)
    expected = np.array([value * math.erfc(-value / math.sqrt(2)) / 2 for value in x.tolist()])
    assert (abs(F.gelu(x).data - expected) <= 3 * np.finfo(dtype).eps * abs(x)).all()


@pytest.mark.parametrize(
    "shapes",
    [
        [(2, 301, 40), (40, 90)],
        [(1, 5, 300), (300, 700)],
        [(2, 1, 130, 70), (3, 70, 9)],
        [(200, 100), (2, 100, 3)],
        [(0, 5, 300), (300, 70)],
        [(4, 70, 70), (70,)],
    ],
    ids=str,
)
def test_stacks_of_matrices(shapes, agree, torch):
    agree(F.matmul, torch.matmul, *shapes)
    agree(F.linear, lambda x, W, b: x @ W + b, *shapes, shapes[1][-1:])


@pytest.mark.parametrize("seed", SEEDS)
def test_convolution_in_groups(seed, agree, torch):
    n, groups, inputs, outputs, image = drawn(seed, [1, 3], [2, 5], [1, 1, 3], [1, 1, 2], [(9, 7), (7, 12)])
    size, *options = drawn(seed + 99, [(1, 1), (3, 3), (2, 4)], [1, 2, (3, 1)], [0, 1, (3, 2)], [1, 2])
    agree(
        lambda *xs: F.conv2d(*xs, *options, groups=groups),
        lambda *xs: torch.conv2d(*xs, *options, groups=groups),
        (n, groups * inputs, *image),
        (groups * outputs, inputs, *size),
        (groups * outputs,),
    )


@pytest.mark.parametrize("groups", [2, 32])
def test_convolution_in_groups_that_is_shared_among_threads(groups, agree, torch):
    shapes = (2, 32, 101, 90), (32, 32 // groups, 3, 3), (32,)
    agree(lambda *xs: F.conv2d(*xs, 1, 2, 2, groups), lambda *xs: torch.conv2d(*xs, 1, 2, 2, groups), *shapes)


def test_a_layer_in_groups_learns_its_width_from_the_input(rng):
    layer, x = L.Conv2d(6, 3, pad=1, groups=3, rng=rng), rng.standard_normal((2, 12, 5, 5), np.float32)
    y = layer(x)
    assert layer.W.shape == L.Conv2d(6, 3, in_channels=12, groups=3).W.shape == (6, 4, 3, 3)
    np.testing.assert_allclose(y.data[:, 2:4], F.conv2d(x[:, 4:8], layer.W[2:4], pad=1).data, atol=1e-5)


@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
@pytest.mark.parametrize("seed", SEEDS)
def test_resize(seed, mode, agree, torch):
    n, *sides, scale = drawn(seed, [1, 2], [2, 5, 150], [2, 37, 70], [1, 4, 99], [1, 37, 80], [0.6, 0.875, 2.3])
    size, scale = (tuple(sides[2:]), None) if seed % 3 else (None, scale)
    agree(
        lambda x: F.resize(x, size, scale, mode),
        lambda x: torch.nn.functional.interpolate(x, size, scale, mode),
        (n, 3, *sides[:2]),
    )


MASK = np.array([[1], [0], [2], [0]])
AS_IN_NUMPY = {
    "where": lambda xp, x: xp.where(x > 0, x, x[0]) + xp.where(MASK, 1.5, x),
    "stack": lambda xp, x: xp.stack([x, 2 * x]),
    "stack last": lambda xp, x: xp.stack([x[0, 0, 0], x[1, 1, 1]], axis=-1),
    "split evenly": lambda xp, x: xp.split(x, 2)[1],
    "split at places": lambda xp, x: xp.split(x, np.array([1, -2]), axis=-1)[1],
    "split past the end": lambda xp, x: xp.split(x, [2, 9], axis=1)[2],
    "pad all": lambda xp, x: xp.pad(x, 2),
    "pad before and after": lambda xp, x: xp.pad(x, (1, 2)),
    "pad each axis": lambda xp, x: xp.pad(x.T, [(0, 1), (2, 0), (0, 0)]),
    "pad some axes": lambda xp, x: xp.pad(x, {-1: (1, 2), 0: 1}),
    "var": lambda xp, x: xp.var(x + 1000),
    "var of axes": lambda xp, x: xp.var(x, axis=(0, -1), keepdims=True, ddof=1),
}


@pytest.mark.parametrize("name", AS_IN_NUMPY)
def test_numpys_meanings(name, rng, move):
    x = rng.standard_normal((2, 4, 6), np.float32)
    found = AS_IN_NUMPY[name](F, Variable(move(x)))
    np.testing.assert_allclose(backend.to_cpu(found.data), AS_IN_NUMPY[name](np, x), rtol=1e-5, strict=True)


def test_where_lets_nothing_through_from_what_it_did_not_choose():
    x = Variable(np.array([1.0, np.nan, np.inf]))
    y = F.where(np.isfinite(x.data), x, 0)
    y.grad = Variable(np.array([2.0, np.inf, np.nan]))
    y.backward()
    assert y.data.tolist() == [1, 0, 0] and x.grad.data.tolist() == [2, 0, 0]


def test_constants_do_not_widen_float32():
    x, wide = Variable(np.ones((2, 3, 3), np.float32)), np.ones((2, 3, 3))
    results = [F.stack([x, wide]), F.where(wide, x, wide), F.where(wide, 1.0, 0) * x, F.attention(x, wide, x, wide)]
    assert {y.dtype for y in results} == {np.dtype(np.float32)}


X = np.zeros((2, 4, 3, 5), np.float32)
MISTAKES = {
    "needs q": lambda: F.attention(X, X[..., :2], X),
    "boolean, to choose, or float": lambda: F.attention(X, X, X, np.ones((3, 3), int)),
    "mask of shape": lambda: F.attention(X, X, X, np.ones((2, 3), bool)),
    "gamma and beta": lambda: F.layer_norm(X, X[0, 0, 0], X[0, 0]),
    "among 3 heads": lambda: L.MultiHeadAttention(8, 3),
    "needs tokens": lambda: L.MultiHeadAttention(8, 2)(X, X, X),
    "C / 2": lambda: F.conv2d(X, X, groups=2),
    "3 filters": lambda: F.conv2d(X, np.ones((3, 2, 1, 1)), groups=2),
    "4 channels": lambda: L.Conv2d(3, 1, groups=3)(X),
    "either a size or a scale": lambda: F.resize(X),
    "cannot resize": lambda: F.resize(X, scale=0.1),
    "one shape": lambda: F.stack([X, X[0]]),
    "3 equal parts": lambda: F.split(X, 3),
    "0 or more": lambda: F.pad(X, -1),
}


@pytest.mark.parametrize("words", MISTAKES)
def test_a_mistake_is_named(words):
    with pytest.raises(ValueError, match=words):
        MISTAKES[words]()
