"""Reads the table of items that `prepare --catalog` names, and says how each column is used."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from toccf_cli.data.events import TRAIN, Events
from toccf_cli.data.hashes import id_hashes
from toccf_cli.data.interactions import DAY, Array
from toccf_cli.data.item_table import UNDATED, ItemTable, Use, row_hashes
from toccf_cli.data.known_ids import KnownIds
from toccf_cli.data.manifest import CatalogSummary, share
from toccf_cli.data.options import DataOptions
from toccf_cli.data.outlier_times import present_time
from toccf_cli.data.read import item_features
from toccf_cli.data.read.catalogs import matched_ids, several_rows, title_column
from toccf_cli.data.read.columns import listed, plain, with_usual_names
from toccf_cli.data.read.decoding import WrongEncoding
from toccf_cli.data.read.matching import EMPTY
from toccf_cli.data.read.side_tables import SideTable, Source, side_file
from toccf_cli.errors import ToccfError, UsageError

SAMPLED_CELLS = 1000  # a column's use is judged by this many of its cells
MAX_FEATURES = 50
TOTAL_LABELS = {"total", "totals", "grandtotal", "sum"}  # in the ID column of a row of totals
MIN_MATCHED_SHARE = 0.5  # the audit warns if the table has a smaller share of the log's items


class AuditedItemTable(NamedTuple):
    """Holds a table of items, and what the audit says about it."""

    table: ItemTable
    summary: CatalogSummary
    warnings: list[str]


def read_item_table(source: Source, options: DataOptions, events: Events) -> AuditedItemTable:
    """Reads the table of items for a log, whose `events` are split into train, valid and test."""
    items = KnownIds("item", dict.fromkeys(events.item_ids), options.item)
    with _opened(source, options, items) as side:
        rows = _ItemRows.of(side, items, options.seed)
        # `named`, `added` and `title` hold column indices.
        named = [side.column(name, "--features") for name in options.features]
        added = None if options.added is None else side.column(options.added, "--added")
        if rows.column in named:
            raise UsageError("--features names the column of the items' IDs; leave that one out.")
        names = [side.raw.name(n) for n in range(side.width)]
        cells, conflicts, notes = _item_cells(rows, names, named, options)
        launch_times = None if added is None else rows.earliest(added, options.time_zone)
        title = _title(side, rows.column)
    first_times = _first_times(events, rows.item_ids, np.ones(len(events), bool))
    # A column's use is judged on the first items in the training events, so that items which
    # appear later do not change it.
    train_times = _first_times(events, rows.item_ids, events.parts == TRAIN)
    earliest = np.argsort(train_times, kind="stable")[: np.count_nonzero(train_times != UNDATED)]
    uses: dict[str, Use] = {}
    for n, name in enumerate(names):
        if name in cells and (n in named or not (named or n == added)):
            sample = [*filter(None, cells[name][earliest])] or [*filter(None, cells[name])]
            use, notes[name] = item_features.column_use(name, sample[:SAMPLED_CELLS], n in named)
            uses |= {name: use} if use else {}
            if n in named and not use:
                raise ToccfError(f"{name!r} in {side.label} is empty; leave it out of --features.")
    if len(uses) > MAX_FEATURES:
        raise ToccfError(
            f"{side.label} has {len(uses):,} columns for models to use, and the limit is "
            f"{MAX_FEATURES}; name fewer with --features."
        )
    readers = {"numbers": item_features.read_numbers, "vectors": item_features.read_vectors}
    table = ItemTable(
        item_ids=rows.item_ids,
        # The text of vectors is many times as large as their numbers.
        cells={name: column for name, column in cells.items() if uses.get(name) != "vectors"},
        uses=uses,
        terms={
            name: item_features.read_terms(cells[name], use)
            for name, use in uses.items()
            if use not in readers
        },
        numbers={
            name: readers[use](cells[name], rows.item_ids, f"{name!r} in {side.label}")
            for name, use in uses.items()
            if use in readers
        },
        hashes=row_hashes([rows.item_ids, *(cells[name] for name in uses)], len(rows.item_ids)),
        added=launch_times,
        read_at=present_time(),
        title=names[title] if title is not None and names[title] in cells else None,
        conflicts=conflicts,
    )
    described: dict[str, str] = {names[rows.column]: "item IDs"}
    for n, name in enumerate(names):
        unused = f"not a feature: {notes.get(name) or 'not named'}"
        described.setdefault(name, uses.get(name) or ("launch times" if n == added else unused))
    summary = CatalogSummary(
        items=len(rows.item_ids),
        matched=int(np.count_nonzero(first_times != UNDATED)),
        log_items=len(events.item_ids),
        columns=described,
        filled={name: int(np.count_nonzero(column != "")) for name, column in cells.items()},
    )
    return AuditedItemTable(
        table, summary, _warnings(table, summary, events, first_times, side.label)
    )


@contextmanager
def _opened(source: Source, options: DataOptions, items: KnownIds) -> Iterator[SideTable]:
    """Opens the table as UTF-8, or else in the log's --encoding."""
    with ExitStack() as stack:
        # A table in UTF-8 must not be garbled by an --encoding that was given for the log.
        for encoding in dict.fromkeys([None, options.encoding]):
            try:
                db, file = stack.enter_context(side_file(source, encoding))
                break
            except ToccfError as error:
                if encoding != options.encoding:
                    continue
                if isinstance(error, WrongEncoding):  # another --encoding would garble the log
                    raise ToccfError(f"{error.cause}; save it as UTF-8.") from None
                raise
        named = [*options.features, *filter(None, [options.added])]
        yield SideTable.load(db, file, named, items)


@dataclass(frozen=True)
class _ItemRows:
    """Reduces a table in which an item may have many rows to one row for each item."""

    side: SideTable
    column: int  # the column of the item IDs
    item_ids: Array
    places: dict[str, int]  # maps an ID, as the table spells it, to its index in `item_ids`

    @classmethod
    def of(cls, side: SideTable, items: KnownIds, seed: int) -> "_ItemRows":
        """Finds a table's items, and shuffles them by `seed` as a log's items are shuffled."""
        column = side.item_column(items)
        texts = side.distinct(column)
        # A row of totals would pass for an item without events, and could be recommended.
        totals = {text for text in texts if text not in items and plain(text) in TOTAL_LABELS}
        for label in totals:
            side.db.execute(f"DELETE FROM cells WHERE c{column} = ?", [label])
        spelled = sorted(text for text in texts if text not in totals)
        logged = matched_ids(side, column, spelled, items)
        ids = np.array(list(dict.fromkeys(logged)), object)
        ids = ids[np.argsort(id_hashes(ids, seed, b"item"))]
        place = {item: n for n, item in enumerate(ids)}
        return cls(side, column, ids, {a: place[b] for a, b in zip(spelled, logged, strict=True)})

    def values(self, column: int) -> list[tuple[int, str, int]]:
        """Returns (item index, cell, count) for the column's filled cells, most frequent first."""
        rows = self.side.db.execute(f"""
            SELECT c{self.column} AS item, trim(c{column}) AS cell, count(*) AS n FROM cells
            WHERE item NOT IN {EMPTY} AND cell NOT IN {EMPTY}
            GROUP BY item, cell ORDER BY n DESC, cell""").fetchall()
        return [(self.places[item], cell, count) for item, cell, count in rows]

    def varies(self, column: int) -> bool:
        """Tells whether a column describes rows, as a log's quantity does, and not items."""
        query = f"""SELECT count_if(low <> high) > greatest(count(*) / 2, 2) FROM (
            SELECT min(c{column}) AS low, max(c{column}) AS high FROM cells
            GROUP BY c{self.column} HAVING count(c{column}) > 1)"""
        return bool(self.side.db.execute(query).fetchall()[0][0])

    def earliest(self, column: int, zone: str | None) -> Array:
        """Returns each item's earliest time in the column. `zone` is that of local times."""
        values, where = self.values(column), f"{self.side.raw.title(column)} in {self.side.label}"
        moments = item_features.read_moments(self.side.db, [v[1] for v in values], where, zone)
        earliest = np.full(len(self.item_ids), UNDATED)
        np.minimum.at(earliest, [v[0] for v in values], moments)
        return earliest


def _item_cells(
    rows: _ItemRows, names: list[str], named: list[int], options: DataOptions
) -> tuple[dict[str, Array], dict[str, str], dict[str, str]]:
    """Returns three mappings by column name: cells, conflicts and notes.

    The cells are each item's most frequent value. A conflict is the error message for a column in
    which an item's rows disagree. A note says why a column was left out: if the table is the log
    itself, its users and orders are not kept. `named` are the columns of --features, which are
    always kept.
    """
    side = rows.side
    cells, conflicts, notes = {}, {}, {}
    is_long = side.db.execute("SELECT count(*) FROM cells").fetchall()[0][0] > len(rows.item_ids)
    users = {options.user, *(names[n] for n in with_usual_names("user", side.names))}
    for n, name in enumerate(names):
        if n == rows.column:
            continue
        if is_long and n not in named and (name in users or rows.varies(n)):
            notes[name] = "it differs between an item's rows"
            conflicts[name] = (
                f"In {side.label}, {name!r} differs between an item's rows; give --catalog a "
                "table with one row for each item."
            )
            continue
        column = cells[name] = np.full(len(rows.item_ids), "", object)
        for place, cell, _ in rows.values(n):
            if not column[place]:
                column[place] = cell
            elif name not in conflicts:
                item = rows.item_ids[place]
                conflicts[name] = several_rows(side.label, item, name, column[place], cell)
    return cells, conflicts, notes


def _title(side: SideTable, item: int) -> int | None:
    """Returns the column of titles, if one clearly is."""
    try:
        return title_column(side, item) if side.width > 1 else None
    except ToccfError:
        return None


def _first_times(events: Events, item_ids: Array, mask: Array) -> Array:
    """Returns the time of each item's first event within `mask`, or `UNDATED`."""
    firsts = np.full(len(events.item_ids), UNDATED)
    np.minimum.at(firsts, events.items[mask], events.times[mask])
    by_id = dict(zip(events.item_ids, firsts.tolist(), strict=True))
    return np.array([by_id.get(item, UNDATED) for item in item_ids], np.int64)


def _warnings(
    table: ItemTable, summary: CatalogSummary, events: Events, first_times: Array, label: str
) -> list[str]:
    """Warns if the table lacks many of the log's items, or many have events before --added."""
    warnings = []
    if summary.matched < MIN_MATCHED_SHARE * summary.log_items:
        lacking = events.item_ids[table.rows_of(events.item_ids) < 0]
        warnings.append(
            f"{label} has only {share(summary.matched, summary.log_items, 'items of the log')}; "
            f"the others, such as {listed(sorted(lacking)[:3])}, are known by their events alone."
        )
    if table.added is not None:
        early = int(np.count_nonzero((table.added != UNDATED) & (table.added - DAY > first_times)))
        if early > 0.05 * summary.matched:
            warnings.append(
                f"{share(early, summary.matched, 'items')} have events before their --added time, "
                "and count as on offer from their first event; check that it is the launch."
            )
    return warnings
