"""A table's first rows, and the columns that they suggest when the chosen ones look wrong."""

import re
import shlex
from dataclasses import dataclass

from toccf_cli.data.read.columns import USUAL_NAMES, plain
from toccf_cli.data.read.database import Database
from toccf_cli.data.read.plans import Plan

SAMPLE_ROWS = 2_000
PLACEHOLDERS = {"null", "none", "nan", "na", "n/a", "#n/a", "\\n", "-", "?"}
PLACEHOLDERS |= {"unknown", "guest", "anonymous", "undefined", "(not set)"}
# What the name of a column that could stand in for another is made of.
KINDRED = {
    "user": "(user|customer|client|visitor|member|buyer|session|device|anonymous|cookie|visit)"
    ".*(id|no|number|key)$|email$|^session$",
    "item": "(item|product|article|variant|track|song).*(id|no|number|code|name|title)$|sku$",
}


@dataclass(frozen=True)
class Sample:
    plan: Plan
    columns: list[list[str | None]]

    @classmethod
    def of(cls, db: Database, plan: Plan) -> "Sample":
        table = plan.table
        cells = ", ".join(f"left({cell}, 100)" for cell in table.cells)
        rows = db.execute(f"SELECT {cells} FROM {table.rows} LIMIT {SAMPLE_ROWS}").fetchall()
        return cls(plan, [[row[n] for row in rows] for n in range(len(table.cells))])

    def real_values(self, column: int) -> list[str]:
        return [text for text in self.columns[column] if text and text.lower() not in PLACEHOLDERS]

    def examples(self, column: int) -> list[str]:
        return list(dict.fromkeys(filter(None, self.columns[column])))[:3]

    def flag(self, name: str, column: int) -> str:
        """As it would be typed."""
        names = self.plan.table.names
        return f"--{name} {shlex.quote(names[column]) if names and names[column] else column + 1}"

    def fuller_column(self, role: str) -> int | None:
        """An unused column that could be the user or the item, and has far fewer gaps."""
        own = self.plan.roles[role]
        gaps = [len(cells) - len(self.real_values(n)) for n, cells in enumerate(self.columns)]
        fuller = [n for n in self._kindred(role, KINDRED[role]) if 2 * gaps[n] < gaps[own]]
        return min(fuller, key=gaps.__getitem__, default=None)

    def richer_column(self, role: str, loosely: bool) -> int | None:
        """One with several times as many distinct values."""
        distinct = [len(set(cells)) for cells in self.columns]
        kindred = self._kindred(role, KINDRED[role] if loosely else "(?!)")
        richer = [n for n in kindred if distinct[n] >= 3 * distinct[self.plan.roles[role]]]
        return max(richer, key=distinct.__getitem__, default=None)

    def _kindred(self, role: str, pattern: str) -> list[int]:
        usual = set.union(*USUAL_NAMES[role])
        return [
            n
            for n, name in enumerate(map(plain, self.plan.table.names))
            if n not in self.plan.roles.values() and (name in usual or re.search(pattern, name))
        ]

    def order_column(self, gappy: int) -> int | None:
        """The column that marks orders, if `gappy` is filled only on each one's first line."""
        items = self.columns[self.plan.roles["item"]]
        lines = [row for row, item in enumerate(items) if item]
        firsts = {row for row in lines if self.columns[gappy][row]}
        later = set(lines) - firsts
        if self.plan.order is not None or not firsts or not later:
            return None
        # With the order's own cell empty too, only an empty time tells its lines from a guest's.
        times = self.columns[self.plan.roles["time"]] if "time" in self.plan.roles else items
        fitting = {}
        for n, cells in enumerate(self.columns):
            starts, order = set(), None
            for row in lines:
                if cells[row] != order and (cells[row] or times[row]):
                    starts.add(row)
                order = cells[row] or order
            if len(starts & later) <= 0.1 * len(later) and len(starts) >= 0.8 * len(firsts):
                fitting[n] = len(set(filter(None, cells)))
        return max(fitting, key=fitting.__getitem__, default=None)

    def fill_down_advice(self, gappy: int) -> str | None:
        if (order := self.order_column(gappy)) is None:
            return None
        return f"if it stands only on an order's first line, give {self.flag('fill-down', order)}"
