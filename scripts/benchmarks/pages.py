"""Product pages of a synthetic shop: one basket under rules, and every item's similar items.

Run this file itself with a number of users for a smaller shop.
"""

import logging
import sys
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from catalogue import CATEGORY, FACTOR_USERS, THREADS, USERS, fitted, shop_events, shop_task
from implicit.nearest_neighbours import CosineRecommender
from ranking import D, K, as_matrix, best_blas_setting, implicit_model
from timing import Row, alternate

import toccf_cli
from toccf_cli.data.options import DataOptions
from toccf_cli.data.view import View
from toccf_cli.evaluation.quotas import Quotas
from toccf_cli.evaluation.similar_items import SimilarItems
from toccf_cli.serving.recommender import Query, Recommender
from toccf_cli.serving.similar import similar_to_all
from toccf_cli.store.choices import Choice

BASKET_USERS, BASKETS = 2000, 200
PEER = "implicit's `similar_items`"


def basket_rows(folder: Path, repeats: int) -> Iterator[Row]:
    events = pd.DataFrame(shop_events(BASKET_USERS)).set_axis(["user", "item", "time"], axis=1)
    items = np.arange(2 * BASKET_USERS)
    table = pd.DataFrame({"item": items, "stock": items % 5, "category": items // CATEGORY})
    table.to_csv(folder / "pages-items.csv", index=False)
    (folder / "pages-deny.txt").write_text("\n".join(map(str, items[::100])))
    rules = {"catalog": folder / "pages-items.csv", "only": "stock>0", "cap": {"category": 2}}
    rules["deny"] = folder / "pages-deny.txt"
    baskets = np.random.default_rng(0).choice(events["item"], (BASKETS, 3)).tolist()
    workdir = folder / "pages"
    toccf_cli.prepare("shop", events, repeats="keep", workdir=workdir)
    for name in ("icf-cosine", "ease", "ranker"):
        toccf_cli.train(name, final=True, workdir=workdir)
        model = toccf_cli.load_model(name, workdir=workdir)

        def serve(model=model, **given):
            return lambda: [model.recommend(basket=basket, k=K, **given) for basket in baskets]

        serve(**rules)()  # prepares the rules, and loads the kernels
        ruled, plain = alternate(repeats, serve(**rules), serve())
        work = f"{name}: one basket among {len(items):,} items, under three rules"
        yield Row(work, ruled / BASKETS, plain / BASKETS, "no rules")


def neighbour_row(train: View) -> Row:
    peer = CosineRecommender(num_threads=THREADS)
    with warnings.catch_warnings(action="ignore"):  # of its own conversions
        peer.fit(as_matrix(train, train.n_items), show_progress=False)
    choice, scorer = Choice("icf-cosine", "icf-cosine", {}, [0]), fitted("icf-cosine", train)
    model = Recommender(choice, True, scorer, train, DataOptions(), THREADS)
    next(similar_to_all(model, Query(K)))  # loads the kernels
    ours, theirs = alternate(
        1,
        lambda: list(similar_to_all(model, Query(K))),
        lambda: peer.similar_items(np.arange(train.n_items), N=K + 1),
    )
    return Row(f"icf-cosine: {K} similar items for each of {train.n_items:,}", ours, theirs, PEER)


def factor_row(train: View, repeats: int) -> Row:
    """Times a sample of the items, since each costs the same and implicit takes minutes for all."""
    scorer = fitted("ials", train, 3, d=D)
    peer = implicit_model(scorer.user_factors, scorer.item_factors, THREADS)
    items = np.unique(np.linspace(0, train.n_items - 1, FACTOR_USERS).astype(np.int32))
    ranking, found = SimilarItems(scorer, train.n_items, THREADS), {}

    def run_toccf():
        found["ours"] = ranking.best(items, K, Quotas.none(train.n_items))[1]

    def run_implicit():
        found["theirs"] = peer.similar_items(items, N=K + 1)[1][:, 1:]  # its first is the item

    run_toccf()
    ours, theirs = alternate(repeats, run_toccf, best_blas_setting(run_implicit, THREADS))
    same = f"{np.isclose(found['ours'], found['theirs'], atol=1e-4).mean():.2%} of scores agree"
    work = f"ials: {K} similar items for {len(items):,} of {train.n_items:,}"
    return Row(work, ours, theirs, PEER, same)


def rows(folder: Path, retail_csv: Path | None, repeats: int, users: int = USERS) -> Iterator[Row]:
    logging.getLogger("toccf_cli").setLevel(logging.ERROR)
    yield from basket_rows(folder, repeats)
    train = shop_task(folder, users).train
    yield neighbour_row(train)
    yield factor_row(train, repeats)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for row in rows(Path(scratch), None, 3, int(sys.argv[1])):
            print(row)
