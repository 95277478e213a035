"""Pretrained weights: downloaded from Hugging Face once, converted to HDF5, and loaded from that file ever after."""

import logging
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from minigrad import backend, serializers
from minigrad.serializers import WeightsError

Arrays = dict[str, np.ndarray]

# Every pretrained model takes RGB from 0 to 1, less this mean, over this deviation.
MEAN = np.array([0.485, 0.456, 0.406], np.float32)
DEVIATION = np.array([0.229, 0.224, 0.225], np.float32)


def normalize(pixels: np.ndarray) -> np.ndarray:
    """RGB bytes (..., H, W, 3), on either device, to what the pretrained weights expect: float32 (..., 3, H, W)."""
    rows = pixels.reshape(*pixels.shape[:-2], -1).astype(np.float32)  # NumPy is quick along long rows only
    rows *= backend.beside(np.tile(1 / (255 * DEVIATION), pixels.shape[-2]), rows)
    rows -= backend.beside(np.tile(MEAN / DEVIATION, pixels.shape[-2]), rows)
    return rows.reshape(pixels.shape).swapaxes(-1, -2).swapaxes(-2, -3)


def weights_folder() -> Path:
    """`MINIDET_WEIGHTS` if it is set; else `weights/` in a checkout; else the user's cache."""
    import platformdirs

    if chosen := os.environ.get("MINIDET_WEIGHTS"):
        return Path(chosen).expanduser()
    checkout = Path(__file__).resolve().parent.parent
    if (checkout / "pyproject.toml").is_file() and (checkout / "weights").is_dir():
        return checkout / "weights"
    return platformdirs.user_cache_path("minigrad", appauthor=False) / "weights"


def fetch(name: str, repository: str, convert: Callable[[Arrays], Arrays], **notes: Any) -> Path:
    """The HDF5 file of this name. If there is none yet, it is made from the repository's arrays by `convert`.

    With no network, the user can fetch them elsewhere and put them in the same folder as NAME.safetensors.
    """
    path, by_hand = weights_folder() / f"{name}.h5", weights_folder() / f"{name}.safetensors"
    if path.exists():
        return path
    from safetensors import SafetensorError
    from safetensors.numpy import load_file

    source = by_hand if by_hand.exists() else _download_or_explain(repository, by_hand)
    print(f"Converting {repository} to {path}", file=sys.stderr)
    try:
        arrays = convert(load_file(source))
    except (SafetensorError, KeyError, TypeError) as error:
        raise WeightsError(f"{source} is damaged or is not {repository} ({error!r}): delete it") from error
    revision = "unknown" if source == by_hand else source.parent.name
    notes |= {"source": f"https://huggingface.co/{repository}", "revision": revision}
    serializers.save_arrays(path, arrays, notes)
    return path


def download(repository: str, file: str = "model.safetensors") -> Path:
    """A file from huggingface.co, in the client's cache. It gets its name only once it is complete."""
    from huggingface_hub import constants, hf_hub_download

    # Mirrors that are slow to answer ask for a timeout of years, which overflows in the client's next connection.
    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, 24 * 3600)
    retries = logging.getLogger("huggingface_hub")  # it logs each failed attempt; one line at the end says more
    level = retries.level
    retries.setLevel(logging.ERROR)
    try:
        return Path(hf_hub_download(repository, file))
    finally:
        retries.setLevel(level)


def _download_or_explain(repository: str, by_hand: Path) -> Path:
    try:
        return download(repository)
    except Exception as error:  # the client raises its own errors and those of its HTTP library
        raise WeightsError(
            f"cannot download {repository} from huggingface.co ({type(error).__name__}): check the network, or fetch "
            f"https://huggingface.co/{repository}/resolve/main/model.safetensors elsewhere and save it as {by_hand}"
        ) from error
