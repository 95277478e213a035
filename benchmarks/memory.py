"""Peak memory of training steps, each in a fresh process that imports one framework only."""

import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path

STEPS = 2  # the first makes the optimiser's state, which the second holds throughout


def of_ours(name, quick, steps=STEPS):
    """The process's peak in bytes after each step of a workload."""
    return in_new_process(framework="minigrad", source=name, steps=steps, quick=quick)


def of_peer(peer, threads):
    import torch

    with tempfile.TemporaryDirectory() as folder:
        torch.save(peer, file := f"{folder}/peer.pt")
        return in_new_process(framework="torch", source=file, steps=STEPS, threads=threads)


def in_new_process(**job):
    return json.loads(subprocess.check_output([sys.executable, __file__, json.dumps(job)]))


def peak():
    if sys.platform == "linux":  # where getrusage would include the parent's peak
        return 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def peaks(framework, source, steps, quick=False, threads=1):
    if framework == "torch":
        import torch

        torch.set_num_threads(threads)
        run = torch.load(source, weights_only=False)
    else:
        from detector_steps import STEPS as DETECTORS
        from workloads import WORKLOADS

        run = (WORKLOADS | DETECTORS)[source](quick)
    for _ in range(steps):
        run()
        yield peak()
    assert not {"torch", "minigrad"} <= set(sys.modules)


if __name__ == "__main__":
    print(json.dumps(list(peaks(**json.loads(sys.argv[1])))))
