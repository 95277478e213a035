"""Batches from a dataset."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from minigrad import backend


class DataLoader:
    """One pass over `dataset` each time it is iterated, in batches. The last batch may be smaller.

    `dataset[i]` is a tuple of arrays or numbers, such as (image, target). A batch is the tuple of their stacks.
    """

    def __init__(
        self,
        dataset: Any,
        batch_size: int,
        shuffle: bool = True,
        gpu: bool = False,
        rng: np.random.Generator | None = None,
    ) -> None:
        if batch_size < 1:
            raise ValueError(f"batch_size must be at least 1, not {batch_size}")
        self.dataset, self.batch_size, self.shuffle, self.gpu, self.rng = dataset, batch_size, shuffle, gpu, rng
        self.data_size = len(dataset)
        self.max_iter = math.ceil(self.data_size / batch_size)
        self.reset()

    def reset(self) -> None:
        self.iteration = 0
        self.index = (self.rng or np.random).permutation(self.data_size) if self.shuffle else np.arange(self.data_size)

    def __len__(self) -> int:
        return self.max_iter

    def __iter__(self) -> DataLoader:
        if self.iteration:  # the last pass was left early
            self.reset()
        return self

    def __next__(self) -> tuple[Any, ...]:
        if self.iteration == self.max_iter:
            self.reset()
            raise StopIteration
        start = self.iteration * self.batch_size
        samples = [self.dataset[int(i)] for i in self.index[start : start + self.batch_size]]
        if not isinstance(samples[0], tuple | list):
            raise TypeError(f"a dataset's items must be tuples, such as (x, t), not {type(samples[0]).__name__}")
        self.iteration += 1
        stacks = tuple(np.stack(column) for column in zip(*samples))
        return tuple(map(backend.to_gpu, stacks)) if self.gpu else stacks

    def to_cpu(self) -> None:
        self.gpu = False

    def to_gpu(self) -> None:
        self.gpu = True
