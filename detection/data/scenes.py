"""Labelled scenes of toy cars on a floor, to train on when you have no photos of your own."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from detection.boxes import Boxes, area, intersection
from detection.data import toys
from detection.data.files import write_lines
from detection.data.formats import voc
from detection.data.toys import KINDS

__all__ = ["KINDS", "draw_scene", "write_scenes"]

CAR_EXTENT = (0.1, 0.4)  # the longer side of a car's box, as a share of the picture's width
CLUTTER_EXTENT = (0.06, 0.2)
CLUTTER_COUNT = (4, 9)
MOST_SHARED = 0.3  # of a box with any other box, so that every car is easy to tell from its neighbour


def draw_scene(
    rng: np.random.Generator, size: tuple[int, int] = (448, 448), cars: tuple[int, int] = (1, 5)
) -> tuple[Image.Image, Boxes]:
    """A picture of `size` (width, height) with `cars[0]` to `cars[1]` cars, and their boxes, labelled from KINDS."""
    if min(size) < 1 or not 0 <= cars[0] <= cars[1]:
        raise ValueError(f"A scene needs a positive size and cars=(fewest, most), not size={size} and cars={cars}")
    labels = rng.integers(len(KINDS), size=rng.integers(*cars, endpoint=True))
    layout = Layout(size)
    for label in labels:
        add_car(rng, layout, KINDS[label])
    boxes = Boxes([toy.box for toy in layout.placed], labels)

    for _ in range(rng.integers(*CLUTTER_COUNT, endpoint=True)):
        extent = int(np.ceil(rng.uniform(*CLUTTER_EXTENT) * min(size)))
        layout.drop(rng, toys.render(toys.clutter(rng), rng.uniform(0, 2 * np.pi), extent))
    return layout.paint(draw_floor(rng, size)), boxes


def write_scenes(
    folder: str | Path, train: int = 100, val: int = 50, seed: int = 0, cars: tuple[int, int] = (1, 5)
) -> Path:
    """Write a data set of scenes in Pascal VOC's layout, and return its folder."""
    folder = Path(folder)
    (folder / "JPEGImages").mkdir(parents=True, exist_ok=True)
    for split_index, (split, count) in enumerate([("train", train), ("val", val)]):
        names = [f"{split}_{i:04d}" for i in range(count)]
        for i, name in enumerate(names):
            # Each scene has its own generator, so asking for more scenes leaves the earlier ones as they were.
            picture, boxes = draw_scene(np.random.default_rng([seed, split_index, i]), cars=cars)
            picture.save(folder / "JPEGImages" / f"{name}.jpg", quality=92)
            voc.write_annotation(folder / "Annotations" / f"{name}.xml", f"{name}.jpg", picture.size, boxes, KINDS)
        write_lines(folder / "ImageSets/Main" / f"{split}.txt", names)
    return folder


def add_car(rng: np.random.Generator, layout: Layout, kind: str) -> None:
    """Put a car in the layout, trying smaller ones while it finds no room."""
    width, height = layout.size
    smallest, largest = np.minimum(np.multiply(CAR_EXTENT, width), 0.8 * height)
    for extent in np.linspace(rng.uniform(smallest, largest), smallest, 8):
        heading = rng.uniform(0, 2 * np.pi)
        sprite = toys.render(toys.car(rng, kind, heading), heading, int(np.ceil(extent)))
        if layout.drop(rng, sprite, touch=rng.random() < 0.35):
            return
    raise ValueError(f"A scene of {width}x{height} pixels has no room for car {len(layout.placed) + 1}: ask for fewer")


class Placed(NamedTuple):
    sprite: toys.Sprite
    box: np.ndarray


class Layout:
    """Where the toys lie. No two share a pixel, so a car is never hidden and its box is that of its sprite."""

    def __init__(self, size: tuple[int, int]) -> None:
        self.size = size
        self.placed: list[Placed] = []
        self.taken = np.zeros(size[::-1], bool)

    def drop(self, rng: np.random.Generator, sprite: toys.Sprite, touch: bool = False) -> bool:
        """Put a toy on a random free spot, and with `touch` push it up to the last one. False if there is no room."""
        mask = np.asarray(sprite.picture.getchannel("A")) > 0
        room = np.subtract(self.size, sprite.picture.size)
        for corner in rng.integers(np.maximum(room, 0), size=(30, 2), endpoint=True):
            box = np.concatenate([corner, corner + sprite.picture.size])
            if self.is_free(mask, box):
                if touch and self.placed:
                    box = self.slide(mask, box, self.placed[-1].box)
                self.taken[box[1] : box[3], box[0] : box[2]] |= mask
                self.placed.append(Placed(sprite, box))
                return True
        return False

    def is_free(self, mask: np.ndarray, box: np.ndarray) -> bool:
        """Whether a toy with these pixels would be inside the picture and clear of the other toys."""
        under = self.taken[box[1] : box[3], box[0] : box[2]]
        if under.shape != mask.shape or (under & mask).any():
            return False
        others = np.reshape([toy.box for toy in self.placed], (-1, 4))
        return bool((intersection(box[None], others) <= MOST_SHARED * np.minimum(area(box), area(others))).all())

    def slide(self, mask: np.ndarray, box: np.ndarray, target: np.ndarray) -> np.ndarray:
        """The box after moving towards `target`, two pixels at a time, until something stops it."""
        way = (target - box).reshape(2, 2).mean(0)
        shifts = np.linspace((0, 0), way, int(np.hypot(*way) / 2) + 1).astype(int)
        for step in box + np.tile(shifts, 2):
            if not self.is_free(mask, step):
                break
            box = step
        return box

    def paint(self, floor: Image.Image) -> Image.Image:
        """Paint the toys on the floor. All the shadows go first, so that none falls on a toy."""
        for sprite, box in self.placed:
            floor.paste("black", tuple(box[:2] - sprite.margin), sprite.shadow)
        for sprite, box in self.placed:
            floor.paste(sprite.picture, tuple(box[:2]), sprite.picture)
        return floor


# A floor is a function from places (u, v) on the ground, in planks or tiles, to colours. Its arrays have the
# channel first, (3, height, width), where NumPy is several times faster than with three numbers at the end.


def draw_floor(rng: np.random.Generator, size: tuple[int, int]) -> Image.Image:
    """A random floor at a random angle, lit more on one side than on the other."""
    x, rows = (np.arange(pixels, dtype=np.float32) / max(size) for pixels in size)
    y = rows[:, None] / float(np.cos(toys.TILT))  # the camera's tilt squeezes the floor
    turn = complex(rng.uniform(4.5, 7) * np.exp(1j * rng.uniform(0, np.pi)))
    u = x * turn.real - y * turn.imag + rng.uniform(20, 30)
    v = x * turn.imag + y * turn.real + rng.uniform(20, 30)
    colours = (planks, tiles, carpet, play_mat)[rng.integers(4)](rng, u, v)
    colours *= 1 + rng.uniform(-0.2, 0.1) * x + rng.uniform(-0.1, 0.1) * y
    return Image.merge("RGB", [Image.fromarray(channel) for channel in colours.clip(0, 255).astype(np.uint8)])


def lines(u: np.ndarray, width: float) -> np.ndarray:
    """1 on a line of this width at every whole number, and 0 between them, with a soft edge."""
    return np.clip(0.5 + (width / 2 - abs(u - u.round())) * 60, 0, 1)


def mix(under: ArrayLike, over: ArrayLike, amount: np.ndarray) -> np.ndarray:
    """Lay the colour `over` on a colour or a floor, by an `amount` from 0 to 1 at each pixel."""
    under = np.asarray(under, np.float32).reshape(3, *np.shape(under)[1:] or (1, 1))
    return under + (np.asarray(over, np.float32)[:, None, None] - under) * amount


def planks(rng: np.random.Generator, u: np.ndarray, v: np.ndarray) -> np.ndarray:
    row = v.astype(int)
    along = u / 5 + rng.random(64, np.float32)[row]  # each row's joints are in a different place
    tone = rng.random(128, np.float32)[row + 7 * along.astype(int)]
    grain = np.sin(55 * v + 3 * np.sin(1.3 * u + 40 * tone) + 2 * np.sin(17 * v)) * np.sin(9 * v + 0.6 * u)
    wood = np.array([(226, 186, 134), (196, 140, 88), (150, 102, 68), (206, 192, 172)])[rng.integers(4)]
    return mix(wood, 0.45 * wood, 0.25 * tone + 0.07 * grain + 0.7 * np.maximum(lines(v, 0.02), lines(along, 0.001)))


def tiles(rng: np.random.Generator, u: np.ndarray, v: np.ndarray) -> np.ndarray:
    chequer = ((u.astype(int) + v.astype(int)) & 1).astype(np.float32)
    glaze = mix((232, 228, 218), rng.uniform(130, 200) + rng.uniform(-25, 25, 3), chequer)
    return mix(glaze, (150, 146, 140), np.maximum(lines(u, 0.04), lines(v, 0.04)))


def carpet(rng: np.random.Generator, u: np.ndarray, v: np.ndarray) -> np.ndarray:
    wool = 0.35 * rng.choice(toys.PAINTS) + rng.uniform(60, 125)
    stripes = mix(wool, (226, 218, 200), rng.uniform(0, 0.6) * lines(v / 2, rng.uniform(0.1, 0.5)))
    return stripes * (0.88 + 0.18 * rng.random(u.shape, np.float32) + 0.04 * np.sin(60 * u) * np.sin(60 * v))


def play_mat(rng: np.random.Generator, u: np.ndarray, v: np.ndarray) -> np.ndarray:
    def roads(width: float) -> np.ndarray:
        return np.maximum(lines(u / 4, width), lines(v / 4, width))

    road = roads(0.3)
    dashes = roads(0.012) * lines(1.5 * (u + v), 0.55)
    verge = mix(rng.uniform((105, 165, 85), (150, 195, 125)), (220, 214, 196), roads(0.37))
    return mix(mix(verge, (108, 112, 122), road), toys.WHITE, dashes) * (0.95 + 0.08 * rng.random(u.shape, np.float32))
