"""Kill a run at random moments, and fill its disk. It must end with the bits of a run that was left alone.

    python -m tests.kill_runs [--kills 20] [--small-disk FOLDER]

The run saves after every step, so that many kills land in a save. `--small-disk` names an empty folder on a file
system of 8 to 100 MB, which is filled to the brim. Unix only.
"""

import argparse
import multiprocessing
import random
import shutil
import sys
import tempfile
import time
from pathlib import Path

import detection
from detection.data.scenes import write_scenes
from detection.training import trainer
from tests.detection.conftest import all_tiny
from tests.detection.running import differences, minidet


def start(*arguments):
    process = multiprocessing.get_context("fork").Process(target=lambda: sys.exit(minidet("train", *arguments)[0]))
    process.start()
    return process


def status_of(*arguments):
    (process := start(*arguments)).join()
    return process.exitcode


def open_checkpoints(run):
    return [detection.load(path) for path in run.glob("*.h5")]


def kill_often(new_run, run, kills, seconds):
    in_a_save = 0
    for _ in range(kills):
        process = start("--resume", run) if (run / "config.json").exists() else start(*new_run, "--out", run)
        time.sleep(random.uniform(0, 2 * seconds / kills))
        process.kill(), process.join()
        assert process.exitcode == -9, f"it ended by itself, with status {process.exitcode}"
        in_a_save += any(run.glob(".*.partial"))
        open_checkpoints(run)
    step = detection.training.checkpoint.read_notes(run / "last.h5")["step"]
    print(f"{kills} kills up to step {step}; {in_a_save} left half a file, and the checkpoints opened after each")


def fill_disk(new_run, run, times=5):
    process = start(*new_run, "--out", run)
    while not (run / "last.h5").exists():
        time.sleep(0.01)
    process.terminate(), process.join()
    for _ in range(times):
        free = random.randrange((run / "last.h5").stat().st_size)
        (run.parent / "ballast").write_bytes(bytes(shutil.disk_usage(run).free - free))
        assert status_of("--resume", run) == 1 and open_checkpoints(run) and not any(run.glob(".*"))
        (run.parent / "ballast").unlink()
    print(f"{times} full disks: status 1, no litter, and the checkpoints opened after each")


def main(options, folder):
    all_tiny()
    trainer.SAVE_EVERY, trainer.SAVING_SHARE = 0, 1e9
    new_run = [write_scenes(folder / "data", 10, 4), "--size", 64, "--batch", 4, "--epochs", 60, "--device", "cpu"]
    began = time.monotonic()
    assert status_of(*new_run, "--out", folder / "whole") == 0
    runs = [folder / "killed"]
    kill_often(new_run, runs[0], options.kills, 0.7 * (time.monotonic() - began))
    if options.small_disk:
        runs.append(options.small_disk / "filled")
        fill_disk(new_run, runs[1])
    for run in runs:
        assert status_of("--resume", run) == 0 and not any(run.glob(".*"))
        assert differences(run, folder / "whole") == []
        print(f"{run.name}: the same bits as the unbroken run")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--small-disk", type=Path, metavar="FOLDER")
    with tempfile.TemporaryDirectory() as temporary:
        main(parser.parse_args(), Path(temporary))
