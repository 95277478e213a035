"""Calling the command, and reading what a run leaves behind."""

import csv
import io
from contextlib import redirect_stderr, redirect_stdout

import h5py

from detection import cli
from minigrad import serializers


def minidet(*arguments):
    """The command's status, output and errors."""
    with redirect_stdout(io.StringIO()) as out, redirect_stderr(io.StringIO()) as err:
        try:
            status = cli.main([str(argument) for argument in arguments])
        except SystemExit as stop:
            status = stop.code
    return status, out.getvalue(), err.getvalue()


def rows_of(run):
    with (run / "results.csv").open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def outcome(run):
    """Every bit of a run's checkpoints and table that does not depend on the clock."""
    found = {"results.csv": [row | {"minutes": None} for row in rows_of(run)]}
    for name in "last.h5", "best.h5":
        notes = serializers.read_notes(run / name)
        found[name] = {key: value for key, value in notes.items() if key != "training"}
        with h5py.File(run / name) as file:
            datasets = serializers.checked_datasets(file, run / name)
            found |= {
                f"{name}/{key}": array[...].tobytes() for key, array in datasets.items() if key != "state/results"
            }
    return found


def differences(run, other):
    ours, theirs = outcome(run), outcome(other)
    return sorted(key for key in ours.keys() | theirs.keys() if ours.get(key) != theirs.get(key))
