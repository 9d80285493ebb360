"""Turns tables into events: it converts every row, and counts those that it drops.

Each row gets a verdict, which is `KEPT` or a reason to drop it. Kept rows collect in the DuckDB
table `kept`, whose columns u, i and t are the user, item and time. A role is what a column means,
such as the user. A "carried" role is an optional one, such as the order, that each event keeps.
"""

from collections import Counter
from dataclasses import dataclass, field, replace

import duckdb
import numpy as np

from toccf_cli.data.events import SCORING_COLUMNS, Events
from toccf_cli.data.forgotten import FORGOTTEN, NOBODY, Forgotten
from toccf_cli.data.interactions import Array
from toccf_cli.data.manifest import WHERE_STEP
from toccf_cli.data.options import DataOptions, refuse
from toccf_cli.data.read import amounts, bad_lines, id_checks, times, zones
from toccf_cli.data.read.columns import ROLES, listed
from toccf_cli.data.read.database import Database, fetch, first_line
from toccf_cli.data.read.partitions import with_folder_columns
from toccf_cli.data.read.plans import (
    BAD_NUMBER,
    BAD_RATING,
    KEPT,
    LOW_RATING,
    MALFORMED,
    NO_ID,
    NO_QUANTITY,
    NO_RATING,
    OTHER_VALUE,
    RETURNED,
    UNPARSED,
    Plan,
    carried_columns,
    make_plan,
    verdicts_sql,
)
from toccf_cli.data.read.samples import Sample
from toccf_cli.data.read.tables import SAMPLE_ROWS, RawTable, naming_file_in_errors
from toccf_cli.errors import ToccfError, UsageError

MAX_ID = 1_000  # characters
RETURNS, COPIES = "quantity of 0 or less", "also in an earlier file"  # steps of the audit
ID_COLUMNS = {"user": "u", "item": "i"}  # in the table `kept`


@dataclass
class Reader:
    """Reads the tables of one log.

    A `lenient` reader, as for `recommend --history`, needs no time column, and ignores an option
    whose column a file lacks.
    """

    db: Database
    options: DataOptions
    lenient: bool = False
    forgotten: Forgotten = NOBODY  # the users given to `forget`, whose rows are dropped
    plans: list[Plan] = field(default_factory=list)  # how each table is read
    verdicts: Counter[int] = field(default_factory=Counter)  # the number of rows with each verdict
    copies: int = 0  # rows whose event an earlier file has too
    erased: int = 0  # rows of forgotten users
    inferred: dict[str, None] = field(default_factory=dict)  # the audit's notes, as an ordered set
    date_order: str | None = None  # "day-first" or "month-first", once a date needs it
    zone: str | None = None  # the time zone of local times, from --time-zone

    def read(self, tables: list[tuple[RawTable, int]]) -> tuple[Events, Array]:
        """Returns the events, and for each event the index of its table in `tables`.

        Each table comes with its part of the split, as an index in `events.PARTS`.
        """
        if self.options.time_zone is not None:
            self.zone = zones.checked_zone(self.db, self.options.time_zone)
        self.plans = [self._plan(table, part) for table, part in tables]
        carried = carried_columns(self.plans)
        self.db.execute(f"""CREATE TABLE kept (file INTEGER, part TINYINT, u VARCHAR, i VARCHAR,
            t BIGINT {"".join(f", carried_{role} VARCHAR" for role in carried)})""")
        for file, plan in enumerate(self.plans):
            with naming_file_in_errors(plan.table.file):
                if "time" in plan.roles:
                    plan.time_parser = self._time_parser(plan)
                self._scan(plan, file)
        if not self.lenient:
            self._refuse_unused_options()
        if self.forgotten:
            self._drop_forgotten()
        user_ids, item_ids = self._checked_ids()
        if len(self.plans) > len({plan.part for plan in self.plans}):
            self._drop_copies()
        return self._events(user_ids, item_ids)

    def dropped(self) -> list[tuple[str, int]]:
        """Returns the number of rows dropped for each reason."""
        options, count = self.options, self.verdicts
        reasons = [("no user or no item", count[NO_ID])] if count[NO_ID] else []
        if options.skip_bad_rows:
            reasons.append(("malformed", sum(count[verdict] for verdict in MALFORMED)))
        if options.where:
            reasons.append((f"{WHERE_STEP}{', '.join(options.where)}", count[OTHER_VALUE]))
        if count[NO_RATING]:
            reasons.append(("no rating", count[NO_RATING]))
        if options.rating_above is not None:
            reasons.append((f"rating not above {options.rating_above:g}", count[LOW_RATING]))
        if any("quantity" in plan.roles for plan in self.plans):
            reasons.append((RETURNS, count[RETURNED] + count[NO_QUANTITY]))
        if self.erased:
            reasons.append((FORGOTTEN, self.erased))
        if self.copies:
            reasons.append((COPIES, self.copies))
        return reasons

    def settled_options(self) -> DataOptions:
        """Returns the options with what was inferred, so that a later read makes no new guess."""
        settled = {"time_format": self.date_order} if self.date_order else {}
        for role in ROLES:
            names = {plan.settled.get(role) for plan in self.plans if role in plan.roles}
            if len(names) == 1 and (name := names.pop()) and getattr(self.options, role) is None:
                settled[role] = name
        return self.options.model_copy(update=settled)

    def _plan(self, table: RawTable, part: int) -> Plan:
        """Plans how to read a table, and notes what was inferred for the audit."""
        options, table = self.options, with_folder_columns(table, self.options)
        with naming_file_in_errors(table.file):
            plan = make_plan(self.db, table, part, options, self.lenient)
        shown = (f"{role} = {plan.title(role)}" for role in plan.roles)
        self.inferred[f"Columns{'' if table.names else ' (no header)'}: {', '.join(shown)}."] = None
        if "+" in plan.settled.get("time", ""):
            self.inferred[f"Joined a date and a time of day: {plan.settled['time']}."] = None
        if table.layout and table.layout.titles:
            lines = table.layout.titles
            self.inferred[f"Skipped {lines} title line{'s' * (lines > 1)} in {table.label}."] = None
        is_unused = options.rating_above is None and plan.roles.pop("rating", None) is not None
        if is_unused and not plan.targets:
            self.inferred[
                "Every rating counts as positive; --rating-above keeps the high ones."
            ] = None
        return plan

    def _refuse_unused_options(self) -> None:
        """Refuses options that have no effect on this log."""
        options = self.options
        if not any(plan.time_parser.is_local for plan in self.plans):
            refuse(options.flags_among("time_zone"), "to times that are not local")
        if options.time_format in times.ORDERS and not self.date_order:
            raise UsageError(
                f"--time-format {options.time_format} is for dates such as 01/02/2024, which "
                "this log does not have; leave it out."
            )
        if options.quantity and not any("quantity" in plan.roles for plan in self.plans):
            raise self.plans[0].table.no_such_column("--quantity", options.quantity)

    def _time_parser(self, plan: Plan) -> times.TimeParser:
        """Returns how to parse a table's times: as stored, as the options say, or as inferred."""
        options, table = self.options, plan.table
        if stored := table.moments.get(plan.roles["time"]):
            if not self.lenient:
                refuse(
                    options.flags_among("time_format", "time_unit"),
                    f"to {table.label}, which stores real times",
                )
            sql, zoned = stored
            local = sql if zoned else zones.local_time(sql, self.zone)
            return times.TimeParser(local, "stored as times", "NULL", is_local=not zoned)
        texts = f"""(SELECT {plan.cell("time")} AS t FROM {table.rows}
            WHERE t NOTNULL LIMIT {SAMPLE_ROWS})"""
        sample = list(fetch(self.db, f"FROM {texts}")[0])
        if not sample:
            return times.TimeParser("NULL::BIGINT", "missing")
        given = self._given_parser(texts)
        time_parser = given or times.infer_parser(sample, table.label, self._order, self.zone)
        self.inferred[f"Times are {time_parser.description}."] = None
        return time_parser

    def _given_parser(self, sample: str) -> times.TimeParser | None:
        """Returns the parser of --time-unit or --time-format, if any. `sample` is SQL for times."""
        pattern, unit = self.options.time_format, self.options.time_unit
        if unit:
            time_parser = times.by_unit(unit, self.zone)
        elif pattern and pattern not in times.ORDERS:
            time_parser = times.by_format(pattern, self.zone)
        else:
            return None
        try:
            plausible = f"({time_parser.sql}) BETWEEN {times.EARLIEST} AND {times.LATEST}"
            fitting = f"FROM {sample} WHERE {plausible}"
            fits = self.db.execute(fitting).fetchone()
        except duckdb.Error as error:
            raise UsageError(
                f"--time-format {pattern!r} is not a valid pattern ({first_line(error)}); "
                "write it like '%d/%m/%Y %H:%M'."
            ) from None
        return time_parser if fits or not self.lenient else None

    def _order(self) -> str:
        """Says whether the day or the month comes first, from the dates of all files together."""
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
        """Stores the events of table number `file` in `kept`, and counts its other rows too."""
        db, table = self.db, plan.table
        plan.bind_conditions(db, self.zone)
        carried = "".join(f", carried_{role}" for role in carried_columns(self.plans))
        # This form streams rows to both the INSERT and the counts; a UNION would hold every row.
        totals = db.execute(f"""
            WITH judged AS MATERIALIZED (
                {verdicts_sql(plan, table.checked_rows, self.options.rating_above)}),
            stored AS (INSERT INTO kept SELECT {file}, {plan.part}, u, i, moment {carried}
                FROM judged WHERE verdict = {KEPT})
            SELECT verdict, count(*), gaps {plan.tallied_cells()}
            FROM judged GROUP BY ALL""").fetchall()
        skip = self.options.skip_bad_rows
        remedy = "mend it" if self.lenient else "mend it, or pass `--skip-bad-rows`"
        ragged = bad_lines.count_ragged_rows(db, table, skip, remedy)
        for verdict, count, *cells in [*totals, (UNPARSED, ragged, 0)]:
            self.verdicts[verdict] += count
            plan.tally(verdict, count, *cells)
        if joined := bad_lines.joined_lines(table, ragged + sum(row[1] for row in totals)):
            bad_lines.refuse_swallowed_rows(db, table, plan.roles.get("time"), plan.time_parser)
            self.inferred[f"{joined:,} of the lines in {table.label} continue a quoted cell."] = (
                None
            )
        if not skip and any(verdict in MALFORMED for verdict, *_ in totals):
            raise self._first_malformed(plan, remedy)

    def _first_malformed(self, plan: Plan, remedy: str) -> ToccfError:
        """Returns the error that names a table's first malformed row."""
        rows = verdicts_sql(plan, plan.table.rows, self.options.rating_above)
        row, verdict, time, rating, no_number = self.db.execute(f"""
            FROM (SELECT row_number() OVER (), verdict, t, r, no_number FROM ({rows}))
            WHERE verdict IN {MALFORMED} LIMIT 1""").fetchall()[0]
        if verdict == UNPARSED:
            cause = "is not a JSON object"
        elif verdict == BAD_RATING:
            cause = f"has the rating {rating[:40]!r}, which is not a plain number"
        elif verdict == BAD_NUMBER:
            cause = f"has {no_number[:40]!r} where a plain number or an amount of money belongs"
        elif time is None:
            cause = "has no time"
            advice = Sample.of(self.db, plan).fill_down_advice(plan.roles["time"])
            remedy = f"{advice}; else {remedy}" if advice and not self.lenient else remedy
        elif not self.zone and (zone := zones.unknown_zone(time)):
            cause = f"has the time {time[:40]!r}, whose zone {zone} is ambiguous or unknown"
            remedy = "give `prepare` the zone that it means, as in `--time-zone Europe/London`"
        else:
            cause = f"has the time {time[:40]!r}, which is impossible or not in the form expected"
            remedy = remedy if self.lenient else f"check --time-format and --time-unit, {remedy}"
        return ToccfError(f"{bad_lines.place_of_row(plan.table, row)} {cause}; {remedy}.")

    def _events(self, user_ids: Array, item_ids: Array) -> tuple[Events, Array]:
        """Moves the table `kept` into arrays, with a code in place of each text.

        Returns the events, and the index of each event's table.
        """
        carried, labels, cells, joins = carried_columns(self.plans), {}, "", ""
        for role in carried:
            cell = f"carried_{role}"
            self.db.execute(f"""CREATE TABLE {cell}_labels AS
                SELECT DISTINCT coalesce({cell}, '') AS label FROM kept ORDER BY label""")
            labels[role] = np.asarray(fetch(self.db, f"FROM {cell}_labels")[0], object)
            cells += f", {cell}_labels.rowid::INTEGER AS {cell}"
            joins += f" JOIN {cell}_labels ON {cell}_labels.label = coalesce(kept.{cell}, '')"
        users, items, moments, parts, files, *carried_codes = fetch(
            self.db,
            f"""SELECT u_ids.rowid::INTEGER AS a, i_ids.rowid::INTEGER AS b, t, part, file {cells}
               FROM kept JOIN u_ids USING (u) JOIN i_ids USING (i) {joins}
               {"ORDER BY kept.rowid" if self.options.ties == "file" else ""}""",
        )
        self.db.execute("DROP TABLE kept")
        columns = dict(zip(carried, carried_codes, strict=True))
        for role in carried:
            if role in ROLES and ROLES[role].carried_as == "number":
                columns[role] = self._numbers(role, labels.pop(role))[columns[role]]
        events = Events(users, items, moments, parts, user_ids, item_ids)
        return replace(events, columns=columns, labels=labels), files

    def _numbers(self, role: str, texts: Array) -> Array:
        """Reads the distinct texts of a role that is carried as a number."""
        plan = next(plan for plan in self.plans if role in plan.roles)
        names = [plan.table.name(n) for n in plan.columns_of(role)]
        layouts = [plan.table.layout for plan in self.plans]
        semicolons = all(layout and layout.separator == ";" for layout in layouts)
        return amounts.products(texts, names, semicolons)

    def _checked_ids(self) -> list[Array]:
        """Returns the users' and the items' IDs, once rows whose ID means "none" are dropped."""
        ids = {role: self._ids(role) for role in ID_COLUMNS}
        if not self.options.verbatim_ids:
            if sum(
                self._drop_missing(role, *ids_and_counts) for role, ids_and_counts in ids.items()
            ):
                ids = {role: self._ids(role) for role in ID_COLUMNS}
            for role, (texts, _) in ids.items():
                # Judge rounding by the file that stores this column as the least precise floats.
                plan = min(self.plans, key=lambda p: p.table.float_limits.get(p.roles[role], 2**64))
                id_checks.refuse_rounded_ids(role, texts, plan.table, plan.roles[role])
                id_checks.refuse_lists(role, texts, plan.table, plan.roles[role])
        return [texts for texts, _ in ids.values()]

    def _ids(self, role: str) -> tuple[Array, Array]:
        """Returns the distinct IDs and their counts. An ID's `rowid` in their table is its code."""
        column = ID_COLUMNS[role]
        self.db.execute(f"""CREATE OR REPLACE TABLE {column}_ids AS
            SELECT {column}, count(*) AS events FROM kept GROUP BY {column}""")
        too_long = self.db.execute(
            f"SELECT left({column}, 30) FROM {column}_ids WHERE length({column}) > {MAX_ID}"
        ).fetchone()
        if too_long:
            raise ToccfError(
                f"The {role} ID that starts {too_long[0]!r} has over {MAX_ID:,} characters; "
                f"check that --{role} is the right column."
            )
        texts, counts = fetch(self.db, f"FROM {column}_ids ORDER BY rowid")
        return np.asarray(texts, object), counts

    def _drop_missing(self, role: str, ids: Array, counts: Array) -> bool:
        """Drops the rows whose ID stands for a missing value, and says whether there were any."""
        # A --history file is short, so an ID with most of its events is no cause for doubt.
        missing = id_checks.missing_ids(role, ids, counts, by_count=not self.lenient)
        if not missing:
            return False
        delete = f"DELETE FROM kept WHERE list_contains(?, {ID_COLUMNS[role]}) RETURNING file"
        files = self.db.execute(delete, [missing]).fetchnumpy()["file"]
        for plan, count in zip(self.plans, np.bincount(files).tolist(), strict=False):
            plan.empty[plan.roles[role]] += count
        self.verdicts.update({KEPT: -len(files), NO_ID: len(files)})
        self.inferred[
            f"Read the {role} {listed(missing)} as missing; `--verbatim-ids` keeps it as an ID."
        ] = None
        return True

    def _drop_forgotten(self) -> None:
        """Drops the rows of forgotten users, before any check can quote them."""
        ids = fetch(self.db, "SELECT DISTINCT u FROM kept")[0]
        forgotten_ids = [user for user in ids if user in self.forgotten]
        delete = "DELETE FROM kept WHERE u IN (SELECT unnest(?::VARCHAR[]))"
        self.erased = self.db.execute(delete, [forgotten_ids]).fetchall()[0][0]

    def _drop_copies(self) -> None:
        """Drops the duplicates that overlapping files share.

        An event is kept as many times as it occurs in the file that has it most often.
        """
        # A later export may show the same event with a mended price, or in a new segment.
        identifying = (role for role in carried_columns(self.plans) if role not in SCORING_COLUMNS)
        event = ", ".join(["part, u, i, t", *(f"carried_{role}" for role in identifying)])
        shared_times = "SELECT t FROM kept GROUP BY t HAVING min(file) < max(file)"
        self.copies = self.db.execute(f"""DELETE FROM kept WHERE rowid IN (
            SELECT id FROM (
                SELECT rowid AS id, *,
                    row_number() OVER (PARTITION BY {event}, file ORDER BY rowid) AS copy
                FROM kept WHERE t IN ({shared_times}))
            QUALIFY file > min(file) OVER (PARTITION BY {event}, copy))""").fetchall()[0][0]
