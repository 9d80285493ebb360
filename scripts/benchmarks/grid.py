"""The paper's whole grid, as the command runs it, beside implicit's BPR or another checkout."""

import csv
import json
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

from epochs import ML10M, implicit_fit, ndcg
from timing import OTHER, Row, alternate, run_command
from workloads import ml10m_ratings

from toccf_cli.store.prepared_data import read_timeline

CORES = 2
POINTS = 27  # BPR, FISM and TSL, by three values of alpha, by three of T
EPOCHS = 1000


class Tuning:
    """One checkout's `tune`, each time in a fresh copy of a work directory that it prepared."""

    def __init__(self, checkout: Path | None, ratings: Path, scratch: Path, repeats: int) -> None:
        self.checkout, self.untuned = checkout, scratch / "untuned"
        self.toccf(self.untuned, "prepare", "ml10m", "--from", ratings.resolve())
        self.fresh = [shutil.copytree(self.untuned, scratch / str(n)) for n in range(1 + repeats)]
        self.results = self.fresh[0] / "ml10m" / "results" / "tuning.csv"
        self.tune("alpha", "--set", "T=1")  # compiles the kernels

    def toccf(self, workdir: Path, *words: object) -> None:
        run_command(*words, "--workdir", workdir, checkout=self.checkout)

    def tune(self, axes: str = "alpha,T", *more: object) -> None:
        self.toccf(self.fresh.pop(), "tune", "--grid", axes, "--workers", CORES, *more)

    def values(self) -> dict[tuple[str, float, int], float]:
        """Returns the last run's scores by model, alpha and T, and fails if a point diverged."""
        points = {}
        with self.results.open(newline="") as file:
            for row in csv.DictReader(file):
                params = json.loads(row["params"])  # another version may list other parameters
                points[row["model"], params["alpha"], params["T"]] = float(row["value"])
        assert len(points) == POINTS
        return points


def grid_rows(ratings: Path, label: str, repeats: int, checkout: Path | None) -> list[Row]:
    """Times the paper's grid search.

    `ratings` is in ML10M's layout. A grid's time is its process's, with scoring and saving.
    """
    with TemporaryDirectory() as scratch:
        ours = Tuning(None, ratings, Path(scratch, "ours"), repeats)
        task = read_timeline(ours.untuned / "ml10m" / "data").split_task("valid")
        peers = []  # each one's name, its work, and what to say of its accuracy afterwards
        if checkout:
            other = Tuning(checkout, ratings, Path(scratch, "other"), repeats)

            def agreement() -> str:
                values = other.values()
                same = len(values.items() & ours.values().items())
                return f"{max(values.values()):.4f}; {same} points are equal"

            peers.append((OTHER, other.tune, agreement))
        else:
            fit, fitted = implicit_fit(task.train, EPOCHS, CORES), []
            name = f"one {EPOCHS}-epoch implicit BPR fit"
            peers.append(
                (name, lambda: fitted.append(fit()), lambda: f"{ndcg(fitted[-1], task):.4f}")
            )
        seconds, *theirs = alternate(repeats, ours.tune, *(work for _, work, _ in peers))
        work = f"tune --grid alpha,T ({POINTS} points), {label}"
        best = f"NDCG@5 {max(ours.values().values()):.4f} (the best point)"
        return [
            Row(work, seconds, peer, name, f"{best} / {reached()}")
            for (name, _, reached), peer in zip(peers, theirs, strict=True)
        ]


def rows(
    folder: Path,
    retail_csv: Path | None,
    repeats: int,
    checkout: Path | None = None,
) -> list[Row]:
    """Times the grid search at ML10M's shape."""
    return grid_rows(ml10m_ratings(folder), ML10M, repeats, checkout)
