"""What `predict` gives: Boxes that know their photo and the names of their classes."""

from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from detection import draw
from detection.boxes import Boxes
from detection.errors import InputError
from detection.inference.frames import Frame, encode
from detection.inference.predictor import labels_named
from detection.inference.sources import tally

CORNERS = ("x0", "y0", "x1", "y1")


class Detections(Boxes):
    """The objects in one photo or frame, best first. Indexing them, as any Boxes, gives Detections again.

    source        the file as it was named, or None for an array or a PIL image
    size          (width, height) of the upright picture
    frame, time   its number from 0 and its time in seconds, or None for a photo
    ids (N,)      each object's number through a video, or None without tracking
    """

    __slots__ = ("_frame", "classes", "source", "size", "frame", "time", "ids")  # `vars` is for the columns of Boxes

    def __init__(self, frame: Frame, boxes: Boxes, ids: np.ndarray | None, classes: list[str]) -> None:
        super().__init__(**vars(boxes))
        self._frame, self.ids, self.classes = frame, ids, classes
        self.source, self.size, self.frame, self.time = frame.source, frame.size, frame.index, frame.time

    def __getitem__(self, which: Any) -> Detections:
        ids = None if self.ids is None else np.atleast_1d(self.ids[which])
        return Detections(self._frame, super().__getitem__(which), ids, self.classes)

    def __repr__(self) -> str:
        frame = "" if self.frame is None else f"frame {self.frame} of "
        return f"<{tally(self.counts())} in {frame}{self.source or 'a picture'}, {self.size[0]}x{self.size[1]}>"

    @property
    def names(self) -> list[str]:
        """The class of each box."""
        return [self.classes[label] for label in self.labels]

    def counts(self) -> dict[str, int]:
        """The number of objects of each class that was found, the commonest first."""
        return dict(Counter(self.names).most_common())

    def of(self, *names: str) -> Detections:
        """Only the objects of these classes."""
        return self[np.isin(self.labels, labels_named(names, self.classes))]

    def rows(self) -> list[dict[str, Any]]:
        """A dict of plain values for each box, as `csv.DictWriter` and a DataFrame take them."""
        where = {"image": self.source} | ({} if self.frame is None else {"frame": self.frame, "time": self.time})
        ids = [{}] * len(self) if self.ids is None else [{"id": number} for number in self.ids.tolist()]
        columns = zip(ids, self.names, self.scores.tolist(), self.xyxy.tolist())
        return [
            where | id | {"name": name, "score": score} | dict(zip(CORNERS, box)) for id, name, score, box in columns
        ]

    def crops(self) -> list[Image.Image]:
        """For each box, the pixels that it touches in the upright photo, at their full size."""
        photo = self._frame.picture()
        windows = np.hstack([np.floor(self.xyxy[:, :2]), np.ceil(self.xyxy[:, 2:])])
        return [photo.crop(window) for window in windows.astype(int).tolist()]

    def draw(self) -> Image.Image:
        """A copy of the upright photo, at its full size, with the boxes on it."""
        return draw.draw_boxes(self._frame.picture(), self, self.classes, ids=self.ids)

    def save(self, path: str | Path) -> None:
        """Write what `draw` gives. The suffix picks the format."""
        if Image.registered_extensions().get(Path(path).suffix.lower()) not in Image.SAVE:
            raise InputError(f"{path}: save writes a picture, so name a file that ends in .jpg or .png")
        picture = self.draw()
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        picture.save(path, quality=90)

    def _repr_png_(self) -> bytes:
        """Jupyter looks for a method of this name."""
        photo, boxes = draw.thumbnail(self._frame.picture(), self, self.size)
        return encode(draw.draw_boxes(photo, boxes, self.classes, ids=self.ids), "PNG")
