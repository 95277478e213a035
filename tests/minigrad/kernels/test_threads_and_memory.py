from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import minigrad.functions as F
from minigrad import Variable
from minigrad.kernels.cpu import memory, threads


def blas_threads():
    return [library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"]


def test_blas_is_left_as_it_was_found_even_after_an_error():
    before = blas_threads()
    assert threads.run(lambda job: job * 2, range(50)) == list(range(0, 100, 2))
    with pytest.raises(ZeroDivisionError):
        threads.run(lambda job: 1 / (job - 20), range(50))
    assert blas_threads() == before


@pytest.mark.skipif(not blas_threads(), reason="this BLAS has no thread limit to set")
def test_a_users_limit_is_followed():
    with threadpool_limits(1):
        assert threads.count() == 1


def test_two_python_threads_get_the_same_bits_as_one(rng):
    images, filters = rng.standard_normal((3, 32, 60, 60), np.float32), rng.standard_normal((32, 32, 3, 3), np.float32)

    def step(_):
        x, W = Variable(images), Variable(filters)
        F.pooling(F.relu(F.conv2d(F.conv2d(x, W, pad=1), W, stride=2)), 2, 2).sum().backward()
        return x.grad.data.tobytes(), W.grad.data.tobytes()

    before = blas_threads()
    with ThreadPoolExecutor(2) as pool:
        assert set(pool.map(step, range(8))) == {step(0)}
    assert blas_threads() == before


def test_memory_that_a_view_holds_is_never_reused():
    array = memory.empty((1000, 1000), np.float32)
    array[:] = 7
    views = [array[5, ::3].T, memoryview(array[9])]
    del array
    for _ in range(5):
        memory.empty((1000, 1000), np.float32)[:] = 0
    assert all((np.asarray(view) == 7).all() for view in views)


def test_freed_memory_is_reused_whatever_the_shapes(rng):
    held, addresses = [], set()
    for _ in range(500):
        held = [*held[-2:], memory.empty((int(rng.integers(1 << 17, 1 << 22)),), np.uint8)]
        addresses.add(held[-1].ctypes.data >> 22)
        assert not any(np.shares_memory(held[-1], other) for other in held[:-1])
    assert len(addresses) < 30  # 1 GB was asked for, and it came from under 120 MB
