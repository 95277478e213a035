"""`minidet train` under mpiexec, on two ranks of this machine."""

import os
import shlex
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from detection import cli
from detection.models import MODELS
from detection.training import team
from minigrad import serializers
from tests.helpers import relative_error

HERE = Path(__file__).parent
MPIEXEC = shutil.which("mpiexec", path=Path(sys.executable).parent) or shutil.which("mpiexec")
SETTINGS = {
    "PYTHONPATH": str(HERE.parents[1]), "MPIEXEC_TIMEOUT": "600",
    # Open MPI would refuse a container whose user is root, or that has one core.
    "OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1", "OMPI_MCA_rmaps_base_oversubscribe": "1",
}  # fmt: skip


@pytest.fixture
def run(tmp_path, scenes, missing):
    """Run `minidet train` once for each string of options, in one job."""
    if not (MPIEXEC and find_spec("mpi4py")):
        missing("needs the mpi extra and an mpiexec")

    def run(mishap, *options, ranks=2):
        start = f"train {shlex.quote(str(scenes))} --size 96 --device cpu"
        program = [sys.executable, HERE / "rank.py", mishap, *[f"{start} {rest}" for rest in options]]
        launcher = [MPIEXEC, "-n", str(ranks)] if ranks > 1 else []
        return subprocess.run(
            launcher + program, cwd=tmp_path, env=os.environ | SETTINGS, capture_output=True, text=True
        )

    return run


def arrays(file, kind):
    with np.load(file) as saved:
        return {name: saved[name] for name in saved if name.startswith(kind)}


def assert_ranks_agree(folder, number=0):
    np.testing.assert_equal(*[arrays(folder / f"{rank}-{number}.npz", ("weights", "steps")) for rank in (0, 1)])


def test_uneven_shares_give_the_gradients_of_one_process(run, tmp_path):
    names = [name for name in MODELS if "rcnn" not in name]
    options = [f"--model {name} --batch 5 --epochs 1" for name in names]
    for ranks in 1, 2:
        result = run("frozen", *options, ranks=ranks)
        assert result.returncode == 0, result.stderr
    for number, name in enumerate(names):
        alone, shared = (arrays(tmp_path / f"{rank}-{number}.npz", "gradient") for rank in ("alone", 1))
        assert alone.keys() == shared.keys() and alone
        for key, expected in alone.items():
            is_rounding = key.endswith("/key/b")  # a softmax does not notice that bias, so its gradient is zero
            assert is_rounding or relative_error(shared[key], expected) <= 1e-5, (name, key)


def test_ranks_keep_the_same_weights_and_only_the_first_writes(run, tmp_path):
    options = ["--batch 2 --epochs 2 --out runRANK", "--minutes 0.08", "--model faster-rcnn --batch 5 --epochs 1"]
    result = run("none", *options)
    assert result.returncode == 0, result.stderr
    for number in range(3):
        assert_ranks_agree(tmp_path, number)
    assert arrays(tmp_path / "1-0.npz", "steps") == {"steps": 10}
    assert (tmp_path / "run0/best.h5").exists() and not (tmp_path / "run1").exists()
    assert result.stdout.count("last.h5") == result.stderr.count("Training ") == 3


@pytest.mark.slow
def test_ctrl_c_on_one_rank_saves_and_the_resumed_run_ends_the_same(run, tmp_path):
    stopped = run("ctrl-c", "--batch 3 --epochs 2 --out run")
    assert stopped.returncode != 0 and "Saved step 3" in stopped.stderr
    assert serializers.read_notes(tmp_path / "run/last.h5")["step"] == 3
    assert run("none", "--resume run", "--batch 3 --epochs 2").returncode == 0
    assert_ranks_agree(tmp_path)
    np.testing.assert_equal(arrays(tmp_path / "1-0.npz", "weights"), arrays(tmp_path / "1-1.npz", "weights"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("mishap", "options", "message"),
    [
        ("crash", "--epochs 99", "ZeroDivisionError\n"),
        ("none", "--batch 1", "cannot share a batch of 1"),
        ("none", "--seed RANK", "differ in their seed"),
    ],
)
def test_a_failure_ends_the_job(run, mishap, options, message):
    result = run(mishap, options)
    assert result.returncode != 0 and message in result.stderr and "timed out" not in result.stdout.lower()


def test_mpiexec_without_mpi4py_is_an_error(monkeypatch, scenes, tmp_path, capsys):
    monkeypatch.setenv("PMI_SIZE", "2")
    monkeypatch.setitem(sys.modules, "mpi4py.MPI", None)
    with pytest.raises(SystemExit, match="1"):
        cli.main(["train", str(scenes), "--out", str(tmp_path / "run")])
    assert 'pip install ".[mpi]"' in capsys.readouterr().err and not (tmp_path / "run").exists()


def test_the_ranks_of_a_machine_take_its_gpus_in_turn(stand_in, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")  # so that this process's threads are left alone
    for rank, card in (1, 1), (2, 0):
        team.share_the_machine(SimpleNamespace(rank=rank, size=3), "auto")
        assert stand_in.cuda.Device().id == card
