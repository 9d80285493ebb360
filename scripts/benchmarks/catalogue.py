"""A synthetic shop with 300,000 items: lists beside implicit's, and how their time grows."""

import warnings
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
from implicit.nearest_neighbours import CosineRecommender
from ranking import D, K, as_matrix, best_blas_setting, implicit_model
from timing import Row, alternate, run_command
from workloads import write_lines

from toccf_cli.data.interactions import DAY
from toccf_cli.data.tasks import Task
from toccf_cli.data.view import View
from toccf_cli.evaluation.lists import rank_task
from toccf_cli.evaluation.metrics import mean_metrics
from toccf_cli.evaluation.ranking import top_k
from toccf_cli.models.base import Job
from toccf_cli.models.registry import MODELS
from toccf_cli.models.scorers import Scorer, UserFactors
from toccf_cli.store.prepared_data import read_timeline

USERS = 150_000  # with twice as many items, and twelve training events each
THREADS = 2
SPARSE_MODELS = ("icf-cosine", "rp3beta", "markov", "buy-again", "trending")
FACTOR_USERS = 4000  # implicit would take minutes for all, and each costs the same
PEER = "implicit's item-item lists"
CATEGORY = 200  # items


def shop_events(users: int) -> dict[str, np.ndarray]:
    """Generates a shop with Zipf-like popularity, whose users favour one category each.

    Every item has an event before its user's last two, which are held out.
    """
    rng, items = np.random.default_rng(0), 2 * users
    activity = rng.lognormal(0, 1, users)
    drawn = rng.choice(users, 10 * users, p=activity / activity.sum())
    everyone = np.repeat(np.arange(users), 2)
    who = np.concatenate([everyone, drawn, everyone])

    def zipf(size: int) -> np.ndarray:
        weights = 1 / (np.arange(size) + 10)
        return rng.choice(size, len(who), p=weights / weights.sum())

    own_category = rng.integers(items // CATEGORY, size=users)[who] * CATEGORY + zipf(CATEGORY)
    what = np.where(rng.random(len(who)) < 0.5, own_category, rng.permutation(items)[zipf(items)])
    what[:items] = rng.permutation(items)
    years = rng.random(len(who)) + (np.arange(len(who)) >= len(who) - len(everyone))
    return {"u": who, "i": what, "seconds": (1.6e9 + years * 365 * 86_400).astype(np.int64)}


def shop_task(folder: Path, users: int) -> Task:
    """Prepares a synthetic shop of that many users, and returns its task."""
    name, workdir = f"shop-{users}", folder / "catalogue"
    if not (workdir / name).exists():
        source = folder / f"synthetic-{name}.tsv"
        write_lines(source, shop_events(users), "concat_ws('::', u, i, seconds)")
        split = ("--split", "last-out", "--valid-as", "unused", "--repeats", "drop")
        columns = ("--user", 1, "--item", 2, "--time", 3)
        run_command("prepare", name, "--from", source, *columns, *split, "--workdir", workdir)
    return read_timeline(workdir / name / "data").split_task("test")


def fitted(model: str, train: View, epochs: int = 1, **given: object) -> Scorer:
    states = MODELS[model].fit([MODELS[model].params(**given)], Job(train, threads=THREADS))
    return next(islice(states, epochs - 1, None)).scorer(0)


def implicit_item_item(train: View) -> float:
    """Seconds for everyone's list, timed once as it takes so long."""
    seen, model = as_matrix(train, train.n_items), CosineRecommender(num_threads=THREADS)
    with warnings.catch_warnings(action="ignore"):  # of its own conversions
        model.fit(seen, show_progress=False)
    return alternate(1, lambda: model.recommend(np.arange(train.n_users), seen, N=K))[0]


def sparse_rows(folder: Path, large: Task, small: Task, repeats: int) -> Iterator[Row]:
    """Times the neighbourhood models on the large shop and on the small one."""
    peer = implicit_item_item(large.train)

    def list_and_score(model: str, task: Task):
        scorer = fitted(model, task.train)
        # A copy has none of the tables that ranking keeps.
        return lambda: mean_metrics(rank_task(replace(scorer), task, K, THREADS), task, [K])

    for model in SPARSE_MODELS:
        runs = list_and_score(model, large), list_and_score(model, small)
        runs[1]()  # loads the kernels
        ours, tenth = alternate(repeats, *runs)
        work = f"{model}: list and score {large.truth.n_users:,} users"
        yield Row(work, ours, peer, PEER)
        yield Row(work, ours, tenth, "a tenth of the users, items and events")
    place = ("-m", "icf-cosine", "-d", f"shop-{USERS}", "--workdir", folder / "catalogue")
    run_command("train", *place)
    for command in ("recommend --evaluated", "evaluate"):  # both use that fit, and make no other
        (ours,) = alternate(repeats, partial(run_command, *command.split(), *place))
        yield Row(f"`{command} -m icf-cosine`, the whole process", ours, peer, PEER)


def factor_rows(train: View, repeats: int) -> Iterator[Row]:
    """Times the lists from several kinds of factors."""
    als, bpr = fitted("ials", train, 3, d=D), fitted("bpr", train, 30, d=D)
    no_bias = np.zeros(train.n_items, np.float32)
    rng = np.random.default_rng(0)
    users, items = (rng.normal(size=(n, D)).astype("f4") for n in (train.n_users, train.n_items))
    scorers = {
        "iALS's factors": UserFactors(als.user_factors, als.item_factors, no_bias),
        "BPR's factors": bpr,
        "random factors of equal length, of which none can be skipped": UserFactors(
            users, items / np.linalg.norm(items, axis=1, keepdims=True), no_bias
        ),
    }
    for name, scorer in scorers.items():
        yield factor_row(name, scorer, train, repeats)


def factor_row(name: str, scorer: UserFactors, train: View, repeats: int) -> Row:
    """Times the lists from one model's factors beside implicit's."""
    rows = np.linspace(0, train.n_users - 1, FACTOR_USERS).astype(np.int32)
    histories, users, items = train.take(rows), scorer.user_factors, scorer.item_factors
    if scorer.bias.any():
        users = np.column_stack([users, np.ones(len(users), np.float32)])
        items = np.column_stack([items, scorer.bias])
    peer, seen = implicit_model(users, items, THREADS), as_matrix(histories, train.n_items)
    lists = {}

    def run_toccf():
        lists["ours"] = top_k(scorer, histories, rows, K, threads=THREADS)[0]

    def run_implicit():
        lists["theirs"] = peer.recommend(rows, seen, N=K)[0]

    run_toccf()  # sorts the items once, as for the first block of users
    ours, theirs = alternate(repeats, run_toccf, best_blas_setting(run_implicit, THREADS))
    same = f"{(lists['ours'] == lists['theirs']).mean():.2%} of places agree"
    return Row(f"Top {K} for {len(rows):,} users, {name}", ours, theirs, "implicit", same)


def with_heavy_user(train: View, size: int) -> View:
    """Adds a user who chose `size` items in the last thirty days."""
    rng = np.random.default_rng(0)
    items = np.sort(rng.choice(train.n_items, size, replace=False)).astype(np.int32)
    return View(
        np.append(train.indptr, train.indptr[-1] + size),
        np.append(train.items, items),
        np.append(train.times, train.now - rng.integers(30 * DAY, size=size)),
        np.ones(len(train.items) + size, np.int32),
        np.append(train.user_ids, "heavy"),
        train.item_ids,
    )


def heavy_user_rows(train: View, repeats: int) -> Iterator[Row]:
    """Times fits with one heavy user among few others, who would flatter the ratio."""
    sizes = train.n_items // 3, train.n_items // 30
    few = train.take(np.arange(1000))
    few = View(few.indptr, few.items, few.times, few.counts, train.user_ids[:1000], train.item_ids)

    def fit_and_list(model: str, size: int):
        view = with_heavy_user(few, size)
        rows = np.arange(view.n_users, dtype=np.int32)
        return lambda: top_k(fitted(model, view), view, rows, K, threads=THREADS)

    for model in ("icf-cosine", "icf-jaccard", "rp3beta"):
        runs = [fit_and_list(model, size) for size in sizes]
        runs[1]()
        ours, tenth = alternate(repeats, *runs)
        work = f"{model}: fit and list, with a user of {sizes[0]:,} items among 1,000"
        yield Row(work, ours, tenth, f"one of {sizes[1]:,}")


def rows(folder: Path, retail_csv: Path | None, repeats: int) -> Iterator[Row]:
    large, small = shop_task(folder, USERS), shop_task(folder, USERS // 10)
    yield from sparse_rows(folder, large, small, repeats)
    yield from factor_rows(large.train, 1)
    yield from heavy_user_rows(large.train, repeats)
