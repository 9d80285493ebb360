"""A weekly backtest beside its bare fits and rankings, and beside RecTools' `cross_validate`."""

import json
import os
import shutil
import statistics
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import islice, product
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp

import numpy as np
from threadpoolctl import threadpool_limits
from timing import Row, alternate, peer_python, run_command
from workloads import ml10m_ratings

import toccf_cli
from toccf_cli.data.events import UNSCORED
from toccf_cli.data.tasks import Task
from toccf_cli.evaluation.lists import rank_task
from toccf_cli.models.base import Job
from toccf_cli.models.settings import Setting
from toccf_cli.store.prepared_data import read_timeline

CORES = 2
WEEKS = 26
DEPTH = 15
MODELS = ("trending", "icf-cosine", "ials")  # each with its default parameters


def untuned(scratch: Path, models: tuple[str, ...]) -> Path:
    (scratch / "config.yaml").write_text(json.dumps({"models": {m: {"grid": {}} for m in models}}))
    return scratch / "config.yaml"


def fit_and_rank(work: tuple[str, Task]) -> None:
    setting, task = Setting.of(work[0], {}), work[1]
    epochs = setting.algorithm.fit([setting.params], Job(task.train))
    rank_task(next(islice(epochs, setting.epochs - 1, None)).scorer(0), task, DEPTH)


def retail_rows(folder: Path, retail_csv: Path, scratch: Path, repeats: int) -> list[Row]:
    """Times a backtest of Online Retail beside the same one in RecTools."""
    prepared, config = scratch / "prepared", untuned(scratch, MODELS)
    options = {"rating": "Quantity", "rating_above": 0.0, "horizon": "7d", "repeats": "drop"}
    toccf_cli.prepare("retail", retail_csv, workdir=prepared, **options)
    timeline = read_timeline(prepared / "retail" / "data")
    periods = timeline.periods(timeline.options.task_kind.horizon, WEEKS)
    tasks = [timeline.period_task(period, timeline.before(period.cut)) for period in periods]
    events = timeline.events.select(timeline.events.parts != UNSCORED)
    np.savez(scratch / "events.npz", users=events.users, items=events.items, times=events.times)
    python, peers, tables = peer_python(folder, "rectools"), [], []

    def fresh() -> Path:
        return shutil.copytree(prepared, Path(mkdtemp(dir=scratch), "work"))

    def ours() -> None:
        tables.append(
            toccf_cli.backtest(folds=WEEKS, workers=CORES, workdir=fresh(), config=config)
        )

    def command() -> None:
        flags = ["--folds", WEEKS, "--workers", CORES, "--workdir", fresh(), "-c", config]
        run_command("backtest", *flags)

    def bare() -> None:
        with threadpool_limits(1), ThreadPoolExecutor(CORES) as pool:
            list(pool.map(fit_and_rank, product(reversed(MODELS), tasks)))

    def rectools() -> None:
        script = Path(__file__).with_name("rectools_backtest.py")
        words = [python, script, scratch / "events.npz", str(WEEKS), str(CORES)]
        environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}  # as implicit asks
        peers.append(json.loads(subprocess.check_output(words, env=environment)))

    ours()  # compiles the kernels, and loads the libraries
    inside, floor, whole, process = alternate(repeats, ours, bare, command, rectools)
    warm = [
        r for r in tables[-1]["summary"] if (r["group"], r["metric"], r["k"]) == ("warm", "ndcg", 5)
    ]
    ndcgs = ([row["value"] for row in warm], peers[-1]["ndcg"])
    accuracy = " / ".join(", ".join(f"{value:.3f}" for value in row) for row in ndcgs)
    work, validating = (
        f"{WEEKS} weeks of Online Retail",
        statistics.median(p["seconds"] for p in peers),
    )
    return [
        Row(f"{work}, in Python", inside, floor, "its bare fits and rankings"),
        Row(f"{work}, in Python", inside, validating, "RecTools' cross_validate", accuracy),
        Row(f"{work}, the whole process", whole, process, "RecTools' whole process"),
    ]


def large_row(folder: Path, scratch: Path) -> Row:
    """Times a backtest of a large log beside its `prepare`."""
    workdir = ["--workdir", scratch / "large"]
    started = time.perf_counter()
    run_command("prepare", "ml10m", "--from", ml10m_ratings(folder), "--horizon", "7d", *workdir)
    prepared = time.perf_counter()
    peak = run_command("backtest", "-m", "trending", "-m", "rp3beta", "--folds", 52, *workdir)
    seconds = time.perf_counter() - prepared
    disk = sum(path.stat().st_size for path in (scratch / "large").rglob("*"))
    work = "52 weeks of trending and rp3beta, tuned, ML10M's shape (synthetic)"
    usage = f"peak memory {peak / 1e9:.2f} GB, disk {disk / 1e9:.2f} GB"
    return Row(work, seconds, prepared - started, "its prepare", usage)


def rows(folder: Path, retail_csv: Path | None, repeats: int) -> list[Row]:
    with TemporaryDirectory(dir=folder) as name:
        found = retail_rows(folder, retail_csv, Path(name), repeats) if retail_csv else []
        return [*found, large_row(folder, Path(name))]
