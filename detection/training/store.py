"""Room for arrays that are slow to make and wanted again: on the GPU, then in memory, and then on disk."""

import os
import shutil
import tempfile
import threading
import weakref
from pathlib import Path
from typing import Any

import numpy as np

from minigrad import backend

MEMORY_BYTES, MEMORY_SHARE = 1.5e9, 1 / 4  # at most so much, and at most this share of the machine's
DISK_BYTES, DISK_SHARE = 30e9, 1 / 3  # likewise, of the free space
CARD_SHARE = 1 / 2  # of a GPU's free memory


def machine_memory() -> float:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") if hasattr(os, "sysconf") else 4e9  # Windows


def memory_room() -> float:
    return min(MEMORY_BYTES, MEMORY_SHARE * machine_memory())


class Stored:
    """An array that comes back with its axes in the same order in memory, since sums in another give other bits."""

    def __init__(self, array: Any) -> None:
        self.axes = np.argsort(np.negative(array.strides), kind="stable").tolist()
        self.array = backend.array_module(array).ascontiguousarray(array.transpose(self.axes))
        self.shape, self.dtype, self.was_on_gpu = self.array.shape, array.dtype, backend.on_gpu(array)
        self.store: Store | None = None  # if it is on disk
        self.offset = 0

    def get(self) -> Any:
        array = self.store.read(self.offset, self.shape, self.dtype) if self.store else self.array
        return (backend.to_gpu(array) if self.was_on_gpu else array).transpose(np.argsort(self.axes).tolist())


class Store:
    """Its file is beside the run, since the system's own temporary folder may be memory too. It has no name, so it is
    gone however the program ends. `users` is the number of processes that share the machine's room.
    """

    def __init__(self, folder: Path, memory: float, on_gpu: bool = False, users: int = 1) -> None:
        self.folder = next(place for place in [folder.resolve(), *folder.resolve().parents] if place.exists())
        self.card = CARD_SHARE * backend.free_gpu_memory() / users if on_gpu else 0  # the bytes that are left of each
        self.memory = memory / users
        self.disk = min(DISK_BYTES, DISK_SHARE * shutil.disk_usage(self.folder).free) / users
        self.is_full, self.lock = False, threading.Lock()
        self.file: Any = None

    def put(self, array: Any) -> Stored:
        """What finds no room stays in memory, and the store then `is_full`: put no more."""
        stored = Stored(array)
        with self.lock:
            if stored.was_on_gpu and array.nbytes <= self.card:
                self.card -= array.nbytes
                return stored
            stored.array = backend.to_cpu(stored.array)
            if array.nbytes <= self.memory:
                self.memory -= array.nbytes
            elif array.nbytes > self.disk or not self.moves_to_disk(stored):
                self.is_full = True
        return stored

    def moves_to_disk(self, stored: Stored) -> bool:
        try:
            if not self.file:
                self.file = tempfile.TemporaryFile(buffering=0, prefix=".kept", dir=self.folder)  # noqa: SIM115
                weakref.finalize(self, self.file.close)
            stored.offset = self.file.seek(0, os.SEEK_END)
            stored.array.tofile(self.file)
        except OSError:  # the disk has filled up meanwhile
            return False
        self.disk -= stored.array.nbytes
        stored.store, stored.array = self, None
        return True

    def read(self, offset: int, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        """Only the parts that are then used are read, and they take memory only while the array lives."""
        with self.lock:
            return np.asarray(np.memmap(self.file, dtype, "r", offset, shape))
