"""Make a set of small objects in large pictures, by pasting a dataset's photos at a quarter of their size.

    python -m benchmarks.pasted SOURCE OUT

Each photo goes into one picture of 3,000 × 2,250 px, with a few others of its split, on a blotchy background.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

from detection.boxes import Boxes, intersection
from detection.data import Dataset, Record, read_dataset, read_image, write_dataset

SIZE, SCALE, PHOTOS_A_PICTURE = (3000, 2250), 0.25, 4


def make(source: str | Path, out: str | Path, seed: int = 0) -> Path:
    """Write the set as Pascal VOC in the new folder `out`. No photo leaves its split."""
    dataset, rng, records = read_dataset(source), np.random.default_rng(seed), []
    with tempfile.TemporaryDirectory() as folder:
        for split in dataset.splits:
            photos = dataset.split(split)
            for number, photo in enumerate(photos):
                others = [photos[index] for index in rng.integers(len(photos), size=PHOTOS_A_PICTURE - 1)]
                picture, boxes = paste([photo, *others], rng)
                picture.save(path := Path(folder, f"{split}_{number:04}.jpg"), quality=92)
                records.append(Record(path, SIZE, boxes, split))
        write_dataset(Dataset(dataset.classes, records), "voc", out)
    return Path(out)


def paste(photos: list[Record], rng: np.random.Generator) -> tuple[Image.Image, Boxes]:
    """The photos at random places. One that would cover another is left out."""
    picture, taken, boxes = background(rng), np.zeros((0, 4)), []
    for photo in photos:
        size = np.multiply(photo.size, SCALE).round().astype(int)
        corner = rng.integers(0, SIZE - size, endpoint=True)
        if not intersection(place := np.array([[*corner, *corner + size]]), taken).any():
            picture.paste(read_image(photo.image)[0].resize(size.tolist(), Image.Resampling.LANCZOS), corner.tolist())
            taken = np.concatenate([taken, place])
            boxes.append(photo.boxes.moved(size / photo.size, corner))
    return picture, Boxes.concatenate(boxes)


def background(rng: np.random.Generator) -> Image.Image:
    """Coloured noise: large blotches, and small ones of about an object's size."""
    large, small = (Image.fromarray(rng.integers(0, 256, (rows, rows, 3), np.uint8)) for rows in (6, 90))
    return Image.blend(*[noise.resize(SIZE, Image.Resampling.BICUBIC) for noise in (large, small)], 0.25)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("source")
    parser.add_argument("out")
    print(f"Wrote {make(**vars(parser.parse_args()))}")
