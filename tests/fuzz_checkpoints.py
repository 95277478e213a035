"""Open mutated checkpoints. Each must work or be refused in one line: no traceback, crash or hang, and under 2 GB.

    python -m tests.fuzz_checkpoints [--count 10000] [--first 0]

Checksums stop most damaged bytes, so other cases edit the arrays or the notes through HDF5. Those that open are made
to predict, and those with an edited training state are resumed. A case's number is its seed. Unix only.
"""

import argparse
import faulthandler
import functools
import json
import random
import resource
import shutil
import signal
import tempfile
import traceback
import warnings
from collections import Counter
from pathlib import Path

import h5py
import numpy as np

import detection
from detection import cli
from detection.data.scenes import write_scenes
from detection.training import pictures
from minigrad import serializers
from tests.detection.conftest import all_tiny
from tests.detection.running import minidet

VALUES = [None, True, 0, -1, 1, 3, 96, 10**9, 10**400, 0.5, -0.5, 1e300, float("nan"), float("inf"), "", "x", "a\nb"]
VALUES += ["\ud800", [], [[]], [1], ["a", "a"], ["a"] * 100_000, {}, {"a": 1}, *cli.MODELS]


def damage_bytes(path, rng):
    data = bytearray(path.read_bytes())
    at, length = int(len(data) * rng.random() ** rng.choice([1, 4])), rng.choice([1, 4, 64, 4096])
    if rng.random() < 0.4:  # in the metadata, which is a small part of the file
        at = max(0, data.find(rng.choice([b"OHDR", b"FAHD", b"FADB", b"FRHP", b"BTLF"]), at)) + rng.randrange(64)
    kind = rng.randrange(5)
    data[at : None if kind == 4 else at + length] = [rng.randbytes(length), bytes(length), b"\xff" * length, b"", b""][
        kind
    ]
    path.write_bytes(data)


def edit_array(path, rng, names):
    with h5py.File(path, "r+") as file:
        name = rng.choice(names)
        old = file.pop(name)[...]
        shape = list(old.shape)
        shape[rng.randrange(len(shape))] = rng.choice([0, 1, 2, 7])
        changes = [
            None, old.astype(rng.choice(["f2", "f8", ">f4", "i4", "?", "S2", "c8"])), np.resize(old, shape),
            old.ravel(), old[None], old.T, -old, old * np.nan, old + 1e30, 1.0, h5py.Empty("f4"),
            h5py.SoftLink(f"/{name}"), h5py.ExternalLink("best.h5", name), file["weights"], np.dtype("f4"),
        ]  # fmt: skip
        if rng.random() < 0.15:
            file.create_dataset(name, [side * 10 ** rng.randrange(4) for side in old.shape], "f4")
        elif (change := rng.choice(changes)) is not None:
            file[name] = change
    return name.startswith("state")


def edit_notes(path, rng):
    with h5py.File(path, "r+") as file:
        if rng.random() < 0.1:
            file.attrs[rng.choice(list(file.attrs))] = rng.choice([b"", 1.5, np.nan, [1, 2], "text", h5py.Empty("f4")])
            return False
        notes = parent = json.loads(file.attrs["notes"])
        top = key = "training" if rng.random() < 0.3 else rng.choice(list(notes))
        while isinstance(parent[key], dict | list) and parent[key] and rng.random() < 0.85:
            parent = parent[key]
            key = rng.choice(list(parent) if isinstance(parent, dict) else range(len(parent)))
        parent[key] = rng.choice(VALUES)
        if rng.random() < 0.1:
            del parent[key]
        file.attrs["notes"] = np.bytes_(json.dumps(notes))
    return top == "training"


def try_case(number, sound, run, names):
    rng = random.Random(number)
    shutil.copytree(sound, run, dirs_exist_ok=True)
    kind = rng.choices(["bytes", "arrays", "notes"], [6, 2, 2])[0]
    mutate = {"bytes": damage_bytes, "arrays": lambda *both: edit_array(*both, names), "notes": edit_notes}[kind]
    if mutate(run / "last.h5", rng):
        status, _, err = minidet("train", "--resume", run)
        assert status == 0 or err.splitlines()[-1].startswith("error: "), err
        return kind, "refused" if status else "resumed"
    try:
        detector = detection.load(run / "last.h5")
    except detection.InputError as error:
        assert len(str(error).splitlines()) == 1 and "last.h5" in str(error), error
        return kind, "refused"
    detector.predict(np.zeros((48, 64, 3), np.uint8), conf=0.001)
    if kind == "bytes":  # it opened, so the damage must have missed all that was read
        for ours, truth in zip(detector.params(), weights_in(sound)):
            assert np.array_equal(ours.data, truth)
    return kind, "opened"


@functools.cache
def weights_in(run):
    return [param.data for param in detection.load(run / "last.h5").params()]


def main(options, folder):
    all_tiny()
    pictures.draw_batch = lambda *_: None
    pictures.draw_results = lambda *_: None
    warnings.simplefilter("ignore", RuntimeWarning)
    sound, counts = folder / "sound", Counter()
    minidet("train", write_scenes(folder / "data", 2, 1), "--size", 64, "--batch", 2, "--epochs", 1, "--out", sound)
    config = json.loads((sound / "config.json").read_bytes())
    (sound / "config.json").write_text(json.dumps(config | {"epochs": 2}))
    (sound / "best.h5").unlink()
    with h5py.File(sound / "last.h5") as file:
        names = sorted(serializers.checked_datasets(file, sound / "last.h5"))
    names = [name for name in names if name.startswith("weights")] * 6 + names + ["state/results"] * 20
    resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30))
    faulthandler.enable()
    for number in range(options.first, options.first + options.count):
        signal.setitimer(signal.ITIMER_PROF, 10)  # seconds of CPU, after which the process ends
        try:
            counts[try_case(number, sound, folder / "run", names)] += 1
        except Exception:
            counts["any", "FAILED"] += 1
            print(f"case {number}:", traceback.format_exc(-2), flush=True)
    print(*(f"{kind} {result}: {count}" for (kind, result), count in sorted(counts.items())), sep="\n")
    return counts["any", "FAILED"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--count", type=int, default=10_000)
    parser.add_argument("--first", type=int, default=0)
    with tempfile.TemporaryDirectory() as temporary:
        raise SystemExit(1 if main(parser.parse_args(), Path(temporary)) else 0)
