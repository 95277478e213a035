import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def real_data():
    """The folder of published datasets, which are not part of the project."""
    if "MINIDET_TEST_DATA" not in os.environ:
        pytest.skip("MINIDET_TEST_DATA does not name a folder of real photos")
    return Path(os.environ["MINIDET_TEST_DATA"])
