"""Gives `ranker` candidates and features from signals.

They come from the user's own signals, from each item's, and from which targets follow which
signals. The commonest kinds also get features of their own.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from toccf_cli.data.events import pair_keys
from toccf_cli.data.interactions import Array, Histories, Sequences
from toccf_cli.data.signals import KIND, TARGET
from toccf_cli.data.view import View
from toccf_cli.models.ranker.popularity import PSEUDO_COUNT, visit_length

MOST_KINDS = 8  # that get features of their own; the general signal features count every kind
# A user has "seen" an item if they have a signal with it. Half-lives are in periods (horizons).
SEEN_CANDIDATES, FOLLOWING_CANDIDATES, POPULAR_CANDIDATES = 50, 16, 14
SEEN_HALF_LIVES, KIND_HALF_LIVES, ITEM_HALF_LIVES = (0.25, 1.5, 8.0), (1.5, 8.0), (0.25, 1.0, 4.0)
POSITION_DECAY = 0.7  # a signal's weight is multiplied by this for each later event
NEGLIGIBLE_COUNT = 0.05  # a decayed count below this is next to nothing
# A target "follows" the signals among its user's FOLLOW_WINDOW events before it. Only the log's
# latest FOLLOW_TARGETS targets are counted.
FOLLOW_WINDOW, FOLLOW_TARGETS, FOLLOW_HALF_LIFE = 20, 200_000, 16
FOLLOWERS = 30  # how many of the items that follow it are kept for each item
FOLLOW_HISTORY = 20  # how many of a user's seen items have their followers looked up


class SignalTables(NamedTuple):
    """Holds per-item statistics of the signals before a cut. All its fields are arrays."""

    kind_names: Array  # text; the name of each of the view's kind codes
    kinds: Array  # text; the kinds with features of their own, even if this cut has no such event
    item_features: Array  # items x (3 decayed shares, users, conversion, and a share per kind)
    popular_items: Array  # the items that have lately had the most signals
    follower_starts: Array  # with the next two, compressed sparse rows from signals to targets
    followers: Array
    follower_weights: Array
    now: Array  # the time from which ages count, unless the user has a later event
    visit_length: Array  # microseconds; events within this time count as one visit


def commonest_kinds(view: View) -> list[str]:
    """Returns the kinds of signal that get features of their own, sorted by name.

    A log with a single kind gets none, since they would repeat the general signal features.
    """
    counts = np.bincount(view.full_view.columns[KIND], minlength=len(view.kind_names))[1:]
    names = view.kind_names[1:][np.argsort(-counts, kind="stable")[:MOST_KINDS]]
    return sorted(names) if len(names) > 1 else []


def signal_tables(
    view: View, kinds: Sequence[str], period: float, last_out: bool, n_items: int = 0
) -> SignalTables:
    """Computes the signal statistics of a view.

    `kinds` get features of their own, `period` is in microseconds, and `n_items` may add items that
    have no events. Under `last_out` each user is cut at a different time, so no event decays.
    """
    all_events, names = view.full_view, view.kind_names
    events, n_items = all_events.sequences, n_items or all_events.n_items
    codes = _kind_codes(events)
    ages = ((all_events.now - events.times) / period * (not last_out)).astype(np.float32)

    def shares(rows: Array, half_life: float) -> Array:
        weights = np.exp2(-np.minimum(ages[rows] / np.float32(half_life), 60))
        sums = np.bincount(events.items[rows], weights, n_items)
        logs: Array = np.log((sums + PSEUDO_COUNT) / (sums.sum() + 1))
        return logs

    signals = np.flatnonzero(codes != TARGET)
    target_users = np.bincount(view.items, minlength=n_items)
    columns = [shares(signals, half_life) for half_life in ITEM_HALF_LIVES]
    all_users = np.bincount(all_events.items, minlength=n_items)  # 0 for an item without events
    columns.append(np.log(np.maximum(all_users, PSEUDO_COUNT) / len(all_events.items)))
    # An item with few users is taken to convert as the average one does.
    mean_conversion = len(view.items) / len(all_events.items)
    columns.append(np.log((target_users + 1) / (all_users * mean_conversion + 1)))
    columns += [shares((names == kind)[codes], ITEM_HALF_LIVES[-1]) for kind in kinds]
    matrix = _followers(events, codes, ages, n_items)
    return SignalTables(
        kind_names=names.astype(str),
        kinds=np.array(kinds, str),
        item_features=np.column_stack(columns).astype(np.float32),
        popular_items=np.argsort(-columns[1], kind="stable")[:POPULAR_CANDIDATES].astype(np.int32),
        follower_starts=matrix.indptr,
        followers=matrix.indices,
        follower_weights=matrix.data,
        now=np.array(np.iinfo(np.int64).min if last_out else all_events.now),
        visit_length=np.array(visit_length(view)),
    )


def _kind_codes(events: Sequences) -> Array:
    return events.columns.get(KIND, np.full(len(events.items), TARGET, np.int8))


def _followers(events: Sequences, kinds: Array, ages: Array, n_items: int) -> csr_array:
    """Returns items x items: how strongly a signal with the row leads to a target of the column."""
    targets = np.flatnonzero(kinds == TARGET)
    if len(targets) > FOLLOW_TARGETS:
        targets = targets[np.argsort(events.times[targets], kind="stable")[-FOLLOW_TARGETS:]]
    firsts = events.indptr[np.searchsorted(events.indptr, targets, "right") - 1]
    earlier = targets[:, None] - np.arange(1, FOLLOW_WINDOW + 1)
    row, step = np.nonzero(earlier >= firsts[:, None])
    earlier, targets = earlier[row, step], targets[row]
    kept = (kinds[earlier] != TARGET) & (events.items[earlier] != events.items[targets])
    sources, targets = events.items[earlier[kept]], targets[kept]
    weights = np.exp2(-np.minimum(ages[targets] / FOLLOW_HALF_LIFE, 16))
    counts = np.bincount(events.items[kinds != TARGET], minlength=n_items)
    weights /= np.sqrt(counts[sources] + 5, dtype=np.float32)
    matrix = csr_array((weights, (sources, events.items[targets])), (n_items, n_items))
    rows, _, best = _best_in_rows(matrix.indptr, matrix.data, FOLLOWERS)
    return csr_array((matrix.data[best], (rows, matrix.indices[best])), matrix.shape)


def _best_in_rows(indptr: Array, values: Array, count: int) -> tuple[Array, Array, Array]:
    """Finds the `count` highest positive values of each sparse row.

    Returns each one's row, its rank within that row, and its index in `values`.
    """
    rows = np.repeat(np.arange(len(indptr) - 1), np.diff(indptr))
    # Positive floats sort as their bits do.
    order = np.argsort((rows << 32) - values.astype(np.float32).view(np.int32), kind="stable")
    ranks = np.arange(len(order)) - indptr[rows]
    kept = (ranks < count) & (values[order] > 0)
    return rows[kept], ranks[kept], order[kept]


class UserSignals:
    """Computes candidates and features from the signals of a block of users."""

    def __init__(
        self, tables: SignalTables, users: Histories, period: float, keep_repeats: bool
    ) -> None:
        self._tables, self._pairs = tables, users.with_signals
        pairs, events = self._pairs, self._pairs.sequences
        rows, kinds = events.entry_rows(), _kind_codes(events)
        self._keys = pair_keys(pairs.entry_rows(), pairs.items)
        # For each event, these are its (user, item) pair, and its user's last event.
        entries = np.searchsorted(self._keys, pair_keys(rows, events.items))
        ends = events.indptr[1:][rows] - 1
        ages = (np.maximum(events.times[ends], tables.now) - events.times) / period
        is_signal = kinds != TARGET
        decays = {
            half_life: np.exp2(-np.minimum(ages / half_life, 60)) for half_life in SEEN_HALF_LIVES
        }

        def sum_by_pair(weights: Array) -> Array:
            return np.bincount(entries, weights, len(self._keys))

        def max_by_pair(values: Array) -> Array:
            maxima = np.zeros(len(self._keys), values.dtype)
            np.maximum.at(maxima, entries, values)
            return maxima

        places = np.arange(1, len(entries) + 1)
        last_target = max_by_pair(places * ~is_signal)
        visits = (events.times[ends] - events.times) // tables.visit_length
        visit_firsts = np.zeros(len(entries), bool)
        visit_firsts[np.unique(pair_keys(entries, visits), return_index=True)[1]] = True
        seen = [sum_by_pair(decays[half_life] * is_signal) for half_life in SEEN_HALF_LIVES]
        decayed = [
            *seen,
            sum_by_pair(decays[1.5]),
            sum_by_pair(decays[8.0] * visit_firsts),
            sum_by_pair(decays[1.5] * (places > last_target[entries])),
            sum_by_pair(POSITION_DECAY ** np.minimum(ends + 1 - places, 100) * is_signal),
        ]
        by_kind = [
            sum_by_pair(decays[half_life] * (tables.kind_names == kind)[kinds])
            for kind in tables.kinds
            for half_life in KIND_HALF_LIVES
        ]
        # The rows are in the order of `features.SEEN_FEATURES`, followed by each kind's features.
        self._pair_features = np.vstack(
            [
                *(np.log1p(counts / NEGLIGIBLE_COUNT) for counts in decayed),
                np.log1p(sum_by_pair(is_signal)),
                max_by_pair(is_signal / (1 + ages)),
                *(np.log1p(counts / NEGLIGIBLE_COUNT) for counts in by_kind),
            ],
            dtype=np.float32,
        )
        self._user_features = np.log1p(
            [
                np.bincount(rows, event_weights, pairs.n_users)
                for event_weights in (is_signal, *decays.values())
            ]
        )
        self._interest = seen[1] + 0.2 * seen[2]  # each pair's signals, decayed with age
        self._is_recommendable = keep_repeats | (last_target == 0)
        self._follow_scores = self._following()

    def _following(self) -> list[csr_array]:
        """Returns two users x items matrices, which score the followers of each user's seen items.

        The first weights the seen items equally, and the second by their decayed counts of signals.
        """
        tables, pairs, n_items = self._tables, self._pairs, len(self._tables.item_features)
        arrays = tables.follower_weights, tables.followers, tables.follower_starts
        followers = csr_array(arrays, (n_items, n_items))
        rows, _, best = _best_in_rows(pairs.indptr, self._interest, FOLLOW_HISTORY)
        places = rows.astype(followers.indices.dtype), pairs.items[best]
        return [
            csr_array((weights.astype(np.float32), places), (pairs.n_users, n_items)) @ followers
            for weights in (np.ones(len(best)), np.minimum(self._interest[best], 2))
        ]

    def candidates(self) -> Array:
        """Returns a row of items for each user, padded with -1."""
        pairs, following = self._pairs, self._follow_scores[1]
        blocks = []
        for indptr, items, values, count in (
            (pairs.indptr, pairs.items, self._interest * self._is_recommendable, SEEN_CANDIDATES),
            (following.indptr, following.indices, following.data, FOLLOWING_CANDIDATES),
        ):
            rows, ranks, best = _best_in_rows(indptr, values, count)
            blocks.append(np.full((pairs.n_users, count), -1, np.int32))
            blocks[-1][rows, ranks] = items[best]
        return np.hstack([*blocks, np.tile(self._tables.popular_items, (pairs.n_users, 1))])

    def features(self, starts: Array, items: Array) -> Array:
        """Returns the signal features x candidates, in the order of `features.signal_features`.

        `items` has the candidates, and user u's begin at `starts[u]`.
        """
        users = np.repeat(np.arange(len(starts) - 1), np.diff(starts))
        candidate_keys = pair_keys(users, items)
        entries = np.searchsorted(self._keys, candidate_keys)
        in_history = np.flatnonzero(np.append(self._keys, -1)[entries] == candidate_keys)
        pair_rows = np.zeros((len(self._pair_features), len(items)), np.float32)
        pair_rows[:, in_history] = self._pair_features[:, entries[in_history]]
        item_rows = self._tables.item_features.take(items, axis=0).T
        following = np.zeros((len(self._follow_scores), len(items)), np.float32)
        for row, scores in zip(following, self._follow_scores if len(items) else (), strict=False):
            scores.sort_indices()
            row[:] = np.sqrt(scores[users, items])
        n_kinds = len(self._tables.kinds)
        n_seen_rows, n_item_rows = (
            len(pair_rows) - len(KIND_HALF_LIVES) * n_kinds,
            len(item_rows) - n_kinds,
        )
        blocks = (
            pair_rows[:n_seen_rows],
            following,
            item_rows[:n_item_rows],
            self._user_features[:, users],
        )
        return np.vstack(
            [*blocks, pair_rows[n_seen_rows:], item_rows[n_item_rows:]], dtype=np.float32
        )
