"""The paper's whole grid, as the command runs it, beside one BPR fit of implicit's."""

import csv
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

from epochs import ML10M, implicit_fit, ndcg
from timing import Row, alternate, run_command
from workloads import ml10m_ratings

from toccf_cli.store.prepared_data import load_task

CORES = 2
POINTS = 27  # BPR, FISM and TSL, by three values of alpha, by three of T
EPOCHS = 1000


def toccf(workdir: Path, *words: object) -> None:
    run_command(*words, "--workdir", workdir)


def grid_row(ratings: Path, label: str, repeats: int) -> Row:
    """`ratings` is in ML10M's layout. Our time is the whole process, with scoring and saving."""
    with TemporaryDirectory() as scratch:
        untuned = Path(scratch, "untuned")
        toccf(untuned, "prepare", "ml10m", "--from", ratings)
        task = load_task(untuned / "ml10m" / "data", "valid")
        fresh = [shutil.copytree(untuned, Path(scratch, str(run))) for run in range(repeats)]
        peer_fit, fitted = implicit_fit(task.train, EPOCHS, CORES), []
        ours, peer = alternate(
            repeats,
            lambda: toccf(fresh.pop(), "tune", "--grid", "alpha,T", "--workers", CORES),
            lambda: fitted.append(peer_fit()),
        )
        with Path(scratch, "0", "ml10m", "results", "tuning.csv").open(newline="") as file:
            points = list(csv.DictReader(file))
    assert len(points) == POINTS
    best = max(float(point["value"]) for point in points)  # a diverged point has none, and fails
    return Row(
        f"tune --grid alpha,T ({POINTS} points), {label}",
        ours,
        peer,
        f"one {EPOCHS}-epoch implicit BPR fit",
        f"NDCG@5 {best:.4f} (the best point) / {ndcg(fitted[-1], task):.4f}",
    )


def rows(folder: Path, retail_csv: Path | None, repeats: int) -> list[Row]:
    return [grid_row(ml10m_ratings(folder), ML10M, repeats)]
