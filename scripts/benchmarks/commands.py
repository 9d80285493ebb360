"""Whole commands: start-up, the first compile, peak memory and the wait after Ctrl-C."""

import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from timing import COMMAND, Row, alternate, run_command
from workloads import ml10m_ratings, netflix_ratings

INTERRUPT_AFTER = (1.0, 2.5, 4.0, 6.5)  # seconds into a command


def rows(folder: Path, retail_csv: Path | None, repeats: int) -> list[Row]:
    """Times how long a command takes to start."""
    start = partial(subprocess.run, stdout=subprocess.DEVNULL, check=True)
    script = Path(sys.executable).with_name("toccf")
    ours, peer = alternate(
        10 * repeats,
        partial(start, [script, "--help"]),
        partial(start, [sys.executable, "-c", "import click"]),
    )
    return [Row("toccf --help", ours, peer, "import click"), first_run_row(folder, repeats)]


def first_run_row(folder: Path, repeats: int) -> Row:
    """Times a command that compiles its kernels beside one that finds them cached."""
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        run_command("prepare", "demo", "--workdir", scratch)
        train = [*COMMAND, "train", "-m", "tsl", "--force", "--workdir", scratch]

        def run(cache: str) -> None:
            environment = os.environ | {"NUMBA_CACHE_DIR": cache}
            subprocess.run(train, env=environment, capture_output=True, check=True)

        run(scratch)
        first, later = alternate(
            repeats, lambda: run(tempfile.mkdtemp(dir=scratch)), lambda: run(scratch)
        )
    return Row("train -m tsl on demo, compiling its kernels", first, later, "with them cached")


def large_runs(folder: Path) -> Iterator[list[str]]:
    """Yields a table line for each command and shape: its time, memory and worst wait."""
    for name, source in (("ml10m", ml10m_ratings(folder)), ("netflix", netflix_ratings(folder))):
        with tempfile.TemporaryDirectory(dir=folder) as workdir:
            for words, more in (
                (["prepare", name], ["--from", source]),
                (["train", "-m", "tsl", "-m", "bpr", "--set", "T=20"], ["--force"]),
                (["evaluate"], []),
                (["recommend", "-m", "tsl", "--evaluated"], []),
            ):
                line = [*words, *more, "--workdir", workdir]
                waits = [wait for after in INTERRUPT_AFTER if (wait := interrupted(line, after))]
                started = time.perf_counter()
                peak = run_command(*line)
                seconds = time.perf_counter() - started
                wait = f"{max(waits):.2f} s" if waits else "ends too soon"
                yield [name, " ".join(words), f"{seconds:.1f} s", f"{peak / 1e9:.2f} GB", wait]


def interrupted(words: list[object], after: float) -> float | None:
    """Returns the seconds from Ctrl-C to the exit, or None if the command ended first."""
    process = subprocess.Popen(
        [*COMMAND, *map(str, words)],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        # A shell starts its background jobs deaf to Ctrl-C.
        preexec_fn=partial(signal.signal, signal.SIGINT, signal.SIG_DFL),
    )
    time.sleep(after)
    sent = time.perf_counter()
    process.send_signal(signal.SIGINT)
    return time.perf_counter() - sent if process.wait() == 130 else None
