"""Batches for training, decoded and augmented on threads while the step before them runs."""

import functools
import itertools
import math
import threading
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image

from detection.boxes import Boxes
from detection.data.augment import Sample, mirror, resize
from detection.data.images import read_image
from detection.data.records import Record

CACHE_BYTES = 1 << 29
FEW = 256  # photos; about as many as the cache holds
type Proposer = Callable[[Image.Image], Boxes | None]


class Photos:
    """Records as Samples, for a model that sees `size` pixels. Decoded photos are kept until the cache is full.

    Proposals, which are slow to find and small to keep, are found once for each photo.
    """

    workers: int | None = None  # the threads that read them; see `prefetch`

    def __init__(
        self, records: list[Record], size: int, cache_bytes: int = CACHE_BYTES, propose: Proposer | None = None
    ) -> None:
        self.records, self.size, self.room, self.propose = records, size, cache_bytes, propose
        self.cache: dict[int, Sample] = {}
        self.proposals: dict[int, Boxes | None] = {}
        self.lock = threading.Lock()

    def __len__(self) -> int:
        return len(self.records)

    def __getitem__(self, index: int) -> Sample:
        sample = self.decoded(index)
        if self.propose and index not in self.proposals:
            self.proposals[index] = self.propose(sample.image)
        return sample._replace(proposals=self.proposals.get(index))

    def view(self, photo: Sample, rng: np.random.Generator) -> Sample:
        """What a turn in training shows of one of the photos. That is all of it, unless there are tiles."""
        return photo

    def decoded(self, index: int) -> Sample:
        if index in self.cache:
            return self.cache[index]
        sample = self.read(self.records[index])
        cost = 4 * sample.image.width * sample.image.height  # Pillow keeps four bytes a pixel
        with self.lock:
            if cost <= self.room and index not in self.cache:
                self.cache[index], self.room = sample, self.room - cost
        return sample

    def read(self, record: Record) -> Sample:
        """Twice the model's size leaves detail for zooming in. A photo much larger than that is shrunk to it."""
        enough = 2 * self.size
        image, _ = read_image(record.image, at_least=enough)
        sample = Sample(image, record.boxes.moved(np.divide(image.size, record.size)))
        scale = max(enough / max(image.size), self.size / min(image.size))  # a model may stretch the shorter side
        if scale < 0.6:
            return resize(sample, (max(1, round(image.width * scale)), max(1, round(image.height * scale))))
        return sample


type Turns = tuple[tuple[int, int, int], ...]  # for each picture of a batch: the epoch, its turn in that, and its photo
type Augmenter = Callable[[Callable[[], Sample], np.random.Generator, int], Sample]


class Batch(list[Sample]):
    """Samples, and the files of the photos that went into them."""

    def __init__(self) -> None:
        self.files: list[Path] = []


def training_batches(
    photos: Photos,
    augment: Augmenter,
    batch: int,
    seed: int,
    fill: bool = True,
    workers: int | None = None,
    start: int = 0,
    share: slice = slice(None),
    mirrored: bool = False,
) -> Generator[Batch]:
    """Batches without end, epoch after epoch. A run that is resumed passes over the first `start` of them.

    `augment(draw, rng, epoch)` makes a sample: `draw()` gives the photo whose turn it is and, if called again, random
    ones. Of many photos, those come from the same batch, so that an epoch decodes each photo only once.
    With `fill`, an epoch's last batch is filled up with repeats, since a batch of one or two upsets batch norm.
    All randomness comes from (seed, epoch, turn), so the samples are the same for any number of workers.
    Only the `share` of each batch is made, if other processes make the rest. With `mirrored`, half of the photos are.
    """
    length = math.ceil(len(photos) / batch) * batch if fill else len(photos)
    first_epoch, passed = divmod(start, math.ceil(length / batch))

    def plan() -> Iterator[Turns]:
        for epoch in itertools.count(first_epoch):
            order = np.resize(np.random.default_rng([seed, 0, epoch]).permutation(len(photos)), length)
            turns = [(epoch, turn, int(index)) for turn, index in enumerate(order)]
            yield from itertools.batched(turns, batch, strict=False)

    def make(turns: Turns) -> Batch:
        made, photo = Batch(), functools.cache(photos.__getitem__)
        others = range(len(photos)) if len(photos) <= FEW else [index for _, _, index in turns]

        def draw(first: list[int], rng: np.random.Generator) -> Sample:
            chosen = first.pop() if first else others[rng.integers(len(others))]
            made.files.append(photos.records[chosen].image)
            sample = photos.view(photo(chosen), rng)
            return mirror(sample, rng) if mirrored and rng.random() < 0.5 else sample

        for epoch, turn, index in turns[share]:
            rng = np.random.default_rng([seed, 1, epoch, turn])
            made.append(augment(functools.partial(draw, [index], rng), rng, epoch))
        return made

    return prefetch(make, itertools.islice(plan(), passed, None), workers or photos.workers)


def prefetch[In, Out](work: Callable[[In], Out], jobs: Iterable[In], workers: int | None = None) -> Generator[Out]:
    """`map(work, jobs)`, with the next few results being made on other threads, unless `workers` is 0."""
    from loky import cpu_count  # slow to import

    if workers == 0:
        yield from map(work, jobs)
        return
    workers = workers or min(8, max(1, cpu_count() // 2))
    with ThreadPoolExecutor(workers, "loader") as pool:
        yield from pool.map(work, jobs, buffersize=workers + 1)
