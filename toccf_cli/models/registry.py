"""Every model and every kind of scorer, under the names that commands and saved files use."""

from typing import Any

from toccf_cli.models import buy_again, pop, trending
from toccf_cli.models.base import Model
from toccf_cli.models.scorers import OwnCounts, PooledFactors, Popularity, Scorer, UserFactors

# In the order of the tables.
MODELS: dict[str, Model[Any]] = {
    "pop": pop.MODEL,
    "trending": trending.MODEL,
    "buy-again": buy_again.MODEL,
}

SCORERS: dict[str, type[Scorer]] = {
    "popularity": Popularity,
    "own-counts": OwnCounts,
    "user-factors": UserFactors,
    "pooled-factors": PooledFactors,
}
