"""Weights in HDF5 files, which hold only arrays and text: opening one never runs code.

The root has the attributes `format` ("minigrad"), `format_version` and `notes` (JSON). Each parameter is a dataset
under `weights/`, at its path in the model. Other arrays, such as an optimiser's, go under `state/`. Metadata and data
both carry HDF5's own checksums.
"""

import glob
import json
import math
import os
import time
import uuid
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import numpy as np

from minigrad import backend
from minigrad.parameter import Parameter

FORMAT_VERSION = 2
CHUNK = 1 << 20  # elements under one checksum

# The most that a file may declare. A few bytes can claim an array of any size.
MAX_ARRAY_BYTES = 1 << 32
MAX_TOTAL_BYTES = 1 << 34
MAX_NOTES_BYTES = 1 << 22
MAX_ITEMS = 10_000  # arrays and groups
MAX_NAME = 500  # characters in an item's path


class WeightsError(Exception):
    """Weights that cannot be fetched, read or used. The message is one line that names the file and the cause."""


def save_weights(path: str | Path, params: Mapping[str, Parameter], notes: dict[str, Any] | None = None) -> None:
    """Parameters that have no data yet, because their layer was never called, are saved as such."""
    save_arrays(path, {name: param.data for name, param in params.items()}, notes)


def save_arrays(
    path: str | Path,
    weights: Mapping[str, Any],
    notes: dict[str, Any] | None = None,
    state: Mapping[str, Any] | None = None,
) -> None:
    """Write the whole file or nothing. It is done on another thread, where Ctrl-C cannot make a write fail."""
    with whole_file(path) as stream, ThreadPoolExecutor(1) as thread:
        thread.submit(_write, _Forgiving(stream), {"weights": weights, "state": state or {}}, notes or {}).result()


class _Forgiving:
    """A stream that keeps its first error to itself. HDF5 cannot close a file after a failed write, and crashes."""

    def __init__(self, stream: IO[bytes]) -> None:
        self.stream = stream
        self.error: Exception | None = None

    def __getattr__(self, name: str) -> Any:
        def call(*arguments: Any) -> Any:
            try:
                return getattr(self.stream, name)(*arguments)
            except (OSError, ValueError) as error:
                self.error = self.error or error
                return 0

        return call

    def check(self) -> None:
        if self.error:
            raise self.error


def _write(stream: _Forgiving, groups: dict[str, Mapping[str, Any]], notes: dict[str, Any]) -> None:
    import h5py

    with h5py.File(stream, "w", libver=("v110", "v110")) as file:  # this layout checksums its metadata
        # Fixed-length text lies in the checksummed header; variable-length text would not.
        file.attrs.update(format=np.bytes_("minigrad"), format_version=FORMAT_VERSION)
        file.attrs["notes"] = np.bytes_(json.dumps(notes))
        for title, arrays in groups.items():
            group = file.create_group(title)
            for name, array in arrays.items():
                group.create_dataset(name, **(_storage(array) if array is not None else {"dtype": "f4"}))
                stream.check()
    stream.check()


def _storage(array: Any) -> dict[str, Any]:
    data = backend.to_cpu(array)
    if data.ndim == 0 or data.size == 0:  # HDF5 checksums chunks, and these cannot have any
        return {"data": data}
    chunks = math.ceil(data.size / CHUNK)  # of equal size, since the last is stored whole however little it holds
    return {"data": data, "chunks": (math.ceil(len(data) / chunks), *data.shape[1:]), "fletcher32": True}


@contextmanager
def whole_file(path: str | Path) -> Iterator[IO[bytes]]:
    """Write all of a file or nothing: an earlier one at `path` stays until the new one is complete and on the disk."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    remove_partials(path, older_than=600)  # a newer one may be another program's, which is still writing
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        with partial.open("w+b") as stream:
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        _replace(partial, path)
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), str(path)) from error
    finally:
        partial.unlink(missing_ok=True)


def _replace(partial: Path, path: Path) -> Path:
    """Windows cannot replace a file while a reader or a virus scanner has it open, so give them half a minute."""
    for _ in range(60):
        with suppress(PermissionError):
            return partial.replace(path)
        time.sleep(0.5)
    return partial.replace(path)


def remove_partials(path: Path, older_than: float = -math.inf) -> None:
    """Delete what was left by programs that were killed while they wrote `path`, this many seconds ago."""
    for partial in path.parent.glob(f".{glob.escape(path.name)}.????????.partial"):
        with suppress(OSError):
            if time.time() - partial.stat().st_mtime > older_than:
                partial.unlink()


def read_notes(path: str | Path) -> dict[str, Any]:
    with _opened(path) as file:
        if len(text := file.attrs["notes"]) > MAX_NOTES_BYTES:
            raise WeightsError(f"{path} has {len(text):,} bytes of notes; the limit is {MAX_NOTES_BYTES:,}")
        if not isinstance(notes := json.loads(text), dict):
            raise ValueError("its notes are not a JSON object")
        return notes


def format_version(path: str | Path) -> int:
    with _opened(path) as file:
        return int(file.attrs["format_version"])


def read_state(path: str | Path) -> dict[str, np.ndarray]:
    with _opened(path) as file:
        return {name: dataset[...] for name, dataset in _under("state/", checked_datasets(file, path)).items()}


def load_weights(path: str | Path, params: Mapping[str, Parameter], allow_extra: bool = False) -> None:
    """Fill in every one of `params`. If the file lacks one or has a wrong shape, none is changed."""
    with _opened(path) as file:
        stored = _under("weights/", checked_datasets(file, path))
        if extra := [] if allow_extra else sorted(stored.keys() - params.keys()):
            raise WeightsError(f"{path} is for another model: this one has no {extra[0]!r}")
        arrays = {name: _read(path, name, stored.get(name), param) for name, param in params.items()}
    for name, param in params.items():
        if (array := arrays.pop(name)) is not None:
            param.assign(array)


def _under(prefix: str, datasets: dict[str, Any]) -> dict[str, Any]:
    return {name.removeprefix(prefix): dataset for name, dataset in datasets.items() if name.startswith(prefix)}


def _read(path: str | Path, name: str, dataset: Any, param: Parameter) -> np.ndarray | None:
    if dataset is None or (dataset.shape is None and param.data is not None):
        raise WeightsError(f"{path} has no weights for {name}")
    if dataset.shape is None:
        return None
    if not param.fits(dataset.shape):
        expected = param.expected_shape if param.data is None else param.shape
        raise WeightsError(f"{path}: {name} has shape {dataset.shape}, but should have {expected}")
    return dataset[...]


@contextmanager
def _opened(path: str | Path) -> Iterator[Any]:
    with open_hdf5(path, "a minigrad file") as file:
        if file.attrs.get("format") != b"minigrad":
            raise WeightsError(f"{path} is an HDF5 file, but not one that minigrad wrote")
        if (version := int(file.attrs["format_version"])) > FORMAT_VERSION:
            raise WeightsError(f"{path} has format version {version}: upgrade minigrad to open it")
        yield file


@contextmanager
def open_hdf5(path: str | Path, expected: str) -> Iterator[Any]:
    """Any HDF5 file, to read. Damage that is met while it is open becomes a WeightsError."""
    import h5py

    if not Path(path).is_file():
        cause = "is a folder; name a file in it" if Path(path).is_dir() else "no such file"
        raise WeightsError(f"{path}: {cause}")
    try:
        # Given a name, HDF5 would lock the file, or refuse it if this program has it open with other options.
        with Path(path).open("rb") as stream, h5py.File(stream, "r", locking=False) as file:
            yield file
    except PermissionError as error:
        raise WeightsError(f"{path}: {error.strerror}") from error
    except MemoryError as error:
        raise WeightsError(f"{path} does not fit in memory") from error
    except (OSError, KeyError, ValueError, TypeError, OverflowError, RuntimeError) as error:  # by where the damage is
        raise WeightsError(f"{path} is damaged or is not {expected}: {' '.join(str(error).split())}") from error


def checked_datasets(file: Any, path: str | Path) -> dict[str, Any]:
    """Every dataset by its name, not yet read. To read them touches no other file, and takes no more than this one."""
    import h5py

    items: dict[str, Any] = {}

    def past_a_limit(name: str, link: Any) -> bool | None:
        items[name] = link
        return len(items) > MAX_ITEMS or len(name) > MAX_NAME or None

    if file.visititems_links(past_a_limit):
        raise WeightsError(f"{path} is past the limit of {MAX_ITEMS:,} items, or of {MAX_NAME} characters in a name")
    datasets, room, total = {}, Path(path).stat().st_size, 0
    for name, link in items.items():
        if not isinstance(link, h5py.HardLink):
            raise WeightsError(f"{path}: {name!r} is a link, and links are not followed")
        if isinstance(dataset := file[name], h5py.Dataset):
            datasets[name], total = dataset, total + _bytes(dataset.shape, dataset)
            if fault := _fault(dataset, total, room):
                raise WeightsError(f"{path}: {name!r} {fault}")
    return datasets


def _fault(dataset: Any, total: int, room: int) -> str | None:
    """Why a dataset may not be read. It brings the declared bytes to `total`, in a file of `room` bytes."""
    import h5py

    size, storage = _bytes(dataset.shape, dataset), dataset.id.get_create_plist()
    if dataset.dtype.kind not in "biuf":
        return "does not hold plain numbers"
    if storage.get_external_count() or storage.get_layout() == h5py.h5d.VIRTUAL:
        return "keeps its data in other files"
    if size > MAX_ARRAY_BYTES:
        return f"declares {size:,} bytes; the limit for an array is {MAX_ARRAY_BYTES:,}"
    if total > MAX_TOTAL_BYTES:
        return f"takes the file past the limit of {MAX_TOTAL_BYTES:,} bytes"
    if any(storage.get_filter(index)[0] != h5py.h5z.FILTER_FLETCHER32 for index in range(storage.get_nfilters())):
        return "is compressed; unpack it with h5repack -f NONE"
    if max(total, _bytes(dataset.chunks, dataset)) > room or dataset.id.get_storage_size() < size:
        return "declares more data than the file holds"
    return None


def _bytes(shape: tuple[int, ...] | None, dataset: Any) -> int:
    return 0 if shape is None else math.prod(shape) * dataset.dtype.itemsize
