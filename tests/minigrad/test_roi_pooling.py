import math

import numpy as np
import pytest

import minigrad.functions as F
from minigrad import Variable, backend, gradcheck


def random_case(rng, count=12):
    """Maps, and regions at twice their scale: some stick out, and some are thinner than a pixel."""
    height, width = rng.integers(1, 24, 2)
    corners = np.sort(rng.uniform(-0.2, 1.2, (count, 2, 2)) * [2 * width, 2 * height], axis=1).reshape(count, 4)
    return rng.standard_normal((2, 3, height, width)), np.column_stack([rng.integers(0, 2, count), corners])


def cells(low, high, limit):
    first = min(max(math.floor(low + 0.5), 0), limit - 1)
    return range(first, min(max(math.floor(high + 0.5), first + 1), limit))


def naive(x, regions, size, scale, gy):
    y, gx = np.zeros(gy.shape), np.zeros(x.shape)
    for r, c, i, j in np.ndindex(y.shape):
        n, (x0, y0, x1, y1) = int(regions[r, 0]), regions[r, 1:] * scale
        rows, columns = cells(y0, y1, x.shape[2]), cells(x0, x1, x.shape[3])
        rows = rows[i * len(rows) // size[0] : math.ceil((i + 1) * len(rows) / size[0])]
        columns = columns[j * len(columns) // size[1] : math.ceil((j + 1) * len(columns) / size[1])]
        winner = max(((n, c, row, column) for row in rows for column in columns), key=x.__getitem__)
        y[r, c, i, j] = x[winner]
        gx[winner] += gy[r, c, i, j]
    return y, gx


@pytest.mark.parametrize("seed", range(8))
def test_values_and_gradients_match_plain_loops(seed, move):
    rng = np.random.default_rng(seed)
    (maps, regions), size = random_case(rng), tuple(rng.integers(1, 5, 2).tolist())
    x, gy = Variable(move(maps)), rng.standard_normal((len(regions), 3, *size))
    y = F.roi_pooling(x, regions, size, 0.5)
    (y * move(gy)).sum().backward()
    expected, gradient = naive(maps, regions, size, 0.5, gy)
    assert np.array_equal(backend.to_cpu(y.data), expected)
    np.testing.assert_allclose(backend.to_cpu(x.grad.data), gradient, atol=1e-12)


def test_gradients_to_third_order(rng):
    maps, regions = random_case(rng)
    assert gradcheck(lambda x: F.roi_pooling(x, regions, 3, 0.5) ** 3, maps, order=3)


def test_two_thousand_regions_match_adaptive_pooling_of_their_crops(rng, torch):
    maps, low = rng.standard_normal((1, 8, 30, 40), np.float32), rng.integers(0, [39, 29], (2000, 2))
    boxes = np.hstack([low, rng.integers(low + 1, [41, 31])])
    pool = torch.nn.AdaptiveMaxPool2d(7)
    expected = [pool(torch.from_numpy(maps[0, :, y0:y1, x0:x1])) for x0, y0, x1, y1 in boxes]
    assert np.array_equal(F.roi_pooling(maps, np.pad(boxes, [(0, 0), (1, 0)]), 7).data, np.stack(expected))


def test_a_tie_gives_the_gradient_to_one_pixel():
    x = Variable(np.zeros((1, 1, 5, 7)))
    F.roi_pooling(x, [[0, 0, 0, 7, 5]], 1).backward()
    assert x.grad.data[0, 0, 0, 0] == x.grad.data.sum() == 1


def test_no_regions(move):
    x = Variable(move(np.ones((1, 2, 4, 4))))
    y = F.roi_pooling(x, np.zeros((0, 5)), 7)
    y.sum().backward()
    assert y.shape == (0, 2, 7, 7) and not backend.to_cpu(x.grad.data).any()


@pytest.mark.parametrize(
    ("regions", "size", "message"),
    [
        ([[0, 0, 2, 2]], 2, r"regions \(R, 5\)"),
        ([[1, 0, 0, 2, 2]], 2, "image number from 0 to 0"),
        ([[-1, 0, 0, 2, 2]], 2, "image number"),
        ([[0, 0, np.nan, 2, 2]], 2, "finite"),
        ([[0, 0, 0, 2, 2]], 0, "positive size"),
    ],
)
def test_bad_input(regions, size, message):
    with pytest.raises(ValueError, match=message):
        F.roi_pooling(np.ones((1, 1, 4, 4)), regions, size)
