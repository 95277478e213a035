"""Train with each seed, and score the last checkpoint. Prints one line, so that a log of runs reads as a table.

The figures in the docs:   python benchmarks/accuracy.py DATA --minutes 5 --seeds 0 1 2 --split val
An experiment:             python benchmarks/accuracy.py DATA --epochs 40 --fold 0 --set lr=0.004 >> log &

Experiments use `--fold`, or a split that is never reported, and `--epochs`, which other work cannot sway.
"""

import argparse
import ast
import copy
import sys
import tempfile
import time
from contextlib import redirect_stdout
from dataclasses import replace

import numpy as np

from detection.data.loader import Photos
from detection.models import MODELS, model_named
from detection.training import RunFolder, Settings, Trainer, checkpoint, read_training_data
from detection.training.loop import fit
from detection.training.validation import validate

FOLDS = 3


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data")
    parser.add_argument("--model", choices=MODELS, default="center")
    parser.add_argument("--backbone")
    parser.add_argument("--size", type=int)
    parser.add_argument("--single-class", action="store_const", const="object")
    parser.add_argument("--epochs", type=int)
    parser.add_argument("--minutes", type=float)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--split", default="val", help="the split to score")
    parser.add_argument(
        "--fold", type=int, choices=range(FOLDS), help="score this third of the training photos instead"
    )
    parser.add_argument("--set", nargs="+", default=[], metavar="NAME=VALUE", help="change the recipe's attributes")
    parser.add_argument("--out", help="keep the run folders here")
    return parser.parse_args()


def hold_out(dataset, fold):
    records = [replace(r, split="val" if i % FOLDS == fold else "train") for i, r in enumerate(dataset.split("train"))]
    return replace(dataset, records=records)


def changed_recipe(options):
    recipe = copy.copy(model_named(options.model).recipes[0])
    for name, value in (change.split("=") for change in options.set):
        getattr(recipe, name)  # a misspelt name must not pass for an experiment that changed nothing
        setattr(recipe, name, ast.literal_eval(value))
    return recipe


def run(options, dataset, seed, out):
    kind, folder = model_named(options.model), RunFolder(out)
    model = kind(dataset.classes, options.backbone, options.size or kind.size_for(dataset.split("train")), seed=seed)
    model.recipes, start = [changed_recipe(options)], time.monotonic()
    settings = Settings(epochs=options.epochs, minutes=options.minutes, seed=seed)
    with redirect_stdout(sys.stderr), Trainer(model, dataset, folder, settings) as trainer:
        fit(trainer)
    took = f"{trainer.schedule.step} steps in {time.monotonic() - start:.0f} s"
    scores = validate(checkpoint.load(folder / "last.h5"), Photos(dataset.split(options.split), model.size)).scores
    by_class = " ".join(f"{row.ap50:.2f}" for row in scores.per_class.values() if row.objects)
    return scores.ap50, scores.ap, f"seed {seed}: {scores.ap50:.3f} / {scores.ap:.3f} ({by_class}), {took}"


def main():
    options = parse_options()
    dataset = read_training_data(options.data, options.single_class)
    if options.fold is not None:
        dataset = hold_out(dataset, options.fold)
    with tempfile.TemporaryDirectory() as scratch:
        results = [run(options, dataset, seed, f"{options.out or scratch}/seed{seed}") for seed in options.seeds]
    *figures, lines = zip(*results)
    means = [f"{name} {np.mean(v):.3f} ({min(v):.3f} to {max(v):.3f})" for name, v in zip(("AP50", "AP"), figures)]
    print(" ".join(sys.argv[1:]), *lines, *(means if len(lines) > 1 else []), sep=" | ")


if __name__ == "__main__":
    main()
