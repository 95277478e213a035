"""One run on several processes, under `mpiexec`. It needs mpi4py.

Each process, or rank, has the whole model and its own share of each batch. The ranks sum their gradients, so all take
the same step and keep the same weights. The first rank also keeps the time, scores, writes and prints.
"""

import hashlib
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path
from typing import Any

import numpy as np

import minigrad.functions as F
from detection.boxes import Boxes
from detection.errors import InputError, OptionError, require
from detection.training.signals import held_signals
from detection.training.trainer import Trainer
from minigrad import Parameter, Variable, as_variable, backend
from minigrad.layers import BatchNorm
from minigrad.optimizers import Optimizer

GRACE = 3  # seconds that a failing rank waits: if the first has the same error, it is then reported once


def world() -> Any:
    """The ranks that `mpiexec` started, or None for a process on its own."""
    started = int(os.environ.get("OMPI_COMM_WORLD_SIZE") or os.environ.get("PMI_SIZE") or 1)  # Open MPI; the others
    if started == 1:
        return None
    ranks = require("mpi4py.MPI", extra="mpi", purpose="training under mpiexec").COMM_WORLD
    if ranks.size != started:
        raise InputError("mpi4py uses another MPI than this mpiexec, so the ranks cannot meet: use that MPI's mpiexec")
    return ranks


@contextmanager
def one_job() -> Iterator[None]:
    """Only the first rank prints. One that fails ends them all as it exits, or they would wait for it for ever."""
    if (ranks := world()) is None:
        yield
        return
    from mpi4py.run import set_abort_status

    try:
        if ranks.rank == 0:
            yield
        else:
            with Path(os.devnull).open("w", encoding="utf-8") as null, redirect_stdout(null), redirect_stderr(null):
                yield
    except BaseException as error:
        set_abort_status(2 if isinstance(error, OptionError) else error)
        time.sleep(GRACE if ranks.rank else 0)
        raise


def join(device: str) -> type[Trainer]:
    """Take one of this machine's GPUs and a share of its cores, and return the kind of trainer for this rank."""
    if (ranks := world()) is None:
        return Trainer
    from loky import cpu_count
    from mpi4py import MPI
    from threadpoolctl import threadpool_limits

    neighbours = ranks.Split_type(MPI.COMM_TYPE_SHARED)
    if not os.environ.keys() & {"OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"}:
        threadpool_limits(max(1, cpu_count() // neighbours.size))
    if device != "cpu" and backend.gpu_available():
        backend.choose_gpu(neighbours.rank)
    return Follower if ranks.rank else SharedTrainer


class SharedTrainer(Trainer):
    """One rank's part in a run."""

    signals: Sequence[int] = ()  # that any rank has had

    def start(self, optimizer: Optimizer) -> None:
        """Also a meeting: nothing is written before every rank has found the folder free, or has read `last.h5`."""
        super().start(optimizer)
        self.world = world()
        self.rank, self.ranks = self.world.rank, self.world.size
        smallest = self.batch if self.recipe.fills_batches else len(self.train) % self.batch or self.batch
        if smallest < self.ranks:
            raise OptionError(f"{self.ranks} ranks cannot share a batch of {smallest}: raise --batch, or start fewer")
        weights = hashlib.sha256()
        for param in self.model.params():
            weights.update(b"" if param.data is None else backend.to_cpu(param.data).tobytes())
        ours = self.config | {"data": self.state.data, "init": None, "step": self.step, "weights": weights.digest()}
        for rank, theirs in enumerate(self.world.allgather(ours)):
            if other := [name for name in ours if theirs[name] != ours[name]]:
                raise InputError(f"ranks {self.rank} and {rank} must start alike, and differ in their {other[0]}")
        optimizer.hooks.insert(0, self.sum_gradients)  # before any clipping

    def losses(self, inputs: Any, truths: list[Boxes]) -> dict[str, Variable]:
        """The whole batch's loss, with the other ranks' outputs as constants. The gradients then simply add up.

        A mean of the ranks' own losses would not do, since a loss may divide by the number of objects in its batch.
        """
        if self.model.two_stage:  # its loss runs the second stage, so the mean must do
            terms, share = super().losses(inputs, truths), len(truths) / self.world.allreduce(len(truths))
            ours = {name: term * share for name, term in terms.items()}
            return {name: term + (self.world.allreduce(float(term)) - float(term)) for name, term in ours.items()}
        outputs = self.model(inputs)
        parts, all_truths, files = zip(*self.world.allgather((backend.to_cpu(outputs.data), truths, self.files)))
        whole = [outputs if rank == self.rank else backend.beside(x, outputs.data) for rank, x in enumerate(parts)]
        self.files = sum(files, [])
        return self.model.losses(F.concat(whole, axis=0), sum(all_truths, []))

    def sum_gradients(self, _: list[Parameter]) -> None:
        """Also average batch norm's running statistics, which each rank has moved towards its own pictures."""
        params = list(self.model.params())
        for param, taught in zip(params, self.world.allreduce(np.array([p.grad is not None for p in params], int))):
            if taught:
                gradient = param.data * 0 if param.grad is None else param.grad.data
                param.grad = as_variable(self.summed(gradient, like=param.data))
        for layer in self.model.sublayers():
            if isinstance(layer, BatchNorm) and not layer.is_fixed:
                for param in layer.avg_mean, layer.avg_var:
                    param.data = self.summed(param.data, like=param.data) / self.ranks

    def summed(self, array: np.ndarray, like: np.ndarray) -> np.ndarray:
        """The sum over all ranks. It is sent in the order in which `like` lies in memory, which saves shuffling it."""
        axes = np.argsort(like.strides)[::-1].tolist()
        ours = np.ascontiguousarray(backend.to_cpu(array.transpose(axes)))
        self.world.Allreduce(ours, total := np.empty_like(ours))
        return backend.beside(total, like).transpose(np.argsort(axes).tolist())

    def advance(self, stop: list[int]) -> bool:
        """The first rank's clock sets the learning rate and the end. A signal to any rank stops all at this step."""
        super().advance(stop)
        progresses, stops = zip(*self.world.allgather((self.schedule.progress, stop)))
        self.schedule.progress, self.signals = progresses[0], sum(stops, [])
        return bool(self.signals)

    def steps(self, optimizer: Optimizer, stop: list[int]) -> Iterator[tuple[Any, list[Boxes]]]:
        yield from super().steps(optimizer, stop)
        stop += self.signals  # only now, or this rank's own Ctrl-C might come late, and count as a second

    def finish(self, conf: float | None = None) -> Any:
        scores = None if self.rank else super().finish(conf)
        scores, self.model.threshold = self.world.bcast((scores, self.model.threshold))
        return scores


class Follower(SharedTrainer):
    """Any rank but the first. It only takes steps."""

    next_save = np.inf

    def batches(self, optimizer: Optimizer) -> Iterator[tuple[Any, list[Boxes]]]:
        self.start(optimizer)
        with held_signals() as stop:
            yield from self.steps(optimizer, stop)
            stop.clear()  # to exit now would end the job before the first rank has saved

    def end_epoch(self, lr: float) -> None:
        pass

    def save(self, optimizer: Optimizer) -> None:
        pass
