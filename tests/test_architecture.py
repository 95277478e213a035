"""Imports run one way, and importing is light."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

import minigrad

ROOT = Path(__file__).parent.parent
# From the bottom up. A part may import itself and those in earlier rows.
LEVELS = [
    ["minigrad.backend", "minigrad.config"],
    ["minigrad.operators", "minigrad.saved"],
    ["minigrad.core", "minigrad.kernels", "minigrad.dataloader"],
    ["minigrad.functions", "minigrad.parameter", "minigrad.gradient_check", "minigrad.parallel"],
    ["minigrad.serializers", "minigrad.graph", "minigrad.nans", "minigrad.onnx"],
    ["minigrad.layers", "minigrad.pretrained"],
    ["minigrad.optimizers", "minigrad.models"],
    ["detection.errors", "detection.boxes"],
    ["detection.registry"],
    ["detection.settings"],
    ["detection.data", "detection.backbones", "detection.metrics"],
    ["detection.draw", "detection.inference"],
    ["detection.results"],
    ["detection.models"],
    ["detection.plots", "detection.report", "detection.second_opinion"],
    ["detection.suspects"],
    ["detection.training"],
    ["detection.export"],
    ["detection.cli"],
    ["detection.__main__"],
]
LEVEL = {part: level for level, parts in enumerate(LEVELS) for part in parts}
SOURCES = [
    path
    for package in ("minigrad", "detection")
    for path in sorted((ROOT / package).rglob("*.py"))
    if path != ROOT / package / "__init__.py"
]


def imports(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def part_of(module):
    return ".".join(module.split(".")[:2])


@pytest.mark.parametrize("path", SOURCES, ids=lambda path: path.relative_to(ROOT).as_posix())
def test_imports_run_one_way(path):
    own = part_of(".".join(path.relative_to(ROOT).with_suffix("").parts))
    for module in imports(path):
        if (other := part_of(module)) in LEVEL and other != own:
            assert LEVEL[other] < LEVEL[own] or own == "minigrad.operators", module  # `a + b` calls up to an op
        if own.startswith("detection") and module.startswith("minigrad."):
            assert module.split(".")[1] in minigrad.__all__ and not module.startswith("minigrad.functions."), module
        assert not module.startswith(("torch", "pycocotools"))
        assert not module.startswith("cupy") or own == "minigrad.backend"


@pytest.mark.parametrize(
    ("module", "absent"),
    [
        ("minigrad", {"h5py", "PIL", "matplotlib", "huggingface_hub", "cupy", "detection"}),
        ("detection.cli", {"numpy"}),
        ("detection.cli.commands", {"matplotlib", "huggingface_hub"}),
    ],
)
def test_importing_loads_little(module, absent):
    code = f"import sys, {module}; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True, cwd=ROOT).stdout
    assert module in loaded.split() and not absent & set(loaded.split())
