import shutil
import sys

import pytest
from commands import SMALL_DEMO, Toccf
from plugins.examples import FOLLOWS, RECENT


@pytest.fixture(scope="session")
def prepared_by_time(tmp_path_factory):
    toccf = Toccf(tmp_path_factory.mktemp("prepared"))
    toccf(f"{SMALL_DEMO} --split chronological")
    return toccf.workdir


@pytest.fixture
def lab(toccf, tmp_path, monkeypatch):
    """The command, in a folder with the manual's two models."""
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "recent.py").write_text(RECENT)
    (tmp_path / "follows.py").write_text(FOLLOWS)
    return toccf


@pytest.fixture
def demo(lab, prepared_by_time):
    """The same, with a small synthetic log prepared."""
    shutil.copytree(prepared_by_time, lab.workdir)
    return lab
