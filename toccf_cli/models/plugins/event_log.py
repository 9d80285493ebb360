"""Provides `Log`, through which a plugin sees events."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from toccf_cli.data.events import Events, Pairs, merge_runs, sort_order
from toccf_cli.data.interactions import Array, Histories, Sequences
from toccf_cli.data.item_table import ItemTable
from toccf_cli.data.signals import KIND, TARGET
from toccf_cli.data.view import View
from toccf_cli.errors import ToccfError
from toccf_cli.models.item_vectors import item_vectors

CATALOG_METHODS = ("item_features", "item_column")  # those of `Log` that read the table of items


class Log:
    """Holds events in time order, repeats included. Users and items are codes that count from 0.

    `fit` gets the training events, and a `CustomScorer` those of the users to score. These are
    the targets, and any other events are in `signals`.
    """

    may_read_catalog = False  # true only where the fit's key covers the table of items

    def __init__(
        self,
        pairs: Histories,
        rows: Array,
        n_items: int,
        events: Callable[[], Events],
        signals: Callable[[], "SignalLog"] | None = None,
    ) -> None:
        """Wraps the histories `pairs`. `events` and `signals` are called only on first use."""
        self._pairs, self._make_events, self._signals = pairs, events, signals
        self.n_users: int = pairs.n_users
        self.n_items: int = n_items
        self.rows: Array = read_only(rows)  # each user's code in `fit`, or -1

    @cached_property
    def _events(self) -> Events:
        return self._make_events()

    @cached_property
    def signals(self) -> "SignalLog":
        """The same users' signals. It is empty if the data set has none."""
        if self._signals is None:
            raise AttributeError("signals have no signals of their own")
        signals = self._signals()
        signals.may_read_catalog = self.may_read_catalog
        return signals

    @property
    def users(self) -> Array:
        """Each event's user code."""
        return read_only(self._events.users)

    @property
    def items(self) -> Array:
        """Each event's item code."""
        return read_only(self._events.items)

    @property
    def times(self) -> Array:
        """Each event's time, as `datetime64`."""
        return read_only(self._events.times.view("datetime64[us]"))

    @property
    def now(self) -> Any:
        """The time of the last event, a `datetime64`."""
        return self.times[-1] if len(self.times) else np.datetime64("NaT", "us")

    @property
    def user_ids(self) -> Array:
        """Each user's original ID, by code."""
        return read_only(self._view.user_ids)

    @property
    def item_ids(self) -> Array:
        return read_only(self._view.item_ids)

    @property
    def _view(self) -> View:
        if not isinstance(self._pairs, View):
            raise AttributeError("only the log that `fit` gets has the IDs and the table of items")
        return self._pairs

    def matrix(self) -> csr_array:
        """Returns a new users x items matrix with a 1 for each pair."""
        arrays = np.ones(len(self._pairs.items), np.float32), self._pairs.items, self._pairs.indptr
        return csr_array(arrays, shape=(self.n_users, self.n_items), copy=True)

    def item_features(self) -> csr_array:
        """Returns the items x features matrix that the model `content` uses.

        A row has length 1, or 0 if its item has no features. In a metric's log, the row of an item
        that was not known at the cut may be shorter.
        """
        self._catalog()
        return item_vectors(self._view, self.n_items).as_matrix()

    def item_column(self, name: str) -> Array:
        """Returns each item's cell in a column of the table of items, as text; "" if it has none.

        A column of vectors that --features named gives a row of numbers for each item instead.
        """
        table = self._catalog()
        rows = self._view.catalog_rows[: self.n_items]
        if name in table.cells:
            return np.where(rows >= 0, table.cells[name][rows], "")
        if name in table.numbers:
            return np.where(rows[:, None] >= 0, table.numbers[name][rows], np.nan)
        names = ", ".join(map(repr, {**table.cells, **table.numbers}))
        raise ToccfError(f"The table of items has no column {name!r}; choose from {names}.")

    def _catalog(self) -> ItemTable:
        if self._view.catalog is None:
            raise ToccfError("The data set has no table of items; prepare it with --catalog FILE.")
        if not self.may_read_catalog:
            raise ToccfError(
                "toccf must see that your code reads the table of items, to run it again after an "
                "edit; call log.item_features() or log.item_column() in its own files."
            )
        return self._view.catalog

    def sequences(self) -> tuple[Array, Array, Array]:
        """Returns `starts, items, times`. User u's events are at `starts[u]:starts[u + 1]`."""
        ordered = self._pairs.sequences
        times = ordered.times.view("datetime64[us]")
        return read_only(ordered.indptr), read_only(ordered.items), read_only(times)


@dataclass(frozen=True, eq=False)
class _SignalPairs(Histories):
    """Holds histories together with their events in time order, so that no sort is needed."""

    ordered: Sequences

    @cached_property
    def sequences(self) -> Sequences:
        return self.ordered


class SignalLog(Log):
    """Holds the signals, such as views and carts.

    Users and items have the same codes as in the log of targets. Those that have only signals get
    the codes that follow.
    """

    def __init__(
        self, events: Events, rows: Array, n_items: int, kind_names: Array, view: View | None
    ) -> None:
        """Keeps the signals among `events`, which are of all kinds and in time order.

        `rows` has each user's code in `fit`, or -1. `view` is the training view, or None when the
        log is for scoring.
        """
        kinds = events.columns.get(KIND, np.full(len(events), TARGET))
        signals, self._kinds = events.select(kinds != TARGET), kinds[kinds != TARGET] - 1
        users, items, times = signals.users, signals.items, signals.times
        event_pairs = Pairs(users, items, times, np.ones_like(users))
        pairs, by_user = merge_runs(event_pairs.select(sort_order(users, items))), sort_order(users)
        starts, pair_starts = (
            np.searchsorted(codes, np.arange(len(rows) + 1))
            for codes in (users[by_user], pairs.users)
        )
        ordered = Sequences(starts, items[by_user], times[by_user])
        histories = _SignalPairs(pair_starts, pairs.items, pairs.times, pairs.counts, ordered)
        super().__init__(histories, rows, n_items, lambda: signals)
        self._fit_view = view
        self.kind_names: list[str] = kind_names[1:].tolist()

    @property
    def kinds(self) -> Array:
        """Each signal's kind, as a place in `kind_names`."""
        return read_only(self._kinds)

    @property
    def user_ids(self) -> Array:
        return read_only(self._view.full_view.user_ids)

    @property
    def item_ids(self) -> Array:
        return read_only(self._view.full_view.item_ids)

    @property
    def _view(self) -> View:
        return super()._view if self._fit_view is None else self._fit_view


def training_log(train: View) -> Log:
    """Returns the log that a plugin's `fit` gets."""
    rows = np.arange(train.n_users, dtype=np.int32)

    def signals() -> SignalLog:
        all_events = train.full_view
        all_users = np.arange(all_events.n_users, dtype=np.int32)
        return SignalLog(all_events.events, all_users, all_events.n_items, train.kind_names, train)

    return Log(train, rows, train.n_items, lambda: train.events, signals)


def history_log(users: Histories, rows: Array, n_items: int, n_seen: int, kind_names: Array) -> Log:
    """Returns the log that a `CustomScorer` gets, with the histories of the users to score.

    `rows` has each user's code in `fit`, or -1. `n_items` counts the fit's items with targets, and
    `n_seen` those with events of any kind. `kind_names` names the fit's kinds of event.
    """

    def events(histories: Histories) -> Events:
        by_user, no_ids = histories.sequences, np.zeros(0, object)
        arrays = by_user.entry_rows(), by_user.items, by_user.times
        split_parts = np.zeros(len(by_user.items), np.int8)
        table = Events(*arrays, split_parts, no_ids, no_ids, columns=by_user.columns)
        return table.select(np.argsort(table.times, kind="stable"))

    def signals() -> SignalLog:
        codes = rows if users.activity is None else users.activity.model_rows
        return SignalLog(events(users.with_signals), codes, n_seen, kind_names, None)

    return Log(users, rows, n_items, lambda: events(users), signals)


def read_only(array: Array) -> Array:
    """Returns a view that cannot be written to, since fits on other threads share the data."""
    view = array.view()
    view.flags.writeable = False
    return view
