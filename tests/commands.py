"""Running the command from tests."""

import csv
import io
import shlex
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from click.testing import CliRunner

from toccf_cli.cli.main import toccf
from toccf_cli.data.events import TEST

ROOT = Path(__file__).parent.parent
COMMAND = [sys.executable, "-m", "toccf_cli"]  # for tests that need a process of its own
SMALL_DEMO = "prepare demo --events 4000 --users 250 --items 120"


@dataclass(frozen=True)
class Toccf:
    workdir: Path

    def __call__(self, line, *more, code=0, stdin=None):
        """Run a command line, with `more` as further words, and check its exit code."""
        words = [*shlex.split(line), *map(str, more)]
        environment = {"TOCCF_WORKDIR": str(self.workdir)}
        result = CliRunner().invoke(toccf, words, stdin, environment, catch_exceptions=False)
        assert result.exit_code == code, result.output
        assert "toccf has a fault" not in result.stderr, result.stderr
        return result

    def rows(self, line, *more):
        """The CSV that a command prints."""
        return csv_rows(self(line, *more).stdout)

    def results(self, name, dataset="demo"):
        """The rows of a CSV file in the results folder."""
        return csv_rows((self.workdir / dataset / "results" / name).read_text(encoding="utf-8"))

    def delete_test_part(self, dataset="demo"):
        """Its own files, and its events among the others."""
        folder = self.workdir / dataset / "data"
        for suffix in ("npz", "parquet"):
            (folder / f"test.{suffix}").unlink()
        with np.load(folder / "events.npz") as file:
            events = dict(file)
        kept = events["parts"] != TEST
        assert not kept.all()
        events |= {name: array[kept] for name, array in events.items() if array.ndim}
        np.savez(folder / "events.npz", **events)


def csv_rows(text):
    return list(csv.DictReader(io.StringIO(text, newline="")))
