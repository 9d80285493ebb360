"""`ranker`: first fits, beside any other checkout's, and everyone's lists beside implicit's."""

import csv
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from ranking import D, K, as_matrix, best_blas_setting, fitted_factors, implicit_model
from timing import OTHER, Row, alternate, run_command
from workloads import ml10m_ratings

from toccf_cli.evaluation.ranking import top_k
from toccf_cli.models.base import Job
from toccf_cli.models.registry import MODELS
from toccf_cli.store.prepared_data import read_timeline

THREADS = 2


class FirstFits:
    """One checkout's `train --final` and `tune`, each time with nothing stored from a fit."""

    def __init__(self, checkout: Path | None, scratch: Path, reading: Sequence[object]) -> None:
        self.checkout, self.scratch, self.peak = checkout, scratch, 0
        self.prepared = Path(tempfile.mkdtemp(dir=scratch))
        run_command("prepare", *reading, "--workdir", self.prepared, checkout=checkout)

    def __call__(self) -> None:
        self.workdir = Path(tempfile.mkdtemp(dir=self.scratch))
        shutil.copytree(self.prepared, self.workdir, dirs_exist_ok=True)
        for words in (("train", "--final"), ("tune",)):
            flags = "-m", "ranker", "--workdir", self.workdir
            self.peak = max(self.peak, run_command(*words, *flags, checkout=self.checkout))

    def outcome(self) -> str:
        with next(self.workdir.glob("*/results/tuning.csv")).open(newline="") as file:
            (row,) = csv.DictReader(file)
        return f"NDCG@5 {float(row['value']):.4f} on valid, {self.peak / 1e9:.2f} GB"


def first_fits(
    log: str, reading: Sequence[object], scratch: Path, repeats: int, checkout: Path | None
) -> Row:
    contenders = [FirstFits(each, scratch, reading) for each in dict.fromkeys([None, checkout])]
    ours, *theirs = alternate(repeats, *contenders)
    work = f"`train --final -m ranker` and `tune -m ranker`, {log}"
    outcomes = " / ".join(each.outcome() for each in contenders)
    return Row(work, ours, theirs[0] if theirs else None, OTHER, outcomes)


def lists(log: str, data: Path, repeats: int) -> Row:
    """Times the ranker's lists beside those from implicit's factors."""
    task, model = read_timeline(data).split_task("test"), MODELS["ranker"]
    train, rows = task.train, np.arange(task.train.n_users, dtype=np.int32)
    scorer = next(model.fit([model.params()], Job(train, threads=THREADS))).scorer(0)
    peer = implicit_model(*fitted_factors(task, THREADS), THREADS)
    seen = as_matrix(train, train.n_items)
    ours, theirs = alternate(
        repeats,
        lambda: top_k(scorer, train, rows, K, threads=THREADS),
        best_blas_setting(lambda: peer.recommend(rows, seen, N=K), THREADS),
    )
    return Row(f"Top {K} for {len(rows):,} users, {log}", ours, theirs, f"implicit, {D} factors")


def rows(
    folder: Path,
    retail_csv: Path | None,
    repeats: int,
    checkout: Path | None = None,
    beauty_csv: Path | None = None,
) -> Iterator[Row]:
    """Times the ranker's first fits on each real log, and its lists on a synthetic one."""
    logs = {}
    if retail_csv is not None:
        retail = ("retail", "--from", retail_csv.resolve(), "--rating", "Quantity")
        weekly = ("--rating-above", 0, "--repeats", "keep", "--horizon", "7d")
        logs["Online Retail by the week"] = (*retail, *weekly)
    if beauty_csv is not None:
        beauty = ("beauty", "--from", beauty_csv.resolve(), "--repeats", "drop")
        logs["Beauty by periods of 2%"] = (*beauty, "--horizon", "2%")
        logs["Beauty, last-out"] = (*beauty, "--split", "last-out", "--valid-as", "history")
    with tempfile.TemporaryDirectory(dir=folder) as name:
        scratch = Path(name)
        for split in ("paper", "last-out"):  # these compile the kernels
            first_fits("demo", ("demo", "--events", 4000, "--split", split), scratch, 1, checkout)
        for log, reading in logs.items():
            yield first_fits(log, reading, scratch, repeats, checkout)
        reading = ("ml10m", "--from", ml10m_ratings(folder), "--horizon", "2%")
        run_command("prepare", *reading, "--workdir", scratch / "lists")
        yield lists("ML10M's shape (synthetic)", scratch / "lists" / "ml10m" / "data", repeats)
