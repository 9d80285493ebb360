"""From tables to events: find the columns, convert every row, and count what is dropped."""

from collections import Counter
from dataclasses import dataclass, field

import duckdb
import numpy as np

from toccf_cli.data.events import Events
from toccf_cli.data.interactions import Array
from toccf_cli.data.options import DataOptions, refuse
from toccf_cli.data.read import columns, times
from toccf_cli.data.read.database import Database, fetch, first_line, literal
from toccf_cli.data.read.lines import count_ragged_rows, joined_lines, place_of_row
from toccf_cli.data.read.tables import RawTable, blaming
from toccf_cli.errors import ToccfError, UsageError

MAX_ID = 1_000  # characters
SAMPLE_ROWS = 2_000

# What becomes of a row; the first that applies counts.
KEPT, UNPARSED, NO_ID, OTHER_VALUE, BAD_TIME, BAD_RATING, NO_RATING, LOW_RATING = range(8)
MALFORMED = (UNPARSED, BAD_TIME, BAD_RATING)
NOT_RATED = r"('na', 'n/a', '#n/a', 'null', 'none', '\n')"  # as R, Excel and databases write it


@dataclass
class Plan:
    """How one table becomes events."""

    table: RawTable
    part: int
    roles: dict[str, int]
    conditions: dict[int, list[str]]  # the values to keep, by column
    moment: str = "0"  # SQL for the time
    values: dict[int, Counter[str]] = field(default_factory=dict)  # found in those columns

    def cell(self, role: str) -> str:
        return self.table.cells[self.roles[role]] if role in self.roles else "NULL::VARCHAR"


@dataclass
class Reader:
    """A `lenient` reader needs no time, and uses an option only where a file has what it names."""

    db: Database
    options: DataOptions
    lenient: bool = False
    plans: list[Plan] = field(default_factory=list)
    verdicts: Counter[int] = field(default_factory=Counter)
    inferred: dict[str, None] = field(default_factory=dict)  # an ordered set
    date_order: str | None = None

    def read(self, tables: list[tuple[RawTable, int]]) -> Events:
        """The events of (table, part) pairs."""
        self.plans = [self._plan(table, part) for table, part in tables]
        self.db.execute("CREATE TABLE kept (u VARCHAR, i VARCHAR, t BIGINT, part TINYINT)")
        for plan in self.plans:
            with blaming(plan.table.file):
                if "time" in plan.roles:
                    plan.moment = self._moment(plan)
                self._scan(plan)
        if self.options.time_format in times.ORDERS and not (self.date_order or self.lenient):
            raise UsageError(
                f"--time-format {self.options.time_format} is for dates such as 01/02/2024, which "
                "this log does not have; leave it out."
            )
        user_ids, item_ids = self._ids("u", "user"), self._ids("i", "item")
        users, items, moments, parts = fetch(
            self.db,
            f"""SELECT u_ids.rowid::INTEGER AS a, i_ids.rowid::INTEGER AS b, t, part
               FROM kept JOIN u_ids USING (u) JOIN i_ids USING (i)
               {"ORDER BY kept.rowid" if self.options.ties == "file" else ""}""",
        )
        self.db.execute("DROP TABLE kept")
        return Events(users, items, moments, parts, user_ids, item_ids)

    def dropped(self) -> list[tuple[str, int]]:
        """The rows dropped, by reason."""
        options, count = self.options, self.verdicts
        reasons = [("no user or no item", count[NO_ID])] if count[NO_ID] else []
        if options.skip_bad_rows:
            reasons.append(("malformed", sum(count[verdict] for verdict in MALFORMED)))
        if options.where:
            reasons.append((f"not matching {', '.join(options.where)}", count[OTHER_VALUE]))
        if count[NO_RATING]:
            reasons.append(("no rating", count[NO_RATING]))
        if options.rating_above is not None:
            reasons.append((f"rating not above {options.rating_above:g}", count[LOW_RATING]))
        return reasons

    def _plan(self, table: RawTable, part: int) -> Plan:
        options = self.options
        roles = columns.find_roles(
            table.names, len(table.cells), table.label, options, self.lenient
        )
        shown = (
            f"{role} = {repr(table.names[n]) if table.names else f'column {n + 1}'}"
            for role, n in roles.items()
        )
        self.inferred[f"Columns{'' if table.names else ' (no header)'}: {', '.join(shown)}."] = None
        if table.layout and table.layout.titles:
            lines = table.layout.titles
            self.inferred[f"Skipped {lines} title line{'s' * (lines > 1)} in {table.label}."] = None
        if options.rating_above is None and roles.pop("rating", None) is not None:
            self.inferred[
                "Every rating counts as positive; --rating-above keeps the high ones."
            ] = None
        conditions: dict[int, list[str]] = {}
        for name, value in options.conditions():
            column = columns.by_name(name, table.names, table.label)
            if column is None and not (self.lenient and table.names):
                column = columns.by_position(name, table.names, len(table.cells))
            if column is not None:
                conditions.setdefault(column, []).append(value)
            elif not self.lenient:
                raise columns.no_such_column(
                    "--where", name, table.names, len(table.cells), table.label
                )
        return Plan(table, part, roles, conditions)

    def _moment(self, plan: Plan) -> str:
        options, table = self.options, plan.table
        if stored := table.moments.get(plan.roles["time"]):
            if not self.lenient:
                refuse(
                    options.flags_among("time_format", "time_unit"),
                    f"to {table.label}, which stores real times",
                )
            return stored
        texts = f"""(SELECT {plan.cell("time")} AS t FROM {table.rows}
            WHERE t NOTNULL LIMIT {SAMPLE_ROWS})"""
        sample = list(fetch(self.db, f"FROM {texts}")[0])
        if not sample:
            return "NULL::BIGINT"
        clock = self._given_clock(texts) or times.infer_clock(sample, table.label, self._order)
        self.inferred[f"Times are {clock.description}."] = None
        return clock.sql

    def _given_clock(self, sample: str) -> times.Clock | None:
        pattern, unit = self.options.time_format, self.options.time_unit
        if unit:
            clock = times.by_unit(unit)
        elif pattern and pattern not in times.ORDERS:
            clock = times.by_format(pattern)
        else:
            return None
        try:
            fitting = (
                f"FROM {sample} WHERE ({clock.sql}) BETWEEN {times.EARLIEST} AND {times.LATEST}"
            )
            fits = self.db.execute(fitting).fetchone()
        except duckdb.Error as error:
            raise UsageError(
                f"--time-format {pattern!r} is not a valid pattern ({first_line(error)}); "
                "write it like '%d/%m/%Y %H:%M'."
            ) from None
        return clock if fits or not self.lenient else None

    def _order(self) -> str:
        """Day or month first, from the dates of all files together."""
        if self.options.time_format in times.ORDERS:
            self.date_order = self.options.time_format
        if self.date_order is None:
            dates: set[str] = set()
            for plan in self.plans:
                date = f"regexp_extract({plan.cell('time')}, '^{times.YEAR_LAST}')"
                query = f"SELECT DISTINCT {date} AS d FROM {plan.table.rows} WHERE d <> ''"
                dates.update(fetch(self.db, query)[0])
            self.date_order = times.find_order(sorted(dates), self.plans[0].table.label)
        return self.date_order

    def _judged(self, plan: Plan, rows: str) -> str:
        """SQL for every row with its verdict."""
        table = plan.table
        wanted = " AND ".join(
            f"w{column} IN ({', '.join(map(literal, values))})"
            for column, values in plan.conditions.items()
        )
        tested = "".join(f"coalesce({table.cells[n]}, '') AS w{n}, " for n in plan.conditions)
        by_rating = f"""WHEN r ISNULL THEN {NO_RATING}
            WHEN stars ISNULL THEN if(lower(r) IN {NOT_RATED}, {NO_RATING}, {BAD_RATING})
            WHEN NOT isfinite(stars) THEN if(isnan(stars), {NO_RATING}, {BAD_RATING})
            WHEN stars <= '{self.options.rating_above!r}'::DOUBLE THEN {LOW_RATING}"""
        cells = f"""SELECT *, {tested} {plan.cell("user")} AS u, {plan.cell("item")} AS i,
            {plan.cell("time")} AS t, {plan.cell("rating")} AS r, {table.unparsed} AS unparsed
            FROM {rows}"""
        return f"""SELECT *, (CASE
                WHEN unparsed THEN {UNPARSED}
                WHEN u ISNULL OR i ISNULL THEN {NO_ID}
                WHEN NOT ({wanted or "true"}) THEN {OTHER_VALUE}
                WHEN moment ISNULL OR moment NOT BETWEEN {times.EARLIEST} AND {times.LATEST}
                    THEN {BAD_TIME}
                {by_rating if "rating" in plan.roles else ""}
                ELSE {KEPT} END)::UTINYINT AS verdict
            FROM (SELECT *, {plan.moment} AS moment, {number(table, "r")} AS stars
                FROM ({cells}))"""

    def _scan(self, plan: Plan) -> None:
        # One pass stores the kept rows and only counts the others, which may be most of the file.
        tested = "".join(f", w{column}" for column in plan.conditions)
        # In this form DuckDB streams `judged` to both uses; a UNION would hold every row.
        totals = self.db.execute(f"""
            WITH judged AS MATERIALIZED ({self._judged(plan, plan.table.checked_rows)}),
            stored AS (INSERT INTO kept
                SELECT u, i, moment, {plan.part} FROM judged WHERE verdict = {KEPT})
            SELECT verdict, count(*) {tested} FROM judged GROUP BY ALL""").fetchall()
        earlier = self.verdicts.total()
        for verdict, count, *values in totals:
            self.verdicts[verdict] += count
            for column, value in zip(plan.conditions, values, strict=True):
                plan.values.setdefault(column, Counter())[value] += count
        skip = self.options.skip_bad_rows
        remedy = "mend it" if self.lenient else "mend it, or pass --skip-bad-rows"
        self.verdicts[UNPARSED] += count_ragged_rows(self.db, plan.table, skip, remedy)
        if not skip and any(verdict in MALFORMED for verdict, *_ in totals):
            raise self._first_malformed(plan, remedy)
        if joined := joined_lines(plan.table, self.verdicts.total() - earlier):
            note = (
                f"{joined:,} of the lines in {plan.table.label} continue a quoted cell; if no cell "
                "should have a line break, look for a stray quote."
            )
            self.inferred[note] = None

    def _first_malformed(self, plan: Plan, remedy: str) -> ToccfError:
        judged = self._judged(plan, plan.table.rows)
        row, verdict, time, rating = self.db.execute(f"""
            FROM (SELECT row_number() OVER (), verdict, t, r FROM ({judged}))
            WHERE verdict IN {MALFORMED} LIMIT 1""").fetchall()[0]
        if verdict == UNPARSED:
            cause = "is not a JSON object"
        elif verdict == BAD_RATING:
            cause = f"has the rating {rating[:40]!r}, which is not a plain number"
        elif time is None:
            cause = "has no time"
        else:
            cause = f"has the time {time[:40]!r}, which is impossible or not in the form expected"
            remedy = remedy if self.lenient else f"check --time-format and --time-unit, {remedy}"
        return ToccfError(f"{place_of_row(plan.table, row)} {cause}; {remedy}.")

    def _ids(self, column: str, role: str) -> Array:
        """The distinct IDs; each one's `rowid` in `<column>_ids` is its code."""
        self.db.execute(f"CREATE TABLE {column}_ids AS SELECT DISTINCT {column} FROM kept")
        long = self.db.execute(
            f"SELECT left({column}, 30) FROM {column}_ids WHERE length({column}) > {MAX_ID}"
        ).fetchone()
        if long:
            raise ToccfError(
                f"The {role} ID that starts {long[0]!r} has over {MAX_ID:,} characters; "
                f"check that --{role} is the right column."
            )
        return np.asarray(fetch(self.db, f"FROM {column}_ids ORDER BY rowid")[0], object)


def number(table: RawTable, cell: str) -> str:
    """SQL for a number, or true or false. `1,234` has a decimal comma only among semicolons."""
    semicolons = table.layout is not None and table.layout.separator == ";"
    ambiguous = "false" if semicolons else rf"regexp_full_match({cell}, '[+-]?[1-9]\d?\d?,\d\d\d')"
    return f"""coalesce(try_cast({cell} AS DOUBLE),
        CASE WHEN NOT {ambiguous} THEN try_cast(replace({cell}, ',', '.') AS DOUBLE) END,
        CASE WHEN {cell} ILIKE 'true' THEN 1 WHEN {cell} ILIKE 'false' THEN 0 END)"""
