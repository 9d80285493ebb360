"""Gives the ranker candidates and features from the table of items, as it was known at a cut.

An item has a sparse TF-IDF vector over terms (words, categories and bins of numbers), and a dense
one if the table has vectors. An unseen item is in the table, but has no events yet.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from toccf_cli.data.events import pair_keys
from toccf_cli.data.interactions import Array, Sequences
from toccf_cli.data.item_table import UNDATED, ItemTable, Use
from toccf_cli.data.view import View
from toccf_cli.kernels.scoring import pack_panels
from toccf_cli.kernels.selection import select_best
from toccf_cli.kernels.sparse_lists import list_sparse_sums
from toccf_cli.kernels.vectors import Table
from toccf_cli.models.item_vectors import item_vectors, rows_of_terms
from toccf_cli.models.ranker.features import Feature, relative_to_best
from toccf_cli.models.ranker.popularity import PSEUDO_COUNT
from toccf_cli.models.scorers import Scorer, factor_scores

TABLE_VERSION = 1  # change it when results change, so that fits with a table are made again
HISTORY_EVENTS = 40  # how many of a user's latest events count
DECAY = 0.6  # under the "recent" weighting, each later event multiplies an event's weight by this
WEIGHTINGS = {"whole": "the user's items", "recent": "their last items", "last": "their last item"}
WHOLE, RECENT, LAST = range(3)
# A column's use is words, categories, numbers or vectors. Only this many of a use get features of
# their own, but the overall similarity counts them all.
MOST_COLUMNS = 4
ITEMS_PER_TERM = 200  # a term's postings keep this many most active items, and as many newest ones
# Candidates per user: items with similar terms, similar unseen items, the newest unseen items, and
# items with similar dense vectors.
ALIKE, ALIKE_UNSEEN, NEWEST, ALIKE_VECTORS = 40, 8, 2, 16
SEARCHED_VALUES = 1 << 22  # the most floats (items x dimensions) in a pool of searched vectors


def feature_list(table: ItemTable | None) -> list[Feature]:
    """Lists the features that a table gives, in the order of their rows."""
    if table is None or (not table.uses and table.added is None):
        return []

    def likeness(by: str) -> list[Feature]:
        return [
            Feature(f"{relative}{by} {weighting}", "taste", f"is like {history}")
            for relative in ("", "relative ")
            for weighting, history in WEIGHTINGS.items()
        ]

    def named(name: str, group: str, explanation: str, *aspects: str) -> list[Feature]:
        return [Feature(f"{name} {aspect}", group, explanation) for aspect in aspects]

    features = likeness("terms")
    for name in _columns(table, "words", "categories"):
        features += named(name, "taste", f"is like the user's items in {name}", "whole", "recent")
    features += likeness("vectors") if _columns(table, "vectors") else []
    for name in _columns(table, "categories"):
        features += named(name, "taste", f"the user likes its {name}", "share", "lately", "idle")
        features += named(name, "sequence", f"its {name} follows their last items'", "next")
    for name in _columns(table, "numbers"):
        features += named(name, "taste", f"its {name} suits the user", "rank", "above", "gap")
    for name in _columns(table, "categories"):
        features += named(name, "trend", f"its {name} is popular", "size", "events", "rise")
        features += named(name, "trend", f"popular within its {name}", "within")
        features += named(name, "taste", f"people keep to its {name}", "loyalty")
    return features + (
        [] if table.added is None else named("on offer", "trend", "new on offer", "unseen", "age")
    )


def _columns(table: ItemTable, *uses: Use) -> list[str]:
    """Returns the names of the first MOST_COLUMNS columns that have one of these uses."""
    return [name for name, use in table.uses.items() if use in uses][:MOST_COLUMNS]


class Profiles(NamedTuple):
    """Holds some users' latest events, and the sums of those items' vectors."""

    users: Array  # with the next three, an entry for each event
    items: Array
    weights: Array  # WEIGHTINGS x events
    ages: Array  # in periods (horizons) before the user's last event
    terms: list[csr_array]  # for each weighting, users x terms
    vectors: list[Array]  # for each weighting, users x dimensions of the dense vectors


@dataclass(frozen=True, eq=False, kw_only=True)
class TableFeatures(Scorer):
    """Holds the known items' vectors, categories and numbers, in the form that features need.

    It inherits from `Scorer` only so that it can be saved.
    """

    starts: Array  # with the next two, the items' sparse vectors as compressed sparse rows
    terms: Array
    values: Array
    # Each of the `n_slots` columns with features of its own has a slot. The others share one more.
    term_slots: Array  # the slot of each term's column
    n_slots: int
    dense: Array  # items x dimensions
    by_activity: Array  # the items that have events, the most active first
    boosts: Array  # multiplies an item's similarity in the candidate search, to favour active items
    newest: Array  # the unseen items, the latest first
    categories: Array  # columns x items: each item's rarest value, or -1
    follow_keys: Array  # sorted pairs of categories, which are numbered across all columns
    follow_shares: Array  # for each pair, how strongly the second follows the first; then a 0
    ranks: Array  # columns of numbers x items, from 0 to 1; NaN where there is none
    item_features: Array  # items x the last features of `feature_list`
    groups: Array  # text; this and `explanations` hold those fields of each `Feature`
    explanations: Array
    period: float  # the unit of ages, in microseconds

    @property
    def features(self) -> list[Feature]:
        """Returns each feature's group and explanation. The features' names are not stored."""
        return [Feature("", *texts) for texts in zip(self.groups, self.explanations, strict=True)]

    @cached_property
    def _sparse(self) -> csr_array:
        shape = len(self.boosts), len(self.term_slots)
        return csr_array((self.values, self.terms, self.starts), shape)

    def profiles(self, sequences: Sequences) -> Profiles:
        """Returns each user's latest events, and the weighted sums of those items' vectors."""
        users = sequences.entry_rows()
        lasts = sequences.indptr[1:][users] - 1
        steps = lasts - np.arange(len(users))  # how many of its user's events follow each one
        ages = (sequences.times[lasts] - sequences.times) / self.period
        users, items, steps, ages = (
            a[steps < HISTORY_EVENTS] for a in (users, sequences.items, steps, ages)
        )
        weights = np.array([steps >= 0, DECAY**steps * (steps < 12), steps == 0])
        weights = np.array([w / np.bincount(users, w)[users] for w in weights], np.float32)
        shape = sequences.n_users, len(self.boosts)
        sums = [csr_array((w[w > 0], (users[w > 0], items[w > 0])), shape) for w in weights]
        terms = [history @ self._sparse for history in sums]
        vectors = [history @ self.dense for history in sums]
        return Profiles(users, items, weights, ages, terms, vectors)

    def candidates(self, profiles: Profiles) -> Array:
        """Returns a row for each user of items similar to their recent ones, padded with -1."""
        recent, vectors = profiles.terms[RECENT], profiles.vectors[RECENT]
        blocks = [self._best(recent, self._postings[0], ALIKE)]
        if len(self.newest):
            blocks.append(self._best(recent, self._postings[1], ALIKE_UNSEEN))
            blocks.append(np.tile(self.newest[:NEWEST], (len(vectors), 1)))
        for (pool, panels), count in zip(self._pools, (ALIKE_VECTORS, ALIKE_UNSEEN), strict=False):
            best, scores = _blank_lists(len(vectors), count)
            products = factor_scores(vectors, panels, len(pool))
            select_best(products, np.zeros(len(best) + 1, np.int64), best[0, :0], best, scores)
            blocks.append(np.where(scores > 0, pool[best], -1))
        return np.hstack(blocks, dtype=np.int32)

    @cached_property
    def _postings(self) -> list[tuple[Array, Array, Array]]:
        """Returns an inverted index from terms to items, for the seen and for the unseen items."""
        postings = []
        for items in (self.by_activity, self.newest):
            by_term = self._sparse[items].tocsc()
            lengths = np.diff(by_term.indptr)
            kept = np.arange(by_term.nnz) - np.repeat(by_term.indptr[:-1], lengths) < ITEMS_PER_TERM
            starts = np.append(0, np.cumsum(np.minimum(lengths, ITEMS_PER_TERM), dtype=np.int64))
            listed = items[by_term.indices[kept]].astype(np.uint32)
            postings.append((starts, listed, by_term.data[kept] * self.boosts[listed]))
        return postings

    @cached_property
    def _pools(self) -> list[tuple[Array, Table]]:
        """Returns the seen and the unseen items to search, each with their packed dense vectors."""
        size = SEARCHED_VALUES // self.dense.shape[1] if self.dense.shape[1] else 0
        pools = [items[:size] for items in (self.by_activity, self.newest) if len(items[:size])]
        vectors = [self.dense[pool] * self.boosts[pool, None] for pool in pools]
        panels = [pack_panels(matrix, np.zeros(len(matrix), np.float32)) for matrix in vectors]
        return list(zip(pools, panels, strict=True))

    def _best(self, users: csr_array, postings: tuple[Array, Array, Array], count: int) -> Array:
        """Returns the `count` items in `postings` that best match each user's terms."""
        items, scores = _blank_lists(users.shape[0], count)
        rows = users.indptr.astype(np.int64), users.indices.astype(np.int32), users.data
        no_fallback, allowed = (self.boosts, items[0, :0]), np.ones(len(self.boosts), bool)
        list_sparse_sums(rows, postings, no_fallback, no_fallback, allowed, True, items, scores)
        return items

    def candidate_features(self, profiles: Profiles, starts: Array, items: Array) -> Array:
        """Returns features x candidates. User u's candidates begin at `starts[u]`."""
        users = np.repeat(np.arange(len(starts) - 1), np.diff(starts))
        by_slot = self._term_similarities(profiles, users, items)
        rows = [*_with_relative(by_slot.sum(axis=0), starts)]
        rows += [np.sqrt(slot[w]) for slot in by_slot[: self.n_slots] for w in (WHOLE, RECENT)]
        if self.dense.shape[1]:
            dense = self.dense[items]
            products = [np.einsum("if,if->i", dense, sums[users]) for sums in profiles.vectors]
            rows += [*_with_relative(np.array(products), starts)]
        for categories in self.categories:
            rows += self._category_features(
                profiles, users, categories[items], categories[profiles.items]
            )
        for ranks in self.ranks:
            history_ranks = ranks[profiles.items]
            filled, n_users = ~np.isnan(history_ranks), len(starts) - 1
            totals = np.bincount(profiles.users[filled], history_ranks[filled] - 0.5, n_users)
            mean_ranks = 0.5 + totals / (
                np.bincount(profiles.users[filled], minlength=n_users) + 0.5
            )
            above = np.nan_to_num(ranks[items] - mean_ranks[users])
            rows += [np.nan_to_num(ranks[items], nan=0.5), above, np.abs(above)]
        return np.vstack([*rows, self.item_features[items].T], dtype=np.float32)

    def _term_similarities(self, profiles: Profiles, users: Array, items: Array) -> Array:
        """Returns slots x WEIGHTINGS x candidates: the dot products of item and user terms."""
        # The users' sums are laid out densely, over only the terms that any of them has.
        used = np.unique(profiles.terms[WHOLE].indices)
        places, width = np.zeros(len(self.term_slots), np.int32), len(used) + 1
        places[used] = np.arange(1, width)
        n_users = len(profiles.vectors[WHOLE])
        sums = np.zeros((n_users * width, len(WEIGHTINGS)), np.float32)
        for weighting, terms in enumerate(profiles.terms):
            owners = np.repeat(np.arange(n_users), np.diff(terms.indptr))
            sums[owners * width + places[terms.indices], weighting] = terms.data
        products = np.zeros((self.n_slots + 1, len(WEIGHTINGS), len(items)), np.float32)
        firsts = (users * width).astype(np.int32)
        for slot, matrix in self._by_slot.items():
            item_terms = matrix[items]
            cells = places.take(item_terms.indices) + np.repeat(firsts, np.diff(item_terms.indptr))
            moved = csr_array((item_terms.data, cells, item_terms.indptr), (len(items), len(sums)))
            products[slot] = (moved @ sums).T
        return products

    @cached_property
    def _by_slot(self) -> dict[int, csr_array]:
        """Splits the sparse vectors into a matrix for each slot that has terms."""
        slots, matrices = self.term_slots.take(self.terms), {}
        for slot in np.unique(self.term_slots).tolist():
            kept = slots == slot
            starts = np.append(0, np.cumsum(kept))[self.starts].astype(self.terms.dtype)
            arrays = self.values[kept], self.terms[kept], starts
            matrices[slot] = csr_array(arrays, self._sparse.shape)
        return matrices

    def _category_features(
        self, profiles: Profiles, users: Array, categories: Array, past: Array
    ) -> Iterator[Array]:
        """Yields one column's "share", "lately", "idle" and "next" features for each candidate.

        They measure its category's share of the user's whole and recent history, how lately the
        user chose that category, and how often it follows the user's last one. `categories` has
        each candidate's category, and `past` that of each event in `profiles`.
        """
        known = past >= 0
        keys, slots = np.unique(pair_keys(profiles.users[known], past[known]), return_inverse=True)
        places = _places(keys, pair_keys(users, categories))
        for weights in profiles.weights[:LAST]:
            yield np.sqrt(np.bincount(slots, weights[known], len(keys) + 1))[places]
        recency = np.zeros(len(keys) + 1)
        np.maximum.at(recency, slots, 1 / (1 + np.log1p(profiles.ages[known])))
        yield recency[places]
        last = np.full(len(profiles.vectors[WHOLE]), -1)
        last[profiles.users[known]] = past[known]
        yield self.follow_shares[_places(self.follow_keys, pair_keys(last[users], categories))]


def table_features(view: View, period: float, last_out: bool) -> TableFeatures:
    """Builds the `TableFeatures` of the items that were known at the view's cut.

    `period` is the unit of ages, in microseconds.
    """
    table, events, n_items = view.catalog, view.full_view.sequences, view.n_known
    assert table is not None
    rows = view.catalog_rows[:n_items]
    sparse, dense, term_columns = item_vectors(view, n_items)
    slotted = _columns(table, "words", "categories")
    slots = [slotted.index(name) if name in slotted else len(slotted) for name in table.uses]
    # Under last-out each user is cut at a different time, so no event decays with age.
    ages = (view.full_view.now - events.times) / (np.inf if last_out else period)
    activity, recent = (np.bincount(events.items, np.exp2(-ages / h), n_items) for h in (16, 2))
    same_user = np.diff(events.entry_rows()) == 0
    transitions = events.items[:-1][same_user], events.items[1:][same_user]

    names = _columns(table, "categories")
    categories, n_values = np.full((len(names), n_items), -1, np.int32), 0
    columns, follows = [], [(np.zeros(0, np.int64), np.zeros(0))]
    for name, values in zip(names, categories, strict=True):
        rarest = _rarest(rows_of_terms(table.terms[name], rows))
        values[rarest >= 0] = n_values + np.unique(rarest[rarest >= 0], return_inverse=True)[1]
        n_values = max(n_values, int(values.max()) + 1)
        columns += _category_trends(values, activity, recent, transitions)
        follows.append(_follows(values, transitions))
    newest = np.zeros(0, np.int32)
    if table.added is not None:
        since = _on_offer_since(view)
        newest = view.n_seen + np.argsort(-since[view.n_seen :], kind="stable").astype(np.int32)
        on_offer = np.maximum(view.full_view.now - since, 0) / (np.inf if last_out else period)
        columns += [np.arange(n_items) >= view.n_seen, np.log(on_offer + 0.25)]
    ranks = [_ranks(table.numbers[name][rows, 0], rows) for name in _columns(table, "numbers")]
    features = feature_list(table)
    return TableFeatures(
        starts=sparse.indptr,
        terms=sparse.indices,
        values=sparse.data,
        term_slots=np.array(slots, np.int8)[term_columns],
        n_slots=len(slotted),
        dense=dense,
        by_activity=np.argsort(-activity[: view.n_seen], kind="stable").astype(np.int32),
        boosts=((1 + activity) ** 0.15).astype(np.float32),
        newest=newest,
        categories=categories,
        follow_keys=np.concatenate([keys for keys, _ in follows]),
        follow_shares=np.concatenate([*(shares for _, shares in follows), [0]], dtype=np.float32),
        ranks=np.array(ranks, np.float32).reshape(-1, n_items),
        item_features=np.ascontiguousarray(np.array(columns, np.float32).reshape(-1, n_items).T),
        groups=np.array([feature.group for feature in features], str),
        explanations=np.array([feature.explanation for feature in features], str),
        period=period,
    )


def _rarest(matrix: csr_array) -> Array:
    """Returns each row's rarest column, or -1. In a path of categories, that is the leaf."""
    width, filled = matrix.shape[1], np.diff(matrix.indptr) > 0
    keys = np.bincount(matrix.indices)[matrix.indices] * width + matrix.indices
    rarest = np.full(matrix.shape[0], -1)
    rarest[filled] = np.minimum.reduceat(keys, matrix.indptr[:-1][filled]) % width
    return rarest


def _category_trends(
    values: Array, activity: Array, recent: Array, transitions: tuple[Array, Array]
) -> list[Array]:
    """Returns each item's "size", "events", "rise", "within" and "loyalty" for its category.

    They measure the category's share of the items and of the events, the latter's growth, the
    item's share of the category's events, and how often a user's next event stays in the category.

    `values` has each item's category, and the items without one form a category. `activity` and
    `recent` are items' event counts at a long and a short half-life. `transitions` has the earlier
    and the later item of each two consecutive events.
    """
    codes = values + 1

    def log_share(counts: Array) -> Array:
        return np.asarray(
            np.log((np.bincount(codes, counts)[codes] + PSEUDO_COUNT) / (counts.sum() + 1))
        )

    before, after = codes[transitions[0]], codes[transitions[1]]
    stays, departures = (
        np.bincount(before, w, codes.max() + 1)[codes] for w in (before == after, None)
    )
    shares = log_share(activity)
    within = np.log((activity + PSEUDO_COUNT) / (activity.sum() + 1)) - shares
    size = log_share(np.ones(len(codes)))
    return [size, shares, log_share(recent) - shares, within, np.sqrt(stays / (departures + 5))]


def _follows(values: Array, transitions: tuple[Array, Array]) -> tuple[Array, Array]:
    """Returns keys for the category pairs that users chose in a row, and each pair's log lift."""
    before, after = values[transitions[0]], values[transitions[1]]
    known = (before >= 0) & (after >= 0)
    before, after = before[known], after[known]
    keys, counts = np.unique(pair_keys(before, after), return_counts=True)
    expected = np.bincount(before)[keys >> 32] * np.bincount(after)[keys & 0xFFFFFFFF] / len(before)
    # Subtracting 1 makes a pair that occurred only once count for nothing.
    return keys, np.log1p((counts - 1) / (expected + 1))


def _on_offer_since(view: View) -> Array:
    """Returns each known item's launch, or its first event if that is earlier.

    An item with neither counts as old.
    """
    assert view.catalog is not None and view.catalog.added is not None
    rows, events = view.catalog_rows, view.full_view.sequences
    since = np.where(rows >= 0, view.catalog.added[rows], UNDATED)
    np.minimum.at(since, events.items, events.times)
    return np.where(since == UNDATED, events.times.min(), since)


def _ranks(values: Array, rows: Array) -> Array:
    """Returns each value's percentile rank from 0 to 1, or NaN if the item has no value."""
    filled = (rows >= 0) & ~np.isnan(values)
    ranks = np.searchsorted(np.sort(values[filled]), values) / max(1, int(filled.sum()))
    return np.where(filled, ranks, np.nan)


def _places(keys: Array, wanted: Array) -> Array:
    """Returns the index of each wanted key in the sorted `keys`, or `len(keys)` if it is absent."""
    places = np.searchsorted(keys, wanted)
    if len(keys):
        places[keys.take(places, mode="clip") != wanted] = len(keys)
    return places


def _with_relative(products: Array, starts: Array) -> Array:
    """Returns the products' signed square roots, stacked above their relative versions."""
    roots = np.copysign(np.sqrt(np.abs(products)), products)
    return np.vstack([roots, relative_to_best(roots, starts)])


def _blank_lists(n_users: int, count: int) -> tuple[Array, Array]:
    """Returns the items and scores of empty top-K lists, for a kernel to fill."""
    return np.full((n_users, count), -1, np.int32), np.full((n_users, count), -np.inf, np.float32)
