"""Large arrays take chunked, threaded paths. In every memory order, those must give what NumPy does."""

import itertools

import numpy as np
import pytest

from minigrad.kernels import activations, elementwise
from minigrad.kernels.cpu import sums
from tests.helpers import relative_error

SHAPE = (70, 90, 7, 13)


@pytest.fixture(params=[(0, 1, 2, 3), (2, 3, 0, 1), (3, 1, 2, 0), "strided", "reversed", "repeated"], ids=str)
def x(request, rng):
    if request.param == "strided":
        return rng.standard_normal((*SHAPE, 2), np.float32)[..., 0]
    if request.param == "repeated":
        return np.broadcast_to(rng.standard_normal(SHAPE[1:], np.float32), SHAPE)
    array = rng.standard_normal(SHAPE, np.float32)
    if request.param == "reversed":
        return array[::-1, :, ::-1]
    return array.transpose(request.param).copy().transpose(np.argsort(request.param))


def test_passes(x, rng):
    assert x.size > elementwise.PIECE
    for shape in [SHAPE, (), (90, 1, 1), (13,)]:
        other = np.asarray(rng.standard_normal(shape), np.float32)
        assert np.array_equal(elementwise.apply(np.subtract, x, other), x - other)
        assert np.array_equal(elementwise.apply(np.subtract, other, x), other - x)
    assert np.array_equal(activations.relu(x), np.maximum(x, 0))
    for same in (elementwise.copy(x), elementwise.contiguous(x), elementwise.for_reducing(x, -1)):
        assert np.array_equal(same, x)


def test_sums(x):
    for axes in (axes for count in range(5) for axes in itertools.combinations(range(4), count)):
        assert relative_error(sums.total(x + np.float32(1), axes), (x + 1).sum(axes, np.float64)) < 1e-4, axes
    assert elementwise.dot(x, x) == pytest.approx(np.square(x, dtype=np.float64).sum(), rel=1e-5)
