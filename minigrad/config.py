"""Switches that change how ops run. Each thread has its own, so one may predict while another trains."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager


class _Config(threading.local):
    enable_backprop = True  # record the graph
    train = True  # dropout drops, and batch norm uses the batch's statistics
    force_im2col = False  # use the plain kernels, and none of the fast ones
    tf32 = os.environ.get("CUPY_TF32") == "1"  # a GPU's matrix products are in TF32: faster, with 10 bits for 23
    watch: Callable[..., None] | None = None  # called after each op with it and two lists: its inputs and its outputs
    watch_backward: Callable[..., None] | None = None  # likewise, with the gradients that it got and one that it gave


Config = _Config()


@contextmanager
def using_config(name: str, value: object) -> Iterator[None]:
    """Set one switch of `Config` inside a `with` block."""
    before = getattr(Config, name)
    setattr(Config, name, value)
    try:
        yield
    finally:
        setattr(Config, name, before)


def no_grad() -> AbstractContextManager[None]:
    """Inside this block no graph is recorded, so each array is freed as soon as it has been used."""
    return using_config("enable_backprop", False)


def test_mode() -> AbstractContextManager[None]:
    """Inside this block dropout does nothing, and batch norm uses its running statistics."""
    return using_config("train", False)


test_mode.__test__ = False  # type: ignore[attr-defined]  # or pytest runs it in each test file that imports it
