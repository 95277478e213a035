"""One process of test_distributed.py: `rank.py MISHAP COMMAND...` runs each `minidet` command on the small backbone.

It leaves the first step's gradients and the final weights of command i in `RANK-i.npz`.
"""

import os
import shlex
import signal
import sys

import numpy as np

from detection import cli
from detection.models import dino
from detection.training import pictures
from minigrad import Config, layers, optimizers
from tests.detection.conftest import all_tiny

RANK = os.environ.get("PMI_RANK") or os.environ.get("OMPI_COMM_WORLD_RANK") or "alone"
MISHAP, *COMMANDS = sys.argv[1:]
all_tiny()
pictures.draw_results = lambda *_: None  # they take longer than the training
if MISHAP == "frozen":
    layers.BatchNorm.is_fixed, dino.DROPPED = True, 0  # each rank would drop other channels
    Config.force_im2col = True  # Winograd rounds by a picture's place in its batch, which tips the odd ReLU over
seen, setup = {}, optimizers.Optimizer.setup


def watched_setup(optimizer, model):
    def watch(_):
        seen["steps"] = seen.get("steps", 0) + 1
        for name, param in model.named_params().items():
            if seen["steps"] == 1 and param.grad is not None:
                seen[f"gradient/{name}"] = param.grad.data.copy()
        if (RANK, seen["steps"], MISHAP) == ("1", 3, "crash"):
            raise ZeroDivisionError
        if (RANK, seen["steps"], MISHAP) == ("1", 3, "ctrl-c"):
            signal.raise_signal(signal.SIGINT)

    global trained
    trained = model
    optimizer.add_hook(watch)
    return setup(optimizer, model)


optimizers.Optimizer.setup = watched_setup
signal.signal(signal.SIGINT, signal.default_int_handler)  # a job in the background starts with Ctrl-C ignored
for number, command in enumerate(COMMANDS):
    seen.clear()
    cli.main(shlex.split(command.replace("RANK", RANK)))
    np.savez(f"{RANK}-{number}", **seen, **{f"weights/{name}": p.data for name, p in trained.named_params().items()})
