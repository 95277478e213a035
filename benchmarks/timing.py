"""Time runs in alternation, and compare what they return."""

import time
from statistics import median

import numpy as np

PAUSE = 0.1  # seconds for the other side's idle threads to stop spinning
SHORTEST = 0.02  # seconds that a timing lasts at least
LONG = 0.5  # seconds beyond which a call needs no warm-up of its own
# Relative, for the first call and the second. Between them comes an update, where Adam and AdaGrad turn the rounding
# of a gradient near zero into a whole step.
TOLERANCES = 2e-4, 1e-3


def arrays(result):
    return [np.asarray(part).astype(np.float64) for part in (result if isinstance(result, list) else [result])]


def turn(run):
    """Seconds a call, and the first call's result."""
    time.sleep(PAUSE)
    start = time.perf_counter()
    result = run()
    seconds, result = time.perf_counter() - start, arrays(result)
    if seconds > LONG:
        return seconds, result
    calls, start = 0, time.perf_counter()
    while (seconds := time.perf_counter() - start) < SHORTEST or not calls:
        run()
        calls += 1
    return seconds / calls, result


def alternate(runs, rounds):
    """Each run's time in each round, and the results of its first two calls. The very first call is not timed."""
    results, times = [[arrays(run())] for run in runs], [[] for _ in runs]
    for number in range(rounds):
        for run, its_times, its_results in zip(runs, times, results):
            seconds, result = turn(run)
            its_times.append(seconds)
            its_results += [] if number else [result]
    return times, results


def error(ours, theirs):
    """The largest difference between matching arrays, relative to the array's largest value. NaN stays NaN."""
    pairs = zip(ours, theirs, strict=True)
    return np.max([abs(a - b).max() / (abs(b).max() or 1) if a.shape == b.shape else np.inf for a, b in pairs])


def disagreement(ours, theirs):
    """What is wrong between two runs' results, or None."""
    for call, (a, b, tolerance) in enumerate(zip(ours, theirs, TOLERANCES), 1):
        if not (found := error(a, b)) <= tolerance:
            return f"call {call} differs by {found:.1e}"
    return None


def ratio(theirs, ours):
    return median(a / b for a, b in zip(theirs, ours))
