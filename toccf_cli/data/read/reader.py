"""From tables to events: find the columns, convert every row, and count what is dropped."""

from collections import Counter
from dataclasses import dataclass, field

import duckdb
import numpy as np

from toccf_cli.data.events import Events
from toccf_cli.data.interactions import Array
from toccf_cli.data.options import COLUMN_FIELDS, DataOptions, refuse
from toccf_cli.data.read import times, zones
from toccf_cli.data.read.bad_lines import (
    count_ragged_rows,
    joined_lines,
    place_of_row,
    swallowed_rows,
)
from toccf_cli.data.read.database import Database, fetch, first_line
from toccf_cli.data.read.partitions import with_folder_columns
from toccf_cli.data.read.plans import (
    BAD_RATING,
    KEPT,
    LOW_RATING,
    MALFORMED,
    NO_ID,
    NO_RATING,
    OTHER_VALUE,
    UNPARSED,
    Plan,
    judged,
    make_plan,
)
from toccf_cli.data.read.samples import SAMPLE_ROWS, Sample
from toccf_cli.data.read.tables import RawTable, blaming
from toccf_cli.errors import ToccfError, UsageError

MAX_ID = 1_000  # characters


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
    zone: str | None = None

    def read(self, tables: list[tuple[RawTable, int]]) -> tuple[Events, Array]:
        """The events of (table, part) pairs, and the table that each came from."""
        if self.options.time_zone is not None:
            self.zone = zones.checked_zone(self.db, self.options.time_zone)
        self.plans = [self._plan(table, part) for table, part in tables]
        self.db.execute("CREATE TABLE kept (u VARCHAR, i VARCHAR, t BIGINT, file INTEGER)")
        for file, plan in enumerate(self.plans):
            with blaming(plan.table.file):
                if "time" in plan.roles:
                    plan.clock = self._clock(plan)
                self._scan(plan, file)
        if not (self.lenient or any(plan.clock.is_local for plan in self.plans)):
            refuse(self.options.flags_among("time_zone"), "to times that are not local")
        if self.options.time_format in times.ORDERS and not (self.date_order or self.lenient):
            raise UsageError(
                f"--time-format {self.options.time_format} is for dates such as 01/02/2024, which "
                "this log does not have; leave it out."
            )
        user_ids, item_ids = self._ids("u", "user"), self._ids("i", "item")
        users, items, moments, files = fetch(
            self.db,
            f"""SELECT u_ids.rowid::INTEGER AS a, i_ids.rowid::INTEGER AS b, t, file
               FROM kept JOIN u_ids USING (u) JOIN i_ids USING (i)
               {"ORDER BY kept.rowid" if self.options.ties == "file" else ""}""",
        )
        self.db.execute("DROP TABLE kept")
        parts = np.array([plan.part for plan in self.plans], np.int8).take(files)
        return Events(users, items, moments, parts, user_ids, item_ids), files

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
        options, table = self.options, with_folder_columns(table, self.options)
        plan = make_plan(table, part, options, self.lenient)
        shown = (f"{role} = {table.title(n)}" for role, n in plan.roles.items())
        self.inferred[f"Columns{'' if table.names else ' (no header)'}: {', '.join(shown)}."] = None
        if table.layout and table.layout.titles:
            lines = table.layout.titles
            self.inferred[f"Skipped {lines} title line{'s' * (lines > 1)} in {table.label}."] = None
        if options.rating_above is None and plan.roles.pop("rating", None) is not None:
            self.inferred[
                "Every rating counts as positive; --rating-above keeps the high ones."
            ] = None
        return plan

    def _clock(self, plan: Plan) -> times.Clock:
        options, table = self.options, plan.table
        if stored := table.moments.get(plan.roles["time"]):
            if not self.lenient:
                refuse(
                    options.flags_among("time_format", "time_unit"),
                    f"to {table.label}, which stores real times",
                )
            sql, zoned = stored
            local = sql if zoned else zones.local_time(sql, self.zone)
            return times.Clock(local, "stored as times", "NULL", is_local=not zoned)
        texts = f"""(SELECT {plan.cell("time")} AS t FROM {table.rows}
            WHERE t NOTNULL LIMIT {SAMPLE_ROWS})"""
        sample = list(fetch(self.db, f"FROM {texts}")[0])
        if not sample:
            return times.Clock("NULL::BIGINT", "missing")
        given = self._given_clock(texts)
        clock = given or times.infer_clock(sample, table.label, self._order, self.zone)
        self.inferred[f"Times are {clock.description}."] = None
        return clock

    def _given_clock(self, sample: str) -> times.Clock | None:
        pattern, unit = self.options.time_format, self.options.time_unit
        if unit:
            clock = times.by_unit(unit, self.zone)
        elif pattern and pattern not in times.ORDERS:
            clock = times.by_format(pattern, self.zone)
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

    def _scan(self, plan: Plan, file: int) -> None:
        # One pass stores the kept rows and only counts the others, which may be most of the file.
        plan.bind_conditions(self.db, self.zone)
        tested = plan.tallied_cells()
        rows = judged(plan, plan.table.checked_rows, self.options.rating_above)
        # In this form DuckDB streams `judged` to both uses; a UNION would hold every row.
        totals = self.db.execute(f"""
            WITH judged AS MATERIALIZED ({rows}),
            stored AS (INSERT INTO kept
                SELECT u, i, moment, {file} FROM judged WHERE verdict = {KEPT})
            SELECT verdict, count(*), gaps {tested} FROM judged GROUP BY ALL""").fetchall()
        earlier = self.verdicts.total()
        for verdict, count, gaps, *values in totals:
            self.verdicts[verdict] += count
            roles = [role for n, role in enumerate(COLUMN_FIELDS) if gaps >> n & 1]
            plan.tally(verdict, count, roles, values)
        skip = self.options.skip_bad_rows
        remedy = "mend it" if self.lenient else "mend it, or pass --skip-bad-rows"
        ragged = count_ragged_rows(self.db, plan.table, skip, remedy)
        self.verdicts[UNPARSED] += ragged
        plan.tally(UNPARSED, ragged, [], [])
        if not skip and any(verdict in MALFORMED for verdict, *_ in totals):
            raise self._first_malformed(plan, remedy)
        if joined := joined_lines(plan.table, self.verdicts.total() - earlier):
            note = (
                f"{joined:,} of the lines in {plan.table.label} continue a quoted cell; if no cell "
                "should have a line break, look for a stray quote, or give --no-quotes."
            )
            self.inferred[note] = None
            if "time" in plan.roles:
                plan.swallowed.update(swallowed_rows(self.db, plan.table, plan.roles["time"]))
                plan.wanted += plan.swallowed.total()

    def _first_malformed(self, plan: Plan, remedy: str) -> ToccfError:
        rows = judged(plan, plan.table.rows, self.options.rating_above)
        row, verdict, time, rating = self.db.execute(f"""
            FROM (SELECT row_number() OVER (), verdict, t, r FROM ({rows}))
            WHERE verdict IN {MALFORMED} LIMIT 1""").fetchall()[0]
        if verdict == UNPARSED:
            cause = "is not a JSON object"
        elif verdict == BAD_RATING:
            cause = f"has the rating {rating[:40]!r}, which is not a plain number"
        elif time is None:
            cause = "has no time"
            advice = Sample.of(self.db, plan).fill_down_advice(plan.roles["time"])
            remedy = f"{advice}; else {remedy}" if advice and not self.lenient else remedy
        elif not self.zone and (zone := zones.unknown_zone(time)):
            cause = f"has the time {time[:40]!r}, whose zone {zone} is ambiguous or unknown"
            remedy = "give `prepare` the --time-zone that it means, such as Europe/London"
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
