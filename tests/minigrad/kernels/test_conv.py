"""im2col against naive loops, and each fast kernel against im2col."""

import itertools

import numpy as np
import pytest

import minigrad
import minigrad.layers as L
from minigrad.kernels import im2col
from minigrad.kernels.cpu import columns, filters, panels, threads, winograd
from minigrad.kernels.selector import conv_kernel
from minigrad.kernels.windows import Window
from tests.helpers import relative_error


def test_im2col_matches_naive_loops(rng):
    x, w, b = rng.standard_normal((2, 3, 7, 8)), rng.standard_normal((4, 3, 3, 2)), rng.standard_normal(4)
    y = im2col.output(x, w, b, Window((3, 2), stride=(2, 1), pad=(1, 2), dilation=(1, 2)))
    expected = np.zeros((2, 4, 4, 10)) + b[:, None, None]
    for r, c, i, j in itertools.product(range(4), range(10), range(3), range(2)):
        row, column = 2 * r + i - 1, c + 2 * j - 2
        if 0 <= row < 7 and 0 <= column < 8:
            expected[:, :, r, c] += x[:, :, row, column] @ w[:, :, i, j].T
    assert relative_error(y, expected) < 1e-12


def assert_matches_im2col(kernel, rng, images, k, window):
    x, w = rng.standard_normal(images), rng.standard_normal((k, images[1], *window.size))
    b, gy = rng.standard_normal(k), rng.standard_normal((images[0], k, *window.positions(images[2:])))
    for name, arguments in {
        "output": (x, w, b, window),
        "input_gradient": (gy, w, images[2:], window),
        "filter_gradient": (x, gy, window),
    }.items():
        result = getattr(kernel, name)(*[a.astype("f") if isinstance(a, np.ndarray) else a for a in arguments])
        assert result.dtype == np.float32
        assert relative_error(result, getattr(im2col, name)(*arguments)) < 2e-5, name
    if kernel is winograd:
        gx, gw = winograd.gradients(x.astype("f"), w.astype("f"), gy.astype("f"), window)
        assert relative_error(gx, im2col.input_gradient(gy, w, images[2:], window)) < 2e-5
        assert relative_error(gw, im2col.filter_gradient(x, gy, window)) < 2e-5


@pytest.mark.parametrize("seed", range(40))
def test_winograd_on_random_shapes(seed):
    rng = np.random.default_rng(seed)
    window = Window((3, 3), pad=tuple(rng.integers(0, 3, 2).tolist()))
    size = [int(rng.integers(max(1, 3 - 2 * pad), rng.choice([6, 50]))) for pad in window.pad]
    n, c, k = rng.integers(1, [6, 70, 70]).tolist()
    assert_matches_im2col(winograd, rng, (n, c, *size), k, window)


@pytest.mark.parametrize(
    ("images", "k"),
    [((2, 200, 15, 13), 260), ((1, 512, 3, 4), 512), ((5, 16, 97, 120), 24), ((3, 192, 62, 50), 176)],
)
def test_winograd_on_wide_layers_and_many_blocks(rng, images, k):
    assert_matches_im2col(winograd, rng, images, k, Window((3, 3), pad=(1, 1)))


@pytest.mark.parametrize(("images", "k"), [((9, 640, 28, 28), 8), ((6, 16, 112, 112), 16), ((9, 192, 28, 28), 176)])
def test_the_largest_tiles_with_long_sums(rng, images, k):
    """They err most, and rounding grows with the number of channels and of tiles."""
    assert winograd.Plan(images[2:], images[0], (k, images[1]), np.dtype("f"), workers=2).m == 7
    assert_matches_im2col(winograd, rng, images, k, Window((3, 3), pad=(1, 1)))


@pytest.mark.parametrize("workers", [1, 2, 16])
@pytest.mark.parametrize("seed", range(6))
def test_panels_and_any_number_of_threads(seed, workers, monkeypatch):
    """As on a CPU with AVX-512, whatever this one has."""
    monkeypatch.setattr(panels, "_skips_the_copy", lambda: True)
    monkeypatch.setattr(threads, "count", lambda: 1 if threads.inside_job() else workers)
    rng = np.random.default_rng(seed)
    c, k = rng.choice([96, 128, 144, 160, 200, 256, 320], 2).tolist()
    images = (int(rng.integers(1, 4)), c, *rng.integers(5, 34, 2).tolist())
    assert_matches_im2col(winograd, rng, images, k, Window((3, 3), pad=(1, 1)))
    assert_matches_im2col(columns, rng, images, 64, Window((3, 3), (2, 2), (1, 1)))


@pytest.mark.parametrize(("side", "channels"), [(224, 64), (80, 64), (40, 128), (28, 512)])
def test_one_picture_has_work_for_sixteen_threads(side, channels):
    plan = winograd.Plan((side, side), 1, (channels, channels), np.dtype("f"), workers=16)
    assert len(plan.blocks[0] if plan.together else plan.blocks) >= 16


@pytest.mark.parametrize("seed", range(40))
def test_columns_on_random_shapes(seed):
    rng = np.random.default_rng(seed)
    ranges = [(1, 6), (1, 4), (0, 4), (1, 3)]
    window = Window(*[tuple(rng.integers(low, high, 2).tolist()) for low, high in ranges])
    n, c, k, height, width = rng.integers([1, 1, 1, 9, 9], [5, 20, 40, 50, 50]).tolist()
    assert_matches_im2col(columns, rng, (n, c, height, width), k, window)


@pytest.mark.parametrize(
    ("images", "window"),
    [
        ((3, 40, 50, 45), Window((1, 1))),
        ((3, 40, 50, 45), Window((1, 1), (2, 2))),
        ((2, 3, 131, 96), Window((7, 7), (2, 2), (3, 3))),
        ((1, 9, 1, 1), Window((3, 3), (2, 2), (1, 1))),
    ],
)
def test_columns_on_resnets_layers(rng, images, window):
    assert_matches_im2col(columns, rng, images, 64, window)


def test_the_kernel_is_picked_by_shape_unless_im2col_is_forced():
    x, plain = np.zeros((1, 64, 8, 8), np.float32), Window((3, 3), pad=(1, 1))
    assert conv_kernel(x, 64, plain) is winograd
    assert conv_kernel(x, 3, plain) is conv_kernel(x, 64, plain._replace(stride=(2, 2))) is columns
    with minigrad.using_config("force_im2col", True):
        assert conv_kernel(x, 64, plain) is im2col


def test_kept_filters_are_used_again_but_never_after_a_change(rng, monkeypatch):
    layer, x = L.Conv2d(256, 3, pad=1, in_channels=128, rng=rng), rng.standard_normal((1, 128, 5, 5), np.float32)
    early_view, transforms, original = layer.W.data[7], [], filters.Transformed
    monkeypatch.setattr(filters, "Transformed", lambda *args, **how: transforms.append(1) or original(*args, **how))

    def predict():
        with minigrad.no_grad():
            y = layer(x)
        assert relative_error(y, im2col.output(x, layer.W.data, layer.b.data, layer.window)) < 2e-5
        return len(transforms)

    assert [predict(), predict()] == [1, 1]
    early_view[3, 1, 2] = 50
    assert [predict(), predict()] == [2, 2]
    layer.W.data = layer.W.data[:, :, ::-1]
    assert predict() == 3
    kept = len(filters._entries)
    layer.W.data = None
    assert len(filters._entries) == kept - 1
