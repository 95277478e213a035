import sys

import pytest

from tests.detection.conftest import scenes, tiny_backbones  # noqa: F401
from tests.gpu import stand_in


@pytest.fixture(autouse=True)
def cupy(monkeypatch):
    """Every test in this folder finds the stand-in under CuPy's name."""
    monkeypatch.setitem(sys.modules, "cupy", stand_in)
    return stand_in
