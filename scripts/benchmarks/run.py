"""Time toccf beside its peers, and print Markdown tables. Run nothing else meanwhile."""

import argparse
import os
from functools import partial
from importlib.metadata import version
from pathlib import Path

import backtests
import catalogue
import commands
import epochs
import fits
import grid
import million
import pages
import prepare
import ranker
import ranking
import scaling
import sessions
import signals
import weekly
from timing import Row

from toccf_cli.machine import describe

SUITES = {  # each with its repeats
    "epochs": (epochs.rows, 5),
    "ranking": (ranking.rows, 5),
    "catalogue": (catalogue.rows, 3),
    "pages": (pages.rows, 3),
    "ranker": (ranker.rows, 3),
    "million": (million.rows, 1),
    "signals": (signals.rows, 1),
    "sessions": (sessions.rows, 1),
    "fits": (fits.rows, 3),
    "prepare": (prepare.rows, 5),
    "backtest": (backtests.rows, 3),
    "weekly": (weekly.rows, 3),
    "startup": (commands.rows, 3),
    "scaling": (scaling.rows, 3),
    "grid": (grid.rows, 1),
    "netflix": (epochs.netflix_rows, 3),
}
NAMES = [*SUITES, "memory"]
BESIDE_CHECKOUT = ("ranker", "million", "grid")
LIBRARIES = ("toccf", "numba", "lightgbm", "duckdb", "implicit", "irspack", "cornac", "pandas")


def print_line(cells: list[str], header: bool = False) -> None:
    print(f"| {' | '.join(cells)} |" + f"\n{'|---' * len(cells)}|" * header, flush=True)


def duration(seconds: float) -> str:
    unit, scale = ("s", 1) if seconds >= 1 else ("ms", 1e3) if seconds >= 1e-4 else ("ns", 1e9)
    return f"{seconds * scale:.3g} {unit}"


def cells_of(row: Row) -> list[str]:
    if row.peer is None:
        return [row.work, duration(row.ours), "", "", "", row.accuracy]
    faster = row.ours <= row.peer
    ratio = (
        f"{row.peer / row.ours:.2f}x faster" if faster else f"{row.ours / row.peer:.2f}x as long"
    )
    return [row.work, duration(row.ours), row.peer_name, duration(row.peer), ratio, row.accuracy]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"of {', '.join(NAMES)}")
    parser.add_argument("--retail", type=Path, metavar="FILE", help="Online Retail, as CSV")
    parser.add_argument("--beauty", type=Path, metavar="FILE", help="Amazon Beauty's reviews")
    parser.add_argument("--repeats", type=int, help="default: 1 to 5, by the suite's length")
    parser.add_argument(
        "--folder",
        type=Path,
        default=Path("toccf-work", ".benchmark"),
        help="where the synthetic logs are kept (4 GB)",
    )
    parser.add_argument(
        "--checkout",
        type=Path,
        metavar="DIR",
        help=f"time {', '.join(BESIDE_CHECKOUT)} beside this other version of toccf",
    )
    given = parser.parse_args()
    if given.checkout and not (given.checkout / "toccf_cli").is_dir():
        parser.error(f"{given.checkout} is not a checkout of toccf")
    if unknown := set(given.suites) - set(NAMES):
        parser.error(f"there is no suite {unknown.pop()!r}; choose from {', '.join(NAMES)}")
    given.folder = given.folder.resolve()  # another checkout runs in its own folder
    given.folder.mkdir(parents=True, exist_ok=True)
    libraries = ", ".join(f"{name} {version(name)}" for name in LIBRARIES)
    print(f"{describe()['cpu']}, {os.cpu_count()} cores; {libraries}")
    for name in given.suites or NAMES:
        print(f"\n## {name}\n")
        if name == "memory":
            print_line(["Synthetic shape", "Command", "Time", "Peak memory", "Ctrl-C"], header=True)
            for cells in commands.large_runs(given.folder):
                print_line(cells)
        else:
            rows, repeats = SUITES[name]
            if name in BESIDE_CHECKOUT:
                rows = partial(rows, checkout=given.checkout)
            if name == "ranker":
                rows = partial(rows, beauty_csv=given.beauty)
            print_line(["Work", "toccf", "Beside", "Its time", "Ratio", "Accuracy"], header=True)
            for row in rows(given.folder, given.retail, given.repeats or repeats):
                print_line(cells_of(row))


if __name__ == "__main__":
    main()
