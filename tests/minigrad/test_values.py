"""Forward values and first gradients against PyTorch, and against figures worked out by hand."""

import numpy as np
import pytest

import minigrad
import minigrad.functions as F
from minigrad import Variable
from tests.helpers import relative_error

LARGE = (4, 24, 47, 38)  # enough to be shared among threads


def pairs(T):
    """Each case: our function, PyTorch's, and the inputs' shapes."""
    return {
        "arithmetic": (
            lambda a, b: F.exp(a) * b - a / (b * b + 1),
            lambda a, b: a.exp() * b - a / (b * b + 1),
            [LARGE, (24, 1, 1)],
        ),
        "relu": (F.relu, lambda x: x.relu(), [LARGE]),
        "sigmoid": (F.sigmoid, lambda x: x.sigmoid(), [LARGE]),
        "softmax": (F.softmax, lambda x: x.softmax(1), [LARGE]),
        "mean": (lambda x: F.mean(x, (0, 2, 3)), lambda x: x.mean((0, 2, 3)), [LARGE]),
        "linear": (F.linear, lambda x, w, b: x @ w + b, [(300, 500), (500, 600), (600,)]),
        "conv": (
            lambda *xs: F.conv2d(*xs, (2, 1), (3, 1), (1, 2)),
            lambda *xs: T.conv2d(*xs, (2, 1), (3, 1), (1, 2)),
            [LARGE, (5, 24, 4, 3), (5,)],
        ),
        "3x3 conv": (
            lambda *xs: F.conv2d(*xs, pad=1),
            lambda *xs: T.conv2d(*xs, padding=1),
            [LARGE, (20, 24, 3, 3), (20,)],
        ),
        "pooling of an even size": (lambda x: F.pooling(x, 2, 2), lambda x: T.max_pool2d(x, 2, 2), [(4, 24, 48, 38)]),
        "max pooling": (lambda x: F.pooling(x, 2, 2), lambda x: T.max_pool2d(x, 2, 2), [LARGE]),
        "overlapping pooling": (lambda x: F.pooling(x, 3, 2, 1), lambda x: T.max_pool2d(x, 3, 2, 1), [LARGE]),
        "average pooling": (lambda x: F.average_pooling(x, 3, 2, 1), lambda x: T.avg_pool2d(x, 3, 2, 1), [LARGE]),
        "upsample": (F.upsample, lambda x: T.interpolate(x, scale_factor=2), [LARGE]),
        "batch norm": (
            lambda x, g, b: F.batch_norm(x + 3, g, b, np.zeros(24, "f"), np.ones(24, "f"), eps=1e-5),
            lambda x, g, b: T.batch_norm(x + 3, None, None, g, b, training=True),
            [LARGE, (24,), (24,)],
        ),
        "smooth L1": (
            lambda x, t: F.smooth_l1_loss(x, t, 0.5),
            lambda x, t: T.smooth_l1_loss(x, t, reduction="sum", beta=0.5) / 6,
            [(6, 4), (6, 4)],
        ),
        "squared error": (F.mean_squared_error, lambda x, t: T.mse_loss(x, t, reduction="sum") / 6, [(6, 4), (6, 4)]),
        "cross-entropy from logits": (
            lambda x, t: F.sigmoid_cross_entropy(x, F.sigmoid(t)),
            lambda x, t: T.binary_cross_entropy_with_logits(x, t.sigmoid(), reduction="sum") / 6,
            [(6, 4), (6, 4)],
        ),
        "softmax cross-entropy": (
            lambda x: F.softmax_cross_entropy(x, np.arange(4)),
            lambda x: T.cross_entropy(x, x.new_tensor(range(4)).long()),
            [(4, 5)],
        ),
    }


@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize("name", pairs(None))
def test_values_and_gradients_match_pytorch(torch, rng, name, channels_last):
    ours, theirs, shapes = pairs(torch.nn.functional)[name]
    arrays = [rng.standard_normal(shape, np.float32) for shape in shapes]
    tensors = [torch.tensor(array, dtype=torch.float64, requires_grad=True) for array in arrays]
    if channels_last and arrays[0].ndim == 4:
        arrays[0] = arrays[0].transpose(2, 3, 0, 1).copy().transpose(2, 3, 0, 1)
    xs = [Variable(array) for array in arrays]
    y, truth = ours(*xs), theirs(*tensors)
    gy = np.asarray(rng.standard_normal(y.shape), np.float32)
    (y * gy).sum().backward()
    (truth * torch.tensor(gy)).sum().backward()
    assert relative_error(y, truth.detach().numpy()) < 1e-5
    for x, tensor in zip(xs, tensors):
        assert relative_error(x.grad, tensor.grad.numpy()) < 2e-5


def test_cross_entropy_of_a_map_of_halves():
    target = np.zeros((2, 7, 7), np.float32)
    target[:, 2, 1] = 1
    assert float(F.binary_cross_entropy(np.full_like(target, 0.5), target)) == pytest.approx(33.9642, abs=1e-4)
    assert float(F.sigmoid_cross_entropy(np.zeros_like(target), target)) == pytest.approx(33.9642, abs=1e-4)


def test_focal_loss_follows_the_paper(rng):
    x, t = rng.standard_normal((5, 3)), rng.integers(0, 2, (5, 3))
    p = 1 / (1 + np.exp(-x))
    p_t, alpha_t = np.where(t, p, 1 - p), np.where(t, 0.25, 0.75)
    expected = np.sum(-alpha_t * (1 - p_t) ** 2 * np.log(p_t)) / 5
    assert float(F.sigmoid_focal_loss(x, t, alpha=0.25)) == pytest.approx(expected)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "loss",
    [F.sigmoid_cross_entropy, F.sigmoid_focal_loss, lambda x, t: F.binary_cross_entropy(F.sigmoid(x)[:, :], t)],
)
def test_confident_mistakes_have_a_finite_loss_and_a_full_gradient(loss, dtype):
    x = Variable(np.array([[100, -100, 100, -100]], dtype))
    y = loss(x, np.array([[0, 1, 1, 0]]))
    y.backward()
    assert 100 < float(y) < 1000
    np.testing.assert_allclose(x.grad.data, [[1, -1, 0, 0]], atol=1e-5)


@pytest.mark.filterwarnings("error")
def test_softmax_cross_entropy_at_large_logits():
    x = Variable(np.array([[100, -100]], np.float32))
    y = F.softmax_cross_entropy(x, np.array([1]))
    y.backward()
    assert float(y) == 200
    assert x.grad.data.tolist() == [[1, -1]]


def test_pooling_pads_with_minus_infinity():
    assert F.pooling(np.full((1, 1, 2, 2), -5.0), 2, 2, 1).data.ravel().tolist() == [-5] * 4


def test_pooling_gives_a_tie_to_one_element():
    x = Variable(np.ones((1, 1, 2, 2)))
    F.pooling(x, 2, 2).backward()
    assert x.grad.data.ravel().tolist() == [1, 0, 0, 0]


def test_a_column_against_a_vector_is_not_broadcast():
    assert float(F.mean_squared_error(np.array([[1.0], [2.0]]), np.array([1.0, 2.0]))) == 0
    with pytest.raises(ValueError, match=r"\(2, 3\).*\(3,\)"):
        F.mean_squared_error(np.ones((2, 3)), np.ones(3))


def test_dropout_keeps_the_mean_and_rests_in_test_mode(rng):
    x = np.ones(10_000, np.float32)
    y = F.dropout(x, 0.2, rng).data
    assert np.mean(y == 0) == pytest.approx(0.2, abs=0.02) and y.mean() == pytest.approx(1, abs=0.03)
    with minigrad.test_mode():
        assert np.array_equal(F.dropout(x).data, x)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: F.conv2d(np.ones((1, 3, 8, 8)), np.ones((2, 4, 3, 3))), r"\(1, 3, 8, 8\) and \(2, 4, 3, 3\)"),
        (lambda: F.conv2d(np.ones((1, 3, 2, 2)), np.ones((2, 3, 3, 3))), "does not fit in an image of 2×2"),
        (lambda: F.conv2d(np.ones((1, 3, 8, 8)), np.ones((2, 3, 3, 3)), stride=0), "must be positive"),
        (lambda: F.pooling(np.ones((8, 8)), 2), r"\(N, C, H, W\)"),
        (lambda: F.matmul(np.ones((2, 3)), np.ones((2, 3))), r"\(2, 3\) and \(2, 3\)"),
        (lambda: F.softmax_cross_entropy(np.ones((1, 3)), np.array([-1])), "from 0 to 2"),
    ],
)
def test_bad_shapes_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
