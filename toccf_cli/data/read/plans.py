"""How one table becomes events: its columns, and the SQL that gives each row a verdict."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from toccf_cli.data.conditions import Condition
from toccf_cli.data.options import DataOptions
from toccf_cli.data.read import columns, times
from toccf_cli.data.read.database import Database
from toccf_cli.data.read.matching import condition_sql, not_comparable
from toccf_cli.data.read.tables import RawTable

# What becomes of a row; the first that applies counts.
KEPT, UNPARSED, NO_ID, OTHER_VALUE, BAD_TIME, BAD_RATING, NO_RATING, LOW_RATING = range(8)
MALFORMED = (UNPARSED, BAD_TIME, BAD_RATING)
NOT_RATED = r"('na', 'n/a', '#n/a', 'null', 'none', '\n')"  # as R, Excel and databases write it


@dataclass
class Plan:
    table: RawTable
    part: int
    roles: dict[str, int]
    conditions: dict[int, list[Condition]]  # by column
    order: int | None  # the column within whose values cells are filled down
    clock: times.Clock = field(default_factory=lambda: times.Clock("0", ""))
    tests: dict[int, str] = field(default_factory=dict)  # the SQL for `conditions`
    # What the scan finds
    values: dict[int, Counter[str]] = field(default_factory=dict)  # in the columns of `conditions`
    wanted: int = 0  # rows that are not blank, and that no value of theirs rules out
    empty: Counter[int] = field(default_factory=Counter)  # those lost to an empty cell, by column
    unreadable: Counter[int | None] = field(default_factory=Counter)  # None: the whole row
    swallowed: Counter[int] = field(default_factory=Counter)  # rows inside a quoted cell

    def cell(self, role: str) -> str:
        return self.table.cells[self.roles[role]] if role in self.roles else "NULL::VARCHAR"

    def bind_conditions(self, db: Database, zone: str | None) -> None:
        for n, conditions in self.conditions.items():
            moment = "moment" if n == self.roles.get("time") else None
            self.tests[n] = condition_sql(db, conditions, f"w{n}", moment, zone)

    def tallied_cells(self) -> str:
        """Returns SQL for each tested column's verdict and cell, for `tally`.

        An ordered column may have millions of values, so its cells are told only where needed.
        """
        sql = ""
        for n, conditions in self.conditions.items():
            is_ordered = any(condition.is_ordering for condition in conditions)
            cell = f"if(met{n} ISNULL OR w{n} ISNULL, w{n}, '...')" if is_ordered else f"w{n}"
            sql += f", met{n}, coalesce({cell}, '')"
        return sql

    def tally(self, verdict: int, count: int, empty: list[str], tested: list[Any]) -> None:
        """Counts rows whose `empty` roles have no value. `tested` is from `tallied_cells`."""
        unmatched = {}
        for column, met, value in zip(self.conditions, tested[::2], tested[1::2], strict=False):
            if met is None and verdict == OTHER_VALUE and False not in tested[::2]:
                raise not_comparable(self.conditions[column], value, "--where")
            if not any(condition.is_ordering for condition in self.conditions[column]):
                self.values.setdefault(column, Counter())[value] += count
            if not met:
                unmatched[column] = value
        is_blank = verdict == NO_ID and empty[:2] == ["user", "item"] and "time" in empty
        if any(unmatched.values()) or is_blank or not count:
            return
        self.wanted += count
        if verdict == OTHER_VALUE:
            self.empty[next(iter(unmatched))] += count
        elif verdict == NO_ID or (verdict == BAD_TIME and empty):
            self.empty[self.roles[empty[0]]] += count
        elif verdict == NO_RATING:
            self.empty[self.roles["rating"]] += count
        elif verdict in MALFORMED:
            role = {BAD_TIME: "time", BAD_RATING: "rating"}.get(verdict, "")
            self.unreadable[self.roles.get(role)] += count


def make_plan(table: RawTable, part: int, options: DataOptions, lenient: bool) -> Plan:
    names, width = table.names, len(table.cells)

    def find(flag: str, name: str) -> int | None:
        column = columns.by_name(name, names, table.label)
        if column is None and not (lenient and names):
            column = columns.by_position(name, names, width)
        if column is None and not lenient:
            raise columns.no_such_column(flag, name, names, width, table.label)
        return column

    roles = columns.find_roles(names, width, table.label, options, lenient)
    conditions: dict[int, list[Condition]] = {}
    for condition in options.conditions():
        if (column := find("--where", condition.column)) is not None:
            conditions.setdefault(column, []).append(condition)
    order = None if options.fill_down is None else find("--fill-down", options.fill_down)
    return Plan(table, part, roles, conditions, order)


def judged(plan: Plan, rows: str, rating_above: float | None) -> str:
    """SQL for every row with its verdict, in file order."""
    table = plan.table
    wanted = " AND ".join(f"met{n} IS TRUE" for n in plan.tests)
    met = "".join(f", {test} AS met{n}" for n, test in plan.tests.items())
    tested = "".join(f"{table.cells[n]} AS w{n}, " for n in plan.conditions)
    by_rating = f"""WHEN r ISNULL THEN {NO_RATING}
        WHEN stars ISNULL THEN if(lower(r) IN {NOT_RATED}, {NO_RATING}, {BAD_RATING})
        WHEN NOT isfinite(stars) THEN if(isnan(stars), {NO_RATING}, {BAD_RATING})
        WHEN stars <= '{rating_above!r}'::DOUBLE THEN {LOW_RATING}"""
    cells = f"""SELECT *, {tested} {plan.cell("user")} AS u, {plan.cell("item")} AS i,
        {plan.cell("time")} AS t, {plan.cell("rating")} AS r, {table.unparsed} AS unparsed
        FROM {rows}"""
    values = f"""SELECT *, {plan.clock.sql} AS moment, {number(table, "r")} AS stars
        FROM (SELECT *, {plan.clock.tidied} AS s FROM ({cells}))"""
    # A bit for each role whose cell is empty. Writing stored times as text would be slow.
    time = "moment" if plan.roles.get("time") in table.moments else "t"
    gaps = f"(u ISNULL)::UTINYINT | ((i ISNULL)::UTINYINT * 2) | (({time} ISNULL)::UTINYINT * 4)"
    return f"""SELECT *, {gaps} AS gaps, (CASE
            WHEN unparsed THEN {UNPARSED}
            WHEN u ISNULL OR i ISNULL THEN {NO_ID}
            WHEN NOT ({wanted or "true"}) THEN {OTHER_VALUE}
            WHEN moment ISNULL OR moment NOT BETWEEN {times.EARLIEST} AND {times.LATEST}
                THEN {BAD_TIME}
            {by_rating if "rating" in plan.roles else ""}
            ELSE {KEPT} END)::UTINYINT AS verdict
        FROM (SELECT * {met} FROM ({_filled_down(plan, values)}))"""


def _filled_down(plan: Plan, rows: str) -> str:
    """An item and its rating belong to one line, so only the other cells are filled."""
    if plan.order is None:
        return rows
    own = (plan.roles["item"], plan.roles.get("rating"))
    shared = ["u", "t", *(f"w{column}" for column in plan.conditions if column not in own)]
    filled = [f"last_value({name} IGNORE NULLS) OVER above AS {name}" for name in shared]
    filled.append("if(t ISNULL, last_value(moment IGNORE NULLS) OVER above, moment) AS moment")
    order = f"last_value({plan.table.cells[plan.order]} IGNORE NULLS) OVER (ORDER BY line)"
    return f"""SELECT * REPLACE ({", ".join(filled)})
        FROM (SELECT *, {order} AS purchase FROM (SELECT *, row_number() OVER () AS line
            FROM ({rows})))
        WINDOW above AS (PARTITION BY purchase ORDER BY line) ORDER BY line"""


def number(table: RawTable, cell: str) -> str:
    """SQL for a number, or true or false. `1,234` has a decimal comma only among semicolons."""
    semicolons = table.layout is not None and table.layout.separator == ";"
    ambiguous = "false" if semicolons else rf"regexp_full_match({cell}, '[+-]?[1-9]\d?\d?,\d\d\d')"
    return f"""coalesce(try_cast({cell} AS DOUBLE),
        CASE WHEN NOT {ambiguous} THEN try_cast(replace({cell}, ',', '.') AS DOUBLE) END,
        CASE WHEN {cell} ILIKE 'true' THEN 1 WHEN {cell} ILIKE 'false' THEN 0 END)"""
