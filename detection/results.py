"""What `predict` gives: Boxes that a notebook shows on their photo."""

import io
from typing import Any

from PIL import Image

from detection import draw
from detection.boxes import Boxes


class Detections(Boxes):
    """They keep the photo as the network saw it, as a small JPEG, so that a list of thousands takes little memory."""

    __slots__ = ("_jpeg", "_size", "_classes")  # which keeps these out of `vars`, where Boxes has its columns

    def __init__(self, boxes: Boxes, image: Image.Image | bytes, size: tuple[int, int], classes: list[str]) -> None:
        """The boxes are in the pixels of a photo of this (width, height), of which `image` is a small copy."""
        super().__init__(**vars(boxes))
        self._jpeg = image if isinstance(image, bytes) else _encode(image, "JPEG")
        self._size, self._classes = size, classes

    def __getitem__(self, which: Any) -> Boxes:
        return Detections(super().__getitem__(which), self._jpeg, self._size, self._classes)

    def _repr_png_(self) -> bytes:
        """Jupyter looks for a method of this name."""
        photo, boxes = draw.thumbnail(Image.open(io.BytesIO(self._jpeg)), self, self._size)
        return _encode(draw.draw_boxes(photo, boxes, self._classes), "PNG")


def _encode(image: Image.Image, format: str) -> bytes:
    stream = io.BytesIO()
    image.save(stream, format)
    return stream.getvalue()
