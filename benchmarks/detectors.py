"""Train each detector on one dataset, and print two tables: how well it does, and its time at an equal backbone.

    python benchmarks/detectors.py DATA --minutes 2 --out runs/family

A finished run in OUT/MODEL is scored as it is, so the command can be stopped and given again.
"""

import argparse
import csv
import json
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
from loky import cpu_count
from threadpoolctl import threadpool_limits

import detection
from detection.backbones import BACKBONES
from detection.data import read_dataset
from detection.data.images import read_image
from detection.errors import OptionError
from detection.models import MODELS, model_named

PUBLISHED = {"rcnn": 1, "fast-rcnn": 25, "faster-rcnn": 250}  # speed, as a multiple of R-CNN's


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data")
    parser.add_argument("--out", type=Path, default=Path("runs/family"), help="holds a run folder for each model")
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--minutes", type=float, default=20, help="of training for each")
    parser.add_argument("--jobs", type=int, default=1, help="runs at once, which share the cores")
    parser.add_argument("--single-class", action="store_true")
    parser.add_argument("--split", default="val", help="the split to score")
    parser.add_argument("--device", choices=("cpu", "gpu"), default="cpu")
    parser.add_argument("--photos", type=int, default=5, help="to time each on")
    parser.add_argument("--backbone", choices=BACKBONES, default="resnet18", help="of all, in the second table")
    parser.add_argument("--size", type=int, default=320, help="of all, in the second table")
    parser.add_argument("--only", choices=("accuracy", "speed"), help="print one of the tables; speed trains nothing")
    return parser.parse_args()


def finished_run(name, options):
    run = options.out / name
    if not (run / "detections.png").exists():  # a run draws this at its end
        start = {"model": name, "minutes": options.minutes, "single_class": options.single_class, "out": run}
        how = {"resume": run} if (run / "last.h5").exists() else {"data": options.data, **start}
        with redirect_stdout(sys.stderr), threadpool_limits(max(1, cpu_count() // options.jobs)):
            detection.train(device=options.device, **how)
    config = json.loads((run / "config.json").read_text(encoding="utf-8"))
    if (config["model"], config["single_class"]) != (name, options.single_class):
        sys.exit(f"{run} holds a run of another model, or with other classes: name another --out")
    return run


def seconds_an_image(detector, photos, conf=None):
    """The median time of `predict`, from a decoded photo to its boxes. It includes the proposals and NMS."""
    times = []
    for photo in photos:
        start = time.perf_counter()
        detector.predict(photo, conf)
        times.append(time.perf_counter() - start)
    return median(times[1:])  # the first call draws weights and fills caches


def row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def heading(*names):
    row(*names)
    row(*["---"] * len(names))


def print_accuracy(options, photos):
    with ProcessPoolExecutor(options.jobs) as pool:
        runs = dict(zip(options.models, pool.map(partial(finished_run, options=options), options.models)))
    heading("Model", "Backbone", "Size", "AP50", "AP", "Parameters", "Training", "Steps", "Time an image")
    for name, run in runs.items():
        detector = detection.load(run / "last.h5", options.device)
        scores = detection.evaluate(detector, options.data, options.split)
        with (run / "results.csv").open(encoding="utf-8") as file:
            *_, last = csv.DictReader(file)
        parameters = sum(param.size for path, param in detector.named_params().items() if "/avg_" not in path)
        row(
            f"`{name}`", detector.backbone_name, detector.size, f"{scores.ap50:.3f}", f"{scores.ap:.3f}",
            f"{parameters / 1e6:.1f} M", f"{float(last['minutes']):.1f} min", f"{int(last['step']):,}",
            f"{1000 * seconds_an_image(detector, photos):,.0f} ms",
        )  # fmt: skip
    print()


def print_speed(options, photos, classes):
    """Square photos give every model the same pixels. The new layers are untrained, so no box is asked for."""
    squares, seconds = [photo.resize((options.size, options.size)) for photo in photos], {}
    for name in options.models:
        try:
            detector = model_named(name)(classes, options.backbone, options.size)
        except OptionError as error:  # detr takes only its own backbone
            print(f"{name} is left out: {error}", file=sys.stderr)
            continue
        detector.to_device(options.device)
        seconds[name] = seconds_an_image(detector, squares, conf=1.0)
    if not seconds:
        return
    slowest = max(seconds, key=seconds.get)
    heading(f"Model, on {options.backbone} at {options.size} px", "Time an image", f"Against `{slowest}`", "Published")
    for name in sorted(seconds, key=seconds.get, reverse=True):
        published = f"{PUBLISHED[name]}×" if name in PUBLISHED and slowest == "rcnn" else ""
        row(f"`{name}`", f"{1000 * seconds[name]:,.0f} ms", f"{seconds[slowest] / seconds[name]:,.0f}×", published)


def main():
    options = parse_options()
    dataset = read_dataset(options.data)
    records = dataset.split(options.split)
    chosen = np.linspace(0, len(records) - 1, max(options.photos, 1) + 1).astype(int)
    photos = [read_image(records[index].image)[0] for index in chosen]
    if options.only != "speed":
        print_accuracy(options, photos)
    if options.only != "accuracy":
        print_speed(options, photos, ["object"] if options.single_class else dataset.classes)


if __name__ == "__main__":
    main()
