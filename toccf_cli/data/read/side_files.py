"""The other files that commands take: fresh events, ranked lists, titles and lists of IDs."""

import logging
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from os import PathLike, fspath
from pathlib import Path
from urllib.parse import unquote

import numpy as np

from toccf_cli.data.interactions import Array
from toccf_cli.data.options import DataOptions
from toccf_cli.data.read import columns
from toccf_cli.data.read.bad_lines import count_ragged_rows, place_of_row
from toccf_cli.data.read.database import Database, fetch, session, write_parquet
from toccf_cli.data.read.frames import Frame, stage_frame
from toccf_cli.data.read.id_lists import (
    TOP_LINES,
    bare_list,
    header_with_items,
    warn_of_unread_columns,
)
from toccf_cli.data.read.plans import number
from toccf_cli.data.read.reader import Reader
from toccf_cli.data.read.sources import Walk
from toccf_cli.data.read.staging import Staged, stage
from toccf_cli.data.read.tables import RawTable, blaming, head, open_table
from toccf_cli.data.read.titles import first_column_of_words, overflowing_titles
from toccf_cli.errors import ToccfError
from toccf_cli.spreadsheet import unguard

__all__ = ["read_columns", "read_events", "read_ids", "read_lists", "read_titles", "write_parquet"]

log = logging.getLogger(__name__)

Source = str | PathLike[str] | Frame

TREC_LINE = re.compile(r"\s*(\S+)\s+Q?0\s+(\S+)\s+(\d+)\s+([-+.\deE]+|-?inf)\s+(\S+)\s*")


def read_events(source: list[str] | Frame, like: DataOptions) -> tuple[Array, Array, Array | None]:
    """Users, items and times (None without a time column), read as the data set was.

    They come by user, and then in the order given.
    """
    with session() as (db, scratch):
        if isinstance(source, list):
            files, label = (
                stage(source, Walk(None, scratch), like.model_copy(update={"sheet": []})),
                ", ".join(source),
            )
        else:
            files, label = [stage_frame(db, source, scratch)], "the data frame"
        tables = []
        for file in files:
            fits = file.kind == "text" and like.separator and like.separator in "".join(head(file))
            separator = like.separator if fits else None
            tables.append(
                (open_table(db, file, like.column_names(), separator, not like.no_quotes), 0)
            )
        reader = Reader(db, like.model_copy(update={"ties": "file"}), lenient=True)
        events = reader.read(tables)[0]
    for plan in reader.plans:
        if plan.swallowed:
            log.warning(
                f"{plan.swallowed.total():,} rows of {plan.table.label} were read as the text of a "
                "quoted cell; look for a stray quote."
            )
    timed = {"time" in plan.roles: plan.table.label for plan in reader.plans}
    if len(timed) > 1:
        raise ToccfError(
            f"{timed[True]} has times but {timed[False]} has none; give both or neither."
        )
    for reason, count in reader.dropped():
        if count:
            log.info("Dropped %s of the rows in %s: %s.", f"{count:,}", label, reason)
    if len(events) == 0:
        raise ToccfError(f"No event is left in {label}; add rows with a user and an item.")
    users, items = events.user_ids[events.users], events.item_ids[events.items]
    order = np.argsort(_ranks(users), kind="stable")
    return users[order], items[order], events.times[order] if True in timed else None


def _ranks(ids: Array) -> Array:
    """Each ID's place among the sorted distinct ones."""
    places = {text: place for place, text in enumerate(sorted(set(ids)))}
    return np.fromiter(map(places.__getitem__, ids), np.int64, len(ids))


@contextmanager
def _one_file(source: Source, encoding: str | None) -> Iterator[tuple[Database, Staged]]:
    with session() as (db, scratch):
        if isinstance(source, str | PathLike):
            files = stage([fspath(source)], Walk(None, scratch), DataOptions(encoding=encoding))
        else:
            files = [stage_frame(db, source, scratch)]
        if len(files) > 1:
            raise ToccfError(f"{source} holds {len(files)} files; name just one.")
        with blaming(files[0]):
            yield db, files[0]


def _find(table: RawTable, role: str) -> int | None:
    return columns.by_usual_name(role, table.names, table.label, "keep only one of them")


def _select(db: Database, table: RawTable, **cells: str) -> None:
    """Read the named SQL expressions into the table `cells`, in file order."""
    select = ", ".join(f"{sql} AS {name}" for name, sql in cells.items())
    db.execute(f"""CREATE TABLE cells AS
        SELECT {select}, {table.unparsed} AS unparsed FROM {table.checked_rows}""")
    count_ragged_rows(db, table, skip=False, remedy="mend it")
    _refuse_rows(db, table, "unparsed", "is not a JSON object")


def _refuse_rows(db: Database, table: RawTable, condition: str, cause: str) -> None:
    if row := db.execute(f"SELECT min(rowid) + 1 FROM cells WHERE {condition}").fetchall()[0][0]:
        raise ToccfError(f"{place_of_row(table, row)} {cause}; mend it.")


def read_lists(path: str | Path, encoding: str | None = None) -> tuple[Array, Array]:
    """Users and items, by user and then best first: by rank, else score, else file order."""
    with _one_file(path, encoding) as (db, file):
        if file.kind == "text" and TREC_LINE.fullmatch(next(filter(str.strip, head(file)), "")):
            return _read_trec_run(file)
        table = open_table(db, file, [])
        user, item = (
            (0, 1)
            if len(table.cells) == 2 and not table.names
            else (_find(table, "user"), _find(table, "item"))
        )
        if user is None or item is None:
            raise ToccfError(
                f"{table.label} has no user and item columns; give it the header user,rank,item "
                "or user,item,score, or pass a TREC run."
            )
        if (rank := _find(table, "rank")) is not None:
            key = number(table, table.cells[rank])
        elif (score := _find(table, "score")) is not None:
            key = "-" + number(table, table.cells[score])
        else:
            key = "0.0"
        _select(db, table, u=table.cells[user], i=table.cells[item], key=key)
        _refuse_rows(db, table, "(u ISNULL) <> (i ISNULL)", "lacks a user or an item")
        _refuse_rows(
            db,
            table,
            "u NOTNULL AND (key ISNULL OR isnan(key))",
            "has a rank or score that is not a number",
        )
        users, items = fetch(db, "SELECT u, i FROM cells WHERE u NOTNULL ORDER BY u, key, rowid")
    if len(users) == 0:
        raise ToccfError(f"{path} has no rows; name a file with ranked lists in it.")
    return users, items


def _read_trec_run(file: Staged) -> tuple[Array, Array]:
    users, items, ranks, scores = [], [], [], []
    with file.path.open(encoding="utf-8", newline="\n") as lines:
        for line_number, line in enumerate(lines, 1):
            if not line.strip():
                continue
            try:
                user, _, item, rank, score, tag = line.split()
                ranks.append(float(rank))
                scores.append(float(score))
                if scores[-1] != scores[-1]:
                    raise ValueError
            except ValueError:
                raise ToccfError(
                    f"{file.label}, line {line_number} is not `user Q0 item rank score tag`; "
                    "mend it."
                ) from None
            encoded = tag.endswith("-pct")
            users.append(unquote(user) if encoded else user)
            items.append(unquote(item) if encoded else item)
    user_ids, item_ids = np.array(users, object), np.array(items, object)
    order = np.lexsort((np.array(ranks), np.negative(scores), _ranks(user_ids)))
    return user_ids[order], item_ids[order]


def read_columns(
    source: Source, names: Sequence[str], encoding: str | None = None
) -> tuple[list[str], dict[str, list[str]]]:
    """A catalogue's items in file order, and the named columns' cells for them; "" is empty."""
    with _one_file(source, encoding) as (db, file):
        table = open_table(db, file, ["id", *names])
        item = _find(table, "item")
        if item is None:
            item = columns.by_name("id", table.names, table.label)
        if item is None:
            raise ToccfError(f"{table.label} has no item column; call one of its columns item.")
        cells = {}
        for n, name in enumerate(names):
            if (column := columns.by_name(name, table.names, table.label)) is None:
                raise columns.no_such_column(
                    "the catalogue", name, table.names, len(table.cells), table.label
                )
            cells[f"cell{n}"] = f"coalesce({table.cells[column]}, '')"
        _select(db, table, i=table.cells[item], **cells)
        items, *found = fetch(db, "SELECT * EXCLUDE unparsed FROM cells WHERE i NOTNULL")
    if len(items) == 0:
        raise ToccfError(f"{file.label} has no row with an item; name a file that has.")
    return items.tolist(), {name: own.tolist() for name, own in zip(names, found, strict=True)}


def read_titles(source: Source, encoding: str | None = None) -> dict[str, str]:
    """Each item's title; the most frequent one where the file has several."""
    with _one_file(source, encoding) as (db, file):
        table = open_table(db, file, ["id"])
        item, title = _find(table, "item"), _find(table, "title")
        if not table.names:
            item, title = 0, first_column_of_words(table)
        if item is None or item == title:
            item = columns.by_name("id", table.names, table.label)
        if item is None or title is None:
            raise ToccfError(
                f"{table.label} has the columns {columns.listed(table.names)}; call two of them "
                "item and title."
            )
        pairs = overflowing_titles(table, item, title)
        if pairs is None:
            _select(db, table, i=table.cells[item], title=table.cells[title])
            pairs = db.execute("SELECT i, title FROM cells").fetchall()
    counts = Counter(filter(all, pairs))
    titles = sorted(counts, key=lambda pair: (-counts[pair], pair[1]), reverse=True)
    if not titles:
        raise ToccfError(f"{file.label} has no row with an item and a title; name a file that has.")
    return dict(titles)


def read_ids(source: Source, encoding: str | None = None) -> list[str]:
    """The distinct IDs of a file with one on each line, or of a table's item column."""
    with _one_file(source, encoding) as (db, file):
        ids = _bare_ids(file)
        if ids is None:
            names = header_with_items(head(file, TOP_LINES)) if file.kind == "text" else None
            table = open_table(db, file, names or [])
            item = 0 if len(table.cells) == 1 else _find(table, "item")
            if item is None:
                raise ToccfError(f"{table.label} has no item column; call one of its columns item.")
            warn_of_unread_columns(table, item)
            _select(db, table, i=table.cells[item])
            ids = list(fetch(db, "SELECT i FROM cells WHERE i NOTNULL")[0])
    # A list that toccf wrote as CSV may come back as the items to deny.
    return list(dict.fromkeys(map(unguard, ids) if file.kind == "text" else ids))


def _bare_ids(file: Staged) -> list[str] | None:
    if file.kind not in ("text", "sheet") or header_with_items(head(file, TOP_LINES)) is not None:
        return None
    text = file.path.read_text(encoding="utf-8")
    if file.kind == "sheet":
        text = re.sub(r'(?m)^(?:"",)*"(.*?)"(?:,"")*$', r"\1", text).replace('""', '"')
    return bare_list(text, file.label)
