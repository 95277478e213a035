"""Random shapes that broadcast, against a loop over the elements of the result."""

import operator

import numpy as np
import pytest

import minigrad.functions as F
from minigrad import Variable

OPS = {  # ours, and its derivatives by a and by b
    "add": (operator.add, lambda a, b: (1, 1)),
    "sub": (operator.sub, lambda a, b: (1, -1)),
    "mul": (operator.mul, lambda a, b: (b, a)),
    "div": (operator.truediv, lambda a, b: (1 / b, -a / b**2)),
    "maximum": (F.maximum, lambda a, b: (a > b, b > a)),
    "minimum": (F.minimum, lambda a, b: (a < b, b < a)),
}


@pytest.mark.parametrize("name", OPS)
def test_each_element_gets_the_gradients_of_all_its_copies(rng, name):
    op, derivatives = OPS[name]
    for _ in range(60):
        whole = rng.choice(4, rng.integers(5), p=[0.05, 0.25, 0.35, 0.35])  # scalars and empty arrays too
        shapes = [np.where(rng.random(len(whole)) < 0.4, 1, whole)[rng.integers(len(whole) + 1) :] for _ in "ab"]
        a, b = (Variable(rng.uniform(1, 2, tuple(shape))) for shape in shapes)
        y = op(a, b)
        gy, expected = rng.standard_normal(y.shape), [np.zeros(a.shape), np.zeros(b.shape)]
        (y * gy).sum().backward()
        for index in np.ndindex(y.shape):
            places = [tuple(i % n for i, n in zip(index[y.ndim - x.ndim :], x.shape)) for x in (a, b)]
            for total, place, slope in zip(expected, places, derivatives(a.data[places[0]], b.data[places[1]])):
                total[place] += gy[index] * slope
        for x, total in zip((a, b), expected):
            np.testing.assert_allclose(x.grad.data, total, atol=1e-12, strict=True)
