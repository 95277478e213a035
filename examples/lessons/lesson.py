"""What the lessons share: two options, a way to draw and save a picture, and some data."""

import argparse
import io
import sys
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from PIL import Image


class Lesson:
    def __init__(self, description: str | None) -> None:
        parser = argparse.ArgumentParser(description=description)
        parser.add_argument("--out", type=Path, default="runs/lessons", help="the picture's folder (runs/lessons)")
        parser.add_argument("--quick", action="store_true", help="train less, and download no weights")
        options = parser.parse_args()
        options.out.mkdir(parents=True, exist_ok=True)
        self.quick, self.picture = options.quick, options.out / f"{Path(sys.argv[0]).stem}.png"

    def panels(self, columns: int = 1, rows: int = 1, size: tuple[float, float] = (4.0, 3.2)) -> Any:
        """Start the picture: matplotlib's axes, each of this size in inches."""
        self.figure = Figure((columns * size[0], rows * size[1]), dpi=90, layout="constrained")
        return self.figure.subplots(rows, columns)

    def save(self) -> None:
        full_colour = io.BytesIO()
        self.figure.savefig(full_colour, format="png")
        picture = Image.open(full_colour).convert("RGB")
        picture.quantize(160, Image.Quantize.FASTOCTREE).save(self.picture, optimize=True)  # a palette keeps it small
        print(f"The picture is {self.picture}")


def show(axes: Any, image: Any, title: str, **options: Any) -> None:
    """A picture, or a map of numbers, in one panel."""
    axes.imshow(image, interpolation="nearest", **options)
    axes.set_title(title, fontsize=10)
    axes.set_axis_off()


def outline(axes: Any, xyxy: Any, colour: str, width: float = 1.2) -> None:
    for x0, y0, x1, y1 in xyxy:
        axes.add_artist(Rectangle((x0, y0), x1 - x0, y1 - y0, fill=False, edgecolor=colour, linewidth=width))


def inside(boxes: Any, side: int, cells: int) -> np.ndarray:
    """A mask (cells, cells) over a picture of `side` pixels: whether each cell's centre is inside a box."""
    y, x = (np.indices((cells, cells)) + 0.5) * side / cells
    return np.any([(x0 < x) & (x < x1) & (y0 < y) & (y < y1) for x0, y0, x1, y1 in boxes.xyxy], axis=0)


def spirals(count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Points (count, 2), and which of three spiral arms each lies on."""
    arms, radius = rng.integers(3, size=count), rng.uniform(0.1, 1, count)
    angle = 2 * np.pi * arms / 3 + 5 * radius + rng.normal(0, 0.25, count)
    return np.float32([radius * np.cos(angle), radius * np.sin(angle)]).T, arms
