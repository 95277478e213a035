"""Share blocks of work among the cores. NumPy releases the GIL, so plain threads run in parallel.

Each thread multiplies small matrices of its own, which stay in its cache, so BLAS is held to one thread meanwhile.
"""

import os
import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from typing import Any, TypeVar

Job = TypeVar("Job")

_turn = threading.Lock()  # BLAS's thread count belongs to the whole process, so callers take turns with the cores
_this_thread = threading.local()


@cache
def _blas() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(os.cpu_count(), "minigrad")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)  # threads do not survive a fork


def inside_job() -> bool:
    return getattr(_this_thread, "busy", False)


def count() -> int:
    """How many threads to use: the cores that this process may run on, or fewer if the user has limited BLAS."""
    if inside_job():
        return 1
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with _turn:
        return min([cores, *(library.num_threads for library in _blas().lib_controllers)])


def run(work: Callable[[Job], Any], jobs: Sequence[Job]) -> list[Any]:
    """`[work(job) for job in jobs]`, on all threads. Inside a job it is just that loop."""
    if inside_job():
        return [work(job) for job in jobs]
    results: list[Any] = [None] * len(jobs)
    waiting = deque(partial(_do, work, job, results, index) for index, job in enumerate(jobs))
    others = min(count(), len(jobs)) - 1
    with _turn, _blas().limit(limits=1):
        helpers = [_pool().submit(_help_with, waiting) for _ in range(others)]
        try:
            _work_through(waiting)
        finally:
            errors = [helper.exception() for helper in helpers if not helper.cancel()]  # waits for each
    for error in filter(None, errors):
        raise error
    return results


def _do(work: Callable[[Job], Any], job: Job, results: list[Any], index: int) -> None:
    results[index] = work(job)


def _work_through(waiting: deque[partial[None]]) -> None:
    """Whoever is free takes the next job, so a core that is busy elsewhere delays nobody."""
    _this_thread.busy = True
    try:
        while True:
            try:
                job = waiting.popleft()
            except IndexError:
                return
            job()
    finally:
        _this_thread.busy = False
        waiting.clear()  # after an error or Ctrl-C, leave nothing for the others


def _help_with(waiting: deque[partial[None]]) -> None:
    if waiting:
        with _blas().limit(limits=1):  # in some builds of BLAS, each thread has a limit of its own
            _work_through(waiting)


def split(length: int, most: int, at_least: int = 1) -> list[slice]:
    """Cut range(length) into even slices of at most `most`, and into `at_least` slices if it is long enough."""
    parts = min(length, max(at_least, -(-length // max(1, most))))
    return [slice(length * i // parts, length * (i + 1) // parts) for i in range(parts)]


def deal(jobs: list[Job]) -> list[list[Job]]:
    """One fixed hand of jobs a thread. Sums that are made hand by hand come out the same, bit for bit, each time."""
    hands = min(count(), len(jobs))
    return [jobs[first::hands] for first in range(hands)]
