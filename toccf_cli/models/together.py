"""Finds the items that are bought together in the same order. It needs only the log, and no fit."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from toccf_cli.data.interactions import Array
from toccf_cli.data.orders import order_codes
from toccf_cli.data.view import View
from toccf_cli.models.scorers import Scorer
from toccf_cli.models.shortcuts import SparseRows

LARGEST_ORDER = 2000  # items; a larger one is an import or a test, and its pairs would fill memory


@dataclass(frozen=True, eq=False)
class Together(Scorer):
    """Measures item j's similarity to item i as the share of the orders with i that also have j."""

    orders: csr_array  # orders x items, with 1 where the order has the item

    @classmethod
    def of(cls, view: View) -> Self:
        events = view.as_events()
        codes = order_codes(events)
        shape = int(codes.max()) + 1, len(view.candidate_ids)
        orders = csr_array((np.ones(len(codes), np.float32), (codes, events.items)), shape)
        orders.data[:] = 1
        return cls(orders[np.diff(orders.indptr) <= LARGEST_ORDER])

    @cached_property
    def _by_item(self) -> csr_array:
        return self.orders.T.tocsr()

    def _shares(self, items: Array) -> csr_array:
        """Returns a sparse row of similarities for each of `items`."""
        item_orders = self._by_item[items]
        counts = item_orders @ self.orders
        counts.data /= np.repeat(np.diff(item_orders.indptr), np.diff(counts.indptr))
        return counts

    def similarities(self, item: int) -> Array:
        row: Array = self._shares(np.array([item])).toarray()[0]
        return row

    def similarity_table(self) -> SparseRows:
        """Returns the same similarities as `similarities`, for many items at once."""
        return SparseRows(self._shares)
