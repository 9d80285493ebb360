import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def real_data():
    """The folder of real logs."""
    if not os.environ.get("TOCCF_TEST_DATA"):
        pytest.skip("TOCCF_TEST_DATA names no folder of real logs")
    return Path(os.environ["TOCCF_TEST_DATA"]).resolve()


@pytest.fixture(scope="session")
def ml100k():
    """The folder with MovieLens 100K's u.data, u1.base and u1.test."""
    if not os.environ.get("TOCCF_TEST_ML100K"):
        pytest.skip("TOCCF_TEST_ML100K names no folder with MovieLens 100K")
    return Path(os.environ["TOCCF_TEST_ML100K"]).resolve()
