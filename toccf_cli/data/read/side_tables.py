"""Reads side tables, the files beside a log: catalogues, titles, and lists of items or users."""

import csv
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import takewhile
from os import PathLike, fspath

import numpy as np

from toccf_cli.data.database_tables import DatabaseTable
from toccf_cli.data.known_ids import KnownIds
from toccf_cli.data.options import DataOptions
from toccf_cli.data.read import columns, id_checks
from toccf_cli.data.read.bad_lines import count_ragged_rows, place_of_row
from toccf_cli.data.read.database import Database, session
from toccf_cli.data.read.dialect import unquoted
from toccf_cli.data.read.frames import Frame, stage_frame
from toccf_cli.data.read.matching import EMPTY
from toccf_cli.data.read.sources import Walk
from toccf_cli.data.read.staging import Staged, stage, stage_table
from toccf_cli.data.read.tables import RawTable, head, naming_file_in_errors, open_table
from toccf_cli.errors import ToccfError

Source = str | PathLike[str] | Frame | DatabaseTable

# Errors from the code that reads logs suggest flags of `prepare`. For a side table only --encoding
# exists, so each other flag is replaced by this advice on mending the file.
ADVICE_INSTEAD_OF = {
    "--no-quotes": 'put such a cell in quotes and double those inside, as in "12"" plate"',
    "--table": "export its rows as CSV or Parquet, and name that file",
    "--sheet": "save that sheet as a file of its own",
    "--separator": "save it as a table with commas between its columns",
    "--where": "keep only the rows that count, and write their cells as the log does",
    "--target": "keep only the rows that count, and write their cells as the log does",
    "--quantity": "keep only the rows that count, and leave out that column",
    "--time-": "write its times as 2024-01-31 18:00, in UTC or with an offset such as +01:00",
}
PREPARE_FLAG = re.compile(r"(?<![\w'-])--(?!encoding)[a-z-]+")


@contextmanager
def without_prepare_flags() -> Iterator[None]:
    """Replaces any advice to use a flag of `prepare` with advice on the file itself."""
    try:
        yield
    except ToccfError as error:
        cause, *advice = re.split(r"(?=[;.] )", str(error).rstrip("."))
        kept = list(takewhile(lambda clause: not PREPARE_FLAG.search(clause), advice))
        if not (flags := PREPARE_FLAG.findall("".join(advice))):
            raise
        mending = [
            f"; {text}" for start, text in ADVICE_INSTEAD_OF.items() if flags[0].startswith(start)
        ]
        ending = "".join(mending or ([] if kept else ["; mend the file"]))
        raise ToccfError(f"{cause}{''.join(kept)}{ending}.") from None


@contextmanager
def side_file(source: Source, encoding: str | None) -> Iterator[tuple[Database, Staged]]:
    """Copies a file, database table or frame for DuckDB, and yields a connection and the copy."""
    with session() as (db, scratch):
        with without_prepare_flags():
            if isinstance(source, str | PathLike):
                files = stage([fspath(source)], Walk(None, scratch), DataOptions(encoding=encoding))
            elif isinstance(source, DatabaseTable):
                files = [stage_table(source, scratch / "rows.parquet")]
            else:
                files = [stage_frame(db, source, scratch)]
        if len(files) > 1:
            raise ToccfError(f"{source} holds {len(files)} tables; name a file with just one.")
        with naming_file_in_errors(files[0]):
            yield db, files[0]


@dataclass(frozen=True)
class SideTable:
    """Holds a table whose cells are loaded as text into DuckDB's table `cells`, as c0, c1, ..."""

    db: Database
    raw: RawTable
    ran_on: bool = False  # whether unquoted separators were taken as a part of the last cell

    @classmethod
    def load(
        cls,
        db: Database,
        file: Staged,
        named: Sequence[str] = (),
        items: KnownIds | None = None,
        may_run_on: bool = False,
    ) -> "SideTable":
        """Reads a table. The column names in `named` and the log's `items` help find its header.

        With `may_run_on`, extra cells on a line are joined to the last column, as for a title with
        unquoted commas.
        """
        if file.is_blank:
            raise ToccfError(f"{file.label} is empty; name a file that has rows.")
        named = ["id", *named, *([items.column] if items and items.column else [])]
        with without_prepare_flags():
            table = cls(db, open_table(db, file, named))
            try:
                table._scan()
                table._refuse_swallowed_rows(items)
            except ToccfError as error:
                table = table._line_by_line(named, may_run_on, error)
        markers = [text for text in id_checks.NULL_MARKERS if items is None or text not in items]
        for n in range(table.width):
            db.execute(f"UPDATE cells SET c{n} = NULL WHERE list_contains(?, c{n})", [markers])
        return table if items is None else table._with_no_item_above(items)

    @property
    def label(self) -> str:
        """Returns what messages call the table."""
        return self.raw.label

    @property
    def names(self) -> list[str]:
        """Returns the columns' names, or an empty list if there is no header."""
        return self.raw.names

    @property
    def width(self) -> int:
        return len(self.raw.cells)

    def distinct(self, column: int) -> list[str]:
        """Returns the column's distinct values that are not empty, in no order."""
        query = f"SELECT DISTINCT c{column} FROM cells WHERE c{column} NOT IN {EMPTY}"
        return [text for (text,) in self.db.execute(query).fetchall()]

    def count_rows(self, first: int, second: int) -> list[tuple[str, str, int]]:
        """Returns two columns' distinct pairs of cells in file order, each with its row count."""
        return self.db.execute(f"""
            SELECT c{first} AS a, coalesce(c{second}, '') AS b, count(*) FROM cells
            WHERE a NOTNULL GROUP BY a, b ORDER BY min(rowid)""").fetchall()

    def refuse_rows(self, condition: str, cause: str) -> None:
        """Refuses the table if any row meets the SQL condition, and names the first.

        `cause` ends the sentence about that row, as in "lacks a user".
        """
        query = f"SELECT min(rowid) + 1 FROM cells WHERE {condition}"
        if row := self.db.execute(query).fetchall()[0][0]:
            raise ToccfError(f"{place_of_row(self.raw, row)} {cause}; mend it.")

    def check_ids(self, column: int, known: KnownIds) -> None:
        """Refuses IDs that were rounded as numbers. An ID that the log has is always accepted."""
        unknown = [text for text in self.distinct(column) if text not in known]
        with without_prepare_flags():
            id_checks.refuse_rounded_ids(known.role, np.array(unknown, object), self.raw, column)

    def column(self, name: str, flag: str) -> int:
        """Finds a column by the name or the position that `flag` gave."""
        index = columns.by_name(name, self.names, self.label)
        if index is None:
            index = columns.by_position(name, self.names, self.width)
        if index is None:
            raise self.raw.no_such_column(flag, name)
        return index

    def usual_column(self, role: str, remedy: str = "keep only one of them") -> int | None:
        """Returns the column whose name is usual for a role such as "user", or None.

        If there are several, it raises an error that ends with `remedy`.
        """
        return columns.by_usual_name(role, self.names, self.label, remedy)

    def item_column(self, items: KnownIds) -> int:
        """Finds the column that holds the log's items, by its name and by its IDs."""
        plain = list(map(columns.plain, self.names))
        if "item" in plain or self.width == 1:
            return plain.index("item") if "item" in plain else 0
        # The tiers are sets of names, the likeliest first. `by_tier` has each tier's columns.
        tiers = [{columns.plain(items.column or "item")}, *columns.USUAL_NAMES["item"], {"id"}]
        by_tier = [[n for n, name in enumerate(plain) if name in tier] for tier in tiers]
        named = [n for tier in by_tier for n in tier]
        known_ids = {n: self._known_ids_in(n, items) for n in named}
        if not any(2 * len(ids) >= len(items.ids) for ids in known_ids.values()):
            for n in set(range(self.width)) - set(named):
                ids = self._known_ids_in(n, items)
                # A column of counts or ranks can match a few numeric item IDs by chance.
                if not named or 2 * len(ids) >= len(items.ids) or not all(map(str.isdigit, ids)):
                    known_ids[n] = ids
        most_known = max(map(len, known_ids.values()))
        likely = [n for n in sorted(known_ids) if 2 * len(known_ids[n]) > most_known]
        if not most_known:
            likely = next(filter(None, by_tier), [] if self.names else [0])[:1]
        # A column named like `product` that has some of the log's items beats one named `id`,
        # which may hold row numbers.
        for tier in by_tier[:-1]:
            if matches := [
                n for n in tier if n in likely or (known_ids[n] and likely == by_tier[-1])
            ]:
                likely = matches
                break
        if not likely:
            raise ToccfError(
                f"{self.label} has no item column: none of {columns.listed(self.names)} holds the "
                "log's items. Call the column with their IDs item."
            )
        if any(self._differ(likely[0], n) for n in likely[1:]):
            raise ToccfError(
                f"In {self.label}, the items could be {' or '.join(map(self.raw.title, likely))}; "
                "give it a header in which the right one is called item."
            )
        return likely[0]

    def _known_ids_in(self, column: int, known: KnownIds) -> list[str]:
        """Returns the column's distinct values that are IDs in the log."""
        return [text for text in self.distinct(column) if text in known]

    def _differ(self, one: int, other: int) -> bool:
        return bool(self.db.execute(f"FROM cells WHERE c{one} <> c{other} LIMIT 1").fetchall())

    def _scan(self) -> None:
        select = "".join(f"{cell} AS c{n}, " for n, cell in enumerate(self.raw.cells))
        self.db.execute(f"""CREATE OR REPLACE TABLE cells AS
            SELECT {select} {self.raw.unparsed} AS unparsed FROM {self.raw.checked_rows}""")
        count_ragged_rows(self.db, self.raw, skip=False, remedy="mend it")
        self.refuse_rows("unparsed", "is not a JSON object")

    def _refuse_swallowed_rows(self, items: KnownIds | None) -> None:
        """Refuses a table in which two stray quotes make one cell of several rows."""
        layout = self.raw.layout
        if layout is None or self.raw.file.kind != "text":
            return
        cells = ", ".join(f"c{n}" for n in range(self.width))
        query = f"FROM (SELECT unnest([{cells}]) AS cell FROM cells) WHERE contains(cell, chr(10))"
        for (cell,) in self.db.execute(query).fetchall():
            rows = [line.split(layout.separator) for line in cell.split("\n")]
            # The first line's end and the last line's start make up one row between them.
            widths = [len(rows[0]) + len(rows[-1]) - 1, *map(len, filter(any, rows[1:-1]))]
            fields = (field.strip() for row in rows if len(row) > 1 for field in row)
            if min(widths) >= self.width and any(items is None or f in items for f in fields):
                raise ToccfError(
                    f"In {self.label}, the quote before {cell[:30]!r} makes one cell of "
                    f"{len(rows):,} rows; {ADVICE_INSTEAD_OF['--no-quotes']}."
                )

    def _line_by_line(self, named: list[str], may_run_on: bool, error: ToccfError) -> "SideTable":
        """Reads the file again with each line as one row, taking stray quotes as ordinary text.

        Titles such as `"Dune" the mug` need this. Raises `error` if it gives no table either.
        """
        file, layout = self.raw.file, self.raw.layout
        if file.kind != "text" or layout is None or not layout.quoted:
            raise error
        path, ran_on = file.path.with_suffix(".quoted"), False
        with (
            file.path.open(encoding="utf-8", newline="\n") as lines,
            path.open("w", encoding="utf-8", newline="") as copy,
        ):
            for line in lines:
                cells = _cells(line.rstrip("\n"), layout.separator)
                if may_run_on and any(cells[layout.width :]):
                    cells[layout.width - 1 :] = [layout.separator.join(cells[layout.width - 1 :])]
                    ran_on = True
                quoted = ('"' + cell.replace('"', '""') + '"' if cell else "" for cell in cells)
                copy.write(layout.separator.join(quoted) + "\n")
        try:
            raw = open_table(self.db, replace(file, path=path), named, layout.separator)
            table = SideTable(self.db, raw, ran_on)
            table._scan()
        except ToccfError:
            raise error from None
        return table

    def _with_no_item_above(self, items: KnownIds) -> "SideTable":
        """Turns a supposed header back into a row if it holds one of the log's items.

        Refuses the table if a line that was skipped as a title starts with such an item.
        """
        layout = self.raw.layout
        if layout is None:
            return self
        for line in head(self.raw.file)[: layout.skip - bool(self.names)]:
            if (first := unquoted(line.split(layout.separator)[0].strip())) in items:
                raise ToccfError(
                    f"In {self.label}, the line of the item {first!r} is unlike the rows below "
                    "it; give every line the same columns, under a header that names one item."
                )
        is_header = any(columns.plain(name) in columns.ALL_USUAL_NAMES for name in self.names)
        is_header |= self.names == [str(n) for n in range(self.width)]  # as pandas numbers them
        if is_header or not any(name in items for name in self.names):
            return self
        self.db.execute(f"INSERT INTO cells VALUES ({'?, ' * self.width} false)", self.names)
        return replace(self, raw=replace(self.raw, names=[]))


def _cells(line: str, separator: str) -> list[str]:
    """Splits a line. If its quotes break the rules of CSV, they are ordinary characters."""
    try:
        cells = next(csv.reader([line.replace(separator, "\x1f")], delimiter="\x1f", strict=True))
    except csv.Error:
        return list(map(unquoted, line.split(separator)))
    return [cell.replace("\x1f", separator) for cell in cells]
