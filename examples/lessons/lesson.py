"""What the lessons share: two options, and a way to save a picture."""

import argparse
import io
import sys
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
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
