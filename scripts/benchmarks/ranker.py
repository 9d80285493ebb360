"""`ranker`: a first fit against its limits, and everyone's lists beside implicit's."""

import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from ranking import D, K, as_matrix, best_blas_setting, fitted_factors, implicit_model
from timing import Row, alternate, run_command
from workloads import ml10m_ratings

from toccf_cli.evaluation.ranking import top_k
from toccf_cli.models.base import Job
from toccf_cli.models.registry import MODELS
from toccf_cli.store.prepared_data import read_timeline

THREADS = 2


def first_fit(log: str, workdir: str, limit: float, *reading: object) -> Row:
    """Times the whole process, with nothing stored from an earlier fit."""
    run_command("prepare", *reading, "--workdir", workdir)
    started = time.perf_counter()
    peak = run_command("train", "-m", "ranker", "--final", "--workdir", workdir)
    work, seconds = f"`train -m ranker --final`, {log}", time.perf_counter() - started
    return Row(work, seconds, limit, "the limit", f"peak memory {peak / 1e9:.2f} GB")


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


def rows(folder: Path, retail_csv: Path | None, repeats: int) -> Iterator[Row]:
    """Times the ranker's first fit and its lists on each log."""
    with tempfile.TemporaryDirectory(dir=folder) as workdir:
        first_fit("demo", workdir, 0, "demo")  # compiles the kernels
        if retail_csv is not None:
            reading = ("--from", retail_csv, "--rating", "Quantity", "--rating-above", 0)
            weekly = ("--repeats", "keep", "--horizon", "7d")
            yield first_fit("Online Retail by the week", workdir, 60, "retail", *reading, *weekly)
        log, reading = "ML10M's shape (synthetic)", ("--from", ml10m_ratings(folder))
        yield first_fit(log, workdir, 600, "ml10m", *reading, "--horizon", "2%")
        yield lists(log, Path(workdir, "ml10m", "data"), repeats)
