"""Ranking beside implicit and irspack: the same factors, users, masks and threads for all."""

from collections.abc import Iterator
from contextlib import redirect_stdout
from dataclasses import replace
from io import StringIO
from pathlib import Path

import numpy as np
from implicit.cpu.als import AlternatingLeastSquares
from implicit.evaluation import ranking_metrics_at_k
from irspack import Evaluator, IALSRecommender
from scipy.sparse import csr_matrix
from threadpoolctl import threadpool_limits
from timing import Row, alternate
from workloads import prepared

from toccf_cli.data.interactions import Histories
from toccf_cli.data.tasks import Task
from toccf_cli.evaluation.lists import rank_task
from toccf_cli.evaluation.metrics import mean_metrics
from toccf_cli.evaluation.ranking import top_k
from toccf_cli.models import ials
from toccf_cli.models.base import Job
from toccf_cli.models.scorers import UserFactors
from toccf_cli.store.prepared_data import read_timeline

D = 20
K = 10


def tasks(folder: Path, retail_csv: Path | None) -> Iterator[tuple[str, Task]]:
    yield "ML10M's shape (synthetic)", read_timeline(prepared("ml10m", folder)).split_task("test")
    if retail_csv is not None:
        yield (
            "Online Retail",
            read_timeline(prepared("retail", folder, retail_csv)).split_task("test"),
        )


def as_matrix(users: Histories, n_items: int) -> csr_matrix:
    ones = np.ones(len(users.items), np.float32)
    return csr_matrix((ones, users.items, users.indptr), (users.n_users, n_items), copy=True)


def fitted_factors(task: Task, threads: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns factors from a short real fit, as the cost of selection depends on them."""
    epochs = ials.fit([ials.IalsParams(d=D)], Job(task.train, threads=threads))
    scorer = [next(epochs) for _ in range(5)][-1].scorer(0)
    return scorer.user_factors, scorer.item_factors


def warm_task(task: Task) -> Task:
    """Keeps the users and items that training saw, as the peers' evaluators take no others."""
    truth, n_items = task.truth, task.train.n_items
    known = (truth.items < n_items) & (task.train_rows >= 0)[truth.entry_rows()]
    lengths = np.bincount(truth.entry_rows()[known], minlength=truth.n_users)
    kept = lengths > 0
    indptr = np.concatenate(([0], np.cumsum(lengths[kept])))
    columns = (column[known] for column in (truth.items, truth.times, truth.counts))
    warm = type(truth)(indptr, *columns, truth.user_ids[kept], task.train.item_ids)
    return Task(task.train, warm, task.train_rows[kept], keep_repeats=False)


def with_cold_rows(task: Task) -> Task:
    """Keeps every user with a known target, and lends each cold one a training row.

    toccf ranks all cold users at once, which a user of the peers could arrange too. Lending them
    rows makes every contender rank every test user in full.
    """
    borrowed = np.random.default_rng(0).integers(task.train.n_users, size=task.truth.n_users)
    rows = np.where(task.train_rows >= 0, task.train_rows, borrowed).astype(np.int32)
    return warm_task(Task(task.train, task.truth, rows, keep_repeats=False))


def irspack_model(seen, users: np.ndarray, items: np.ndarray, threads: int) -> IALSRecommender:
    with redirect_stdout(StringIO()):  # its progress bar
        model = IALSRecommender(seen, n_components=D, train_epochs=1, n_threads=threads).learn()
    model.trainer.core_trainer.user, model.trainer.core_trainer.item = users, items
    return model


def implicit_model(users: np.ndarray, items: np.ndarray, threads: int) -> AlternatingLeastSquares:
    with threadpool_limits(1, "blas"):  # its constructor warns otherwise
        model = AlternatingLeastSquares(factors=D, num_threads=threads)
    model.user_factors, model.item_factors = users, items
    return model


def best_blas_setting(run, threads: int):
    """Returns `run` with whichever number of BLAS threads suits it better."""

    def limited(count):
        def call():
            with threadpool_limits(count, "blas"):
                return run()

        return call

    options = [limited(count) for count in {1, threads}]
    return options[int(np.argmin(alternate(1, *options)))]


def evaluation(task: Task, repeats: int, threads: int = 2) -> list[Row]:
    """Times ranking for every test user and computing the metrics at K."""
    user_factors, item_factors = fitted_factors(task, threads)
    task = with_cold_rows(task)
    n_items = task.train.n_items
    scorer = UserFactors(user_factors, item_factors, np.zeros(n_items, np.float32))
    seen = as_matrix(task.train.take(task.train_rows), n_items)
    truth = as_matrix(task.truth, n_items)
    test_factors = user_factors[task.train_rows]

    implicit = implicit_model(test_factors, item_factors, threads)
    irspack = irspack_model(seen, test_factors, item_factors, threads)
    evaluator = Evaluator(truth, cutoff=K, n_threads=threads)
    ndcg = {}

    def run_toccf():
        lists = rank_task(scorer, task, K, threads)
        ndcg["toccf"] = mean_metrics(lists, task, [K])[f"ndcg@{K}"]

    def run_implicit():
        ndcg["implicit"] = ranking_metrics_at_k(
            implicit, seen, truth, K, show_progress=False, num_threads=threads
        )["ndcg"]

    def run_irspack():
        ndcg["irspack"] = evaluator.get_score(irspack)["ndcg"]

    run_toccf()
    peers = {"implicit": run_implicit, "irspack": run_irspack}
    ours, *theirs = alternate(
        repeats, run_toccf, *(best_blas_setting(run, threads) for run in peers.values())
    )
    work = f"Rank and score {task.truth.n_users:,} test users"
    return [
        Row(work, ours, seconds, name, f"NDCG@{K} {ndcg['toccf']:.4f} / {ndcg[name]:.4f}")
        for name, seconds in zip(peers, theirs, strict=True)
    ]


def recommendation(task: Task, repeats: int, threads: int = 2) -> list[Row]:
    """Times making a top-K list for every training user."""
    train = task.train
    user_factors, item_factors = fitted_factors(task, threads)
    scorer = UserFactors(user_factors, item_factors, np.zeros(train.n_items, np.float32))
    implicit = implicit_model(user_factors, item_factors, threads)
    seen = as_matrix(train, train.n_items)
    rows = np.arange(train.n_users, dtype=np.int32)

    def run_toccf():
        return top_k(scorer, train, rows, K, threads=threads)[0]

    run_implicit = best_blas_setting(lambda: implicit.recommend(rows, seen, N=K)[0], threads)
    same = (run_toccf() == run_implicit()).mean()
    ours, theirs = alternate(repeats, run_toccf, run_implicit)
    work = f"Top {K} for {train.n_users:,} users"
    return [Row(work, ours, theirs, "implicit", f"{same:.2%} of places agree")]


def rows(folder: Path, retail_csv: Path | None, repeats: int) -> list[Row]:
    return [
        replace(row, work=f"{row.work}, {log}")
        for log, task in tasks(folder, retail_csv)
        for compare in (evaluation, recommendation)
        for row in compare(task, repeats)
    ]
