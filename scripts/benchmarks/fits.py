"""Fits of ICF, EASE, iALS and RP3beta beside implicit's and irspack's, with equal settings.

No fit uses time weights. Accuracy is NDCG on the warm test users, with every contender's scores
ranked by toccf. ICF and RP3beta differ from their peers in the side on which neighbours are cut:
toccf's ICF and irspack's RP3beta keep the best of each item to be scored; implicit's ICF and
toccf's RP3beta keep the best of each history item. Without the cut, the scores are the same.
"""

import warnings
from collections.abc import Callable
from contextlib import redirect_stdout
from dataclasses import dataclass, replace
from io import StringIO
from itertools import islice
from pathlib import Path

import numpy as np
from implicit.cpu.als import AlternatingLeastSquares
from implicit.nearest_neighbours import CosineRecommender
from irspack import DenseSLIMRecommender, IALSRecommender, RP3betaRecommender
from ranking import K, as_matrix, tasks, warm_task
from threadpoolctl import threadpool_limits
from timing import Row, alternate

from toccf_cli.data.tasks import Task
from toccf_cli.evaluation.lists import rank_task
from toccf_cli.evaluation.metrics import mean_metrics
from toccf_cli.models.base import Job
from toccf_cli.models.registry import MODELS
from toccf_cli.models.scorers import Scorer


@dataclass(frozen=True, eq=False)
class PeerScores(Scorer):
    """Lets toccf rank by the scores of another library's model."""

    of_rows: Callable[[np.ndarray], np.ndarray]

    def scores(self, users, rows):
        return np.array(self.of_rows(np.maximum(rows, 0)))


def compare(task: Task, repeats: int, threads: int, model: str, settings: dict, peers: dict):
    """Times a model's fit beside its peers', and scores each of them.

    `peers` maps a name to a fit, which returns a function from training rows to scores.
    """
    params = MODELS[model].params(**settings)
    fitted = {}

    def run_toccf():
        epochs = MODELS[model].fit([params], Job(task.train, threads=threads))
        fitted["toccf"] = next(islice(epochs, settings.get("T", 1) - 1, None)).scorer(0)

    def run_peer(name):
        return lambda: fitted.update({name: PeerScores(peers[name]())})

    run_toccf()  # loads the kernels
    ours, *theirs = alternate(repeats, run_toccf, *map(run_peer, peers))
    warm = warm_task(task)
    ndcg = {
        name: mean_metrics(rank_task(scorer, warm, K), warm, [K])[f"ndcg@{K}"]
        for name, scorer in fitted.items()
    }
    work = f"{model} fit ({', '.join(f'{key}={value:g}' for key, value in settings.items())})"
    return [
        Row(work, ours, seconds, name, f"NDCG@{K} {ndcg['toccf']:.4f} / {ndcg[name]:.4f}")
        for name, seconds in zip(peers, theirs, strict=True)
    ]


def icf(task: Task, repeats: int, threads: int = 2) -> list[Row]:
    """Times `icf-cosine` beside implicit."""
    pairs, neighbors = as_matrix(task.train, task.train.n_items), 20

    def implicit():
        # An item is its own nearest neighbour there.
        model = CosineRecommender(K=neighbors + 1, num_threads=threads)
        with warnings.catch_warnings(action="ignore"):  # about a conversion of its own
            model.fit(pairs, show_progress=False)
        return lambda rows: (pairs[rows] @ model.similarity).toarray()

    peers = {"implicit": implicit}
    return compare(task, repeats, threads, "icf-cosine", {"neighbors": neighbors}, peers)


def ease(task: Task, repeats: int, threads: int = 2) -> list[Row]:
    """Times `ease` beside irspack."""
    pairs, penalty = as_matrix(task.train, task.train.n_items), 300.0

    def irspack():
        with threadpool_limits(threads, "blas"):
            return DenseSLIMRecommender(pairs, reg=penalty).learn().get_score

    return compare(
        task, repeats, threads, "ease", {"regularization": penalty}, {"irspack": irspack}
    )


def ials(task: Task, repeats: int, threads: int = 2) -> list[Row]:
    """Times `ials` beside its peers.

    All three minimise the same loss, with three conjugate gradient steps per row and epoch.
    """
    pairs = as_matrix(task.train, task.train.n_items)
    d, epochs, confidence, penalty = 64, 15, 3.0, 30.0

    def implicit():
        with threadpool_limits(1, "blas"):  # as its manual asks
            model = AlternatingLeastSquares(
                d, penalty, 1 + confidence, iterations=epochs, num_threads=threads, random_state=0
            )
            model.fit(pairs, show_progress=False)
        return lambda rows: model.user_factors[rows] @ model.item_factors.T

    def irspack():
        model = IALSRecommender(
            pairs,
            n_components=d,
            alpha0=1 / confidence,
            reg=penalty / confidence,
            nu=0,
            loss_type="ORIGINAL",
            train_epochs=epochs,
            n_threads=threads,
        )
        with redirect_stdout(StringIO()):  # its progress bar
            return model.learn().get_score

    settings = {"d": d, "T": epochs, "confidence": confidence, "regularization": penalty}
    peers = {"implicit": implicit, "irspack": irspack}
    return compare(task, repeats, threads, "ials", settings, peers)


def rp3beta(task: Task, repeats: int, threads: int = 2) -> list[Row]:
    """Times `rp3beta` beside irspack."""
    pairs, beta, neighbors = as_matrix(task.train, task.train.n_items), 0.3, 200

    def irspack():
        model = RP3betaRecommender(pairs, beta=beta, top_k=neighbors, n_threads=threads)
        return model.learn().get_score

    settings = {"beta": beta, "neighbors": neighbors}
    return compare(task, repeats, threads, "rp3beta", settings, {"irspack": irspack})


def rows(folder: Path, retail_csv: Path | None, repeats: int) -> list[Row]:
    return [
        replace(row, work=f"{row.work}, {log}")
        for log, task in tasks(folder, retail_csv)
        for fit in (icf, ease, ials, rp3beta)
        for row in fit(task, repeats)
    ]
