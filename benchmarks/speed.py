"""Time minigrad against PyTorch on the same weights and data, and print a Markdown table.

    python benchmarks/speed.py                  everything
    python benchmarks/speed.py center conv      the rows whose names hold one of these words
    python benchmarks/speed.py --flat           whether memory stays flat over 100 steps of grid

A ratio is PyTorch's time over ours, the median of alternating rounds. The exit status is 1 if results disagree.
PyTorch runs in float32, in the quicker of its two memory orders, with fused optimisers. In a step with a loss of its
own it is handed the targets ready-made, while we encode them each time; in the epoch both do.
DeZero is timed once, if it is installed (pip install dezero==0.0.13).
Run it on an idle machine: PyTorch's threads wait for each other, so a busy core slows it far more than it slows us.
"""

import argparse
import importlib.util
import os
import platform
import re
import sys
from functools import partial
from pathlib import Path
from statistics import median

import dezero_peer
import memory
import numpy as np
import ops
import photo_runs
import timing
import torch
import workloads
from detector_peer import Borrower
from detector_steps import STEPS
from threadpoolctl import threadpool_info
from torch_peer import ORDERS, Peer

from minigrad.kernels.cpu import threads

COLUMNS = ["Work", "minigrad", "PyTorch", "Ratio", "Our peak", "PyTorch's peak", "PyTorch bfloat16", "DeZero", "Notes"]
HAS_BFLOAT16 = torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()
HAS_DEZERO = importlib.util.find_spec("dezero") is not None
NOTES = dict(zip(ORDERS, ["", "PyTorch is quicker with channels first"]))
MOST_GROWTH = 0.02  # of the peak, from the tenth step to the last


def duration(seconds):
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "µs")
    return f"{seconds * scale:.3g} {unit}".replace("1e+03", "1000")


def megabytes(size):
    return f"{size / 1e6:,.0f} MB"


def compare(runs, rounds):
    """The row for our run, PyTorch's and maybe its bfloat16 one, and our results."""
    times, results = timing.alternate(runs, rounds)
    row = dict(zip(["minigrad", "PyTorch", "PyTorch bfloat16"], [duration(median(side)) for side in times]))
    row["Ratio"], row["fault"] = f"{timing.ratio(times[1], times[0]):.2f}", timing.disagreement(*results[:2])
    return row, results[0]


def op_row(make_runs, options):
    return compare(make_runs(), options.rounds)[0]


def quicker_order(make_peer):
    """The memory order in which a run is quicker, once its first call has set PyTorch up."""

    def seconds(order):
        (run := make_peer(order=order))()
        return timing.turn(run)[0]

    return min(ORDERS, key=seconds)


def photos_row(make_runs, options):
    ours, make_peer = make_runs(options.quick)
    order = quicker_order(make_peer)
    return compare([ours, make_peer(order)], options.rounds)[0] | {"Notes": NOTES[order]}


def network_row(name, options):
    work = (workloads.WORKLOADS | STEPS)[name](options.quick)
    make_peer = partial(Borrower if name in STEPS else Peer, work)
    order = quicker_order(make_peer)
    runs = [work, make_peer(order=order), *([make_peer(bfloat16=True)] if HAS_BFLOAT16 else [])]
    beside = {"Notes": NOTES[order]}
    if work.optimizer and not options.times_only:
        beside["Our peak"] = megabytes(memory.of_ours(name, options.quick)[-1])
        beside["PyTorch's peak"] = megabytes(memory.of_peer(runs[1], threads.count())[-1])
    if with_dezero := HAS_DEZERO and not options.times_only and name.startswith(("step: grid", "step: dense")):
        seconds, loss = timing.turn(dezero_peer.step(work))  # before our steps change the weights that it copies
        beside["DeZero"] = duration(seconds)
    row, results = compare(runs, options.rounds)
    if with_dezero and (fault := timing.disagreement(results, [loss])):
        row["fault"] = row["fault"] or f"DeZero's {fault}"
    return row | beside


def epoch_row(options):
    """Both sides get their batches from our loader, whose cache is filled by the first epoch, which is not timed."""
    work = workloads.center_step(options.quick)
    work.optimizer.lr *= 0.02  # as early in the warm-up; at the full rate, rounding soon sends the two runs apart
    peer, photos = Peer(work), workloads.scenes(4 if options.quick else 100, work.model.size)

    def our_step(x, truths):
        work.x, work.loss = x, partial(workloads.total_loss, work.model, truths)
        return work()

    def their_step(x, truths):
        peer.feed(x, workloads.center_targets(x, truths))
        return peer()

    epochs = [workloads.Epoch(work.model, photos, step) for step in (our_step, their_step)]
    row, _ = compare(epochs, options.rounds)
    first, *later = epochs[0].waits
    return row | {"Notes": f"waited for data {median(later):.1%} of the time; {first:.1%} in the first epoch"}


def header():
    cpuinfo = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    blas = [
        f"{library['internal_api']} {library['version']} ({library.get('architecture', 'unknown')} kernels)"
        for library in threadpool_info()
        if library["user_api"] == "blas"
    ]
    print(f"{named[1] if named else platform.processor()}, {os.cpu_count()} cores, {threads.count()} threads a side.")
    peer = f"PyTorch {torch.__version__} ({torch.backends.cpu.get_cpu_capability()} kernels)"
    print(f"Python {platform.python_version()}", peer, f"NumPy {np.__version__}", *blas, sep=", ")
    if not HAS_DEZERO:
        print("DeZero is skipped: it is not installed.")
    if not HAS_BFLOAT16:
        print("bfloat16 is skipped: PyTorch reports no AVX-512 BF16 or AMX on this CPU.")
    print("\n| " + " | ".join(COLUMNS) + " |\n| --- |" + " ---: |" * (len(COLUMNS) - 2) + " --- |")


def memory_is_flat(quick):
    peaks = memory.of_ours(workloads.GRID_STEP, quick, steps=12 if quick else 100)
    flat = peaks[-1] <= peaks[9] * (1 + MOST_GROWTH)
    after = ", ".join(f"{megabytes(peaks[step - 1])} after step {step}" for step in (2, 10, len(peaks)))
    print(f"Peak memory of grid's step {'is flat' if flat else 'GROWS'}: {after}")
    return flat


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("filters", nargs="*", metavar="NAME-FILTER")
    parser.add_argument("--rounds", type=int, help="turns for each side (default: 3)")
    parser.add_argument("--quick", action="store_true", help="tiny sizes and one round, to check the benchmark itself")
    parser.add_argument("--times-only", action="store_true", help="leave out peak memory and DeZero")
    parser.add_argument("--flat", action="store_true", help="check memory over 100 steps, in place of the table")
    options = parser.parse_args()
    if options.rounds is None:
        options.rounds = 1 if options.quick else 3
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    if options.flat:
        return int(not memory_is_flat(options.quick))

    rows = {name: partial(network_row, name) for name in workloads.WORKLOADS | STEPS}
    rows |= {name: partial(photos_row, make_runs) for name, make_runs in photo_runs.CASES.items()}
    rows["epoch: center, 100 drawn scenes"] = epoch_row
    rows |= {name: partial(op_row, make_runs) for name, make_runs in ops.cases(options.quick).items()}
    chosen = [name for name in rows if any(word.lower() in name.lower() for word in options.filters or [""])]
    if not chosen:
        parser.error("no row matches; choose from:\n  " + "\n  ".join(rows))
    torch.set_num_threads(threads.count())
    header()
    failed = False
    for name in chosen:
        row = {"Work": name + (" (shrunk)" if options.quick else "")} | rows[name](options)
        if row["fault"]:
            failed, row["Notes"] = True, f"**DISAGREES**: {row['fault']}"
        print("| " + " | ".join(row.get(column, "") for column in COLUMNS) + " |", flush=True)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
