"""Share blocks of work among the cores. NumPy releases the GIL, so plain threads run in parallel.

Each thread multiplies small matrices of its own, which stay in its cache, so BLAS is held to one thread meanwhile.
A step shares work hundreds of times, for a fraction of a millisecond each, so an executor would cost too much.
"""

import os
import threading
from collections import deque
from collections.abc import Callable, Sequence
from functools import cache, wraps
from queue import SimpleQueue
from typing import Any

import numpy as np

BRIEF = 1 << 19  # elements that one thread passes over in less time than it takes to share them out
BUFFER = 1024  # elements; NumPy copies rows that are shorter than its buffer before it works on them

_turn = threading.Lock()  # BLAS's thread count belongs to the whole process, so callers take turns with the cores
_limits: list[Any] = []  # the limit on BLAS of the thread whose turn it is


class _ThisThread(threading.local):
    busy = False


_this_thread = _ThisThread()


@cache
def blas() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


@cache
def _cores() -> int:
    from loky import cpu_count  # unlike os.cpu_count, it heeds this process's affinity and a container's quota

    return cpu_count()


@cache
def _helper(number: int) -> SimpleQueue:
    """The inbox of a thread that helps with each batch of jobs that is put there."""
    inbox: SimpleQueue = SimpleQueue()
    threading.Thread(target=_serve, args=[inbox], name=f"minigrad-{number}", daemon=True).start()
    return inbox


def _start_afresh() -> None:
    """Threads do not survive a fork. One that was in a kernel would hold its turn, and its limit on BLAS, for ever."""
    global _turn
    _turn = threading.Lock()
    _helper.cache_clear()
    while _limits:
        _limits.pop().restore_original_limits()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_start_afresh)


def inside_job() -> bool:
    return _this_thread.busy


def count() -> int:
    """How many threads to use: the cores that this process may run on, or fewer if the user has limited BLAS."""
    if inside_job():
        return 1
    with _turn:
        return min([_cores(), *[library.get_num_threads() for library in blas().lib_controllers]])


def run[Job](work: Callable[[Job], Any], jobs: Sequence[Job], alone: bool = False) -> list[Any]:
    """`[work(job) for job in jobs]`, on all threads, or `alone` if it would be done before another had woken.

    Inside a job it is just that loop.
    """
    if inside_job():
        return [work(job) for job in jobs]
    results: list[Any] = [None] * len(jobs)
    todo, errors = [(work, job, results, index) for index, job in enumerate(jobs)], list[BaseException]()
    shares = [deque(todo[part]) for part in split(len(todo), len(todo), 1 if alone else count())]
    at_work = [threading.Lock() for _ in shares[1:]]
    with _turn, blas().limit(limits=1) as limit:  # set_num_threads is quicker, but heeds only its first caller
        try:
            _limits.append(limit)
            for number, lock in enumerate(at_work):
                _helper(number).put((shares[number + 1 :] + shares[: number + 1], lock, errors))
            _work_through(shares)
        finally:
            for lock in at_work:
                with lock:  # waits for a helper that has a job; one that wakes later finds none
                    pass
            _limits.clear()
    if errors:
        raise errors[0]
    return results


def without_blas_threads[**P, R](work: Callable[P, R]) -> Callable[P, R]:
    """A decorator. Once woken, BLAS's own threads spin for a tenth of a second, on the cores that ours need next."""

    @wraps(work)
    def held(*arguments: P.args, **options: P.kwargs) -> R:
        return run(lambda _: work(*arguments, **options), [None], alone=True)[0]

    return held


def _work_through(shares: list[deque]) -> None:
    """A thread's own share is the same part of the image from op to op, so it finds that part in its cache.

    Then it takes jobs from the far end of the others' shares, so a core that is busy elsewhere delays nobody.
    """
    _this_thread.busy = True
    buffer = np.setbufsize(BUFFER)
    try:
        for share in shares:
            while job := _taken(share.popleft if share is shares[0] else share.pop):
                work, argument, results, index = job
                results[index] = work(argument)
    finally:
        np.setbufsize(buffer)
        _this_thread.busy = False
        for share in shares:  # after an error or Ctrl-C, leave nothing for the others
            share.clear()


def _taken(take: Callable[[], Any]) -> Any:
    try:
        return take()
    except IndexError:
        return None


def _serve(inbox: SimpleQueue) -> None:
    while True:
        shares, lock, errors = inbox.get()
        with lock:
            try:
                for library in blas().lib_controllers if any(shares) else []:
                    library.set_num_threads(1)  # in some builds of BLAS, each thread has a limit of its own
                _work_through(shares)
            except BaseException as error:
                errors.append(error)


def split(length: int, most: int, at_least: int = 1) -> list[slice]:
    """Cut range(length) into even slices of at most `most`. If it is long enough, they come in sets of `at_least`."""
    parts = min(length, -(-length // (max(1, most) * at_least)) * at_least)
    return [slice(length * i // parts, length * (i + 1) // parts) for i in range(parts)]


def deal[Job](jobs: list[Job]) -> list[list[Job]]:
    """One fixed hand of jobs a thread. Sums that are made hand by hand come out the same, bit for bit, each time."""
    hands = min(count(), len(jobs))
    return [jobs[first::hands] for first in range(hands)]
