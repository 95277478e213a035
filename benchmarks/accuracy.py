"""Train on each dataset as `minidet train DATA` does, score the last checkpoint, and print a Markdown table.

    python benchmarks/accuracy.py SUITE                     the six sets in that folder, within the time budget
    python benchmarks/accuracy.py DATA... --minutes 2.5 --model center
    python benchmarks/accuracy.py DATA --photos 30          only so many of the training photos
    python benchmarks/accuracy.py DATA --model dino --epochs 40 --fold 0 --set lr=0.004      an experiment

The budget is 5 minutes with AVX-512, and 10 without. A set is scored on `test` if it has one, and else on `val`.
Experiments use `--fold`, so that no reported photo is tuned on, and `--epochs`, which other work cannot sway.
"Large" objects fill over half of their photo. Recall is at the checkpoint's own threshold.
"""

import argparse
import ast
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stdout
from dataclasses import replace
from multiprocessing import get_context
from pathlib import Path

import numpy as np
from memory import peak
from threadpoolctl import threadpool_info

import detection
from detection import metrics
from detection.boxes import area
from detection.data import read_dataset, write_dataset
from detection.data.loader import Photos
from detection.models import MODELS, model_named
from detection.training.validation import validate

SUITE = "toy-cars", "bccd", "asl-letters", "vehicles", "aquarium", "hemocytometer"
AVX512 = {"SkylakeX", "Cooperlake", "SapphireRapids"}
FOLDS = 3
COLUMNS = ["Set", "Model", "AP50", "AP", "Seconds", "Peak memory", "Recall of large; other objects"]


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", nargs="+", type=Path)
    parser.add_argument("--model", choices=MODELS)
    parser.add_argument("--minutes", type=float)
    for name in "epochs", "size", "tile", "photos":
        parser.add_argument(f"--{name}", type=int)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--fold", type=int, choices=range(FOLDS), help="score this third of the training photos")
    parser.add_argument("--set", nargs="+", default=[], metavar="NAME=VALUE", help="change the recipe's attributes")
    parser.add_argument("--out", type=Path, help="keep the run folders here")
    options = parser.parse_args()
    if options.set and not options.model:
        parser.error("--set needs --model")
    if not (options.epochs or options.minutes):
        options.minutes = 5 if AVX512 & {library.get("architecture") for library in threadpool_info()} else 10
    return options


def cut_down(data, options, out):
    """A copy with a fold held out, or with fewer training photos."""
    dataset = read_dataset(data)
    train, others = dataset.split("train"), [record for record in dataset.records if record.split != "train"]
    if options.fold is not None:
        others = [replace(record, split="val") for record in train[options.fold :: FOLDS]]
        del train[options.fold :: FOLDS]
    drawn = np.random.default_rng(options.seed).permutation(len(train))[: options.photos]
    write_dataset(replace(dataset, records=[train[index] for index in sorted(drawn)] + others), "voc", out)
    return out


def train(data, options, out):
    """The seconds that it took, and the peak memory of this process."""
    for name, value in (change.split("=") for change in options.set):
        recipe = model_named(options.model).recipes[0]
        getattr(recipe, name)  # a misspelt name must not pass for an experiment that changed nothing
        setattr(recipe, name, ast.literal_eval(value))
    start, names = time.monotonic(), ("model", "minutes", "epochs", "size", "tile", "seed")
    with redirect_stdout(sys.stderr):
        detection.train(data, out=out, **{name: getattr(options, name) for name in names})
    return time.monotonic() - start, peak()


def recalls(found, records, threshold):
    missed, objects = np.zeros(2, int), np.zeros(2, int)
    for boxes, record in zip(found, records):
        counted = record.boxes[~record.boxes.ignored]
        for total, some in (missed, metrics.mistakes(boxes, record.boxes, threshold).misses), (objects, counted):
            total += np.bincount(area(some.xyxy) <= np.prod(record.size) / 2, minlength=2)
    return "; ".join(f"{1 - lost / count:.2f} of {count}" if count else "none" for lost, count in zip(missed, objects))


def measure(data, options, folder):
    run = folder / data.name
    if options.photos or options.fold is not None:
        data = cut_down(data, options, folder / f"{data.name}-photos")
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        seconds, memory = process.submit(train, data, options, run).result()
    detector, dataset = detection.load(run / "last.h5", "auto"), read_dataset(data)
    records = dataset.split("test" if "test" in dataset.splits else "val")
    result = validate(detector, Photos(records, detector.size, propose=detector.propose))
    model = f"`{detector.name}`, {detector.size} px" + (f", tiles of {detector.tile}" if detector.tile else "")
    cells = [f"{seconds:.0f}", f"{memory / 1e9:.1f} GB", recalls(result.found, records, detector.threshold)]
    return result.scores, model, cells


def row(*cells):
    print("|", " | ".join(cells), "|", flush=True)


def main(options, folder):
    is_suite = all((options.data[0] / name).is_dir() for name in SUITE)
    row(*COLUMNS)
    row(*["---"] * len(COLUMNS))
    figures = []
    for data in [options.data[0] / name for name in SUITE] if is_suite else options.data:
        scores, model, cells = measure(data, options, folder)
        figures.append((scores.ap50, scores.ap))
        row(f"`{data.name}`", model, f"{scores.ap50:.3f}", f"{scores.ap:.3f}", *cells)
    if len(figures) > 1:
        row("Mean", "", *[f"{mean:.3f}" for mean in np.mean(figures, axis=0)], "", "", "")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        options = parse_options()
        main(options, options.out or Path(scratch))
