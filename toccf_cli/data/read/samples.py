"""Looks through a table's first rows for a better column, where a chosen one seems wrong."""

import re
from collections.abc import Container
from dataclasses import dataclass

from toccf_cli.data.read.columns import USUAL_NAMES, advice, plain
from toccf_cli.data.read.database import Database
from toccf_cli.data.read.id_checks import PLACEHOLDERS
from toccf_cli.data.read.plans import Plan
from toccf_cli.data.read.tables import Cells

# Patterns for the names of other columns that could be the user or the item.
RELATED_NAMES = {
    "user": "(user|customer|client|visitor|member|buyer|session|device|anonymous|cookie|visit)"
    ".*(id|no|number|key)$|email$|^session$",
    "item": "(item|product|article|variant|track|song).*(id|no|number|code|name|title)$|sku$",
}


@dataclass(frozen=True)
class Sample:
    """Holds some of a table's rows, for the checks that need not read them all.

    A role is what a column means, such as "user". `plan.roles` has each role's column.
    """

    plan: Plan
    columns: Cells  # by column, and then by row

    @classmethod
    def of(cls, db: Database, plan: Plan) -> "Sample":
        """Reads the first rows of the plan's table."""
        return cls(plan, plan.table.sample(db))

    def without(self, users: Container[object]) -> "Sample":
        """Returns the sample without the rows of `users`."""
        rows = [
            n for n, user in enumerate(self.columns[self.plan.roles["user"]]) if user not in users
        ]
        return Sample(self.plan, [[cells[n] for n in rows] for cells in self.columns])

    def real_values(self, column: int) -> list[str]:
        """Returns the column's cells that are neither empty nor placeholders, such as `n/a`."""
        return [text for text in self.columns[column] if text and text.lower() not in PLACEHOLDERS]

    def examples(self, column: int) -> list[str]:
        """Returns the column's first three distinct values that are not empty."""
        return list(dict.fromkeys(filter(None, self.columns[column])))[:3]

    def flag(self, name: str, column: int) -> str:
        """Returns `--name COLUMN`, as advice for a message."""
        return advice(name, self.plan.table.name(column))

    def fuller_column(self, role: str) -> int | None:
        """Returns an unused column that could have the role, and lacks far fewer values."""
        chosen = self.plan.roles[role]
        gaps = [len(cells) - len(self.real_values(n)) for n, cells in enumerate(self.columns)]
        fuller = [
            n
            for n in self._related_columns(role, RELATED_NAMES[role])
            if 2 * gaps[n] < gaps[chosen]
        ]
        return min(fuller, key=gaps.__getitem__, default=None)

    def richer_column(self, role: str, loosely: bool) -> int | None:
        """Returns an unused column that could have the role, and has many more distinct values.

        Its name must be a usual one for the role or, with `loosely`, match `RELATED_NAMES`.
        """
        distinct = [len(set(cells)) for cells in self.columns]
        candidates = self._related_columns(role, RELATED_NAMES[role] if loosely else "(?!)")
        richer = [n for n in candidates if distinct[n] >= 3 * distinct[self.plan.roles[role]]]
        return max(richer, key=distinct.__getitem__, default=None)

    def _related_columns(self, role: str, pattern: str) -> list[int]:
        """Returns the unused columns whose names are usual for the role, or match `pattern`."""
        usual = set.union(*USUAL_NAMES[role])
        return [
            n
            for n, name in enumerate(map(plain, self.plan.table.names))
            if n not in self.plan.roles.values() and (name in usual or re.search(pattern, name))
        ]

    def order_column(self, sparse: int) -> int | None:
        """Returns the column of orders whose first lines alone fill column `sparse`, or None."""
        items = self.columns[self.plan.roles["item"]]
        lines = [row for row, item in enumerate(items) if item]
        firsts = {row for row in lines if self.columns[sparse][row]}
        later = set(lines) - firsts
        if self.plan.order is not None or not firsts or not later:
            return None
        # A line with an empty order cell continues the order above only if it has no time either.
        # With a time, it may be a guest's own order.
        times = self.columns[self.plan.roles["time"]] if "time" in self.plan.roles else items
        order_counts = {}  # for each column that could hold the orders
        for n, cells in enumerate(self.columns):
            starts, order = set(), None
            for row in lines:
                if cells[row] != order and (cells[row] or times[row]):
                    starts.add(row)
                order = cells[row] or order
            if len(starts & later) <= 0.1 * len(later) and len(starts) >= 0.8 * len(firsts):
                order_counts[n] = len(set(filter(None, cells)))
        return max(order_counts, key=order_counts.__getitem__, default=None)

    def fill_down_advice(self, sparse: int) -> str | None:
        """Suggests --fill-down, if the column `sparse` is filled only on orders' first lines."""
        if (order := self.order_column(sparse)) is None:
            return None
        return f"if it stands only on an order's first line, give {self.flag('fill-down', order)}"
