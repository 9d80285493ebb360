import os
import shlex
import shutil
import subprocess
import sys

import pytest
from commands import COMMAND, SMALL_DEMO, Toccf
from fitting.observing import WATCHING
from fitting.watching import recording

from toccf_cli.fitting import workers


@pytest.fixture(scope="session")
def prepared(tmp_path_factory):
    toccf = Toccf(tmp_path_factory.mktemp("prepared"))
    toccf(SMALL_DEMO)
    return toccf.workdir


@pytest.fixture
def demo(toccf, prepared):
    """The command, with a small synthetic log prepared."""
    shutil.copytree(prepared, toccf.workdir)
    return toccf


@pytest.fixture
def twin(tmp_path, prepared):
    """The same in a second work directory, to compare with."""
    return Toccf(shutil.copytree(prepared, tmp_path / "twin"))


@pytest.fixture
def work(monkeypatch):
    """What the commands in this process compute, one entry per setting and segment."""
    entries = []
    monkeypatch.setattr(workers, "advance", recording(workers.advance, entries.append))
    return entries


@pytest.fixture
def launch():
    """Start processes that end with the test."""
    started = []

    def launch(words, **options):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        started.append(subprocess.Popen(list(map(str, words)), **pipes | options))
        return started[-1]

    yield launch
    for process in started:
        process.kill()
        process.communicate()


@pytest.fixture
def start(toccf, launch):
    """Start a command as a process; with `log`, under watching.py."""

    def start(line, log=None, fatal_rename=0, **options):
        program = [sys.executable, WATCHING, log, fatal_rename] if log else COMMAND
        environment = os.environ | {"TOCCF_WORKDIR": str(toccf.workdir)}
        return launch([*program, *shlex.split(line)], env=environment, **options)

    return start
