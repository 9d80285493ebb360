"""The whole `toccf prepare` process, beside pandas' C parser merely reading the same file."""

import compileall
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd
from timing import Row, alternate, run_command
from workloads import ml1m_ratings, ml10m_ratings

import toccf_cli


@dataclass
class Prepare:
    """Each call is one `toccf prepare` into an empty work directory."""

    words: list[str | Path]
    scratch: Path
    peaks: list[int] = field(default_factory=list)

    def __call__(self) -> None:
        workdir = tempfile.mkdtemp(dir=self.scratch)
        self.peaks.append(run_command("prepare", *self.words, "--workdir", workdir))

    @property
    def peak(self) -> str:
        return f"{max(self.peaks) / 1e6:,.0f} MB"


def read_ratings(path: Path) -> pd.DataFrame:
    # The C parser takes only one-character separators, so `::` gives empty columns to skip.
    return pd.read_csv(path, sep=":", header=None, usecols=[0, 2, 4, 6], engine="c")


def rows(folder: Path, retail_csv: Path | None, repeats: int) -> list[Row]:
    """Times `prepare` beside pandas' bare read of the same file."""
    compileall.compile_dir(toccf_cli.__path__[0], quiet=1)  # as an ordinary install does
    large_file, small_file = ml10m_ratings(folder), ml1m_ratings(folder)
    with tempfile.TemporaryDirectory(dir=folder) as name:
        large = Prepare(["ml10m", "--from", large_file], Path(name))
        small = Prepare(["ml10m", "--from", small_file], Path(name))
        ours, tenth, peer = alternate(repeats, large, small, lambda: read_ratings(large_file))
        found = [
            Row("prepare, ML10M's shape (synthetic)", ours, peer, "pandas.read_csv alone"),
            Row(
                "prepare, 10 million rows (synthetic)",
                ours,
                tenth,
                "prepare, 1 million rows",
                f"peak memory {large.peak} against {small.peak}",
            ),
        ]
        if retail_csv is not None:
            retail = Prepare(["retail", "--from", retail_csv], Path(name))
            ours, peer = alternate(repeats, retail, lambda: pd.read_csv(retail_csv, engine="c"))
            found.append(Row("prepare, Online Retail", ours, peer, "pandas.read_csv alone"))
    return found
