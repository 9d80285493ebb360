"""Defines the view, everything known before a moment. Models are fitted only on views."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from toccf_cli.data.events import (
    SCORING_COLUMNS,
    Events,
    Pairs,
    interactions,
    merge_runs,
    sort_order,
)
from toccf_cli.data.hashes import id_hashes
from toccf_cli.data.interactions import Activity, Array, Interactions, Sequences
from toccf_cli.data.item_table import ItemTable
from toccf_cli.data.signals import KIND, TARGET


@dataclass(frozen=True, eq=False)
class View(Interactions):
    """Holds the (user, item) pairs that a fit may know, and the events behind them.

    It holds only targets, and the users and items that have any; the signals are in `all_events`.
    The arrays below have an entry for each event, sorted by pair and then by time.
    """

    event_times: Array | None = None  # None if no pair repeats, since `times` then has them
    places: Array | None = None  # each event's position in the file, under --ties file
    seed: int = 0  # breaks ties in time if `places` is None
    outliers: int = 0  # how many events lay far in the future, and were moved back to `now`
    # The log's optional columns. A text column holds codes into its array in `labels`.
    columns: Mapping[str, Array] = field(default_factory=dict)
    labels: Mapping[str, Array] = field(default_factory=dict)
    # The data set's whole table of items, which `key` does not cover.
    catalog: ItemTable | None = field(default=None, metadata={"stored": False})
    cut: int | None = None  # with a catalog: the time that decides which items are on offer
    trimmed_ids: Array | None = None  # with a catalog: items that --window or --k-core removed
    all_events: "SignalView | None" = field(default=None, metadata={"stored": False})

    @classmethod
    def of(cls, events: Events, outliers: int = 0, item_codes: Array | None = None) -> Self:
        """Makes the view of events that are sorted by user, item and time.

        `outliers` is how many of their times were moved back to `now`. To share the items of
        another view, pass their codes in rising order as `item_codes`.
        """
        unmerged = Pairs(events.users, events.items, events.times, np.ones(len(events), np.int32))
        pairs = interactions(merge_runs(unmerged), events.user_ids, events.item_ids, item_codes)
        return cls(
            pairs.indptr,
            pairs.items,
            pairs.times,
            pairs.counts,
            pairs.user_ids,
            pairs.item_ids,
            event_times=events.times if len(pairs.items) < len(events) else None,
            places=events.places,
            seed=events.seed,
            outliers=outliers,
            columns=for_models(events.columns),
            labels=for_models(events.labels),
        )

    @cached_property
    def now(self) -> int:
        """Returns the time of the last event, from which ages are measured."""
        return int(self.times.max())

    @property
    def full_view(self) -> "View":
        """Returns the view of the targets and signals together, or this one if it has none."""
        return self if self.all_events is None else self.all_events

    @cached_property
    def candidate_ids(self) -> Array:
        """Returns the IDs of the items that a list may hold. A list's codes index this array.

        First come `item_ids`, then the items with only signals, and then the table's unseen items.
        A scorer may cover only a leading part of them, and never lists the rest.
        """
        if self.catalog is None:
            return self.full_view.item_ids
        unseen = self.catalog.item_ids[self.catalog_rows[self.n_seen :]]
        return np.append(self.full_view.item_ids, unseen)

    @property
    def n_seen(self) -> int:
        """Returns how many of the candidates have an event of any kind."""
        return self.full_view.n_items

    @property
    def n_known(self) -> int:
        """Returns how many of the candidates are known to have existed at the cut.

        A table without launch times cannot tell that of any unseen item.
        """
        is_dated = self.catalog is not None and self.catalog.added is not None
        return len(self.catalog_rows) if is_dated else self.n_seen

    @cached_property
    def catalog_rows(self) -> Array:
        """Returns each candidate's row in the table of items, or -1 if the table lacks it."""
        table = self.catalog
        assert table is not None
        seen = table.rows_of(self.full_view.item_ids)
        unseen = np.ones(len(table.item_ids), bool)
        if table.added is not None:
            unseen = table.on_offer(self.full_view.now if self.cut is None else self.cut)
        for rows in (seen, table.rows_of([] if self.trimmed_ids is None else self.trimmed_ids)):
            unseen[rows[rows >= 0]] = False
        return np.append(seen, np.flatnonzero(unseen).astype(np.int32))

    @property
    def kind_names(self) -> Array:
        """Returns the name for each code of KIND in `all_events`. TARGET's name is empty."""
        return self.full_view.labels.get(KIND, np.array([""], object))

    @cached_property
    def activity(self) -> Activity | None:
        """Returns the same users' events of all kinds, or None if there are no signals."""
        rows = np.arange(self.n_users, dtype=np.int32)
        return None if self.all_events is None else Activity(self.all_events, rows, rows)

    def as_events(self) -> Events:
        """Returns the events by user, item and time, coded as the view's rows and items."""
        users, items = np.repeat(self.entry_rows(), self.counts), np.repeat(self.items, self.counts)
        times = self.times if self.event_times is None else self.event_times
        parts = np.zeros(len(users), np.int8)
        ids = self.user_ids, self.item_ids
        return Events(
            users, items, times, parts, *ids, self.seed, self.places, self.columns, self.labels
        )

    @cached_property
    def time_order(self) -> Array:
        """Returns the positions that put the rows of `as_events` in time order."""
        return self.as_events().time_order().astype(np.int32)

    def take_order_from(self, whole: "View", kept: Array) -> None:
        """Derives `time_order` from a larger view's, which saves a sort.

        This view must hold the rows of `whole.as_events()` that the mask `kept` marks.
        """
        if not self.outliers:  # outliers' times were moved, so their order may differ
            order = whole.time_order[kept.take(whole.time_order)]
            vars(self)["time_order"] = (np.cumsum(kept, dtype=np.int32) - 1).take(order)

    @cached_property
    def events(self) -> Events:
        """Returns every event in time order, repeats included."""
        return self.as_events().select(self.time_order)

    @cached_property
    def sequences(self) -> Sequences:
        """Returns each user's events in time order, repeats included."""
        return self.events.by_user()

    def release_order(self) -> None:
        """Frees `events` and `sequences`, which are as large as the view, until they are needed."""
        for name in ("time_order", "events", "sequences"):
            vars(self).pop(name, None)
            vars(self.full_view).pop(name, None)

    @cached_property
    def key(self) -> str:
        """Returns a hash that two views share only if they have the same targets."""
        order = None if self.places is None else sort_order(self.places)
        columns = column_contents(self.columns, self.labels)
        return content_key(self, self.event_times, order, np.array([self.seed]), *columns)

    @property
    def full_key(self) -> str:
        """Returns a key that starts with `key`, and covers the signals too."""
        return self.key if self.all_events is None else f"{self.key}-{self.all_events.key}"


@dataclass(frozen=True, eq=False)
class SignalView(View):
    """Holds the targets and the signals together, with the column KIND.

    Its users and items are those of the targets' view, followed by those that have only signals.
    """

    @cached_property
    def latest_targets(self) -> tuple[Array, Array]:
        """Returns a mask of the pairs that have a target, and each pair's latest time.

        The time is that of the pair's last target or, if it has none, of its last signal.
        """
        times = self.times if self.event_times is None else self.event_times
        rows = np.flatnonzero(self.columns[KIND] == TARGET)
        pairs = np.searchsorted(np.cumsum(self.counts), rows, "right")
        has_target = np.bincount(pairs, minlength=len(self.times)) > 0
        latest = np.where(has_target, np.iinfo(np.int64).min, self.times)
        np.maximum.at(latest, pairs, times[rows])
        return has_target, latest

    def as_activity(self, rows: Array, model_rows: Array, n_target_items: int) -> Activity:
        """Wraps this view of some users' events, which may be newer than the fit, as an `Activity`.

        `rows` has each user's row in this view, and `model_rows` their row in the fit's, or -1.
        `n_target_items` is the number of items that had targets in the fit.
        """
        late = np.flatnonzero(self.latest_targets[0] & (self.items >= n_target_items))
        indptr = np.searchsorted(late, self.indptr).astype(np.int64)
        targets = Sequences(indptr, self.items[late], self.times[late]) if len(late) else None
        return Activity(self, rows, model_rows, targets)


def for_models(columns: Mapping[str, Array]) -> dict[str, Array]:
    """Leaves out the columns that only say how lists are scored."""
    return {name: values for name, values in columns.items() if name not in SCORING_COLUMNS}


def column_contents(columns: Mapping[str, Array], labels: Mapping[str, Array]) -> list[Array]:
    """Returns arrays that stand for optional columns in a hash.

    A text column is hashed by its labels, since its codes may depend on later events.
    """
    contents = []
    for name, values in sorted(columns.items()):
        contents.append(np.frombuffer(name.encode(), np.uint8))
        contents.append(id_hashes(labels[name], 0, b"")[values] if name in labels else values)
    return contents


@dataclass(frozen=True, eq=False, kw_only=True)
class CoreView(View):
    """Holds the k-core of the view `unfiltered`.

    A model that makes earlier cuts needs `unfiltered`, since each cut must get its own core. `key`
    covers the core alone, and only the core is saved with a model.
    """

    unfiltered: View = field(metadata={"stored": False})
    k: int = field(metadata={"stored": False})


def without_signals(view: View) -> View:
    """Returns the view that the targets alone would give."""
    if view.all_events is None:
        return view
    if isinstance(view, CoreView):
        view = replace(view, unfiltered=without_signals(view.unfiltered))
    return replace(view, all_events=None)


def content_key(pairs: Interactions, *more: Array | None) -> str:
    """Hashes some pairs, their IDs and any further arrays."""
    digest = hashlib.sha256(json.dumps([pairs.user_ids.tolist(), pairs.item_ids.tolist()]).encode())
    for array in (pairs.indptr, pairs.items, pairs.times, pairs.counts, *more):
        digest.update(b"-" if array is None else f"{len(array)}:".encode())
        if array is not None:
            digest.update(np.ascontiguousarray(array, array.dtype.newbyteorder("<")).data)
    return digest.hexdigest()[:32]
