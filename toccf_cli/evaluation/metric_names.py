"""The names of the metrics, and what is true of each. Cheap to import: the config uses it."""

from collections.abc import Iterable

METRICS = ("precision", "recall", "f1", "ndcg", "1-call", "map", "mrr")  # those of accuracy
STANDARD_METRICS = (*METRICS, "coverage", "novelty")  # always measured, and open to tuning

# An accuracy metric on one kind of target. A user who has none of that kind is left out.
ON_TARGETS = {
    "repeat-recall": ("repeat", "recall"),
    "new-recall": ("new", "recall"),
    "head-recall": ("head", "recall"),
    "tail-recall": ("tail", "recall"),
    "head-ndcg": ("head", "ndcg"),
    "tail-ndcg": ("tail", "ndcg"),
}
SHARES = {"repeat-share": "repeat", "tail-share": "tail"}  # of one kind of item in a list
OPTIONAL_METRICS = (*SHARES, *ON_TARGETS, "gini")  # measured only when asked for
ALL_METRICS = (*STANDARD_METRICS, *OPTIONAL_METRICS)

REPEAT_METRICS = ("repeat-share", "repeat-recall", "new-recall")
OF_ALL_LISTS = ("coverage", "gini")  # no user has a value, so there is no interval or test
ALIASES = {"hit": "1-call", "hr": "1-call"}


def metric_name(given: str) -> str:
    """The name that files use, for any spelling of it."""
    return ALIASES.get(given.lower(), given.lower())


def optional_among(metrics: Iterable[str]) -> list[str]:
    return sorted(set(metrics).intersection(OPTIONAL_METRICS), key=OPTIONAL_METRICS.index)


def direction(metric: str) -> int:
    """1 if more is better, -1 if less is, and 0 if that depends on what the lists are for."""
    return {"gini": -1, "repeat-share": 0}.get(metric, 1)


def is_accuracy(metric: str) -> bool:
    return metric in METRICS or metric in ON_TARGETS
