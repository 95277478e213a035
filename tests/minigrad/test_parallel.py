import threading

import numpy as np
import pytest

import minigrad.functions as F
from minigrad import Config, Variable, no_grad, parallel, test_mode


def test_each_core_works_under_the_callers_switches_and_then_forgets_them():
    meeting = threading.Barrier(parallel.cores(), timeout=30)

    def work(_):
        meeting.wait()  # so that each thread takes one
        return Config.train, (Variable(np.ones(1)) * 2).creator is not None

    with no_grad(), test_mode():
        assert set(parallel.run(work, range(parallel.cores()))) == {(False, False)}
    assert set(parallel.run(work, range(parallel.cores()))) == {(True, True)}


def test_results_keep_their_order_and_their_bits(rng):
    W, images = rng.standard_normal((32, 16, 3, 3), np.float32), rng.standard_normal((5, 1, 16, 40, 40), np.float32)

    def work(x):
        return F.conv2d(x, W, pad=1).data

    np.testing.assert_array_equal(parallel.run(work, images), [parallel.run(work, [x])[0] for x in images])


def test_an_error_on_any_core_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        parallel.run(lambda x: 1 / x, [1, 2, 0, 3])
