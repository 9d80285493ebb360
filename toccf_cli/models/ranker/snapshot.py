"""A snapshot holds what is known at a cut, and gives any history its candidates and features.

`features.py` explains the features' names. A period is one horizon long.
"""

import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from toccf_cli.data.events import pair_keys, positions, sort_order
from toccf_cli.data.interactions import Array, Histories, Sequences
from toccf_cli.data.tasks import TaskKind
from toccf_cli.data.view import View, without_signals
from toccf_cli.kernels import candidates as kernels
from toccf_cli.kernels.selection import select_best
from toccf_cli.models.base import Job
from toccf_cli.models.parallel import even_slices
from toccf_cli.models.ranker import features as layout
from toccf_cli.models.ranker.features import ROW, relative_to_best, rows_of
from toccf_cli.models.ranker.item_similarity import cooccurrence, ease_matrix
from toccf_cli.models.ranker.popularity import item_features
from toccf_cli.models.ranker.sessions import SESSION_SOURCES, SessionScores, fit_sessions
from toccf_cli.models.ranker.signals import SignalTables, UserSignals, signal_tables
from toccf_cli.models.ranker.table_features import TableFeatures, feature_list, table_features
from toccf_cli.models.scorers import Scorer
from toccf_cli.models.sknn import SessionNeighbors

# Each of these features gives a list of popular items.
POPULAR_BY = ("share 1/4", "visits 4", "newcomers 8", "uptake")
POPULAR_ITEMS = 400  # in each list; enough to get past the items that most users already have
PER_COMPONENT = 20  # candidates from each component, which is another model that the ranker uses
COMPONENT_SCORES = 1 << 22  # the most scores of a component that are held at once
LAST_EVENT_SPANS = (0.25, 1, 6)  # periods
PERIODS_AVERAGED = 5  # under a horizon such as 2%, a period's length is the mean of this many
BLOCK_USERS = 128  # users scored at once, so that their features fit in the CPU's cache


class Candidates(NamedTuple):
    """Holds several users' candidates. User u's are those from `starts[u]` to `starts[u + 1]`."""

    starts: Array
    items: Array
    features: Array  # float32, features x candidates


@dataclass(frozen=True, eq=False, kw_only=True)
class Snapshot(Scorer):
    """Holds the item features and similarities at one cut. `Ranker` adds the scoring."""

    item_features: Array  # items x ITEM_FEATURES
    popular_items: Array  # a row for each of POPULAR_BY
    neighbor_starts: Array  # with the next two, each item's neighbours as compressed sparse rows
    neighbors: Array
    cooccurrences: Array
    ease_items: Array  # the items that `ease_matrix` covers
    ease_matrix: Array
    now: int
    period: float  # the unit of all ages, in microseconds
    keep_repeats: bool  # whether a user's own items may be candidates
    # Under last-out, each item's event times in order, to count them up to a user's last event.
    event_starts: Array | None = None
    event_times: Array | None = None
    # Under --targets every, the `sknn` model and the random walk from `fit_sessions`.
    sessions: tuple[SessionNeighbors, ...] = ()
    walk: dict[str, Array] = field(default_factory=dict)
    parts: tuple[Scorer, ...] = ()  # the fitted components
    signals: dict[str, Array] = field(default_factory=dict)  # `SignalTables`, if it reads signals
    table: tuple[TableFeatures, ...] = ()  # one, if it reads a table of items

    @property
    def kinds(self) -> list[str] | None:
        """Returns the signal kinds with features of their own, or None if signals are ignored."""
        return self.signals["kinds"].tolist() if self.signals else None

    def is_cold(self, users: Histories) -> Array:
        """Marks the users with no event that this snapshot can use. They share their candidates."""
        cold: Array = (users.with_signals if self.signals or self.parts else users).lengths == 0
        return cold

    @cached_property
    def _sources(self) -> kernels.Sources:
        return kernels.Sources(
            self.neighbor_starts,
            self.neighbors,
            self.cooccurrences,
            self.ease_items,
            positions(self.ease_items, len(self.item_features)),
            self.ease_matrix,
            self.popular_items,
            int(np.diff(self.neighbor_starts).max()),
            self.now,
            self.period,
            self.keep_repeats,
        )

    def candidates(self, users: Histories, rows: Array, targets: Array | None = None) -> Candidates:
        """Returns the candidates of one or more users, with their features.

        `rows` has each user's row in training, or -1. For training, `targets` has the `pair_keys`
        of the users' next choices. A user who chose no candidate then gets an empty list, since
        there is nothing to learn from it.
        """
        sequences, n_items = users.sequences, len(self.item_features)
        extra, signals = self._component_candidates(users, rows), None
        sessions = [SessionScores(sknn, self.walk, users) for sknn in self.sessions]
        extra = np.hstack([extra, *(session_scores.candidates() for session_scores in sessions)])
        if self.signals:
            tables = SignalTables(**self.signals)
            signals = UserSignals(tables, users, self.period, self.keep_repeats)
            extra = np.hstack([extra, signals.candidates()])
        events = users.with_signals.sequences if self.signals else sequences
        profiles = [(table, table.profiles(events)) for table in self.table]
        extra = np.hstack([extra, *(table.candidates(profile) for table, profile in profiles)])
        capacity = users.n_users * kernels.most_candidates(len(self.popular_items), extra.shape[1])
        starts, items = np.empty(users.n_users + 1, np.int64), np.empty(capacity, np.int32)
        # This has a column per candidate: its similarities to the history, then its repeat counts.
        pair_features = np.zeros((kernels.PAIR_ROWS, capacity), np.float32)
        arrays = sequences.indptr, sequences.items, sequences.times
        kernels.generate_candidates(
            arrays, self._sources, extra, _scratch(n_items), starts, items, pair_features
        )
        items, pair_features = items[: starts[-1]], pair_features[:, : starts[-1]]
        if targets is not None:
            starts, items, pair_features = _lists_with_a_hit(
                Candidates(starts, items, pair_features), targets
            )
        sizes = np.diff(starts)

        signal_rows = slice(len(layout.FEATURES), len(layout.feature_layout((), self.kinds)))
        session_rows = slice(
            signal_rows.stop, signal_rows.stop + 2 * len(SESSION_SOURCES) * len(sessions)
        )
        first_table_row = session_rows.stop + 2 * len(self.parts)
        n_features = first_table_row + sum(len(table.groups) for table in self.table)
        features = np.zeros((n_features, len(items)), np.float32)
        for table, profile in profiles:
            features[first_table_row:] = table.candidate_features(profile, starts, items)
        if signals:
            features[signal_rows] = signals.features(starts, items)
        for session_scores in sessions:
            logs = features[session_rows][::2] = session_scores.features(starts, items)
            features[session_rows][1::2] = relative_to_best(np.expm1(logs), starts)
        features[rows_of(layout.ITEM_FEATURES)] = self.item_features.take(items, axis=0).T
        user_features, latest, mean_shares = self._user_features(sequences)
        features[rows_of(layout.USER_FEATURES)] = np.repeat(user_features, sizes, axis=1)
        similarities = pair_features[: -kernels.REPEAT_ROWS]
        roots = np.copysign(np.sqrt(np.abs(similarities)), similarities)
        features[rows_of(layout.SIMILARITY_FEATURES)] = roots
        features[rows_of(layout.RELATIVE_FEATURES)] = relative_to_best(roots, starts)
        if self.keep_repeats:
            features[rows_of(layout.REPEAT_FEATURES)] = _repeat_features(
                pair_features[-kernels.REPEAT_ROWS :], starts
            )
        warm = np.repeat(sequences.lengths > 0, sizes)
        features[ROW["popularity gap"]] = warm * np.abs(
            features[ROW["share"]] - np.repeat(mean_shares, sizes)
        )
        if self.event_starts is not None and self.event_times is not None:
            counts = features[rows_of(layout.LAST_EVENT_FEATURES)]
            spans = (np.array(LAST_EVENT_SPANS) * self.period).astype(np.int64)
            ends = np.repeat(latest, sizes)
            kernels.count_until(self.event_starts, self.event_times, items, ends, spans, counts)
            np.log1p(counts, out=counts)
        self._add_components(users, rows, Candidates(starts, items, features[:first_table_row]))
        return Candidates(starts, items, features)

    def _user_features(self, sequences: Sequences) -> tuple[Array, Array, Array]:
        """Returns USER_FEATURES x users, each user's latest time, and their items' mean "share"."""
        lengths, warm = sequences.lengths, sequences.lengths > 0
        firsts, lasts = sequences.indptr[:-1][warm], sequences.indptr[1:][warm] - 1
        first, previous, latest = np.full((3, len(lengths)), self.now)
        first[warm], latest[warm] = sequences.times[firsts], sequences.times[lasts]
        previous[warm] = sequences.times[np.maximum(lasts - 1, firsts)]
        now = np.maximum(latest, self.now) if self.event_times is None else latest
        ages = np.array([now - latest, now - first, latest - previous]) / self.period
        shares = self.item_features[sequences.items, ROW["share"]]
        mean_shares = np.bincount(sequences.entry_rows(), shares, len(lengths)) / np.maximum(
            lengths, 1
        )
        return (
            np.log1p(np.vstack([lengths, ages])).astype(np.float32),
            latest,
            mean_shares.astype(np.float32),
        )

    def _blocks(self, users: Histories, rows: Array) -> list[tuple[slice, Histories, Array]]:
        """Splits the users into blocks for which a component's scores fit in memory.

        Returns each block's slice of the users, its histories and its training rows.
        """
        size = max(1, COMPONENT_SCORES // len(self.item_features))
        blocks = even_slices(users.n_users, size) if self.parts else []
        return [(b, users.take(np.arange(b.start, b.stop)), rows[b]) for b in blocks]

    def _part_scores(self, part: Scorer, users: Histories, rows: Array) -> Array:
        """Returns a component's scores. An item that it lacks gets the user's lowest score."""
        scores = part.scores(users, rows)[:, : len(self.item_features)]
        if missing := len(self.item_features) - scores.shape[1]:
            return np.hstack([scores, np.repeat(scores.min(axis=1, keepdims=True), missing, 1)])
        return scores

    def _component_candidates(self, users: Histories, rows: Array) -> Array:
        """Returns a row for each user with every component's best items outside the history."""
        extra = np.full((len(self.parts), users.n_users, PER_COMPONENT), -1, np.int32)
        for block, histories, block_rows in self._blocks(users, rows):
            for part, best in zip(self.parts, extra[:, block], strict=True):
                scores = np.ascontiguousarray(
                    self._part_scores(part, histories, block_rows), np.float32
                )
                blanks = np.full(best.shape, -np.inf, np.float32)
                select_best(scores, histories.indptr, histories.items, best, blanks)
        return np.ascontiguousarray(extra.transpose(1, 0, 2)).reshape(users.n_users, -1)

    def _add_components(self, users: Histories, rows: Array, lists: Candidates) -> None:
        """Fills in the features that come from the components' scores."""
        starts, items, features = lists
        first = len(features) - 2 * len(self.parts)
        raw = features[first::2]  # each component has two rows: its raw and its relative score
        for block, histories, block_rows in self._blocks(users, rows):
            columns = slice(starts[block.start], starts[block.stop])
            block_users = np.repeat(np.arange(histories.n_users), np.diff(starts)[block])
            for part, row in zip(self.parts, raw, strict=True):
                scores = self._part_scores(part, histories, block_rows)
                row[columns] = np.arcsinh(scores[block_users, items[columns]])
        if self.parts:
            above_lowest = raw + kernels.highest_in_lists(-raw, starts)
            features[first + 1 :: 2] = relative_to_best(above_lowest, starts)


def take_snapshot(
    view: View,
    task_kind: TaskKind,
    parts: Sequence[Scorer],
    job: Job,
    kinds: Sequence[str] | None = None,
) -> Snapshot:
    """Computes the snapshot of a view. `parts` are the components, fitted on that view.

    `kinds` are the kinds of signal that get features of their own. With None, signals are ignored.
    """
    n_items = view.n_items if kinds is None else view.full_view.n_items
    period = period_length(view, task_kind)
    # Last-basket is treated as a split by time here. Customers return, so most last orders lie near
    # the log's end, and trends still matter.
    last_out = task_kind.last_out and not task_kind.last_basket
    tables = []
    if feature_list(view.catalog):
        table_view = without_signals(view) if kinds is None else view
        n_items, tables = table_view.n_known, [table_features(table_view, period, last_out)]
    with ThreadPoolExecutor(1) as pool:
        # The items' features take one thread, so the similarities are computed meanwhile.
        features = partial(item_features, view, period, task_kind.keep_repeats, last_out, n_items)
        get_features = pool.submit(features).result if job.threads > 1 else features
        starts, targets, values = cooccurrence(view, period, last_out, job)
        ease_items, matrix = ease_matrix(view, period, last_out, job)
        features_by_item = get_features()
    columns = [ROW[name] for name in (("share",) if last_out else POPULAR_BY)]
    popular_items = np.argsort(-features_by_item[: view.n_items, columns].T, kind="stable")[
        :, :POPULAR_ITEMS
    ]
    event_starts = event_times = None
    if task_kind.last_out:
        items, times = view.events.items, view.events.times
        event_starts = np.concatenate(([0], np.cumsum(np.bincount(items, minlength=n_items))))
        event_times = times[sort_order(items)]
    sessions, walk = fit_sessions(view, period, job) if task_kind.every_target else ((), {})
    return Snapshot(
        item_features=features_by_item,
        popular_items=np.ascontiguousarray(popular_items, np.int32),
        neighbor_starts=np.pad(starts, (0, n_items - view.n_items), "edge"),
        neighbors=targets,
        cooccurrences=values,
        ease_items=ease_items,
        ease_matrix=matrix,
        now=view.now,
        period=period,
        keep_repeats=task_kind.keep_repeats,
        event_starts=event_starts,
        event_times=event_times,
        sessions=sessions,
        walk=walk,
        parts=tuple(parts),
        signals={}
        if kinds is None
        else signal_tables(view, kinds, period, last_out, n_items)._asdict(),
        table=tuple(tables),
    )


def period_length(view: View, task_kind: TaskKind) -> float:
    """Returns the length of a period in microseconds.

    Under a horizon such as 2%, that is how long the log has lately taken to gain so many events.
    """
    assert task_kind.horizon is not None
    if task_kind.horizon.length:
        return float(task_kind.horizon.length)
    times, share = view.events.times, float(task_kind.horizon.share)
    recent = min(1.0, PERIODS_AVERAGED * share)
    span = view.now - int(times[int((1 - recent) * (len(times) - 1))])
    return max(1.0, span * share / recent or (view.now - int(times[0])) * share)


_per_thread = threading.local()


def _scratch(n_items: int) -> tuple[Array, Array]:
    """Returns this thread's working arrays, which are reused since allocating them is slow."""
    if len(getattr(_per_thread, "slots", ())) != n_items:
        _per_thread.slots, _per_thread.taken = np.zeros(n_items, np.int32), np.zeros(n_items, bool)
    return _per_thread.slots, _per_thread.taken


def _lists_with_a_hit(lists: Candidates, targets: Array) -> Candidates:
    """Empties the list of each user who has no candidate among the `pair_keys` in `targets`."""
    sizes = np.diff(lists.starts)
    users = np.repeat(np.arange(len(sizes)), sizes)
    has_hit = np.bincount(users, np.isin(pair_keys(users, lists.items), targets), len(sizes)) > 0
    kept = has_hit[users]
    starts = np.concatenate(([0], np.cumsum(sizes * has_hit)))
    return Candidates(starts, lists.items[kept], lists.features.compress(kept, axis=1))


def _repeat_features(repeats: Array, starts: Array) -> Array:
    """Computes REPEAT_FEATURES from the kernel's counts and ages of a user's earlier events."""
    count, idle, age = repeats[-3:]
    gap = (age - idle) / np.maximum(count - 1, 1)
    due = np.where(gap > 0, idle / np.maximum(gap, 0.05), 0)
    habits: Array = np.vstack([np.log1p([*repeats, gap, due]), relative_to_best(count, starts)])
    return habits
