"""Check and time everything on a real card, within 8 minutes and with no network. Exits with 1 if a check failed.

Each part runs in a process of its own, since a fault on a GPU spoils the process in which it happens.
"""

import argparse
import csv
import os
import platform
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np

from detection.backbones import make_backbone
from detection.data.scenes import write_scenes
from detection.models.grid import Grid
from detection.training import RunFolder, Settings, Trainer, read_training_data
from minigrad import DeviceError, backend

ROOT = Path(__file__).resolve().parent.parent
SECONDS = 465  # for everything
OPS = "tests/minigrad/test_ops.py"
TESTS = [  # side by side, because most of their time goes into CuPy's compiling
    [OPS, "-k", "not cpu and contiguous"],
    [OPS, "-k", "not cpu and strided"],
    [OPS, "-k", "not cpu and alone"],
    [OPS, "-k", "not cpu and not contiguous and not strided and not alone"],
    ["tests/minigrad/test_transformer_ops.py", "-k", "not cpu"],
    ["tests/gpu/test_kernels.py"],
    ["tests/gpu/test_minigrad.py", "-k", "values_and_gradients"],
    ["tests/gpu/test_minigrad.py", "-k", "not values_and_gradients"],
    ["tests/gpu/test_detectors.py", "-k", "float64"],
    ["tests/gpu/test_detectors.py", "-k", "not float64"],
]


class Report:
    """Runs the parts, and rewrites the file after each, so that nothing is lost if the machine is."""

    def __init__(self, path, heading, folder, is_patient=False):
        self.path, self.heading, self.parts, self.is_patient = path, heading, [], is_patient
        self.deadline = time.monotonic() + SECONDS
        self.environment = os.environ | {"MINIDET_WEIGHTS": str(folder), "HF_HUB_OFFLINE": "1", "PYTHONUTF8": "1"}

    def run(self, arguments, limit, **variables):
        """Whether Python with these arguments succeeded within `limit` seconds, the end of its output, and its time."""
        start, command = time.monotonic(), [sys.executable, "-u", *map(str, arguments)]
        limit = None if self.is_patient else max(0, min(limit, self.deadline - start))
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        try:
            done = subprocess.run(command, cwd=ROOT, env=self.environment | variables, timeout=limit, **streams)
            passed, output = done.returncode == 0, done.stdout
        except subprocess.TimeoutExpired as error:
            passed, output = False, (error.stdout or b"") + f"\nstopped after {limit:.0f} s".encode()
        lines = [line for line in output.decode(errors="replace").splitlines() if line.strip() and "%|" not in line]
        text = "\n".join(lines[-80:])  # without progress bars
        return passed and b"using the slower" not in output, text, time.monotonic() - start  # a failed self-check

    def add(self, title, passed, text, seconds):
        self.parts.append((f"{'passed' if passed else 'FAILED'}: {title} ({seconds:.0f} s)", passed, text))
        print(self.parts[-1][0], file=sys.stderr, flush=True)
        summary = "\n".join(f"- {line}" for line, _, _ in self.parts)
        details = [f"## {line}\n\n```\n{text}\n```" for line, _, text in self.parts]
        self.path.write_text("\n\n".join([f"# {self.heading}", summary, *details]) + "\n", encoding="utf-8")


def prepare(folder, quick):
    """Drawn scenes, and random weights in the place of the pretrained ones."""
    write_scenes(folder / "scenes", *((4, 2) if quick else (100, 50)))
    for name in "vgg16", "resnet18":
        backbone = make_backbone(name, np.random.default_rng(0))
        backbone(np.zeros((1, 3, 64, 64), np.float32))
        for param in backbone.params():
            param.data *= 2**0.5 if name == "vgg16" and param.ndim == 4 else 1  # or each ReLU halves the signal
        backbone.save_weights(folder / f"{name}.h5")


def first_losses(folder, recipe, quick, device, noise=0):
    dataset = read_training_data(folder / "scenes", "car")
    model, rng = Grid(dataset.classes, size=64 if quick else 96), np.random.default_rng(0)
    model.to_device(device)
    run, settings = RunFolder(folder / f"{recipe}-{device}-{noise}"), Settings(epochs=200, recipe=recipe)
    with Trainer(model, dataset, run, settings) as trainer:
        for _ in range(3 if quick else 10):
            images, truths = trainer.next_batch()
            images = images + noise * rng.standard_normal(images.shape, np.float32) if noise else images
            loss = trainer.total(model.losses(model(images), truths))
            loss.backward()
            trainer.optimizer.update()
            model.cleargrads()
            trainer.count_step()
            yield float(loss)


def compare_curves(folder, recipe, quick):
    """Adam and AdaGrad turn the rounding of a gradient near zero into a whole step, so any two runs drift apart.

    The GPU may drift five times as far as the CPU does from itself, when its images get noise of 1e-5.
    """
    runs = {"CPU": ("cpu",), "GPU": ("gpu",), "CPU with noise": ("cpu", 1e-5)}
    curves = {name: np.array(list(first_losses(folder, recipe, quick, *run))) for name, run in runs.items()}
    errors = {name: np.linalg.norm(x - curves["CPU"]) / np.linalg.norm(curves["CPU"]) for name, x in curves.items()}
    for name, curve in curves.items():
        print(f"{name:<15}", *[f"{loss:.4f}" for loss in curve], f" relative error {errors[name]:.1e}")
    starts_alike = np.isclose(curves["GPU"][0], curves["CPU"][0], rtol=1e-4)
    return starts_alike and errors["GPU"] <= max(1e-2, 5 * errors["CPU with noise"])


def train(report, out, arguments, epochs, must_learn, must_take=np.inf, **variables):
    """As `Report.run`, for a run of training."""
    options = ["--epochs", epochs, "--device", "gpu", "--out", out]
    passed, text, seconds = report.run([*arguments, *options], 150, **variables)
    if passed:
        with (out / "results.csv").open(encoding="utf-8") as file:
            losses = [float(row["train_loss"]) for row in csv.DictReader(file)]
        text += f"\nThe loss went from {losses[0]:.3f} in the first epoch to {losses[-1]:.3f} in the last"
        passed = seconds < must_take and (losses[-1] < losses[0] or not must_learn)
    return passed, text, seconds


def example(folder):
    return ["examples/train_car.py", "--data", folder / "scenes"]


def untimed_parts(report, folder, quick):
    """By title, the parts whose time is not judged."""
    pytest, parts = ["-m", "pytest", "--card", "-q", "--tb=short", "-p", "no:cacheprovider"], {}
    for selection in [[OPS, "-k", "not cpu and conv2d"]] if quick else TESTS:
        parts[f"pytest {' '.join(selection)}"] = partial(report.run, [*pytest, *selection], 200)
    runs = {"center": ["-m", "detection", "train", folder / "scenes", "--model", "center", *["--size", 64] * quick]}
    for recipe in (each.name for each in Grid.recipes):
        curve = [__file__, "--curve", recipe, folder, *["--quick"] * quick]
        parts[f"the CPU's first losses with {recipe}"] = partial(report.run, curve, 200)
        runs[f"the example with {recipe}"] = [*example(folder), "--recipe", recipe]
    for title, arguments in runs.items():
        epochs, out = 1 if quick else 10, folder / title.replace(" ", "_")
        parts[f"{title} for {epochs} epoch(s)"] = partial(train, report, out, arguments, epochs, not quick)
    return parts


def check_everything(options, folder):
    cupy, quick, flags = backend.require_gpu(), options.quick, ["--quick"] * options.quick
    card = cupy.cuda.runtime.getDeviceProperties(0)["name"].decode()
    heading = f"minigrad on {card}, with CuPy {cupy.__version__}, NumPy {np.__version__}"
    heading += f" and Python {platform.python_version()} on {platform.system()}"
    report = Report(options.out, heading + " (tiny sizes)" * quick, folder, quick)
    prepare(folder, quick)

    parts, cores = untimed_parts(report, folder, quick), os.cpu_count()
    with ThreadPoolExecutor(max(4, cores)) as pool:  # two threads each, or they would fight over the cores
        for title, result in zip(parts, pool.map(lambda part: part(OMP_NUM_THREADS="2"), parts.values())):
            report.add(title, *result)

    for part in "steps", "layers", "transformers":  # what is timed has the card to itself
        report.add(f"times of {part}", *report.run([ROOT / "benchmarks/gpu_times.py", part, *flags], 70))
    if not quick and any(name in card for name in ("H100", "H200", "B200")):  # others need minutes
        result = train(report, folder / "whole", example(folder), 200, must_learn=True, must_take=60)
        report.add("the example for 200 epochs, which must take under 60 s", *result)
    print(f"The report is in {options.out}")
    return all(passed for _, passed, _ in report.parts)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("gpu-report.md"), help="default: %(default)s")
    parser.add_argument("--quick", action="store_true", help="tiny sizes, to try this script; no time is judged")
    parser.add_argument("--curve", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.curve:
        return compare_curves(Path(options.curve[1]), options.curve[0], options.quick)
    with tempfile.TemporaryDirectory() as folder:
        return check_everything(options, Path(folder))


if __name__ == "__main__":
    try:
        sys.exit(0 if main() else 1)
    except DeviceError as error:
        sys.exit(f"error: {error}")
