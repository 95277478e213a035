"""Work on several inputs at once, one on each core of a CPU.

An op shares its own work among the cores, but they then wait for each other after every op. Whole pictures, side by
side, keep them busier.
"""

from collections.abc import Callable, Sequence
from contextlib import ExitStack

from minigrad.config import Config, using_config
from minigrad.kernels.cpu import threads

cores = threads.count


def run[In, Out](work: Callable[[In], Out], inputs: Sequence[In]) -> list[Out]:
    """`[work(x) for x in inputs]`, under the caller's `no_grad` and other switches.

    No call may change what another uses. Each runs on one thread, so its bits do not depend on the number of cores.
    """
    switches = {name: getattr(Config, name) for name in dir(Config) if not name.startswith("_")}

    def as_the_caller(x: In) -> Out:
        with ExitStack() as stack:
            for name, value in switches.items():
                stack.enter_context(using_config(name, value))
            return work(x)

    return threads.run(as_the_caller, inputs)
