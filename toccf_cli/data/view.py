"""What was known before a moment. Every model is fitted on a view, and on nothing else."""

import hashlib
import json
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from toccf_cli.data.events import Events, Pairs, interactions, merge_runs, sort_order
from toccf_cli.data.interactions import Array, Interactions, Sequences


class OrderedEvents(NamedTuple):
    """Every event of a view, repeats included, in time order."""

    users: Array  # int32 rows of the view
    items: Array  # int32
    times: Array  # int64


@dataclass(frozen=True, eq=False)
class View(Interactions):
    """The pairs, and the events behind them. It holds only users and items that have events."""

    event_times: Array | None = None  # by pair and then time; None if no pair repeats
    places: Array | None = None  # of the same events, if the file's order settles ties
    seed: int = 0  # else this does
    strays: int = 0  # events far in the future, which were moved back to `now`

    @classmethod
    def of(cls, events: Events, strays: int = 0, item_codes: Array | None = None) -> "View":
        """`events` are `in_order`. `item_codes`, rising, gives the items of another view."""
        each = Pairs(events.users, events.items, events.times, np.ones(len(events), np.int32))
        pairs = interactions(merge_runs(each), events.user_ids, events.item_ids, item_codes)
        repeated = events.times if len(pairs.items) < len(events) else None
        arrays = (pairs.indptr, pairs.items, pairs.times, pairs.counts)
        ids = (pairs.user_ids, pairs.item_ids)
        return cls(*arrays, *ids, repeated, events.places, events.seed, strays)

    @cached_property
    def now(self) -> int:
        """The time of the last event, from which ages count."""
        return int(self.times.max())

    def as_events(self) -> Events:
        """By user, item and time, with the view's own rows and items as codes."""
        users, items = np.repeat(self.entry_rows(), self.counts), np.repeat(self.items, self.counts)
        times = self.times if self.event_times is None else self.event_times
        if len(times) < len(users):  # as in a model saved in format 1
            times = np.repeat(times, self.counts)
        parts = np.zeros(len(users), np.int8)
        ids = self.user_ids, self.item_ids
        return Events(users, items, times, parts, *ids, self.seed, self.places)

    @cached_property
    def events(self) -> OrderedEvents:
        events = self.as_events()
        order = np.argsort(events.tie_ranks(slice(None)), kind="stable")
        order = order[sort_order(events.times[order])]
        return OrderedEvents(events.users[order], events.items[order], events.times[order])

    @cached_property
    def sequences(self) -> Sequences:
        users, items, times = self.events
        order = sort_order(users)
        indptr = np.concatenate(([0], np.cumsum(np.bincount(users, minlength=self.n_users))))
        return Sequences(indptr.astype(np.int64), items[order], times[order])

    def forget_order(self) -> None:
        """Free `events` and `sequences`, which are as large as the view, until they are needed."""
        for name in ("events", "sequences"):
            vars(self).pop(name, None)

    def before(self, moment: int) -> "View":
        """What this view knew at an earlier moment, with rows and items of its own."""
        events = self.as_events()
        return View.of(events.select(events.times < moment))

    @cached_property
    def key(self) -> str:
        """Equal for two views just if no model can tell them apart."""
        order = None if self.places is None else sort_order(self.places)
        return content_key(self, self.event_times, order, np.array([self.seed]))


def content_key(pairs: Interactions, *more: Array | None) -> str:
    digest = hashlib.sha256(json.dumps([pairs.user_ids.tolist(), pairs.item_ids.tolist()]).encode())
    for array in (pairs.indptr, pairs.items, pairs.times, pairs.counts, *more):
        digest.update(b"-" if array is None else f"{len(array)}:".encode())
        if array is not None:
            digest.update(np.ascontiguousarray(array, array.dtype.newbyteorder("<")).data)
    return digest.hexdigest()[:32]
