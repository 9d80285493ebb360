"""Every model and every kind of scorer, under the names that commands and saved files use."""

from typing import Any

from toccf_cli.models import (
    bpr,
    buy_again,
    crowd,
    ease,
    fism,
    ials,
    icf,
    markov,
    pop,
    rp3beta,
    trending,
    tsl,
)
from toccf_cli.models.base import Algorithm
from toccf_cli.models.item_matrices import DenseItemMatrix, SparseItemMatrix
from toccf_cli.models.scorers import OwnCounts, PooledFactors, Popularity, Scorer, UserFactors

# In the order of the tables.
MODELS: dict[str, Algorithm[Any]] = {
    "pop": pop.MODEL,
    "trending": trending.MODEL,
    "crowd": crowd.MODEL,
    "buy-again": buy_again.MODEL,
    "icf-jaccard": icf.JACCARD,
    "icf-cosine": icf.COSINE,
    "bpr": bpr.MODEL,
    "fism": fism.MODEL,
    "tsl": tsl.MODEL,
    "ease": ease.MODEL,
    "ials": ials.MODEL,
    "rp3beta": rp3beta.MODEL,
    "markov": markov.MODEL,
}

SCORERS: dict[str, type[Scorer]] = {
    "popularity": Popularity,
    "own-counts": OwnCounts,
    "user-factors": UserFactors,
    "pooled-factors": PooledFactors,
    "folded-factors": ials.FoldedFactors,
    "sparse-item-matrix": SparseItemMatrix,
    "dense-item-matrix": DenseItemMatrix,
}
