"""Datasets, and batches from them."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from minigrad import backend


class Dataset:
    """A subclass's `prepare` fills in `data` and `label`. An item is one of each, passed through its transform."""

    def __init__(
        self,
        train: bool = True,
        transform: Callable[[Any], Any] | None = None,
        target_transform: Callable[[Any], Any] | None = None,
    ) -> None:
        self.train = train
        self.transform, self.target_transform = transform or (lambda x: x), target_transform or (lambda t: t)
        self.data: Any = None
        self.label: Any = None
        self.prepare()

    def prepare(self) -> None:
        pass

    def __len__(self) -> int:
        return len(self.data)

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        x = self.transform(self.data[index])
        return x, None if self.label is None else self.target_transform(self.label[index])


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
        samples = [self.dataset[int(i)] for i in self._batch_indices()]
        if not isinstance(samples[0], tuple | list):
            raise TypeError(f"a dataset's items must be tuples, such as (x, t), not {type(samples[0]).__name__}")
        self.iteration += 1
        stacks = tuple(np.stack(column) for column in zip(*samples))
        return tuple(map(backend.to_gpu, stacks)) if self.gpu else stacks

    def next(self) -> tuple[Any, ...]:
        return next(self)

    def _batch_indices(self) -> np.ndarray:
        start = self.iteration * self.batch_size
        return self.index[start : start + self.batch_size]

    def to_cpu(self) -> None:
        self.gpu = False

    def to_gpu(self) -> None:
        self.gpu = True


class SeqDataLoader(DataLoader):
    """Batches of one long sequence. The rows start evenly spread along it, and each batch moves them on by one."""

    def __init__(self, dataset: Any, batch_size: int, gpu: bool = False) -> None:
        super().__init__(dataset, batch_size, shuffle=False, gpu=gpu)

    def _batch_indices(self) -> np.ndarray:
        return np.arange(self.batch_size) * (self.data_size // self.batch_size) + self.iteration
