"""Plans how one table becomes events, and writes the SQL that gives each row a verdict."""

from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Any

from toccf_cli.data.conditions import Condition
from toccf_cli.data.options import DataOptions
from toccf_cli.data.read import amounts, columns, times
from toccf_cli.data.read.columns import ROLES
from toccf_cli.data.read.database import Database, literal
from toccf_cli.data.read.id_checks import NULL_MARKERS
from toccf_cli.data.read.labels import label_columns
from toccf_cli.data.read.matching import condition_sql, not_comparable
from toccf_cli.data.read.roles import Roles
from toccf_cli.data.read.tables import RawTable

# A row's verdict says that it is kept, or gives the first reason to drop it. OTHER_VALUE means that
# it fails --where, RETURNED and NO_QUANTITY that its quantity is below 0 or is 0, and BAD_NUMBER
# that its --value is not a number.
KEPT, UNPARSED, NO_ID, OTHER_VALUE, LOW_RATING, BAD_TIME, BAD_RATING, NO_RATING = range(8)
RETURNED, NO_QUANTITY, BAD_NUMBER = range(8, 11)
MALFORMED = (UNPARSED, BAD_TIME, BAD_RATING, BAD_NUMBER)
NOT_RATED = r"('na', 'n/a', '#n/a', 'null', 'none', '\n')"  # as R, Excel and databases write it
NEGATIVE = r"^[-\x{2212}(].?\d|\d-$"  # as accounts write it: -1,000 or (2) or 2-


@dataclass
class Plan:
    """Holds how one table is read, and what its scan has counted. Columns are given by index."""

    table: RawTable
    part: int  # the index in `events.PARTS`
    roles: dict[str, int]  # the column of each role, such as "user" or "time"
    conditions: dict[int, list[Condition]]  # the conditions of --where, by column
    order: int | None  # the column of --fill-down, which identifies an order
    settled: dict[str, str]  # the options that were inferred
    # The kept rows' value counts in each column that may hold yes/no labels or kinds of event.
    labels: dict[int, Counter[str]]
    # The columns of a role that is given as a product, as in `--value 'Quantity*Price'`.
    factors: dict[str, list[int]] = field(default_factory=dict)
    time_parser: times.TimeParser = field(default_factory=lambda: times.TimeParser("0", ""))
    tests: dict[int, str] = field(default_factory=dict)  # the SQL for `conditions`
    targets: dict[int, list[Condition]] = field(default_factory=dict)  # --target, by column
    target_test: str = "true"  # the SQL for all of `targets`
    values: dict[int, Counter[str]] = field(default_factory=dict)  # value counts for `conditions`
    wanted: int = 0  # the number of rows that are neither blank nor ruled out by --where
    empty: Counter[int] = field(default_factory=Counter)  # rows lost to an empty cell, by column
    # Rows lost to a malformed cell, by column. The key None counts wholly malformed rows.
    unreadable: Counter[int | None] = field(default_factory=Counter)

    def cell(self, role: str) -> str:
        """Returns SQL for the role's cell, or for NULL if the table lacks that role."""
        return self.table.cells[self.roles[role]] if role in self.roles else "NULL::VARCHAR"

    def columns_of(self, role: str) -> list[int]:
        """Returns the role's column, or the columns whose product it is."""
        return self.factors.get(role, [self.roles[role]] if role in self.roles else [])

    def title(self, role: str) -> str:
        """Returns the role's column, or its product of columns, as messages show it."""
        return " * ".join(map(self.table.title, self.columns_of(role)))

    def bind_conditions(self, db: Database, zone: str | None) -> None:
        """Writes the SQL for --where and --target into `tests` and `target_test`.

        `zone` is the time zone of local times.
        """

        def test(n: int, conditions: list[Condition]) -> str:
            moment = "moment" if n == self.roles.get("time") else None
            column = f"SELECT {self.table.cells[n]} AS t FROM {self.table.rows}"
            return condition_sql(db, conditions, f"w{n}", column, moment, zone)

        self.tests = {n: test(n, conditions) for n, conditions in self.conditions.items()}
        self.target_test = " AND ".join(test(*pair) for pair in self.targets.items()) or "true"

    def tallied_cells(self) -> str:
        """Returns SQL for the cells by which the scan groups its counts, in the order of `tally`.

        A column tested with `<` or `>` may have millions of values, so its cells all become `...`,
        unless they are empty or cannot be compared.
        """
        sql = "".join(f", coalesce(label{n}, '')" for n in self.labels)
        for n, conditions in self.conditions.items():
            is_ordered = any(condition.is_ordering for condition in conditions)
            cell = f"if(met{n} ISNULL OR w{n} ISNULL, w{n}, '...')" if is_ordered else f"w{n}"
            sql += f", met{n}, coalesce({cell}, '')"
        return sql

    def tally(self, verdict: int, count: int, gaps: int, *cells: Any) -> None:
        """Adds a group of `count` rows that share a verdict, `gaps` and their `tallied_cells`.

        `gaps` has a bit for each of user, item and time that is empty.
        """
        if verdict == KEPT:
            for values, value in zip(self.labels.values(), cells, strict=False):
                values[value] += count
        tested, unmatched = cells[len(self.labels) :], {}
        for column, met, value in zip(self.conditions, tested[::2], tested[1::2], strict=False):
            conditions = self.conditions[column]
            if met is None and verdict == OTHER_VALUE and False not in tested[::2]:
                raise not_comparable(conditions, value, "--where")
            if not any(condition.is_ordering for condition in conditions):
                self.values.setdefault(column, Counter())[value] += count
            if not met:
                # The row is dropped on purpose if its cell is filled, or a condition has `!=`.
                # Otherwise the row counts as lost to an empty cell.
                unmatched[column] = value or any(c.operator == "!=" for c in conditions)
        empty = [role for n, role in enumerate(("user", "item", "time")) if gaps >> n & 1]
        if any(unmatched.values()) or len(empty) == 3 or not count:
            return
        self.wanted += count
        if verdict == OTHER_VALUE:
            self.empty[next(iter(unmatched))] += count
        elif verdict == NO_ID or (verdict == BAD_TIME and empty):
            self.empty[self.roles[empty[0]]] += count
        elif verdict == NO_RATING:
            self.empty[self.roles["rating"]] += count
        elif verdict in MALFORMED:
            role = {BAD_TIME: "time", BAD_RATING: "rating", BAD_NUMBER: "value"}.get(verdict, "")
            self.unreadable[self.roles.get(role)] += count


def make_plan(
    db: Database, table: RawTable, part: int, options: DataOptions, lenient: bool
) -> Plan:
    """Decides how to read a table: the role of each column, and which rows to keep.

    `part` is the table's part of the split, as an index in `events.PARTS`. With `lenient`, as for
    `recommend --history`, an option whose column is missing is ignored.
    """

    def find(flag: str, name: str) -> int | None:
        column = columns.by_name(name, table.names, table.label)
        if column is None and not (lenient and table.names):
            column = columns.by_position(name, table.names, len(table.cells))
        if column is None and not lenient:
            raise table.no_such_column(flag, name)
        return column

    finder = Roles(table, table.sample(db), options, lenient)
    roles = finder.find()
    if finder.time_of_day is not None:
        table = _with_time_of_day(table, roles["time"], finder.time_of_day)
    conditions: dict[int, list[Condition]] = {}
    for condition in options.conditions():
        if (column := find("--where", condition.column)) is not None:
            conditions.setdefault(column, []).append(condition)
    order = None if options.fill_down is None else find("--fill-down", options.fill_down)
    labels = label_columns(table, finder.sample, roles, conditions, options)
    targets: dict[int, list[Condition]] = {}
    for condition in options.target_conditions():
        # Without a header, the rating is known by its role.
        column = None if table.names else roles.get(condition.column)
        if (column := find("--target", condition.column) if column is None else column) is not None:
            targets.setdefault(column, []).append(condition)
    if targets and options.event is None:
        roles["event"] = next(iter(targets))
    counters = {n: Counter[str]() for n in labels}
    return Plan(
        table,
        part,
        roles,
        conditions,
        order,
        finder.settled,
        counters,
        finder.factors,
        targets=targets,
    )


def _with_time_of_day(table: RawTable, date: int, time_of_day: int) -> RawTable:
    """Returns the table with each row's time of day written after its date."""
    cells = table.cells.copy()
    day = f"regexp_replace({cells[date]}, '[ T]00:00:00$', '')"
    cells[date] = f"({day} || coalesce(' ' || {cells[time_of_day]}, ''))"
    return replace(table, cells=cells, moments={})


def carried_columns(plans: list[Plan]) -> list[str]:
    """Returns the roles whose cells the events keep, and "target" if --target applies."""
    return [
        name
        for name, role in ROLES.items()
        if role.carried_as and any(name in plan.roles for plan in plans)
    ] + ["target"] * any(plan.targets for plan in plans)


def verdicts_sql(plan: Plan, rows: str, rating_above: float | None) -> str:
    """Returns SQL for every row with its verdict, in file order.

    The columns u, i, t, r and q hold the text of the user, item, time, rating and quantity.
    `moment`, `stars` and `units` are the parsed time, rating and quantity. `w3` is column 3's cell
    for a condition, and `met3` says whether it passes --where. `carried_order` and the like hold
    the cells that each event keeps. The argument `rows` is SQL for the table's rows.
    """
    table = plan.table
    named = {"u": "user", "i": "item", "t": "time", "r": "rating", "q": "quantity"}
    cells = {name: plan.cell(role) for name, role in named.items()} | {"unparsed": table.unparsed}
    cells |= {f"w{n}": table.cells[n] for n in (*plan.conditions, *plan.targets)}
    cells |= {f"label{n}": table.cells[n] for n in plan.labels}
    cells |= _carried_cells(plan)
    texts = f"SELECT *, {', '.join(f'{sql} AS {name}' for name, sql in cells.items())} FROM {rows}"
    numbers = f"""SELECT *, {plan.time_parser.tidied} AS s, {number(table, "r")} AS stars,
        {number(table, "q")} AS units FROM ({texts})"""
    is_low, moment = "false", plan.time_parser.sql
    if "rating" in plan.roles:
        is_low = f"stars <= '{rating_above!r}'::DOUBLE AND isfinite(stars)"
        if plan.order is None and plan.roles.get("time") not in plan.conditions:
            # Most rows in a log of ratings are dropped as low, so skip parsing their times.
            moment = f"CASE WHEN is_low THEN NULL ELSE {moment} END"
    values = f"SELECT *, {moment} AS moment FROM (SELECT *, {is_low} AS is_low FROM ({numbers}))"
    met = "".join(f", {test} AS met{n}" for n, test in plan.tests.items())
    met += f", ({plan.target_test})::VARCHAR AS carried_target"
    wanted = " AND ".join(f"met{n} IS TRUE" for n in plan.tests)
    by_rating = f"""
        WHEN stars ISNULL THEN if(r ISNULL OR lower(r) IN {NOT_RATED}, {NO_RATING}, {BAD_RATING})
        WHEN NOT isfinite(stars) THEN if(isnan(stars), {NO_RATING}, {BAD_RATING})"""
    by_quantity = f"""WHEN units <= 0 THEN if(units = 0, {NO_QUANTITY}, {RETURNED})
        WHEN units ISNULL AND regexp_matches(q, '{NEGATIVE}') THEN {RETURNED}"""
    as_signal = f"WHEN carried_target = 'false' THEN {KEPT}"  # a click has no quantity or price
    verdicts = f"""SELECT *, (CASE
            WHEN unparsed THEN {UNPARSED}
            WHEN u ISNULL OR i ISNULL THEN {NO_ID}
            WHEN NOT ({wanted or "true"}) THEN {OTHER_VALUE}
            WHEN is_low THEN {LOW_RATING}
            WHEN moment ISNULL OR moment NOT BETWEEN {times.EARLIEST} AND {times.LATEST}
                THEN {BAD_TIME}
            {by_rating if "rating" in plan.roles else ""}
            {as_signal if plan.targets else ""}
            {by_quantity if "quantity" in plan.roles else ""}
            WHEN no_number NOTNULL THEN {BAD_NUMBER}
            ELSE {KEPT} END)::UTINYINT AS verdict
        FROM (SELECT * {met} FROM ({_filled_down(plan, values)}))"""
    # `gaps` has a bit for each of user, item and time that is empty. Writing stored times as text
    # would be slow.
    time = "moment" if plan.roles.get("time") in table.moments else "t"
    gaps = f"(u ISNULL)::UTINYINT | ((i ISNULL)::UTINYINT * 2) | (({time} ISNULL)::UTINYINT * 4)"
    may_have_gaps = f"verdict BETWEEN {UNPARSED} AND {OTHER_VALUE} OR verdict = {BAD_TIME}"
    return f"SELECT *, if({may_have_gaps}, {gaps}, 0) AS gaps FROM ({verdicts})"


def _carried_cells(plan: Plan) -> dict[str, str]:
    """Returns SQL for each cell that events keep, and for `no_number`, the first bad amount."""
    cells, faulty = {}, ["NULL::VARCHAR"]
    for name, role in ROLES.items():
        cell = plan.cell(name)
        if role.carried_as == "text":
            markers = ", ".join(map(literal, NULL_MARKERS))
            cells[f"carried_{name}"] = f"if({cell} IN ({markers}), NULL, {cell})"
        elif role.carried_as == "number":
            factors = [plan.table.cells[n] for n in plan.columns_of(name)]
            malformed = [amounts.malformed(factor) for factor in factors]
            # A signal is kept whatever its amount says, so a malformed one counts as empty.
            checked = [
                f"if({bad} ISNULL, {f}, NULL)" for bad, f in zip(malformed, factors, strict=True)
            ]
            cells[f"carried_{name}"] = amounts.joined(checked) or cell
            faulty += malformed
    return cells | {"no_number": f"coalesce({', '.join(faulty)})"}


def _filled_down(plan: Plan, rows: str) -> str:
    """Returns SQL that fills empty cells from the lines above, within one order.

    An item, its rating and its quantity belong to one line, so only other cells are filled.
    """
    if plan.order is None:
        return rows
    line_columns = [plan.roles.get(role) for role in ("item", "rating", "quantity")]
    markers = ", ".join(map(literal, NULL_MARKERS))
    shared = {"u": f"if(u IN ({markers}), NULL, u)", "t": "t"}
    shared |= {f"w{n}": f"w{n}" for n in (*plan.conditions, *plan.targets) if n not in line_columns}
    texts = (f"carried_{name}" for name, role in ROLES.items() if role.carried_as == "text")
    shared |= {name: name for name in texts}
    filled = [
        f"last_value({sql} IGNORE NULLS) OVER above AS {name}" for name, sql in shared.items()
    ]
    filled.append("if(t ISNULL, last_value(moment IGNORE NULLS) OVER above, moment) AS moment")
    order = f"last_value({plan.table.cells[plan.order]} IGNORE NULLS) OVER (ORDER BY line)"
    return f"""SELECT * REPLACE ({", ".join(filled)})
        FROM (SELECT *, {order} AS purchase FROM (SELECT *, row_number() OVER () AS line
            FROM ({rows})))
        WINDOW above AS (PARTITION BY purchase ORDER BY line) ORDER BY line"""


def number(table: RawTable, cell: str) -> str:
    """Returns SQL for a cell as a number. `1,234` is 1.234 if the separator is `;`, else NULL."""
    semicolons = table.layout is not None and table.layout.separator == ";"
    ambiguous = "false" if semicolons else rf"regexp_full_match({cell}, '[+-]?[1-9]\d?\d?,\d\d\d')"
    return f"""coalesce(try_cast({cell} AS DOUBLE),
        CASE WHEN NOT {ambiguous} THEN try_cast(replace({cell}, ',', '.') AS DOUBLE) END,
        CASE WHEN {cell} ILIKE 'true' THEN 1 WHEN {cell} ILIKE 'false' THEN 0 END)"""
