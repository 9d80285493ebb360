"""Defines the metrics. To add one, write its function here and give it an entry in METRICS.

docs/protocol.md defines each metric for users. The config imports this module to check names, so
SciPy and Numba are imported only where a metric is computed.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from toccf_cli.data.events import VALUE, pair_keys
from toccf_cli.data.interactions import Array
from toccf_cli.data.prefixes import Prefixes
from toccf_cli.data.tasks import Task
from toccf_cli.data.view import View

RARE_BELOW = 5  # an item is rare if it has fewer training events than this, of any kind
HEAD_ONE_IN = 5  # the head is the most popular fifth of the training items


@dataclass(frozen=True, eq=False)
class TopK:
    """Holds ranked lists, the task that they were made for, and the cut-offs to score them at."""

    items: Array  # a row of item codes for each list; -1 pads a short one
    task: Task
    ks: Sequence[int]  # ascending

    @cached_property
    def hit_scores(self) -> dict[str, Array]:
        """Returns the standard per-user metrics by name, computed in one pass over the lists."""
        truth = self.task.truth
        if len(self.items) != truth.n_users:
            raise ValueError("the lists were made for another task")
        return self.against(truth.indptr, truth.items)

    def against(self, indptr: Array, targets: Array) -> dict[str, Array]:
        """Scores list i against `targets[indptr[i] : indptr[i + 1]]`, which must not be empty."""
        from toccf_cli.kernels.hits import SCORES, score_lists

        # The kernel checks no bounds.
        if not self.ks or self.ks[0] < 1:
            raise ValueError(f"K must be 1 or more, not {self.ks}")
        if self.items.max(initial=-1) >= self.task.truth.n_items:
            raise ValueError("the lists were made for another task")
        lists, ks = np.ascontiguousarray(self.items, np.int32), np.array(self.ks, np.int64)
        scores = score_lists(lists, indptr, targets, ks, _item_novelty(self.task))
        return dict(zip(SCORES, scores, strict=True))


def everyone(task: Task) -> Array:
    """Marks every list, as the `has_value` of a metric that is defined for all users."""
    return np.ones(task.truth.n_users, bool)


class Code(NamedTuple):
    """Identifies the source code of a user's own metric."""

    reference: str  # FILE.py:NAME, with its path in full
    source: str  # a hash that every edit changes
    files: dict[str, str]  # the hash of each source file, by path


@dataclass(frozen=True)
class Metric:
    """Describes one metric to tuning, the statistics, the tables and the result files."""

    name: str  # in flags and files
    label: str  # in tables and figures
    # Returns an array of cut-offs x lists; or, if not `per_user`, one value for each cut-off.
    compute: Callable[[TopK], Array]
    per_user: bool = True  # if not, it has no interval and no test
    has_value: Callable[[Task], Array] = everyone  # marks the lists that the mean is over
    direction: int = 1  # 1 if more is better, -1 if less is, 0 if it depends on the purpose
    bounds: tuple[float, float] = (0.0, 1.0)  # intervals are clipped to these
    decimals: int = 4
    accuracy: bool = True  # whether it measures hits, so that a finding can be about it
    standard: bool = False  # whether it is measured even when nobody names it
    note: str = ""  # printed under a table that shows it
    reads_catalog: bool = False  # whether its values depend on the table of items
    code: Code | None = None  # if it is a user's own

    def version(self, view: View) -> str:
        """Returns a key for the code and the table of items that scores depend on, or ""."""
        catalog = view.catalog.key if self.reads_catalog and view.catalog else ""
        return (self.code.source if self.code else "") + catalog

    @property
    def sign(self) -> int:
        """Returns the factor that makes the best value the largest."""
        return self.direction or 1

    def format(self, value: float) -> str:
        return f"{value:.{self.decimals}f}"


class ItemKind(NamedTuple):
    """Defines a class of items, such as a user's repeats, and metrics restricted to it."""

    # Takes a task, users' rows in its `truth`, and items. Returns a bool for each user-item pair.
    contains: Callable[[Task, Array, Array], Array]

    def has_target(self, task: Task) -> Array:
        """Marks the users who have a target of this kind."""
        return self._targets(task)[0] > 0

    def share(self, lists: TopK) -> Array:
        """Returns the share of each list's items that are of this kind."""
        items = lists.items[:, : lists.ks[-1]]
        listed, of_kind = items >= 0, np.zeros(items.shape, bool)
        of_kind[listed] = self.contains(lists.task, np.nonzero(listed)[0], items[listed])
        return np.array(
            [
                of_kind[:, :k].sum(axis=1) / np.maximum(listed[:, :k].sum(axis=1), 1)
                for k in lists.ks
            ]
        )

    def accuracy(self, name: str, label: str, score: str, note: str) -> Metric:
        """Returns the standard metric `score`, such as "recall", on only targets of this kind."""

        def compute(lists: TopK) -> Array:
            counts, targets = self._targets(lists.task)
            scored = counts > 0
            indptr = np.concatenate(([0], np.cumsum(counts[scored]))).astype(np.int64)
            values = np.zeros((len(lists.ks), len(lists.items)))
            scored_lists = TopK(lists.items[scored], lists.task, lists.ks)
            values[:, scored] = scored_lists.against(indptr, targets)[score]
            return values

        return Metric(name, label, compute, has_value=self.has_target, note=note)

    def _targets(self, task: Task) -> tuple[Array, Array]:
        """Returns each user's number of targets of this kind, and their items."""
        users, items = task.truth.entry_rows(), task.truth.items
        of_kind = self.contains(task, users, items)
        return np.bincount(users[of_kind], minlength=task.truth.n_users), items[of_kind]


def _in_history(task: Task, users: Array, items: Array) -> Array:
    """Marks the user-item pairs whose item is in the user's history."""
    from scipy import sparse

    if isinstance(task.fresh, Prefixes):
        return task.fresh.has(users, items)
    # `task.histories` would copy most of the training pairs.
    known, rows = (
        (task.train, task.train_rows[users]) if task.fresh is None else (task.fresh, users)
    )
    in_history = np.zeros(len(users), bool)
    warm = rows >= 0
    if warm.any():
        indptr = known.indptr.astype(np.int32) if len(known.items) < 2**31 else known.indptr
        shape = known.n_users, task.truth.n_items
        pairs = sparse.csr_array((known.counts, known.items, indptr), shape=shape)
        in_history[warm] = pairs[rows[warm], items[warm]] > 0
    return in_history


def _in_head(task: Task, users: Array, items: Array) -> Array:
    """Marks the most popular fifth of the training items.

    Items that tie across the border all go to the tail, as do those that training never saw.
    """
    popularity = task.train.item_users
    most_in_tail = np.sort(popularity)[::-1][len(popularity) // HEAD_ONE_IN]
    head = np.zeros(task.truth.n_items, bool)
    head[: len(popularity)] = popularity > most_in_tail
    in_head: Array = head[items]
    return in_head


def _is_rare(task: Task, users: Array, items: Array) -> Array:
    view = task.train.full_view
    is_rare: Array = np.bincount(view.items, view.counts, task.truth.n_items)[items] < RARE_BELOW
    return is_rare


def _item_novelty(task: Task) -> Array:
    """Returns each item's self-information in bits, which is 0 if every training user has it."""
    item_users = np.ones(task.truth.n_items)
    item_users[: task.train.n_items] = np.maximum(task.train.item_users, 1)
    return np.log2(task.train.n_users / item_users)


def _coverage(lists: TopK) -> Array:
    task, shares = lists.task, []
    for k in lists.ks:
        listed = np.zeros(task.truth.n_items + 1, bool)  # the extra entry absorbs -1 padding
        listed[lists.items[:, :k]] = True
        shares.append(listed[: task.train.n_seen].mean())
    return np.array(shares)


def _gini(lists: TopK) -> Array:
    n_items, ginis = lists.task.train.n_seen, []
    weights = 2 * np.arange(n_items) + 1 - n_items
    for k in lists.ks:
        listed = lists.items[:, :k]
        counts = np.sort(np.bincount(listed[listed >= 0], minlength=n_items)[:n_items])
        ginis.append(weights @ counts / (n_items * max(counts.sum(), 1)))
    return np.array(ginis)


def _value(lists: TopK) -> Array:
    """Returns the summed value of the targets in each list, as cut-offs x lists."""
    truth, worth, items = lists.task.truth, lists.task.target_values, lists.items[:, : lists.ks[-1]]
    if worth is None:
        raise ValueError("the task's events have no values")
    target_keys, listed = pair_keys(truth.entry_rows(), truth.items), items >= 0
    listed_keys = pair_keys(np.nonzero(listed)[0], items[listed])
    nearest = np.searchsorted(target_keys, listed_keys).clip(max=len(target_keys) - 1)
    by_place = np.zeros(items.shape)
    by_place[listed] = np.where(target_keys[nearest] == listed_keys, worth[nearest], 0)
    return np.array([by_place[:, :k].sum(axis=1) for k in lists.ks])


def _diversity(lists: TopK) -> Array:
    from toccf_cli.evaluation.diversity import intra_list_diversity

    return intra_list_diversity(lists.items, lists.task.train, lists.ks)


def _hit_metric(name: str, label: str) -> Metric:
    return Metric(name, label, lambda lists: lists.hit_scores[name], standard=True)


REPEAT = ItemKind(_in_history)
NEW = ItemKind(lambda task, users, items: ~_in_history(task, users, items))
HEAD = ItemKind(_in_head)
TAIL = ItemKind(lambda task, users, items: ~_in_head(task, users, items))
UNSEEN = ItemKind(lambda task, users, items: items >= task.train.n_seen)
RARE = ItemKind(_is_rare)

_UNSEEN_NOTE = "Unseen recall is over the targets that have no event in the fit."
_RARE_NOTE = f"Rare recall is over the targets that have under {RARE_BELOW} events in the fit."
_REPEAT_NOTE = "A repeat is an item that is already in the user's history."
_NEW_NOTE = "New recall is over the targets that are not repeats, however old the items are."
_HEAD_NOTE = "The head is the most popular fifth of the training items."
_TAIL_NOTE = (
    "The tail is every item outside the most popular fifth of the training items. Its targets "
    "include those that training never saw."
)

DIVERSITY = "diversity"

# Rows and columns of results follow this order. Users' metrics join it when they are named.
METRICS = {
    metric.name: metric
    for metric in (
        _hit_metric("precision", "Precision"),
        _hit_metric("recall", "Recall"),
        _hit_metric("f1", "F1"),
        _hit_metric("ndcg", "NDCG"),
        _hit_metric("1-call", "1-call"),
        _hit_metric("map", "MAP"),
        _hit_metric("mrr", "MRR"),
        Metric(
            "coverage",
            "Coverage",
            _coverage,
            per_user=False,
            accuracy=False,
            standard=True,
            note="Coverage is the share of the training items that get recommended to anyone.",
        ),
        Metric(
            "novelty",
            "Novelty",
            lambda lists: lists.hit_scores["novelty"],
            bounds=(0.0, math.inf),
            decimals=2,
            accuracy=False,
            standard=True,
            note="Novelty is how rare the recommended items are, in bits; one more bit means half "
            "as many users.",
        ),
        Metric(
            VALUE,
            "Value",
            _value,
            bounds=(-math.inf, math.inf),  # a discount in an order has a negative value
            decimals=2,
            note="Value is the worth, per user, of the purchases that the lists foresaw. It is not "
            "sales that the lists caused.",
        ),
        Metric(
            "repeat-share",
            "Repeat share",
            REPEAT.share,
            direction=0,
            accuracy=False,
            note=_REPEAT_NOTE,
        ),
        Metric("tail-share", "Tail share", TAIL.share, accuracy=False, note=_TAIL_NOTE),
        REPEAT.accuracy("repeat-recall", "Repeat recall", "recall", _REPEAT_NOTE),
        NEW.accuracy("new-recall", "New recall", "recall", _NEW_NOTE),
        HEAD.accuracy("head-recall", "Head recall", "recall", _HEAD_NOTE),
        TAIL.accuracy("tail-recall", "Tail recall", "recall", _TAIL_NOTE),
        UNSEEN.accuracy("unseen-recall", "Unseen recall", "recall", _UNSEEN_NOTE),
        RARE.accuracy("rare-recall", "Rare recall", "recall", _RARE_NOTE),
        HEAD.accuracy("head-ndcg", "Head NDCG", "ndcg", _HEAD_NOTE),
        TAIL.accuracy("tail-ndcg", "Tail NDCG", "ndcg", _TAIL_NOTE),
        Metric(
            "gini",
            "Gini",
            _gini,
            per_user=False,
            direction=-1,
            accuracy=False,
            note="Gini is 0 if all items are listed equally often, and near 1 if a few take every "
            "place.",
        ),
        Metric(
            DIVERSITY,
            "Diversity",
            _diversity,
            bounds=(0.0, 2.0),  # embeddings can point in opposite directions
            accuracy=False,
            note="Diversity is the mean cosine distance between the features of two listed items.",
            reads_catalog=True,
        ),
    )
}
# Other spellings, each with the metric that it means and the label that a table then shows.
ALIASES = {"hit": ("1-call", "Hit"), "hr": ("1-call", "HR"), "ild": (DIVERSITY, "ILD")}
CATALOG_METRICS = ("unseen-recall", "rare-recall")  # shown where there is a table of items
REPEAT_METRICS = ("repeat-share", "repeat-recall", "new-recall")  # shown where repeats are kept


def metric_name(spelling: str) -> str:
    """Returns a metric's name as files spell it, given an alias or another case."""
    name = spelling if spelling in METRICS else spelling.lower()
    return ALIASES[name][0] if name in ALIASES else name


def with_standard(names: Iterable[str] = (), has_values: bool = False) -> list[str]:
    """Returns the standard and the named metrics in METRICS' order, with users' own ones last.

    If the events have values (`has_values`), `value` is included too.
    """
    named = dict.fromkeys([*names, *[VALUE] * has_values])
    built_in = [name for name, metric in METRICS.items() if not metric.code]
    chosen = [name for name in built_in if METRICS[name].standard or name in named]
    return [*chosen, *(name for name in named if name not in built_in)]


def mean_metrics(
    lists: Array, task: Task, ks: Iterable[int], also: Iterable[str | Metric] = ()
) -> dict[str, float]:
    """Returns the means of the standard metrics and those in `also`, keyed like "ndcg@5".

    A metric that is defined for none of the users is given as 0.
    """
    top, means = TopK(lists, task, sorted(set(ks))), {}
    named = [*with_standard((), task.target_values is not None), *also]
    metrics = [METRICS[entry] if isinstance(entry, str) else entry for entry in named]
    for metric in {metric.name: metric for metric in metrics}.values():
        values = metric.compute(top)
        if metric.has_value is not everyone:
            values = values.compress(metric.has_value(task), axis=1)
        for k, at_k in zip(top.ks, values, strict=True):
            means[f"{metric.name}@{k}"] = float(at_k.mean()) if at_k.size else 0.0
    return means
