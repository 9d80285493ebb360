"""Recommendations from a fitted model, in blocks so that memory stays flat."""

import logging
from bisect import bisect
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from toccf_cli.data.interactions import Array, Histories, Interactions
from toccf_cli.errors import ToccfError, nearest
from toccf_cli.evaluation.ranking import top_k
from toccf_cli.models.scorers import Scorer

log = logging.getLogger(__name__)

Columns = dict[str, Array]

BLOCK_ROWS = 80_000
REASONS = 3  # history items named by an explanation
COLD_USER = "(cold)"


@dataclass(frozen=True)
class Events:
    """Fresh events, by their original IDs."""

    users: Array
    items: Array
    times: Array | None


@dataclass(frozen=True)
class Query:
    k: int = 10
    users: Sequence[str] | None = None  # by default those of `history`, else everyone
    history: Events | None = None
    cold: bool = False
    allow: Iterable[str] | None = None
    deny: Iterable[str] = ()
    titles: Mapping[str, str] | None = None
    explain: bool = False


@dataclass(frozen=True)
class Audience:
    ids: Array
    histories: Histories
    history_rows: Array  # into `histories`; -1 for none
    model_rows: Array  # each user's training row, or -1 if the history is not the trained one


@dataclass(frozen=True)
class Recommender:
    name: str
    scorer: Scorer
    train: Interactions
    keep_seen: bool
    data_options: Mapping[str, object] = field(default_factory=dict)
    threads: int = 1

    @cached_property
    def _user_index(self) -> dict[str, int]:
        return {user: row for row, user in enumerate(self.train.user_ids)}

    @cached_property
    def _item_index(self) -> dict[str, int]:
        return {item: column for column, item in enumerate(self.train.item_ids)}

    def recommend(self, query: Query) -> Iterator[Columns]:
        """Checks the query at once; the blocks are computed as they are taken."""
        audience, allowed = self._audience(query), self._allowed(query)
        nobody = self.train.take(np.array([-1]))
        if query.explain and self.scorer.contributions(nobody, -1, np.array([0])) is None:
            raise ToccfError(
                f"{self.name}'s scores are no sum over history items; leave out --explain, "
                "or choose a model such as tsl or ease."
            )
        k = min(query.k, self.train.n_items)
        step = max(1, BLOCK_ROWS // k)
        starts = range(0, len(audience.ids) or 1, step)
        return (self._block(query, audience, slice(at, at + step), k, allowed) for at in starts)

    def similar(self, item: str, query: Query) -> Columns:
        if item not in self._item_index:
            raise ToccfError(
                f"{self.name} has no item {item!r}; the nearest ID is "
                f"{nearest_id(item, self.train.item_ids)!r}."
            )
        scores = self.scorer.similarities(self._item_index[item])
        if scores is None:
            raise ToccfError(f"{self.name} has no item similarity; choose a model such as tsl.")
        allowed = self._allowed(query)
        candidates = np.ones(len(scores), bool) if allowed is None else allowed
        candidates[self._item_index[item]] = False
        order = np.argsort(-scores, kind="stable")
        best = order[candidates[order]][: query.k]
        columns = {
            "item": np.full(len(best), item, object),
            "rank": np.arange(1, len(best) + 1),
            "similar": self.train.item_ids[best],
            "score": scores[best],
        }
        return columns | _titles(columns["similar"], query)

    def _block(
        self, query: Query, audience: Audience, block: slice, k: int, allowed: Array | None
    ) -> Columns:
        users = audience.histories.take(audience.history_rows[block])
        rows = audience.model_rows[block]
        items, scores = top_k(
            self.scorer,
            users,
            rows,
            k,
            keep_seen=self.keep_seen,
            allowed=allowed,
            threads=self.threads,
        )
        user, rank = np.nonzero(items >= 0)
        columns = {
            "user": audience.ids[block][user],
            "rank": rank + 1,
            "item": self.train.item_ids[items[user, rank]],
            "score": scores[user, rank],
        }
        columns |= _titles(columns["item"], query)
        return columns | self._explanations(users, rows, items) if query.explain else columns

    def _explanations(self, users: Histories, rows: Array, items: Array) -> Columns:
        """Per recommendation: the largest contributions, the rest of them, and the bias."""
        count = int((items >= 0).sum())
        names, shares = np.full((count, REASONS), "", object), np.zeros((count, REASONS))
        rest, biases, at = np.zeros(count), np.zeros(count), 0
        for number, row in enumerate(rows):
            user, listed = users.take(np.array([number])), items[number][items[number] >= 0]
            explained = self.scorer.contributions(user, int(row), listed)
            assert explained is not None
            parts, own = explained[0], slice(at, at + len(listed))
            order = np.argsort(-parts, axis=1, kind="stable")[:, :REASONS]
            largest = np.maximum(np.take_along_axis(parts, order, axis=1), 0)
            because = self.train.item_ids[user.items[order]]
            names[own, : order.shape[1]] = np.where(largest > 0, because, "")
            shares[own, : order.shape[1]] = largest
            rest[own], biases[own] = parts.sum(axis=1) - largest.sum(axis=1), explained[1]
            at = own.stop
        columns = {}
        for reason in range(REASONS):
            columns[f"because_{reason + 1}"] = names[:, reason]
            columns[f"contribution_{reason + 1}"] = shares[:, reason]
        return columns | {"rest": rest, "bias": biases}

    def _allowed(self, query: Query) -> Array | None:
        deny = list(query.deny)
        if query.allow is None and not deny:
            return None
        allowed = np.full(self.train.n_items, query.allow is None)
        for label, ids, value in (("allow", query.allow or (), True), ("deny", deny, False)):
            columns = _lookup(ids, self._item_index)
            allowed[columns[columns >= 0]] = value
            if unknown := int((columns < 0).sum()):
                log.warning(
                    "%d of %d items to %s are unknown to the model.", unknown, len(columns), label
                )
        if not allowed.any():
            raise ToccfError(
                "--allow and --deny leave no item that the model knows; check the IDs."
            )
        return allowed

    def _audience(self, query: Query) -> Audience:
        if query.cold:
            nobody = np.array([-1], np.int32)
            return Audience(np.array([COLD_USER], object), self.train, nobody, nobody)
        if query.users is None and query.history is None:
            rows = np.arange(self.train.n_users, dtype=np.int32)
            return Audience(self.train.user_ids, self.train, rows, rows)
        fresh = query.history.users if query.history else ()
        ids = np.array(list(dict.fromkeys(fresh if query.users is None else query.users)), object)
        rows = _lookup(ids, self._user_index)
        for user in sorted(set(ids[rows < 0]).difference(fresh)):
            raise ToccfError(
                f"{self.name} has no user {user!r}; the nearest ID is "
                f"{nearest_id(user, [*self.train.user_ids, *fresh])!r}. "
                "For a new user, give --history or --cold."
            )
        if query.history is None:
            return Audience(ids, self.train, rows, rows)
        histories = self._with_fresh_events(ids, rows, query.history)
        return Audience(ids, histories, np.arange(len(ids)), np.full(len(ids), -1, np.int32))

    def _with_fresh_events(self, ids: Array, rows: Array, fresh: Events) -> Histories:
        if not self.scorer.serves_histories:
            raise ToccfError(
                f"{self.name} learns a vector per user, so it cannot serve --history; "
                "train it again on the new events, or choose a model such as tsl or ease."
            )
        users = _lookup(fresh.users, {user: number for number, user in enumerate(ids)})
        items = _lookup(fresh.items, self._item_index)
        if unknown := fresh.items[(users >= 0) & (items < 0)].tolist():
            log.warning(
                "%d history events are of items that the model never saw, such as %r "
                "(nearest: %r), and are left out.",
                *(len(unknown), unknown[0], nearest_id(unknown[0], self.train.item_ids)),
            )
        kept = (users >= 0) & (items >= 0)
        times = np.full(len(kept), self.train.last_time) if fresh.times is None else fresh.times
        known, width = self.train.take(rows), self.train.n_items
        pairs, pair_of = np.unique(
            np.concatenate([known.entry_rows(), users[kept]]).astype(np.int64) * width
            + np.concatenate([known.items, items[kept]]),
            return_inverse=True,
        )
        latest = np.full(len(pairs), np.iinfo(np.int64).min)
        np.maximum.at(latest, pair_of, np.concatenate([known.times, times[kept]]))
        counts = np.bincount(pair_of, np.concatenate([known.counts, np.ones(kept.sum())]))
        indptr = np.searchsorted(pairs // width, np.arange(len(ids) + 1))
        return Histories(indptr, (pairs % width).astype(np.int32), latest, counts.astype(np.int32))


def _lookup(ids: Iterable[str], index: Mapping[str, int]) -> Array:
    return np.array([index.get(each, -1) for each in ids], np.int32)


def _titles(items: Array, query: Query) -> Columns:
    if query.titles is None:
        return {}
    return {"title": np.array([query.titles.get(item, "") for item in items], object)}


def nearest_id(unknown: str, ids: Iterable[str]) -> str:
    """Looks only among the neighbours in sorted order, so that it is quick on any log."""
    in_order = sorted(ids)
    at = bisect(in_order, unknown)
    return nearest(unknown, in_order[max(0, at - 5000) : at + 5000])
