"""Ctrl-C and its kin wait for the end of a step. In the middle of one, the weights are half old and half new."""

import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

# Ctrl-C; `kill` or a shutdown; a terminal that closes; Windows' Ctrl-Break.
SIGNALS = [number for number in signal.Signals if number.name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK")]


@contextmanager
def held_signals() -> Iterator[list[int]]:
    """A signal to stop goes into the list, and takes effect when the block ends. A second Ctrl-C does so at once."""
    held: list[int] = []

    def hold(number: int, _: object) -> None:
        if held and number == signal.SIGINT:
            raise KeyboardInterrupt
        held.append(number)
        with suppress(OSError):  # not `print`, which may be what was interrupted
            os.write(sys.stderr.fileno(), b"\nFinishing this step and saving; Ctrl-C again stops at once\n")

    ours = SIGNALS if threading.current_thread() is threading.main_thread() else []  # only it can have handlers
    heeded = [number for number in ours if signal.getsignal(number) not in (signal.SIG_IGN, None)]  # as under nohup
    before = {number: signal.signal(number, hold) for number in heeded}
    try:
        yield held
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
    if held:
        signal.raise_signal(held[0])
        raise KeyboardInterrupt  # if the program's own handler returned, the run is still not finished
