"""Side-by-side timing: contenders take turns, so that noise falls on all of them alike."""

import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

OTHER = "the other checkout's"
COMMAND = [sys.executable, "-m", "toccf_cli"]
# A child's peak memory starts from its parent's, so a small process stands in between.
LAUNCHER = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
print(peak if sys.platform == "darwin" else peak * 1024)"""


@dataclass(frozen=True)
class Row:
    """One line of a benchmark's table: toccf's time beside a peer's."""

    work: str
    ours: float  # seconds
    peer: float | None = None  # seconds
    peer_name: str = ""
    accuracy: str = ""


def alternate(repeats: int, *contenders: Callable[[], object]) -> list[float]:
    """Runs the contenders in turn, and returns each one's median wall time in seconds."""
    times: list[list[float]] = [[] for _ in contenders]
    for _ in range(repeats):
        for contender, seconds in zip(contenders, times, strict=True):
            start = time.perf_counter()
            contender()
            seconds.append(time.perf_counter() - start)
    return [statistics.median(seconds) for seconds in times]


def peer_python(folder: Path, package: str) -> Path:
    """Returns the Python of a peer's own environment, which it installs on first use."""
    python = folder.absolute() / f"{package}-env" / "bin" / "python"
    if not python.exists():
        subprocess.run([sys.executable, "-m", "venv", python.parent.parent], check=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", package], check=True)
    return python


def run_command(*words: object, checkout: Path | None = None) -> int:
    """Runs toccf in a process of its own, and returns its peak memory in bytes.

    It runs in any other `checkout`, whose package `python -m` then finds first.
    """
    launch = [sys.executable, "-S", "-c", LAUNCHER, *COMMAND, *map(str, words)]
    done = subprocess.run(launch, capture_output=True, text=True, cwd=checkout)
    if done.returncode:
        raise RuntimeError(done.stderr)
    return int(done.stdout)
