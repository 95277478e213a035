"""A picture on its way through a detector, and how its result finds the pixels again without holding them."""

import io
import os
import weakref
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from PIL import Image

from detection.data.images import ImageSource, read_image
from detection.errors import InputError

RECENT = 4  # results that still hold their pixels, so that a loop which draws each one decodes nothing twice
_recent: deque[weakref.ref[Frame]] = deque()


@dataclass(eq=False)
class Frame:
    """A photo, or one frame of a video."""

    pixels: Image.Image | Callable[[], Image.Image]  # upright and RGB; once they are released, what gives them back
    source: str | None = None  # None for an array or a PIL image
    read_again: Callable[[], Image.Image] | None = None
    index: int | None = None  # in its video, from 0
    time: float | None = None  # in seconds
    is_live: bool = False  # whether someone is waiting for it

    def __post_init__(self) -> None:
        self.size = self.picture().size

    def picture(self) -> Image.Image:
        return self.pixels() if callable(self.pixels) else self.pixels

    def release(self) -> None:
        """Let go of the pixels. If no file has them, they are kept as a JPEG."""
        if not callable(self.pixels):
            self.pixels = self.read_again or partial(_decode, encode(self.pixels, "JPEG", quality=90))

    def release_soon(self) -> None:
        """Release this frame once newer ones have come, unless it is forgotten by then, as it is in most loops."""
        _recent.append(weakref.ref(self))
        if len(_recent) > RECENT and (oldest := _recent.popleft()()):
            oldest.release()

    def __getstate__(self) -> dict[str, Any]:
        self.release()
        return vars(self)


class SameFile:
    """A file as it is now. Old boxes would be wrong on what a program saves under that name later."""

    def __init__(self, path: str) -> None:
        self.path = Path(path).absolute()
        self.stamp = self._stamp()

    def _stamp(self) -> tuple[int, int] | None:
        return ((status := self.path.stat()).st_size, status.st_mtime_ns) if self.path.exists() else None

    def check(self) -> None:
        if self._stamp() != self.stamp:
            raise InputError(f"{self.path} has changed or gone since its boxes were found; predict it again")


def photo_frame(source: ImageSource) -> Frame:
    image, _ = read_image(source)
    if not isinstance(source, str | os.PathLike):
        return Frame(image)
    return Frame(image, os.fspath(source), partial(_read_again, SameFile(os.fspath(source))))


def _read_again(file: SameFile) -> Image.Image:
    file.check()
    return read_image(file.path)[0]


def encode(image: Image.Image, format: str, **options: Any) -> bytes:
    image.save(stream := io.BytesIO(), format, **options)
    return stream.getvalue()


def _decode(jpeg: bytes) -> Image.Image:
    return Image.open(io.BytesIO(jpeg)).convert("RGB")
