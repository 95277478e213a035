import os
from pathlib import Path

import numpy as np
import pytest


@pytest.fixture(scope="session")
def real_data():
    """The folder of published datasets, which are not part of the project."""
    if "MINIDET_TEST_DATA" not in os.environ:
        pytest.skip("MINIDET_TEST_DATA does not name a folder of real photos")
    return Path(os.environ["MINIDET_TEST_DATA"])


@pytest.fixture(scope="session")
def torch():
    """PyTorch, as an oracle."""
    return pytest.importorskip("torch", reason="PyTorch is not installed; it comes with the `oracles` extra")


@pytest.fixture
def rng():
    return np.random.default_rng(0)
