"""CPU time and peak memory to check, load and score few and many photos of 12 megapixels, each in a fresh process.

    python benchmarks/many_photos.py [--counts 200 2000]

The photos take about 0.3 MB each in a temporary folder. They are smooth, so they decode faster than a camera's.
"""

import argparse
import io
import itertools
import math
import re
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import numpy as np
from memory import peak
from PIL import Image

from detection import report
from detection.data import read_dataset
from detection.data.files import write_lines
from detection.data.loader import CACHE_BYTES, Photos, training_batches
from detection.models.center import Center
from detection.training.validation import validate

SIZE, BATCH = 320, 8
MEBIBYTE = 1 << 20


def distinct_photos(rng):
    """JPEG files without end. Restart markers cut one file into strips that decode in any order, so shuffle them."""
    picture = Image.fromarray(rng.integers(0, 256, (9, 12, 3), np.uint8)).resize((4032, 3024))
    picture.save(file := io.BytesIO(), "JPEG", restart_marker_rows=1)
    head, scan = file.getvalue().split(b"\xff\xda")
    start = int.from_bytes(scan[:2], "big")
    strips = re.split(b"\xff[\xd0-\xd7]", scan[start:-2])
    markers = [bytes([0xFF, 0xD0 + row % 8]) for row in range(len(strips) - 1)] + [b"\xff\xd9"]
    while True:
        shuffled = (strips[row] + marker for row, marker in zip(rng.permutation(len(strips)), markers))
        yield b"".join([head, b"\xff\xda", scan[:start], *shuffled])


def write_photos(folder, count):
    """A YOLO dataset with five boxes a photo, and every fifth photo in `val`."""
    rng = np.random.default_rng(0)
    write_lines(folder / "classes.txt", ["car", "bus"])
    for index, content in zip(range(count), distinct_photos(rng)):
        file = folder / ("train" if index % 5 else "val") / f"{index}.txt"
        write_lines(file, [f"{rng.integers(2)} {x} {y} 0.2 0.2" for x, y in rng.uniform(0.1, 0.9, (5, 2))])
        file.with_suffix(".jpg").write_bytes(content)


def stages(folder):
    """What a run does with its photos, with the caches that a run has. Yields each stage's name when it is done."""
    dataset = read_dataset(folder)
    report.as_text(dataset)
    assert not dataset.problems, dataset.problems[0]
    yield "check"

    train = Photos(dataset.split("train"), SIZE)
    augment = partial(Center.recipes[0].sample_in_epoch, size=SIZE)
    for _ in itertools.islice(training_batches(train, augment, BATCH, seed=0), math.ceil(len(train) / BATCH)):
        pass
    yield "load an epoch"

    model = Center(dataset.classes, size=SIZE, pretrained=False)
    validate(model, Photos(dataset.split("val"), SIZE, CACHE_BYTES // 4))
    yield "score"


def measure(folder):
    results, start = {}, time.process_time()
    for stage in stages(folder):
        results[stage] = time.process_time() - start, peak() / MEBIBYTE
        start = time.process_time()
    return results | {"all": (sum(seconds for seconds, _ in results.values()), peak() / MEBIBYTE)}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--counts", type=int, nargs=2, default=[200, 2000], metavar="N")
    counts, results = parser.parse_args().counts, []
    for count in counts:
        with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(1, get_context("spawn")) as process:
            write_photos(Path(folder), count)
            results.append(process.submit(measure, folder).result())
    print("{} and {} photos; the caches hold up to {:.0f} MiB".format(*counts, 1.25 * CACHE_BYTES / MEBIBYTE))
    for stage in results[0]:
        (few, low), (many, high) = (result[stage] for result in results)
        print(f"{stage:14} CPU {few:6.1f} s {many:6.1f} s ({many / few:4.1f} times), peak {low:4.0f} {high:4.0f} MiB")


if __name__ == "__main__":
    main()
