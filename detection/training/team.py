"""The processes that share a run: one alone, or several under `mpiexec`, which needs mpi4py.

Each process, or rank, has the whole model and its own share of each batch. The ranks sum their gradients, so all take
the same step and keep the same weights. The first rank also keeps the time, scores, writes and prints.
"""

import hashlib
import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path
from typing import Any

import numpy as np

import minigrad.functions as F
from detection.boxes import Boxes
from detection.errors import InputError, OptionError, require
from detection.models import Detector
from minigrad import Variable, as_variable, backend
from minigrad.layers import BatchNorm

GRACE = 3  # seconds that a failing rank waits: if the first has the same error, it is then reported once


class Team:
    def __init__(self, world: Any = None) -> None:
        """`world` is MPI's communicator, or None for a process on its own."""
        self.world, self.rank, self.size = world, world.rank if world else 0, world.size if world else 1

    def gather(self, value: Any) -> list[Any]:
        """Every rank's value. All ranks must call it."""
        return self.world.allgather(value) if self.world else [value]

    def check_alike(self, model: Detector, facts: dict[str, Any]) -> None:
        weights = hashlib.sha256()
        for param in model.params() if self.world else []:
            weights.update(b"" if param.data is None else backend.to_cpu(param.data).tobytes())
        for rank, theirs in enumerate(self.gather(ours := facts | {"weights": weights.digest()})):
            if other := [name for name in ours if theirs[name] != ours[name]]:
                raise InputError(f"ranks {self.rank} and {rank} must start alike, and differ in their {other[0]}")

    def losses(self, model: Detector, outputs: Any, truths: list[Boxes]) -> dict[str, Variable]:
        """The whole batch's loss, with the other ranks' outputs as constants. The gradients then simply add up.

        A mean of the ranks' own losses is not quite that, since a loss may divide by the number of objects in its
        batch. But it must do for outputs that are not arrays with a row for each picture.
        """
        if not self.world:
            return model.losses(outputs, truths)
        parts: Any = outputs if hasattr(outputs, "_fields") else [outputs]  # a NamedTuple's, or the only one
        if not all(self.gather(all(isinstance(part, Variable) and len(part) == len(truths) for part in parts))):
            share = len(truths) / sum(self.gather(len(truths)))
            ours = {name: term * share for name, term in model.losses(outputs, truths).items()}
            return {name: term + (sum(self.gather(float(term))) - float(term)) for name, term in ours.items()}
        whole = [self.with_the_others(part) for part in parts]
        return model.losses(outputs._make(whole) if parts is outputs else whole[0], sum(self.gather(truths), []))

    def with_the_others(self, ours: Variable) -> Variable:
        """Every rank's rows, of which only ours take a gradient."""
        each = enumerate(self.gather(backend.to_cpu(ours.data)))
        return F.concat([ours if rank == self.rank else backend.beside(x, ours.data) for rank, x in each], axis=0)

    def sum_gradients(self, model: Detector) -> None:
        """Also average batch norm's running statistics, which each rank has moved towards its own pictures."""
        params = list(model.params())
        for param, learns in zip(params, np.any(self.gather([param.grad is not None for param in params]), axis=0)):
            if learns:
                gradient = param.data * 0 if param.grad is None else param.grad.data
                param.grad = as_variable(self.summed(gradient, like=param.data))
        for layer in model.sublayers():
            if isinstance(layer, BatchNorm) and not layer.is_fixed:
                for param in layer.avg_mean, layer.avg_var:
                    param.data = self.summed(param.data, like=param.data) / self.size

    def summed(self, array: np.ndarray, like: np.ndarray) -> np.ndarray:
        """The sum over all ranks. It is sent in the order in which `like` lies in memory, which saves shuffling it."""
        axes = np.argsort(like.strides)[::-1].tolist()
        ours = np.ascontiguousarray(backend.to_cpu(array.transpose(axes)))
        self.world.Allreduce(ours, total := np.empty_like(ours))
        return backend.beside(total, like).transpose(np.argsort(axes).tolist())


@contextmanager
def joined(device: str) -> Iterator[Team]:
    """This process's team. Only its first rank prints. One that fails ends them all, or they would wait for ever."""
    started = int(os.environ.get("OMPI_COMM_WORLD_SIZE") or os.environ.get("PMI_SIZE") or 1)  # Open MPI; the others
    if started == 1:
        yield Team()
        return
    MPI = require("mpi4py.MPI", extra="mpi", purpose="training under mpiexec")
    from mpi4py.run import set_abort_status

    if MPI.COMM_WORLD.size != started:
        raise InputError("mpi4py uses another MPI than this mpiexec, so the ranks cannot meet: use that MPI's mpiexec")
    team = Team(MPI.COMM_WORLD)
    try:
        share_the_machine(team.world.Split_type(MPI.COMM_TYPE_SHARED), device)
        with ExitStack() as silence, Path(os.devnull).open("w", encoding="utf-8") as null:
            for redirect in (redirect_stdout, redirect_stderr) if team.rank else ():
                silence.enter_context(redirect(null))
            yield team
    except BaseException as error:
        set_abort_status(2 if isinstance(error, OptionError) else error)
        time.sleep(GRACE if team.rank else 0)
        raise


def share_the_machine(neighbours: Any, device: str) -> None:
    """Take one of this machine's GPUs, and an equal part of its cores."""
    from loky import cpu_count
    from threadpoolctl import threadpool_limits

    if not os.environ.keys() & {"OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"}:
        threadpool_limits(max(1, cpu_count() // neighbours.size))
    if device != "cpu" and backend.gpu_available():
        backend.choose_gpu(neighbours.rank)
