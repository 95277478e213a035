"""Weights in HDF5 files, which hold only arrays and text: opening one never runs code.

The root has the attributes `format` ("minigrad"), `format_version` and `notes` (JSON). Each parameter is a dataset
under `weights/`, at its path in the model. Metadata and data both carry HDF5's own checksums.
"""

import json
import os
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from minigrad import backend
from minigrad.parameter import Parameter

FORMAT_VERSION = 1
CHUNK = 1 << 20  # elements under one checksum


class WeightsError(Exception):
    """Weights that cannot be fetched, read or used. The message is one line that names the file and the cause."""


def save_weights(path: str | Path, params: Mapping[str, Parameter], notes: dict[str, Any] | None = None) -> None:
    """Parameters that have no data yet, because their layer was never called, are saved as such."""
    save_arrays(path, {name: param.data for name, param in params.items()}, notes)


def save_arrays(path: str | Path, arrays: Mapping[str, Any], notes: dict[str, Any] | None = None) -> None:
    """Write the whole file or nothing: an earlier file at `path` stays until the new one is complete."""
    import h5py

    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        with partial.open("w+b") as stream:
            with h5py.File(stream, "w", libver=("v110", "v110")) as file:  # this layout checksums its metadata
                # Fixed-length text lies in the checksummed header; variable-length text would not.
                file.attrs.update(format=np.bytes_("minigrad"), format_version=FORMAT_VERSION)
                file.attrs["notes"] = np.bytes_(json.dumps(notes or {}))
                group = file.create_group("weights")
                for name, array in arrays.items():
                    group.create_dataset(name, **(_storage(array) if array is not None else {"dtype": "f4"}))
            stream.flush()
            os.fsync(stream.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _storage(array: Any) -> dict[str, Any]:
    data = backend.to_cpu(array)
    if data.ndim == 0 or data.size == 0:  # HDF5 checksums chunks, and these cannot have any
        return {"data": data}
    rows = min(len(data), max(1, CHUNK * len(data) // data.size))
    return {"data": data, "chunks": (rows, *data.shape[1:]), "fletcher32": True}


def read_notes(path: str | Path) -> dict[str, Any]:
    with _opened(path) as file:
        return json.loads(file.attrs["notes"])


def load_weights(path: str | Path, params: Mapping[str, Parameter], allow_extra: bool = False) -> None:
    """Fill in every one of `params`. If the file lacks one or has a wrong shape, none is changed."""
    with _opened(path) as file:
        stored = _datasets(file["weights"])
        if extra := [] if allow_extra else sorted(stored.keys() - params.keys()):
            raise WeightsError(f"{path} is for another model: this one has no {extra[0]}")
        arrays = {name: _read(path, name, stored.get(name), param) for name, param in params.items()}
    for name, param in params.items():
        if (array := arrays.pop(name)) is not None:
            param.assign(array)


def _read(path: str | Path, name: str, dataset: Any, param: Parameter) -> np.ndarray | None:
    if dataset is None or (dataset.shape is None and param.data is not None):
        raise WeightsError(f"{path} has no weights for {name}")
    if dataset.shape is None:
        return None
    if not param.fits(dataset.shape) or dataset.dtype.kind not in "biuf":
        expected = param.expected_shape if param.data is None else param.shape
        raise WeightsError(f"{path}: {name} is {dataset.dtype} of shape {dataset.shape}, but should be {expected}")
    return dataset[...]


def _datasets(group: Any) -> dict[str, Any]:
    """Every dataset by its path. Links to other files are not followed, and data kept in other files is refused."""
    import h5py

    found: dict[str, Any] = {}
    group.visititems(lambda name, item: found.update({name: item} if isinstance(item, h5py.Dataset) else {}))
    if any(dataset.external or dataset.is_virtual for dataset in found.values()):
        raise ValueError("it keeps data in other files")
    return found


@contextmanager
def _opened(path: str | Path) -> Iterator[Any]:
    import h5py

    if not Path(path).is_file():
        raise WeightsError(
            f"{path}: {'is a folder; name an .h5 file in it' if Path(path).is_dir() else 'no such file'}"
        )
    try:
        with h5py.File(path, "r", locking=False) as file:
            if file.attrs.get("format") != b"minigrad":
                raise WeightsError(f"{path} is an HDF5 file, but not one that minigrad wrote")
            if (version := file.attrs["format_version"]) > FORMAT_VERSION:
                raise WeightsError(f"{path} has format version {version}: upgrade minigrad to open it")
            if not isinstance(file.get("weights", getlink=True), h5py.HardLink):
                raise ValueError("its weights are missing, or are a link to somewhere else")
            yield file
    except (OSError, KeyError, ValueError, RuntimeError) as error:  # what h5py raises depends on where the damage is
        raise WeightsError(f"{path} is damaged or is not a minigrad file: {error}") from error
