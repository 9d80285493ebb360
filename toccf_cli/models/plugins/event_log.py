"""Provides `Log`, through which a plugin sees events."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from toccf_cli.data.events import Events
from toccf_cli.data.interactions import Array, Histories
from toccf_cli.data.item_table import ItemTable
from toccf_cli.data.view import View
from toccf_cli.errors import ToccfError
from toccf_cli.models.item_vectors import item_vectors

CATALOG_METHODS = ("item_features", "item_column")


class Log:
    """Events in time order, repeats included. Users and items are codes that count from 0.

    `fit` gets the training events, and a `CustomScorer` those of the users to score.
    """

    may_read_catalog = False  # true only where the fit's key covers the table of items

    def __init__(
        self, pairs: Histories, rows: Array, n_items: int, events: Callable[[], Events]
    ) -> None:
        self._pairs, self._order = pairs, events
        self.n_users: int = pairs.n_users
        self.n_items: int = n_items
        self.rows: Array = read_only(rows)  # each user's code in `fit`, or -1

    @cached_property
    def _events(self) -> Events:
        return self._order()

    @property
    def users(self) -> Array:
        return read_only(self._events.users)

    @property
    def items(self) -> Array:
        return read_only(self._events.items)

    @property
    def times(self) -> Array:
        return read_only(self._events.times.view("datetime64[us]"))

    @property
    def now(self) -> Any:
        """The time of the last event, a `datetime64`."""
        return self.times[-1] if len(self.times) else np.datetime64("NaT", "us")

    @property
    def user_ids(self) -> Array:
        """The source's ID for each code."""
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
        """Returns the items x features matrix that `content` uses. A row has length 1 or 0."""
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
                "toccf must see that a model reads the table of items, to fit it again after an "
                "edit; call log.item_features() or log.item_column() in the model's own files."
            )
        return self._view.catalog

    def sequences(self) -> tuple[Array, Array, Array]:
        """Returns `starts, items, times`. User u's events are at `starts[u]:starts[u + 1]`."""
        ordered = self._pairs.sequences
        times = ordered.times.view("datetime64[us]")
        return read_only(ordered.indptr), read_only(ordered.items), read_only(times)


def training_log(train: View) -> Log:
    """Returns the log that a plugin's `fit` gets."""
    rows = np.arange(train.n_users, dtype=np.int32)
    return Log(train, rows, train.n_items, lambda: train.events)


def history_log(users: Histories, rows: Array, n_items: int) -> Log:
    """Returns the log that a `CustomScorer` gets, with the histories of the users to score."""

    def events() -> Events:
        by_user, no_ids = users.sequences, np.zeros(0, object)
        columns = by_user.entry_rows(), by_user.items, by_user.times
        table = Events(*columns, np.zeros(len(by_user.items), np.int8), no_ids, no_ids)
        return table.select(np.argsort(table.times, kind="stable"))

    return Log(users, rows, n_items, events)


def read_only(array: Array) -> Array:
    """Returns a view that cannot be written to, since fits on other threads share the data."""
    view = array.view()
    view.flags.writeable = False
    return view
