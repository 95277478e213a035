"""Whatever names some pictures, as one stream of frames: photos, folders, videos, cameras, and lists of those."""

import os
import re
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager
from importlib.util import find_spec
from pathlib import Path
from typing import Any, TypeGuard

import numpy as np
from PIL import Image

from detection.data.files import list_files
from detection.data.images import ImageSource, is_image
from detection.data.loader import prefetch
from detection.errors import InputError, how_to_install
from detection.inference.camera import is_camera, open_camera
from detection.inference.frames import Frame, photo_frame
from detection.inference.video import Video, is_video, open_video

type Sources = ImageSource | int | Frame | Iterable[Sources]

CROPS = "crops"  # the folder, beside the drawn copies, that has a folder of crops for each class


def frames_of(source: Sources, by_number: bool = False) -> Iterator[Frame]:
    """The next few photos of a folder or a list are read meanwhile. `by_number` is for `files_in`."""
    if isinstance(source, Frame):
        yield source
    elif is_folder(source):
        yield from frames_of(files_in(Path(source), by_number=by_number))
    elif is_moving(source):
        with open_moving(source) as video:
            yield from video
    elif isinstance(source, str | os.PathLike | Image.Image) or isinstance(source, np.ndarray) and source.ndim < 4:
        yield photo_frame(source)
    elif isinstance(source, Iterable) and not isinstance(source, bytes):
        for each in prefetch(_read_if_photo, source) if isinstance(source, list) else source:
            yield from frames_of(each, by_number)
    else:
        raise InputError(f"expected a path, a picture, a camera's number or a list, not {type(source).__name__}")


def _read_if_photo(source: Sources) -> Sources:
    is_photo = isinstance(source, str | os.PathLike) and is_image(Path(source)) and not is_folder(source)
    return photo_frame(source) if is_photo else source


def one_photo(source: ImageSource) -> Frame:
    if is_folder(source) or is_moving(source) or isinstance(source, list | tuple):
        raise InputError("predict takes one photo; for a list, a folder, a video or a camera, loop over predict_each")
    return photo_frame(source)


def is_folder(source: Any) -> TypeGuard[str | os.PathLike[str]]:
    return isinstance(source, str | os.PathLike) and Path(source).is_dir()


def is_moving(source: Any) -> bool:
    return is_camera(source) or isinstance(source, str | os.PathLike) and is_video(Path(source))


def open_moving(source: Any) -> AbstractContextManager[Video]:
    return open_camera(int(source)) if is_camera(source) else open_video(os.fspath(source))


def files_in(folder: Path, drawn: Path | None = None, by_number: bool = False, videos: bool = True) -> list[str]:
    """The photos and videos in a folder, but for what was `drawn` earlier. One line counts the other files.

    They are sorted by name. With `by_number`, 2.jpg comes before 10.jpg, as the frames of a sequence must.
    """
    files = sorted(list_files(folder), key=_numbers_in) if by_number else list_files(folder)
    if drawn and not folder.resolve().is_relative_to(drawn := drawn.resolve()):
        ours = {parent for parent in {file.parent for file in files} if _is_output(parent.resolve(), drawn)}
        files = [file for file in files if file.parent not in ours]
    has_pyav = find_spec("av") is not None
    others = {file for file in files if not (is_image(file) or videos and has_pyav and is_video(file))}
    if others:
        kinds = tally(Counter(file.suffix.lower() or "with no suffix" for file in sorted(others)))
        advice = f". For videos, {how_to_install('video')}" if videos and any(map(is_video, others)) else ""
        print(f"{folder}: skipped {len(others)} of {len(files)} files: {kinds}{advice}", file=sys.stderr)
    if len(others) == len(files):
        raise InputError(f"{folder}: no photos {'or videos ' if videos else ''}to read in this folder")
    return [str(file) for file in files if file not in others]


def _is_output(folder: Path, drawn: Path) -> bool:
    return folder == drawn or folder.parent == drawn / CROPS


def _numbers_in(file: Path) -> list[int | str]:
    return [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", str(file))]


def tally(counts: dict[str, int]) -> str:
    """Such as "3 car, 1 bus"."""
    return ", ".join(f"{count} {name}" for name, count in Counter(counts).most_common()) or "nothing"
