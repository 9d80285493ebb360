"""Decides which column of a table has which role: by the options, the names, or the cells."""

import re
from dataclasses import dataclass, field

from toccf_cli.data.options import DataOptions
from toccf_cli.data.read import columns, times
from toccf_cli.data.read.columns import ROLES, advice, listed, plain
from toccf_cli.data.read.tables import Cells, RawTable
from toccf_cli.errors import ToccfError, UsageError

# A column whose name ends like this holds no times, even if its numbers look like Unix times.
NOT_A_TIME = "((?<!pa)id|no|number|code|key|phone|ean|upc|isbn|price|amount)$"
TIME_OF_DAY = ("hour", "clock", "timeofday", "uhrzeit", "zeit", "heure", "hora")


@dataclass
class Roles:
    """Finds the column of each role in one table.

    A role is what a column means, such as the user or the time. A `lenient` search, as for
    `recommend --history`, needs no time column, and ignores an option whose column is missing.
    """

    table: RawTable
    sample: Cells  # the first rows' cells, by column
    options: DataOptions
    lenient: bool
    columns: dict[str, int] = field(default_factory=dict)  # each role's column, as found so far
    time_of_day: int | None = None  # the column that completes a time column of bare dates
    # The columns of a role that is given as a product, as in `--value 'Quantity*Price'`.
    factors: dict[str, list[int]] = field(default_factory=dict)
    # Options that would give what was inferred here, and that are stored for later readings.
    settled: dict[str, str] = field(default_factory=dict)

    def find(self) -> dict[str, int]:
        """Returns the column of each role that the table has."""
        options, names = self.options, self.table.names
        needed = ["user", "item"]
        if not self.lenient:
            needed += ["time"] if options.rating_above is None else ["time", "rating"]
        self._take_given()
        if names:
            for role in ROLES:
                if role != "time" and self._is_open(role):
                    self._take(role, self._by_usual_name(role))
        if self._is_open("time"):
            self._find_time()
        if not names:
            self._take_in_order()
        if missing := [role for role in needed if role not in self.columns]:
            raise self._not_found(missing)
        if "quantity" in self.columns:
            self.settled["quantity"] = self.table.name(self.columns["quantity"])
        return {role: self.columns[role] for role in ROLES if role in self.columns}

    def _is_open(self, role: str) -> bool:
        """Says whether the role's column is still to be inferred."""
        if getattr(self.options, role) is None:
            return role not in self.columns
        return self.lenient and role not in (*self.columns, "rating")

    def _unused(self) -> list[int]:
        """Returns the columns that have no role yet."""
        used = {self.time_of_day, *self.columns.values()}.union(*self.factors.values())
        return [n for n in range(len(self.table.cells)) if n not in used]

    def _take(self, role: str, matches: list[int]) -> None:
        """Gives the role to its one matching column, if there is any. Several are an error."""
        table = self.table
        flags = " or ".join(advice(role, table.name(n)) for n in matches)
        remedy = "keep only one of them" if self.lenient else f"choose with {flags}"
        column = columns.only(matches, table.names, table.label, f"the {role}", remedy)
        if column is not None:
            self.columns[role] = column

    def _take_given(self) -> None:
        """Assigns the columns that the options name."""
        table, names = self.table, self.table.names
        # Positions such as `--user 2` describe the log, not a --history file with its own header.
        ignores_positions = self.lenient and all(
            columns.by_name(getattr(self.options, role) or role, names, table.label) is not None
            or columns.with_usual_names(role, names)
            for role in ("user", "item")
        )

        def find(wanted: str) -> int | None:
            column = columns.by_name(wanted, names, table.label)
            if column is None and not ignores_positions:
                return columns.by_position(wanted, names, len(table.cells))
            return column

        for role in ROLES:
            if (wanted := getattr(self.options, role)) is None:
                continue
            column = find(wanted)
            if column is None and role == "time" and "+" in wanted:
                date, time_of_day = (find(name.strip()) for name in wanted.split("+", 1))
                if date is not None and time_of_day is not None:
                    column, self.time_of_day = date, time_of_day
            if ROLES[role].carried_as == "number" and "*" in wanted and wanted not in names:
                for name in map(str.strip, wanted.split("*")):
                    if (column := find(name)) is None:
                        raise table.no_such_column(f"--{role}", name)
                    self.factors.setdefault(role, []).append(column)
            if column is not None:
                self.columns[role] = column
            elif role == "rating" and ignores_positions and wanted.isdigit():
                self._take(role, columns.with_usual_names(role, names))
            elif not self.lenient and role != "quantity":  # only some files need a quantity
                raise table.no_such_column(f"--{role}", wanted)
        # Roles whose cells the events keep may share a column: --value may be the quantity, and
        # --order may be a session that is also the user.
        exclusive = {role: n for role, n in self.columns.items() if not ROLES[role].carried_as}
        taken = list(exclusive.values())
        if shared := [f"--{role}" for role, n in exclusive.items() if taken.count(n) > 1]:
            raise UsageError(
                f"{' and '.join(shared)} name the same column of {table.label}; give each its own."
            )

    def _by_usual_name(self, role: str) -> list[int]:
        """Returns the available columns whose names suggest the role."""
        options, unused = self.options, self._unused()
        if role in ("rating", "quantity") and "value" in self.columns:
            unused += self.factors.get("value", [self.columns["value"]])
        names = [name if n in unused else "" for n, name in enumerate(self.table.names)]
        if role == "rating" and options.rating_above is None:
            return [n for n, name in enumerate(names) if plain(name) == role][:1]
        matches = columns.with_usual_names(role, names)
        if role == "quantity":
            # With a condition on the column, the user has said which quantities count.
            tested = {plain(condition.column) for condition in options.conditions()}
            if options.all_rows or any({plain(names[n]), str(n + 1)} & tested for n in matches):
                return []
        return matches

    def _find_time(self) -> None:
        """Finds the time column by its name, cells or position, and any separate time of day."""
        table, options, unused = self.table, self.options, self._unused()
        times_of_day = [n for n in unused if times.are_times_of_day(self.sample[n])]
        named = self._by_usual_name("time")
        matches = [n for n in named if n not in times_of_day]
        is_inferred = not matches
        if table.names and not (matches or self.lenient):
            matches = [n for n in unused if self._holds_dates(n)] or named
        elif not table.names and len(table.cells) > 2:
            last = [n for n in unused if n == len(table.cells) - 1 and n < 4]
            dated = [] if options.time_unit else [n for n in unused if self._holds_dates(n)]
            is_inferred = bool(dated) and not set(last) & set(dated)
            matches = dated if is_inferred else last
        self._take("time", matches)
        if (date := self.columns.get("time")) is None:
            return
        pattern = options.time_format or ""
        if times.are_bare_dates(self.sample[date]) and ("%M" in pattern or "%" not in pattern):
            self.time_of_day = next((n for n in times_of_day if self._completes(date, n)), None)
        if is_inferred or self.time_of_day is not None:
            parts = (n for n in (date, self.time_of_day) if n is not None)
            self.settled["time"] = "+".join(map(table.name, parts))

    def _holds_dates(self, column: int) -> bool:
        name = plain(self.table.names[column]) if self.table.names else ""
        cells = self.sample[column]
        return times.are_dates(cells) or (
            times.are_unix_times(cells) and not re.search(NOT_A_TIME, name)
        )

    def _completes(self, date: int, clock: int) -> bool:
        """Says whether a column such as `04:54` is the date's time of day, and not a duration."""
        if not self.table.names:
            return clock == date + 1
        date_name, name = (plain(self.table.names[n]) for n in (date, clock))
        return name in ("time", date_name.replace("date", "time"), *TIME_OF_DAY) or bool(
            columns.with_usual_names("time", [name])
        )

    def _take_in_order(self) -> None:
        """Takes the other columns of a narrow table without a header as user, item, rating."""
        roles = [role for role in ("user", "item", "rating") if self._is_open(role)]
        if len(self.table.cells) - (self.time_of_day is not None) <= 4:
            self.columns.update(zip(roles, self._unused(), strict=False))

    def _not_found(self, missing: list[str]) -> ToccfError:
        table = self.table
        has = f"{len(table.cells)} columns and no header"
        if table.names:
            has = f"the columns {listed(table.names)}"
        remedy = f"pass {', '.join(f'--{role}' for role in missing)} with a name or a position"
        if self.lenient:
            remedy = "give it the header user,item,time"
        return ToccfError(
            f"{table.label} has {has}, and none is clearly the {' or the '.join(missing)}; "
            f"{remedy}."
        )
