"""SGD epochs on one thread, sampling included: beside peers, the literal loop and each other.

Accuracy is NDCG@5 on `valid`, with every contender's factors ranked by toccf.
"""

from collections.abc import Callable, Iterator
from itertools import count, islice, pairwise
from pathlib import Path

import cornac
import numba
import numpy as np
from implicit.cpu.bpr import BayesianPersonalizedRanking
from ranking import as_matrix
from threadpoolctl import threadpool_limits
from timing import Row, alternate
from workloads import prepared

from toccf_cli.data.interactions import Interactions
from toccf_cli.data.tasks import Task
from toccf_cli.evaluation.lists import rank_task
from toccf_cli.evaluation.metrics import mean_metrics
from toccf_cli.models import fism
from toccf_cli.models.base import Epoch, Job
from toccf_cli.models.bpr import BprParams
from toccf_cli.models.registry import MODELS
from toccf_cli.models.scorers import PooledFactors, Scorer, UserFactors
from toccf_cli.models.tsl import TslParams
from toccf_cli.models.weights import pair_weights
from toccf_cli.store.prepared_data import read_timeline

FIT_EPOCHS = 20  # enough that setting up a fit is a small part of anyone's time
TIMED_EPOCHS = 5
LATE_EPOCH = 500  # unflushed, most factors are subnormal by then
SIZES = (8, 20, 64, 200)
SETTING = BprParams()  # the peers get its d, gamma and alpha
ML10M = "ML10M's shape (synthetic)"


def ndcg(scorer: Scorer, task: Task) -> float:
    return mean_metrics(rank_task(scorer, task, 5), task, [5])["ndcg@5"]


def start_fit(model: str, train: Interactions, **given) -> Iterator[Epoch]:
    return MODELS[model].fit([MODELS[model].params(**given)], Job(train))


def advance(fit: Iterator, epochs: int):
    return next(islice(fit, epochs - 1, None))


def epoch_seconds(repeats: int, *fits: Iterator, epochs: int = TIMED_EPOCHS) -> list[float]:
    """Times an epoch of each fit, leaving out the first, which loads the kernels."""
    for fit in fits:
        next(fit)
    times = alternate(repeats, *(lambda fit=fit: advance(fit, epochs) for fit in fits))
    return [seconds / epochs for seconds in times]


def implicit_fit(train: Interactions, epochs: int, threads: int) -> Callable[[], Scorer]:
    """Returns a function that fits implicit's BPR."""
    pairs = as_matrix(train, train.n_items)

    def fit():
        model = BayesianPersonalizedRanking(
            factors=SETTING.d,
            learning_rate=SETTING.gamma,
            regularization=SETTING.alpha,
            iterations=epochs,
            num_threads=threads,
            random_state=0,
        )
        model.fit(pairs, show_progress=False)
        users, items = model.user_factors, model.item_factors  # the last column is the bias
        return UserFactors(users[:, :-1].copy(), items[:, :-1].copy(), items[:, -1].copy())

    return fit


def cornac_fit(train: Interactions, epochs: int) -> Callable[[], Scorer]:
    """Returns a function that fits Cornac's BPR."""
    users, items = ({i: i for i in range(size)} for size in (train.n_users, train.n_items))
    triples = (train.entry_rows(), train.items, np.ones(len(train.items)))
    data = cornac.data.Dataset(train.n_users, train.n_items, users, items, triples)
    assert data.matrix.nnz == len(train.items)  # built on first use, so not on the clock

    def fit():
        model = cornac.models.BPR(
            k=SETTING.d,
            max_iter=epochs,
            learning_rate=SETTING.gamma,
            lambda_reg=SETTING.alpha,
            seed=0,  # which also means one thread
        ).fit(data)
        return UserFactors(model.u_factors, model.i_factors, model.i_biases)

    return fit


def peer_rows(task: Task, label: str, repeats: int) -> list[Row]:
    """Times whole fits beside the peers', set-up included, and divides by their epochs."""
    train = task.train

    def our_fit(model):
        next(start_fit(model, train))  # loads the kernels
        return lambda: advance(start_fit(model, train), FIT_EPOCHS).scorer(0)

    ours = {"BPR": our_fit("bpr"), "TSL": our_fit("tsl")}
    peers = {
        "implicit BPR": implicit_fit(train, FIT_EPOCHS, threads=1),
        "Cornac BPR": cornac_fit(train, FIT_EPOCHS),
    }
    fits, fitted = ours | peers, {}
    runs = (lambda name=name: fitted.update({name: fits[name]()}) for name in fits)
    with threadpool_limits(1):
        seconds = dict(zip(fits, alternate(repeats, *runs), strict=True))
    reached = {name: ndcg(scorer, task) for name, scorer in fitted.items()}
    return [
        Row(
            f"{name} epoch, {label}",
            seconds[name] / FIT_EPOCHS,
            seconds[peer] / FIT_EPOCHS,
            peer,
            f"NDCG@5 {reached[name]:.4f} / {reached[peer]:.4f} after {FIT_EPOCHS} epochs",
        )
        for name in ours
        for peer in peers
    ]


@numba.njit(fastmath=True, error_model="numpy")
def literal_steps(log, turns, weights, W, V, p, b, gamma, alpha):
    """Runs the paper's update as written: each step pools and updates the whole history."""
    d = V.shape[1]
    z, pull = np.empty(d, np.float32), np.empty(d, np.float32)
    for turn, u in enumerate(turns.users):
        history = log.items[log.indptr[u] : log.indptr[u + 1]]
        for step in turns.steps[turns.bounds[turn] : turns.bounds[turn + 1]]:
            i, r, w = step, 0, np.float32(1)
            if step < 0:
                i, r = ~step, 1
                w = weights[log.indptr[u] + np.searchsorted(history, i)]
            z[:] = 0
            for j in history:
                if j != i:
                    for f in range(d):
                        z[f] += W[j, f]
            c = np.float32(1 / np.sqrt(len(history) - r) if len(history) > r else 0)
            prediction = b[u] + p[i]
            for f in range(d):
                z[f] *= c
                prediction += z[f] * V[i, f]
            e = w * (np.float32(r) - prediction)
            for f in range(d):
                pull[f] = e * c * V[i, f]
                V[i, f] += gamma * (e * z[f] - alpha * V[i, f])
            for j in history:
                if j != i:
                    for f in range(d):
                        W[j, f] += gamma * (pull[f] - alpha * W[j, f])
            b[u] += gamma * (e - alpha * b[u])
            p[i] += gamma * (e - alpha * p[i])


def literal_fit(train: Interactions) -> Iterator[PooledFactors]:
    """Trains TSL by the literal loop, from toccf's start values and on toccf's samples."""
    params = TslParams()
    state, sampler = fism.start(train, params, 0), fism.sampler(train, params, 0)
    learnt = (state.history_factors, state.item_factors, state.bias, state.user_bias)
    weights = pair_weights(train, params).astype(np.float32)
    rates = np.float32(params.gamma), np.float32(params.alpha)
    for epoch in count(1):
        for turns in sampler.slices(epoch):
            literal_steps(sampler.pairs, turns, weights, *learnt, *rates)
        yield state


def literal_row(task: Task, repeats: int) -> Row:
    """Times an epoch of TSL beside one of the literal loop."""
    fits = start_fit("tsl", task.train), literal_fit(task.train)
    ours, literal = epoch_seconds(repeats, *fits, epochs=1)
    scorers = next(fits[0]).scorer(0), next(fits[1])
    gap = np.abs(scorers[0].item_factors - scorers[1].item_factors).max()
    reached = " / ".join(f"{ndcg(scorer, task):.4f}" for scorer in scorers)
    accuracy = f"NDCG@5 {reached}; item factors within {gap:.0e}"
    return Row(f"TSL epoch, {ML10M}", ours, literal, "the literal loop in Numba", accuracy)


def late_row(model: str, train: Interactions, repeats: int) -> Row:
    late, early = (start_fit(model, train, alpha=0.1) for _ in range(2))
    assert not advance(late, LATE_EPOCH).diverged(0)  # or it would have stopped working
    work = f"{model.upper()} epoch past the {LATE_EPOCH}th at alpha = 0.1, {ML10M}"
    return Row(work, *epoch_seconds(repeats, late, early), "its first epochs")


def size_rows(model: str, train: Interactions, repeats: int) -> list[Row]:
    """Times each size beside what a smaller one would take if time grew in proportion to d."""
    times = epoch_seconds(repeats, *(start_fit(model, train, d=d) for d in SIZES))
    seconds = dict(zip(SIZES, times, strict=True))
    return [
        Row(
            f"{model.upper()} epoch at d = {d}, {ML10M}",
            seconds[d],
            seconds[smaller] * d / smaller,
            f"{d}/{smaller} of its epoch at d = {smaller}",
        )
        for smaller, d in (*pairwise(SIZES), (SIZES[0], SIZES[-1]))
    ]


def rows(folder: Path, retail_csv: Path | None, repeats: int) -> list[Row]:
    """Times the epochs of the models that are trained by SGD."""
    task = read_timeline(prepared("ml10m", folder)).split_task("valid")
    found = peer_rows(task, ML10M, repeats)
    if retail_csv:
        retail = read_timeline(prepared("retail", folder, retail_csv)).split_task("valid")
        found += peer_rows(retail, "Online Retail", repeats)
    found.append(literal_row(task, repeats))
    for model in ("bpr", "tsl"):
        found += [late_row(model, task.train, repeats), *size_rows(model, task.train, repeats)]
    return found


def netflix_rows(folder: Path, retail_csv: Path | None, repeats: int) -> list[Row]:
    """Times epochs at Netflix's shape beside those at ML10M's."""
    trains = [
        read_timeline(prepared(name, folder)).at("train").view for name in ("netflix", "ml10m")
    ]
    found = []
    for model, steps_per_pair in (("bpr", 1), ("tsl", 1 + TslParams().rho)):
        times = epoch_seconds(repeats, *(start_fit(model, train) for train in trains))
        per_million = (
            1e6 * seconds / (steps_per_pair * len(train.items))
            for seconds, train in zip(times, trains, strict=True)
        )
        work = f"A million {model.upper()} steps, Netflix's shape (synthetic)"
        found.append(Row(work, *per_million, f"the same at {ML10M}"))
    return found
