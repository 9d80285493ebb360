"""Fits the boosted trees for audiences, and tests the same method on the latest past periods.

An item's audience is the users who are likeliest to choose it in the next period. A cut is given as
a number of periods before the log's end.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from toccf_cli.data.interactions import Array
from toccf_cli.models.audience.choices import STEPS, ChoiceLog
from toccf_cli.models.audience.features import Block, Snapshot
from toccf_cli.models.audience.training import PERIODS, examples_at, fit_forest, probabilities
from toccf_cli.models.parallel import run_pieces, serial_blas
from toccf_cli.models.ranker.forest import Forest

VERSION = 2  # raise it when the method changes, so that stored fits are made again
SCORED_PERIODS = 3  # how many of the latest periods the method is tested on
BEST_SELLERS, SELLING_PERIODS = 30, 4  # the test covers the 30 best sellers of the last 4 periods
SCORED_USERS = 100  # the size of a tested audience, or a tenth of all users if that is fewer


class PeriodScore(NamedTuple):
    """Tells how the audiences that were made at one cut fared in the period after it."""

    periods_back: int
    items: int  # how many items got an audience
    users: int  # the size of each item's audience
    found: int  # how many users in the audiences then chose the item
    expected: float  # the sum of the probabilities of all users in the audiences
    baseline: int  # `found` for audiences of the users with the most events with the item


@dataclass(frozen=True, eq=False)
class AudienceModel:
    """Holds the forest, and its method's scores on past periods. It holds no user or item IDs."""

    forest: Forest
    scores: Sequence[PeriodScore]


def fit_audience(log: ChoiceLog, threads: int) -> AudienceModel | None:
    """Fits the forest on the whole log, and tests the method on the latest periods.

    Returns None if no known user chose an item in any period.
    """
    nonempty_cuts = np.unique(log.targets.steps // STEPS) + 1  # the next period has targets
    cuts = nonempty_cuts[nonempty_cuts <= log.periods][: PERIODS + SCORED_PERIODS].tolist()
    examples = {cut: examples_at(log, cut) for cut in cuts}
    forests: dict[int, Forest] = {}

    def fit_at(cut: int) -> None:
        """Fits a forest on the periods that had ended `cut` periods before the end."""
        earlier = [other_cut for other_cut in cuts if other_cut > cut][:PERIODS]
        parts = [part for other_cut in earlier for part in examples[other_cut]]
        if any(part.chosen.any() for part in parts):
            forests[cut] = fit_forest(parts)

    with serial_blas():
        run_pieces(fit_at, [0, *cuts[:SCORED_PERIODS]], threads, lambda: None)
    if 0 not in forests:
        return None
    scores = [score_period(log, cut, forests[cut]) for cut in sorted(forests) if cut]
    return AudienceModel(forests[0], scores)


def audiences(
    forest: Forest, log: ChoiceLog, items: Array, k: int
) -> Iterator[tuple[int, Array, Array]]:
    """Yields each item, its `k` likeliest users and their probabilities, in the log's codes."""
    snapshot = Snapshot(log)
    for block in snapshot.blocks(items):
        for item, row in zip(block.items.tolist(), probabilities(forest, block), strict=True):
            best = _best(row, k)
            yield item, snapshot.users[best], row[best]


def score_period(log: ChoiceLog, cut: int, forest: Forest) -> PeriodScore:
    """Makes audiences for the best sellers `cut` periods before the end, and counts the buyers."""
    past, chosen = log.before(cut), log.chosen_after(cut)
    snapshot = Snapshot(past)
    recent = past.targets.latest(SELLING_PERIODS + int(past.targets.steps.min()) // STEPS)
    sales = np.bincount(recent.items, recent.events)
    items = _best(np.where(sales > 0, sales, -1), BEST_SELLERS)
    k = int(np.clip(len(snapshot.users) // 10, 1, SCORED_USERS))
    found, expected, baseline = 0, 0.0, 0
    for block in snapshot.blocks(items):
        tables = block.marks(chosen), probabilities(forest, block), _baseline_scores(block)
        for was_chosen, model_scores, baseline_scores in zip(*tables, strict=True):
            best = _best(model_scores, k)
            found += int(was_chosen[best].sum())
            expected += float(model_scores[best].sum())
            baseline += int(was_chosen[_best(baseline_scores, k)].sum())
    return PeriodScore(cut, len(items), k, found, expected, baseline)


def _baseline_scores(block: Block) -> Array:
    """Orders users by their events with the item, and then by their events with any item.

    Where repeats are dropped, no candidate has the item, so only the latter count.
    """
    targets = block.snapshot.targets
    overall = np.bincount(targets.pair_users, targets.pair_events[:-1], targets.shape[0])
    scores = targets.pair_events[block.pairs[0]] + overall / (overall.max() + 1)
    return np.where(block.candidates, scores, -1)


def _best(scores: Array, k: int) -> Array:
    """Returns the indices of the `k` highest non-negative scores. Ties go to the lower index."""
    order = np.argsort(-scores, kind="stable")[:k]
    best: Array = order[scores[order] >= 0]
    return best
