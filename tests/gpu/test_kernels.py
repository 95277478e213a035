"""Each kernel of the GPU against the plain one on NumPy. They are called by name, so no fall-back can hide a fault."""

import itertools
from functools import cache

import numpy as np
import pytest

import minigrad
from minigrad.backend import to_cpu, to_gpu
from minigrad.kernels import cuda, im2col, plain, selector, tokens
from minigrad.kernels.cpu import updates
from minigrad.kernels.cuda import blas, launch
from minigrad.kernels.windows import Window, from_hwnc
from tests.helpers import relative_error

pytestmark = pytest.mark.usefixtures("cupy")
PADDED = Window((3, 3), pad=(1, 1))


def assert_matches(fast, oracle, name, *arguments, tolerance=2e-5):
    """In float32 on the GPU, against float64 on the CPU."""
    moved = [to_gpu(x.astype("f")) if isinstance(x, np.ndarray) else x for x in arguments]
    results, truths = (getattr(kernel, name)(*xs) for kernel, xs in ((fast, moved), (oracle, arguments)))
    for result, truth in zip(*[x if isinstance(x, tuple) else [x] for x in (results, truths)], strict=True):
        assert result.dtype == np.float32 and relative_error(result, truth) < tolerance, name


def assert_convolves(kernel, rng, images, filters, window):
    x, w = rng.standard_normal(images), rng.standard_normal((filters, images[1], *window.size))
    b, gy = rng.standard_normal(filters), rng.standard_normal((images[0], filters, *window.positions(images[2:])))
    assert_matches(kernel, im2col, "output", x, w, b if filters % 3 else None, window)
    assert_matches(kernel, im2col, "input_gradient", gy, w, images[2:], window)
    assert_matches(kernel, im2col, "filter_gradient", x, gy, window)
    if kernel is cuda.winograd:
        gx, _ = kernel.gradients(*map(to_gpu, (x, w, gy)), window)
        assert relative_error(gx, im2col.input_gradient(gy, w, images[2:], window)) < 1e-12


def assert_pools(rng, images, window):
    x, positions = rng.integers(-3, 3, images).astype(float), window.positions(images[2:])  # with many ties
    gy = rng.standard_normal((*images[:2], *positions))
    assert_matches(cuda.pool, plain, "max_pool", x - 9, window)
    assert_matches(cuda.pool, plain, "max_pool_gradient", gy, x, plain.max_pool(x, window), window)
    assert_matches(cuda.pool, plain, "sum_pool", x, window)
    assert_matches(cuda.pool, plain, "upsample", gy, images[2:], window)


@pytest.mark.parametrize("seed", range(25))
def test_winograd_on_random_shapes(seed):
    rng = np.random.default_rng(seed)
    window = Window((3, 3), pad=tuple(rng.integers(0, 3, 2).tolist()))
    size = [int(rng.integers(max(1, 3 - 2 * pad), rng.choice([6, 30]))) for pad in window.pad]
    n, c, k = rng.integers(1, [4, 20, 20]).tolist()
    assert_convolves(cuda.winograd, rng, (n, c, *size), k, window)


@pytest.mark.parametrize("seed", range(25))
def test_columns_on_random_shapes(seed):
    rng = np.random.default_rng(seed)
    window = Window(*[tuple(rng.integers(low, high, 2).tolist()) for low, high in [(1, 6), (1, 4), (0, 4), (1, 3)]])
    n, c, k, height, width = rng.integers([1, 1, 1, 9, 9], [4, 9, 9, 25, 25]).tolist()
    assert_convolves(cuda.columns, rng, (n, c, height, width), k, window)


@pytest.mark.parametrize(
    ("kernel", "images", "filters", "window"),
    [
        (cuda.winograd, (3, 8, 97, 120), 8, PADDED),
        (cuda.winograd, (1, 256, 7, 7), 128, PADDED),
        (cuda.winograd, (1, 1, 1, 1), 1, PADDED),
        (cuda.columns, (2, 3, 67, 48), 64, Window((7, 7), (2, 2), (3, 3))),
        (cuda.columns, (3, 40, 30, 25), 64, Window((1, 1))),
        (cuda.columns, (3, 40, 30, 25), 64, Window((1, 1), (2, 2))),
        (cuda.columns, (1, 1, 1, 1), 1, Window((1, 1))),
    ],
)
def test_convolution_on_layers_of_note(rng, kernel, images, filters, window):
    assert_convolves(kernel, rng, images, filters, window)


@pytest.mark.parametrize("seed", range(25))
def test_pooling_on_random_shapes(seed):
    rng = np.random.default_rng(seed)
    size, stride = rng.integers(1, 5, (2, 2)).tolist()
    window = Window(tuple(size), tuple(stride), tuple(rng.integers(size).tolist()))
    assert_pools(rng, tuple(rng.integers([1, 1, 4, 4], [4, 9, 20, 20]).tolist()), window)


def test_pooling_does_not_hide_a_nan():
    for place in range(4):
        x = to_gpu(np.where(np.arange(4) == place, np.nan, 1).reshape(1, 1, 2, 2))
        assert np.isnan(to_cpu(cuda.pool.max_pool(x, Window((2, 2))))).all()


@pytest.mark.parametrize("axes", [(0, 2, 3), (2, 3), (0, 1, 2, 3), (1,), (0, 3), ()])
def test_sums(rng, axes):
    x = rng.standard_normal((171, 130, 3, 5))
    ours = cuda.sums.total(from_hwnc(to_gpu(x.astype("f"))), axes)
    assert relative_error(ours, from_hwnc(x).sum(axes)) < 1e-5


@pytest.mark.parametrize("shape", [(1, 1), (70, 3), (2, 5, 9), (3, 7, 13, 11), (4, 2, 111, 90)])
def test_the_passes_of_batch_norm(rng, shape):
    (x, x2), (scale, shift, scale2) = rng.standard_normal((2, *shape)), rng.standard_normal((3, shape[1]))
    assert_matches(cuda.channels, plain, "moments", x + 100)  # a large mean must not drown the variance
    assert_matches(cuda.channels, plain, "dot", x, x2)
    for more in [], [shift], [shift, x2, scale2]:
        assert_matches(cuda.channels, plain, "affine", x, scale, *more)
    assert_matches(plain, plain, "affine", x, scale, shift, x2, scale2)  # the fall-back
    assert_matches(plain, plain, "moments", x)


RULES = {"sgd": (0, 0.1), "momentum": (1, 0.1, 0.9), "adagrad": (1, 0.1, 1e-3), "adam": (2, 0.1, 0.9, 0.999, 1e-3, 0.9)}


@pytest.mark.parametrize("view", [lambda x: x, lambda x: x.T, lambda x: x[::2].T], ids=["plain", "turned", "strided"])
@pytest.mark.parametrize("rule", RULES)
def test_updates_of_more_arrays_than_one_launch_takes(rng, rule, view):
    (states, *settings), shapes = RULES[rule], [(30, 21), (0, 3), *rng.integers(1, 6, (launch.ARRAYS, 2)).tolist()]
    truths = [[rng.standard_normal(shape) * (column < 2) for shape in shapes] for column in range(2 + states)]
    ours = [[to_gpu(x.astype("f")) for x in column] for column in truths]
    ours[1][0], ours[1][2] = to_gpu(truths[1][0]), to_gpu(truths[1][2].astype("f").T.copy()).T  # gradients vary
    for kernel, columns in [(cuda.updates, ours), (updates, truths)] * 2:
        getattr(kernel, rule)(*[list(map(view, column)) for column in columns], *settings)
        w = list(map(view, columns[0]))
        kernel.scale(w, 9 / kernel.squared_norm(w) ** 0.5)
    for column, true_column in zip(ours, truths):
        assert (
            relative_error(np.hstack([to_cpu(x).ravel() for x in column]), np.hstack([*map(np.ravel, true_column)]))
            < 1e-6
        )


def test_weights_that_share_their_memory_get_both_updates():
    w, g = to_gpu(np.zeros((2, 3))), to_gpu(np.arange(6.0).reshape(2, 3))
    cuda.updates.momentum([w, w.T], [g, g.T], [w * 0, w.T * 0], 1, 0)
    assert np.array_equal(to_cpu(w), -2 * to_cpu(g))


@pytest.mark.parametrize("seed", range(10))
def test_a_transformers_kernels_on_random_shapes(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    n, heads, queries, keys, depth, width = rng.integers(1, [3, 4, 40, 100, 9, 100]).tolist()
    q, k, v = (rng.standard_normal((n, heads, *size)) for size in [(queries, depth), (keys, depth), (keys, width)])
    bias = np.where(rng.random((n, heads, queries, keys)) < 0.7, -np.inf, rng.standard_normal(keys) * 100)
    bias[..., rng.integers(keys)] = 0
    monkeypatch.setattr(tokens, "MOST_SCORES", 2000)
    for mask in [], [bias]:
        assert_matches(cuda.tokens, tokens, "attention", q, k, v, *mask)
    assert_matches(cuda.tokens, tokens, "layer_norm", v + 30, *rng.standard_normal((2, width)), 1e-3, tolerance=1e-4)
    for name in "gelu", "normal_cdf":
        assert_matches(cuda.tokens, tokens, name, v.T * 3)
    for b in k.mT, k[0].mT, k[0, 0].T:
        assert_matches(cuda.tokens, tokens, "matmul", q, b, rng.standard_normal(keys))


def test_attention_does_not_hide_a_nan():
    q, k = to_gpu(np.ones((1, 1, 1))), to_gpu(np.array([[[1], [np.nan]]]))
    assert np.isnan(to_cpu(cuda.tokens.attention(q, k, to_gpu(np.ones((1, 2, 1)))))).all()


def test_indices_of_64_bits(rng, monkeypatch):
    monkeypatch.setattr(launch, "HUGE", 0)
    monkeypatch.setattr(launch, "_kernel", cache(launch._kernel.__wrapped__))
    assert_pools(rng, (2, 3, 7, 6), Window((3, 3), (2, 2), (1, 1)))


def assert_multiplies(rng, sizes, trans_a, trans_b):
    stack, rows, length, columns = sizes
    a, b = rng.standard_normal((stack, rows, length)), rng.standard_normal((stack, length, columns))
    on_device = [to_gpu(x.mT.copy()).swapaxes(1, 2) if turn else to_gpu(x) for x, turn in ((a, trans_a), (b, trans_b))]
    assert relative_error(blas.matmul(*on_device), a @ b) < 1e-12


@pytest.mark.parametrize(("trans_a", "trans_b"), list(itertools.product([False, True], repeat=2)))
def test_products_in_each_layout(rng, trans_a, trans_b):
    for sizes in itertools.product([1, 2], [1, 3], [1, 4], [1, 5]):
        assert_multiplies(rng, sizes, trans_a, trans_b)


@pytest.mark.parametrize(("length", "parts"), [(700, 1), (10 * 56 * 56, 64), (113 * 113, 1), (2 * 113 * 113, 2)])
def test_a_long_sum_is_cut_into_parts(rng, monkeypatch, length, parts):
    a, b, stacks, matmul = *rng.standard_normal((2, 2, length, 3)), [], blas.matmul
    monkeypatch.setattr(blas, "matmul", lambda a, b: stacks.append(len(a)) or matmul(a, b))
    assert relative_error(blas.long_product(to_gpu(a), to_gpu(b)), a.mT @ b) < 1e-12
    assert stacks == [2 * parts]


def test_tf32_is_an_option_on_cards_that_have_it(rng, cupy):
    a, b = rng.standard_normal((2, 2, 256, 256), np.float32)
    errors = []
    for tf32 in False, True:
        with minigrad.using_config("tf32", tf32):
            errors.append(relative_error(blas.matmul(to_gpu(a), to_gpu(b)), a.astype(float) @ b))
            assert selector.conv_kernel(to_gpu(a), 64, PADDED) is cuda.winograd
    assert errors[0] < 2e-6 and errors[1] < 2e-3
    assert (errors[1] > 2e-5) == (int(cupy.cuda.Device().compute_capability) >= 80)


def test_an_older_card_ignores_tf32(rng, stand_in, monkeypatch):
    monkeypatch.setattr(stand_in.cuda.Device, "compute_capability", "61")
    test_tf32_is_an_option_on_cards_that_have_it(rng, stand_in)


def test_the_selector_picks_the_gpus_kernels_unless_im2col_is_forced():
    x = to_gpu(np.zeros((1, 64, 16, 16), np.float32))

    def picks():
        others = [selector.pool_kernel, selector.sum_kernel, selector.channel_kernel, selector.update_kernel]
        others += selector.token_kernel, selector.formula_kernel
        return [selector.conv_kernel(x, width, PADDED) for width in (64, 3)] + [pick(x) for pick in others]

    names = "winograd", "columns", "pool", "sums", "channels", "updates", "tokens", "formulas"
    assert picks() == [getattr(cuda, name) for name in names]
    with minigrad.using_config("force_im2col", True):
        assert picks() == [im2col, im2col, plain, plain, plain, None, tokens, plain]
        assert_convolves(im2col, np.random.default_rng(0), (2, 3, 7, 6), 4, PADDED)
    assert_matches(plain, plain, "upsample", np.ones((2, 3, 4, 4)), (4, 4), PADDED)


BAD_ARGUMENTS = {
    "a view": lambda x: (x[::2], x, 4),
    "another dtype": lambda x: (x, x.astype(np.float64), 4),
    "a host array": lambda x: (x, np.zeros(1, np.float32), 4),
    "a number for an array": lambda x: (x, 0, 4),
    "a fraction for a count": lambda x: (x, x, 4.0),
    "an array for a count": lambda x: (x, x, x),
    "too few": lambda x: (x, x),
}


@pytest.mark.parametrize("name", BAD_ARGUMENTS)
def test_the_launcher_refuses(name):
    with pytest.raises((TypeError, ValueError), match="cannot be this|shorter"):
        launch.launch("sums", "fold", 1, *BAD_ARGUMENTS[name](to_gpu(np.ones(4, np.float32))))


def test_the_product_refuses_what_cublas_would_misread():
    x = to_gpu(np.ones((2, 4, 4), np.float32))
    for a, b in (x[:, :, ::2], x[:, :2].copy()), (x, x.astype(np.float64)), (x, x[:1]):
        with pytest.raises(TypeError, match="cannot"):
            blas.matmul(a, b)
