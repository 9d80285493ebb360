"""`sknn` recommends the items of similar sessions, with STAN's three decays (Garg et al., 2019).

A session is a user's events in order, and an item's position in it is that of its last event.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, NamedTuple

import numpy as np
from pydantic import Field
from scipy.sparse import csr_array

from toccf_cli.data.events import pair_keys, run_starts, sort_order
from toccf_cli.data.interactions import DAY, Array, Histories, Sequences, ranges
from toccf_cli.data.view import View
from toccf_cli.models.base import Algorithm, Grid, Job, Params, closed_form
from toccf_cli.models.neighbors import NeighborScorer, popularity_below_zero
from toccf_cli.models.weights import time_scales

BLOCK_ENTRIES = 1 << 22  # the most array entries that scoring one block of users may need
MAX_HALF_LIVES = 100  # a session's age is capped at so many, so that no score underflows


class SknnParams(Params):
    neighbors: int = Field(default=500, ge=1, description="the most similar sessions that count")
    history_decay: float = Field(
        default=0.6,
        gt=0,
        le=1,
        description="the factor on a history item's weight for each later event",
    )
    half_life: float | None = Field(
        default=None, gt=0, description="days in which a session's similarity halves"
    )
    step_decay: float = Field(
        default=0.8,
        gt=0,
        le=1,
        description="the factor on a score for each step from the shared item",
    )
    reach: int = Field(
        default=30, ge=1, le=10**6, description="the most steps over which an item counts"
    )
    sample: int = Field(
        default=1000, ge=1, description="how many of an item's latest sessions it can find"
    )

    default_axes: ClassVar[tuple[str, ...]] = ("history_decay", "half_life", "step_decay")

    @classmethod
    def axis_values(cls, train: View) -> Grid:
        return {
            "neighbors": [100, 500, 2000],
            "history_decay": [0.4, 0.6, 0.8],
            "half_life": [*time_scales(train)[-2:], None],
            "step_decay": [0.6, 0.8, 0.95],
        }


class Neighbors(NamedTuple):
    """Holds pairs of a user and a similar session, sorted by user."""

    users: Array
    anchors: Array  # the session's entry for the user's latest item that both have
    similarities: Array


@dataclass(frozen=True, eq=False)
class SessionNeighbors(NeighborScorer):
    """Holds the training sessions. An entry is one item of one session, in the session's order."""

    session_starts: Array  # where each session's entries start
    session_weights: Array  # each session's decay with age / sqrt(its number of items)
    sessions: Array  # each entry's session
    items: Array  # each entry's item
    positions: Array  # each entry's position in its session
    item_starts: Array  # where each item starts in `item_entries`
    item_entries: Array  # an inverted index: each item's entries in its latest sessions
    neighbors: int
    history_decay: float
    step_decay: float
    reach: int

    @cached_property
    def block_users(self) -> int:
        """How many users are scored at once."""
        widest = max(
            int(np.diff(self.item_starts).max()), 2 * min(self.neighbors, len(self.session_weights))
        )
        return max(1, BLOCK_ENTRIES // (widest * self.reach))

    def sparse_scores(self, users: Histories) -> csr_array:
        """Scores the items of each user's nearest sessions, as a sparse users x items matrix."""
        user_rows, anchors, similarities = self._nearest(self._similar_sessions(users))
        sessions = self.sessions[anchors]
        indptr, entries = ranges(
            np.maximum(self.session_starts[sessions], anchors - self.reach),
            np.minimum(self.session_starts[sessions + 1], anchors + self.reach + 1),
        )
        steps = abs(self.positions[entries] - np.repeat(self.positions[anchors], np.diff(indptr)))
        step_weights = np.append(self.step_decay ** np.arange(self.reach + 1), 0)
        item_weights = csr_array(
            (step_weights.take(steps, mode="clip"), self.items[entries], indptr),
            shape=(len(anchors), len(self.fill_scores)),
        )
        starts = np.searchsorted(user_rows, np.arange(users.n_users + 1))
        neighbor_weights = csr_array(
            (similarities, np.arange(len(anchors)), starts), shape=(users.n_users, len(anchors))
        )
        return neighbor_weights @ item_weights

    def _similar_sessions(self, users: Histories) -> Neighbors:
        """Finds the sessions in the inverted index that share an item with a user's last events."""
        events = users.sequences
        stops = events.indptr[1:]
        indptr, latest = ranges(np.maximum(events.indptr[:-1], stops - self.reach), stops)
        recent = Sequences(indptr, events.items[latest], events.times[latest])
        last = _last_events(recent)[::-1]  # each user's last event with each item, latest first
        user_rows, items = recent.entry_rows()[last], recent.items[last]
        weights = self.history_decay ** np.arange(self.reach)
        weights = weights[indptr[user_rows + 1] - 1 - last] / np.sqrt(users.lengths[user_rows])

        match_indptr, places = ranges(self.item_starts[items], self.item_starts[items + 1])
        user_rows, entries = np.repeat(user_rows, np.diff(match_indptr)), self.item_entries[places]
        keys = pair_keys(user_rows, self.sessions[entries])
        # A user's latest item comes first, so a session's first match is its anchor.
        _, firsts, pairs = np.unique(keys, return_index=True, return_inverse=True)
        overlaps = np.bincount(pairs, np.repeat(weights, np.diff(match_indptr)))
        anchors = entries[firsts]
        similarities = overlaps * self.session_weights[self.sessions[anchors]]
        return Neighbors(user_rows[firsts], anchors, similarities)

    def _nearest(self, similar: Neighbors) -> Neighbors:
        """Keeps each user's `neighbors` most similar sessions. Ties go to the one listed first."""
        kept = np.ones(len(similar.users), bool)
        counts = np.bincount(similar.users)
        too_many = counts > self.neighbors
        for count, stop in zip(counts[too_many], np.cumsum(counts)[too_many], strict=True):
            user_slice = slice(stop - count, stop)
            order = np.argsort(-similar.similarities[user_slice], kind="stable")
            kept[user_slice][order[self.neighbors :]] = False
        return Neighbors(*(array[kept] for array in similar))


def _last_events(sequences: Sequences) -> Array:
    """Returns the places of each user's last event with each item, in rising order."""
    keys = pair_keys(sequences.entry_rows(), sequences.items)
    places: Array = np.sort(len(keys) - 1 - np.unique(keys[::-1], return_index=True)[1])
    return places


def solve(params: SknnParams, job: Job) -> SessionNeighbors:
    """Indexes the past sessions, among which a history's neighbours are found."""
    train, events = job.train, job.train.sequences
    last_events = _last_events(events)
    job.check_stop()
    sessions, items = events.entry_rows()[last_events], events.items[last_events]
    ages = train.now - events.times[events.indptr[1:] - 1]
    weights = 1 / np.sqrt(train.lengths)
    if params.half_life is not None:
        weights *= np.exp2(-np.minimum(ages / DAY / params.half_life, MAX_HALF_LIVES))
    by_item = sort_order(items, ages[sessions])
    starts = run_starts(items[by_item])
    ranks = np.arange(len(items)) - np.repeat(starts, np.diff(starts, append=len(items)))
    by_item = by_item[ranks < params.sample]
    return SessionNeighbors(
        popularity_below_zero(train),
        session_starts=train.indptr,
        session_weights=weights,
        sessions=sessions,
        items=items,
        positions=(last_events - events.indptr[sessions]).astype(np.int32),
        item_starts=np.searchsorted(items[by_item], np.arange(train.n_items + 1)),
        item_entries=by_item,
        **params.model_dump(exclude={"half_life", "sample"}),
    )


MODEL = Algorithm(SknnParams, closed_form(solve), memory=lambda train, _: 150 * len(train.items))
