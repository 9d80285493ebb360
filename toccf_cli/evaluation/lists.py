"""Makes users' lists from a fitted model, for tuning, evaluation and serving alike.

An "unseen" item is in the table of items, but has no event in the fit. `keep_seen` is unrelated: it
is about the items in one user's history.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from toccf_cli.data.interactions import Array, Histories, Sequences
from toccf_cli.data.prefixes import Prefixes
from toccf_cli.data.tasks import Task
from toccf_cli.data.view import View
from toccf_cli.evaluation.constrained_ranking import top_k_within
from toccf_cli.evaluation.quotas import Quotas
from toccf_cli.evaluation.reserved_places import with_reserved_places
from toccf_cli.evaluation.rules import ListRules
from toccf_cli.models.content import content_scorer
from toccf_cli.models.scorers import Scorer
from toccf_cli.models.shortcuts import HistoryScores, SparseSum

# Multiples of this break ties among zero scores, and stay below every real positive score.
TINY = 1e-300


@dataclass(frozen=True, eq=False)
class ListMaker:
    """Turns one scorer's scores into lists that keep to the list rules."""

    scorer: Scorer
    keep_seen: bool  # whether the items of a user's history may be listed
    # A neighbourhood model scores most items zero. Evaluation leaves those in their seeded random
    # order, as the TOCCF paper's protocol does. Serving orders them as for a cold user.
    zeros_in_cold_order: bool = False
    threads: int = 1
    check_stop: Callable[[], None] = lambda: None
    view: View | None = None  # the training view, whose unseen items can fill reserved places

    def best(
        self, quotas: Quotas, users: Histories, rows: Array, k: int, trimmed: Sequences | None
    ) -> tuple[Array, Array]:
        """Returns each user's best items within the quotas, and their scores, as users x k.

        `rows` has each user's row in the training data, or -1. `trimmed` has the history items that
        --window or --k-core hid from the scorer.
        """
        if quotas.only_unseen and self._for_unseen:
            return self._for_unseen.best(quotas, users, rows, k, trimmed)
        lists, scores = self._ranked(quotas, users, rows, k, trimmed)
        if not quotas.reserved:
            return lists, scores

        def extend(
            maker: ListMaker, rules: Quotas, chosen: Array, started: Array
        ) -> tuple[Array, Array]:
            hidden = None if trimmed is None else trimmed.take(chosen)
            if maker is not self:
                rules = rules.within(np.arange(rules.n_items) >= self._first_unscored)
            return maker._ranked(
                rules.take(chosen), users.take(chosen), rows[chosen], k, hidden, started
            )

        fallbacks = [partial(extend, self._for_unseen)] if self._for_unseen else []
        return with_reserved_places(quotas, lists, scores, partial(extend, self), fallbacks)

    @cached_property
    def n_scored(self) -> int:
        """Returns how many of the candidates the scorer covers."""
        return int(self.scorer.scores(Histories.empty(), np.array([-1], np.int32)).shape[1])

    @property
    def _first_unscored(self) -> int:
        """Returns the code of the first unseen item that the scorer does not cover."""
        return max(self.n_scored, self.view.n_seen if self.view else 0)

    @cached_property
    def _for_unseen(self) -> "ListMaker | None":
        """Returns a maker that ranks the unscored items with the `content` model, if any exist."""
        if self.view is None or self._first_unscored >= len(self.view.candidate_ids):
            return None
        scorer = content_scorer(self.view, first=self._first_unscored)
        return replace(self, scorer=scorer, zeros_in_cold_order=False)

    def _ranked(
        self,
        quotas: Quotas,
        users: Histories,
        rows: Array,
        k: int,
        trimmed: Sequences | None,
        started: Array | None = None,
    ) -> tuple[Array, Array]:
        """Makes lists, or fills up `started` ones, under all rules but the reservations."""
        rank = partial(
            top_k_within,
            k=k,
            keep_seen=self.keep_seen,
            threads=self.threads,
            check_stop=self.check_stop,
        )
        lists, scores = rank(quotas, self.scorer, users, rows, trimmed=trimmed, started=started)
        # Replacing the zeros rules out the quickest ways to rank, so it is done only where needed.
        if self.zeros_in_cold_order and len(tied := np.flatnonzero((scores == 0).any(axis=1))):
            trimmed = None if trimmed is None else trimmed.take(tied)
            lists[tied], ordered = rank(
                quotas.take(tied),
                self._without_zeros,
                users.take(tied),
                rows[tied],
                trimmed=trimmed,
                started=None if started is None else started[tied],
            )
            scores[tied] = np.where(abs(ordered) <= TINY * quotas.n_items, 0, ordered)
        return lists, scores

    @cached_property
    def _without_zeros(self) -> Scorer:
        """Returns the scorer with each zero replaced by a tiny score in a cold user's order."""
        cold_scores = self.scorer.scores(Histories.empty(), np.array([-1], np.int32))[0]
        places = np.unique(cold_scores, return_inverse=True)[1]
        return _ZerosReplaced(self.scorer, (1 + places) * TINY)


@dataclass(frozen=True, eq=False)
class _ZerosReplaced(Scorer):
    """Gives another scorer's scores, with a number for each item in place of a zero."""

    scorer: Scorer
    in_place_of_zero: Array

    def scores(self, users: Histories, rows: Array) -> Array:
        scores = self.scorer.scores(users, rows)
        return np.where(scores == 0, self.in_place_of_zero, scores)

    def _shortcut(self) -> HistoryScores | SparseSum | None:
        """Returns these scores in a form that is quicker to rank, if the scorer has one."""
        shortcut = self.scorer.shortcut
        if isinstance(shortcut, HistoryScores | SparseSum):
            return shortcut.with_zeros_as(self.in_place_of_zero)
        return None


def rank_task(
    scorer: Scorer,
    task: Task,
    k: int,
    threads: int = 1,
    rules: ListRules | None = None,
    check_stop: Callable[[], None] = lambda: None,
) -> Array:
    """Returns a list of `k` items for each of the task's users.

    The events that --window or --k-core trimmed count as a user's history only if there are
    `rules`.
    """
    quotas = (rules or ListRules()).quotas_for(task.train).for_users(task.truth.user_ids)
    maker = ListMaker(
        scorer, task.keep_repeats, threads=threads, check_stop=check_stop, view=task.train
    )
    users, rows, trimmed = task.histories, task.train_rows, task.trimmed if rules else None
    if not isinstance(users, Prefixes):
        return maker.best(quotas, users, rows, k, trimmed)[0]
    lists = np.empty((len(rows), k), np.int32)
    # `Prefixes` has a history for each target (--targets every), and is expanded a block at a time.
    # `older` has the start of a long history, which the model does not see but must not repeat.
    for block, older in users.blocks():
        block_quotas = quotas.take(block)
        if len(older) and (not task.keep_repeats or quotas.max_repeats == 0):
            block_quotas = block_quotas.within(np.bincount(older, minlength=quotas.n_items) == 0)
        block_trimmed = None if trimmed is None else trimmed.take(block)
        lists[block] = maker.best(block_quotas, users.take(block), rows[block], k, block_trimmed)[0]
    return lists
