"""Lists every built-in model and scorer, under the names that commands and saved files use."""

from dataclasses import replace
from typing import Any

from toccf_cli.errors import UsageError, nearest
from toccf_cli.models import (
    bpr,
    buy_again,
    content,
    crowd,
    ease,
    fism,
    ials,
    icf,
    markov,
    pop,
    recently_seen,
    rp3beta,
    sknn,
    tale,
    tifu_knn,
    trending,
    tsl,
)
from toccf_cli.models.base import Algorithm
from toccf_cli.models.blend import model as blend
from toccf_cli.models.blend.scorer import Blend
from toccf_cli.models.item_matrices import DenseItemMatrix, SparseItemMatrix
from toccf_cli.models.plugins.adapter import as_algorithm
from toccf_cli.models.plugins.custom_scorer import PackedScorer
from toccf_cli.models.plugins.references import is_reference
from toccf_cli.models.plugins.registry import plugin_algorithm
from toccf_cli.models.ranker import model as ranker
from toccf_cli.models.ranker.scorer import Ranker
from toccf_cli.models.ranker.table_features import TableFeatures
from toccf_cli.models.sasrec import model as sasrec
from toccf_cli.models.scorers import HistoryCounts, PooledFactors, Popularity, Scorer, UserFactors
from toccf_cli.models.signal_weight import SignalWeighted, with_signal_weight

# Result tables list the models in this order.
MODELS: dict[str, Algorithm[Any]] = {
    "pop": pop.MODEL,
    "trending": trending.MODEL,
    "crowd": crowd.MODEL,
    "buy-again": buy_again.MODEL,
    "recently-seen": recently_seen.MODEL,
    "icf-jaccard": with_signal_weight(icf.JACCARD),
    "icf-cosine": with_signal_weight(icf.COSINE),
    "bpr": with_signal_weight(bpr.MODEL),
    "fism": with_signal_weight(fism.MODEL),
    "tsl": with_signal_weight(tsl.MODEL),
    "ease": with_signal_weight(ease.MODEL),
    "ials": with_signal_weight(ials.MODEL),
    "rp3beta": with_signal_weight(rp3beta.MODEL),
    "markov": markov.MODEL,
    "tale": tale.MODEL,
    "content": content.MODEL,
    "sknn": sknn.MODEL,
    "tifu-knn": tifu_knn.MODEL,
    # It is written as a plugin, but has a fixed version and is known to ignore signals.
    "sasrec": replace(
        as_algorithm(sasrec.MODEL, "sasrec", source="sasrec"),
        version=1,
        reads_signals=lambda _: False,
    ),
    "blend": blend.MODEL,
    "ranker": ranker.MODEL,
}
# The default models. Tables include them automatically, so neither a variant in a config nor
# another tool's lists may use their names.
PAPER_EXPERIMENT = ("pop", "trending", "icf-jaccard", "icf-cosine", "bpr", "fism", "tsl")

SCORERS: dict[str, type[Scorer]] = {
    "popularity": Popularity,
    "own-counts": HistoryCounts,
    "decayed-counts": buy_again.DecayedCounts,
    "recently-seen": recently_seen.RecentlySeen,
    "signal-weighted": SignalWeighted,
    "user-factors": UserFactors,
    "pooled-factors": PooledFactors,
    "folded-factors": ials.FoldedFactors,
    "sparse-item-matrix": SparseItemMatrix,
    "dense-item-matrix": DenseItemMatrix,
    "content": content.Content,
    "session-neighbors": sknn.SessionNeighbors,
    "basket-neighbors": tifu_knn.BasketNeighbors,
    "blend": Blend,
    "ranker": Ranker,
    "table-features": TableFeatures,
    "custom": PackedScorer,
}


def algorithm_of(kind: str) -> Algorithm[Any]:
    """Returns the algorithm of a built-in model or a plugin."""
    if kind not in MODELS and is_reference(kind):
        return plugin_algorithm(kind)
    if kind not in MODELS:
        raise UsageError(f"{kind!r} is no model; did you mean {nearest(kind, MODELS)!r}?")
    return MODELS[kind]


def repeat_baselines() -> list[str]:
    """Returns the baselines that join every experiment where a user's past items can be listed."""
    return [kind for kind, algorithm in MODELS.items() if algorithm.for_repeats]


def catalog_models() -> list[str]:
    """Returns the models that join the default ones where the table of items has features."""
    return [kind for kind, algorithm in MODELS.items() if algorithm.needs_catalog]


def signal_baselines() -> list[str]:
    """Returns the baselines that join every experiment whose data has signals."""
    return [kind for kind, algorithm in MODELS.items() if algorithm.for_signals]


def own_log_models() -> list[str]:
    """Returns the models that join the default ones on a log that the user brought."""
    return [kind for kind, algorithm in MODELS.items() if algorithm.for_own_logs]


def table_order(name: str, kind: str) -> tuple[int, str]:
    """Returns the key by which every table and file sorts a model, given its label `name`."""
    return (list(MODELS).index(kind) if kind in MODELS else len(MODELS)), name
