"""Plant 12 errors in a copy of a dataset, train on it, and count how many are among the first 20 suspects.

    python benchmarks/wrong_labels.py DATA --minutes 5
    python benchmarks/wrong_labels.py DATA --checkpoint best.h5

Four boxes get another class, four are deleted and four are moved by half their size. Each is in a training photo of
its own, so the detector is taught every error. Suspects come from all splits, as in `minidet check`.
"""

import argparse
import itertools
import sys
import tempfile
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np

import detection
from detection.boxes import Boxes, iou
from detection.data import read_dataset, write_dataset

KINDS = ["wrong class", "missing", "badly placed"] * 4
FIRST = 20
DIRECTIONS = [step for step in itertools.product((-1, 0, 1), repeat=2) if any(step)]


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data")
    parser.add_argument("--model")
    parser.add_argument("--epochs", type=int)
    parser.add_argument("--minutes", type=float)
    parser.add_argument("--checkpoint", help="use this detector, and train none")
    parser.add_argument("--seed", type=int, default=0, help="of the errors")
    parser.add_argument("--out", help="keep the spoilt copy, the run and the sheet here")
    return parser.parse_args()


def plant(dataset, rng):
    """Spoil the labels in place. Returns each error's kind, its photo, and its box before and after."""
    photos, errors = [record for record in dataset.split("train") if record.boxes], []
    for kind, place in zip(KINDS, rng.choice(len(photos), len(KINDS), replace=False)):
        record = photos[place]
        boxes, index = record.boxes, rng.integers(len(record.boxes))
        before = boxes.xyxy[index].copy()
        if kind == "wrong class":
            boxes.labels[index] = (boxes.labels[index] + rng.integers(1, len(dataset.classes))) % len(dataset.classes)
        elif kind == "missing":
            record.boxes = boxes[np.arange(len(boxes)) != index]
        else:
            shift = rng.choice(DIRECTIONS) * (before[2:] - before[:2]) / 2
            boxes.xyxy[index] = Boxes(before).moved(shift=shift).clipped(*record.size).xyxy[0]
        errors.append((kind, record.image.stem, np.array([before, before if kind == "missing" else boxes.xyxy[index]])))
    return errors


def place_of(photo, corners, suspects):
    """The rank, from 1, of the first suspect that is this box, and what it is suspected of."""
    for rank, suspect in enumerate(suspects, 1):
        if suspect.record.image.stem == photo and iou(suspect.xyxy[None], corners).max() >= 0.5:
            return rank, suspect.kind
    return np.inf, "not suspected"


def main(options, out):
    dataset = read_dataset(options.data)
    errors = plant(dataset, np.random.default_rng(options.seed))
    write_dataset(dataset, "voc", out / "data")
    if options.checkpoint:
        detector = detection.load(options.checkpoint)
    else:
        with redirect_stdout(sys.stderr):
            length = {"epochs": options.epochs, "minutes": options.minutes}
            detector = detection.train(out / "data", model=options.model, out=out / "run", **length)
    from detection.suspects import find_suspects, suspects_sheet

    suspects = find_suspects(detector, read_dataset(out / "data"))
    suspects_sheet(suspects).save(out / "suspects.jpg", quality=90)
    places = [(*place_of(photo, corners, suspects), kind, photo) for kind, photo, corners in errors]
    for rank, suspected, kind, photo in sorted(places):
        print(f"{rank:5}  {kind:12}  {suspected:13}  {photo}")
    found = sum(rank <= FIRST for rank, *_ in places)
    print(f"{options.data}: {found} of {len(errors)} errors are in the first {FIRST} of {len(suspects)} suspects")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        options = parse_options()
        main(options, Path(options.out or scratch))
