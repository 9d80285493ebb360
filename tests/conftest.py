import os
from pathlib import Path

import pytest
from commands import Toccf
from plugins.examples import forget_plugins


@pytest.fixture
def toccf(tmp_path, monkeypatch):
    """The command, run in this process with `tmp_path` as the current folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TOCCF_CACHE", str(tmp_path / "cache"))
    for variable in ("TOCCF_WORKDIR", "TOCCF_DEBUG"):
        monkeypatch.delenv(variable, raising=False)
    yield Toccf(tmp_path / "toccf-work")
    forget_plugins()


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
