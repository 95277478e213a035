"""Augmentation: random changes to a labelled picture, so that a few photos teach as much as many.

Each function takes a Sample and a random generator, and gives a new Sample. Boxes and proposals follow the picture.
"""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike
from PIL import Image, ImageEnhance, ImageFilter, ImageOps

from detection.boxes import Boxes, area

GREY = (127, 127, 127)
VISIBLE = 0.3  # the share of its box that an object must keep in view to stay an object
MOSTLY = 0.7  # and to be taught as one, in a tile


class Sample(NamedTuple):
    image: Image.Image
    boxes: Boxes
    proposals: Boxes | None = None  # regions that may hold an object, for the detectors that are given them
    features: Any = None  # what the frozen part of a detector made of this very picture, if that was kept
    focus: Boxes | None = None  # the object that a tile was cut out for, for a crop to keep in view

    def moved(self, image: Image.Image, scale: ArrayLike, shift: ArrayLike = (0, 0)) -> Sample:
        """This sample on a new picture, to which its points went by (x, y) → (x, y) · scale + shift."""
        proposals, focus = (None if some is None else some.moved(scale, shift) for some in (self.proposals, self.focus))
        return Sample(image, self.boxes.moved(scale, shift), proposals, focus=focus)

    def resized(self, image: Image.Image) -> Sample:
        """This sample on a larger or smaller copy of its picture."""
        return self.moved(image, np.divide(image.size, self.image.size))


type Steps = Sequence[tuple[Callable[[Sample, Generator], Sample], float]]


def apply(steps: Steps, sample: Sample, rng: Generator) -> Sample:
    """Take the steps in order, each with its probability."""
    for step, probability in steps:
        if rng.random() < probability:
            sample = step(sample, rng)
    return sample


def resize(sample: Sample, size: tuple[int, int]) -> Sample:
    return sample.resized(sample.image.resize(size, Image.Resampling.BILINEAR))


def place(sample: Sample, canvas: tuple[int, int], size: ArrayLike, corner: ArrayLike, whole: float = 0) -> Sample:
    """The picture, resized to `size`, with its top left at `corner` of a grey canvas. What sticks out is cut off.

    An object that keeps less than the share `whole` of its box is marked difficult, so that parts are not learned.
    """
    extent, offset = np.asarray(size).round().clip(1).astype(int), np.asarray(corner).round().astype(int)
    scale = extent / sample.image.size
    low, high = np.maximum(offset, 0), np.minimum(offset + extent, canvas)
    image = Image.new("RGB", canvas, GREY)
    if (high > low).all():  # only the part that shows is resized
        (x0, y0), (x1, y1) = np.minimum((np.array([low, high]) - offset) / scale, sample.image.size).tolist()
        part = sample.image.resize((high - low).tolist(), Image.Resampling.BILINEAR, (x0, y0, x1, y1))
        image.paste(part, low.tolist())
    moved = sample.moved(image, scale, offset)
    proposals = None if moved.proposals is None else _in_view(moved.proposals, canvas)
    return Sample(image, _in_view(moved.boxes, canvas, whole), proposals)


def crop(sample: Sample, window: tuple[int, int, int, int]) -> Sample:
    """The part x0, y0, x1, y1 of the picture, pixel for pixel."""
    return Sample(sample.image.crop(window).convert("RGB"), seen(sample.boxes, window))


def seen(boxes: Boxes, window: tuple[int, int, int, int]) -> Boxes:
    """The boxes as they show in a window, in its pixels. Those that it cuts by much are marked difficult."""
    x0, y0, x1, y1 = window
    return _in_view(boxes.moved(shift=(-x0, -y0)), (x1 - x0, y1 - y0), MOSTLY)


def _in_view(boxes: Boxes, canvas: tuple[int, int], whole: float = 0) -> Boxes:
    cut = boxes.clipped(*canvas)
    shown, full = area(cut.xyxy), area(boxes.xyxy)
    cut.difficult |= shown < whole * full
    return cut[(shown > VISIBLE * full) | (cut.crowd & (shown > 0))]


def greyscale(sample: Sample, rng: Generator) -> Sample:
    return sample._replace(image=sample.image.convert("L").convert("RGB"))


def jitter_colour(sample: Sample, rng: Generator, strength: float = 0.4) -> Sample:
    """Scale the colourfulness, the contrast and the brightness, each by 1 ± strength."""
    image = sample.image
    for enhancer in (ImageEnhance.Color, ImageEnhance.Contrast, ImageEnhance.Brightness):
        image = enhancer(image).enhance(1 + rng.uniform(-strength, strength))
    return sample._replace(image=image)


def erase(sample: Sample, rng: Generator, largest: int = 32) -> Sample:
    """Cover a patch with one random colour."""
    image = sample.image.copy()
    size = rng.integers(1, np.minimum(image.size, largest), endpoint=True)
    corner = rng.integers(0, image.size - size, endpoint=True)
    image.paste(tuple(rng.integers(0, 256, 3).tolist()), (*corner.tolist(), *(corner + size).tolist()))
    return sample._replace(image=image)


def shrink(sample: Sample, rng: Generator, most: float = 0.3) -> Sample:
    """Shrink each side by its own share, onto the top left of a grey canvas."""
    return place(sample, sample.image.size, sample.image.size * (1 - rng.uniform(0, most, 2)), (0, 0))


def mirror(sample: Sample, rng: Generator) -> Sample:
    return sample.moved(ImageOps.mirror(sample.image), (-1, 1), (sample.image.width, 0))


def flip(sample: Sample, rng: Generator) -> Sample:
    """Upside down."""
    return sample.moved(ImageOps.flip(sample.image), (1, -1), (0, sample.image.height))


def blur(sample: Sample, rng: Generator) -> Sample:
    return sample._replace(image=sample.image.filter(ImageFilter.GaussianBlur(rng.uniform(0.1, 1.5))))


def sharpen(sample: Sample, rng: Generator) -> Sample:
    return sample._replace(image=ImageEnhance.Sharpness(sample.image).enhance(rng.uniform(1, 3)))


def posterise(sample: Sample, rng: Generator) -> Sample:
    """Keep the top 4 to 6 bits of each colour."""
    return sample._replace(image=ImageOps.posterize(sample.image, int(rng.integers(4, 7))))


def zoom_and_shift(sample: Sample, rng: Generator, side: int, zoom: float = 0.25, shift: float = 24 / 224) -> Sample:
    """Stretch to a square of this side, zoom about its centre by 1 ± zoom, and shift by up to a share of the side."""
    size = side * (1 + rng.uniform(-zoom, zoom))
    return place(sample, (side, side), (size, size), (side - size) / 2 + side * rng.uniform(-shift, shift, 2))


def random_view(
    sample: Sample, rng: Generator, canvas: tuple[int, int], longest: int, zoom: float, whole: float = 0
) -> Sample:
    """A window on the photo, whose longer side is first scaled to `longest` times or over up to `zoom`."""
    size = _zoomed(sample, rng, longest, zoom)
    room, margin = canvas - size, 0.1 * np.array(canvas)  # the margin shows the photo's edges more often
    ends = np.array([np.minimum(room, 0) - margin, np.maximum(room, 0) + margin])  # of where its corner may lie
    if sample.focus:
        low, high = sample.focus.moved(size / sample.image.size).xyxy.reshape(2, 2)
        ends = np.sort([-low, canvas - high], axis=0).clip(*ends)
    return place(sample, canvas, size, rng.uniform(*ends), whole)


def view_of_object(
    sample: Sample, rng: Generator, canvas: tuple[int, int], longest: int, zoom: float, whole: float, largest: float
) -> Sample:
    """As `random_view`, but with as little grey as can be, and mostly so that it holds one of the objects.

    The photo is shrunk if that object would be longer than `largest` pixels.
    """
    size, held = _zoomed(sample, rng, longest, zoom), None
    if sample.boxes and rng.random() < 0.7:
        held = rng.choice((sample.focus or sample.boxes).xyxy).reshape(2, 2) / sample.image.size  # as shares
        size /= max(1, ((held[1] - held[0]) * size).max() / largest)
    corners = np.sort([canvas - size, (0, 0)], axis=0)  # the lowest and the highest that the photo may have
    if held is not None:
        corners = np.clip(np.sort([-held[0] * size, canvas - held[1] * size], axis=0), *corners)
    return place(sample, canvas, size, rng.uniform(*corners), whole)


def _zoomed(sample: Sample, rng: Generator, longest: int, zoom: float) -> np.ndarray:
    scale = longest / max(sample.image.size) * zoom ** rng.uniform(-1, 1)
    stretch = 1.1 ** rng.uniform(-1, 1)
    return np.multiply(sample.image.size, [scale * stretch, scale / stretch])


def mosaic(view: Callable[[tuple[int, int]], Sample], rng: Generator, side: int, across: int = 2) -> Sample:
    """A square of `across` times `across` pictures of random sizes. `view((width, height))` makes each."""
    cuts = np.rint(side * (np.arange(1, across) + rng.uniform(-0.4, 0.4, (2, across - 1))) / across).astype(int)
    columns, rows = (list(pairwise([0, *each, side])) for each in cuts.tolist())
    image, parts = Image.new("RGB", (side, side)), []
    for left, right in columns:
        for top, bottom in rows:
            part = view((right - left, bottom - top))
            image.paste(part.image, (left, top))
            parts.append(part.moved(image, 1, (left, top)))
    proposals = [part.proposals for part in parts if part.proposals is not None]
    boxes = Boxes.concatenate([part.boxes for part in parts])
    return Sample(image, boxes, Boxes.concatenate(proposals) if proposals else None)
