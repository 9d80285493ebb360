"""Checks that the files in a folder or an archive are parts of one log, and not other tables."""

from collections.abc import Iterator

import numpy as np

from toccf_cli.data.interactions import Array
from toccf_cli.data.options import DataOptions
from toccf_cli.data.read.columns import ROLES, plain
from toccf_cli.data.read.tables import RawTable
from toccf_cli.errors import ToccfError


def check_columns(tables: list[RawTable], options: DataOptions, is_known: bool) -> None:
    """Refuses files of one folder or archive that differ in a column that is read.

    A known data set (`is_known`) has one table of ratings, so any second table is refused.
    """
    usual = (ROLES[role].usual_names[0] for role in ("user", "item", "time", "rating"))
    # The quantity is optional, so a later export may add it.
    named = options.model_copy(update={"quantity": None}).column_names()
    names_read = set(map(plain, named)).union(*usual)
    for first, other in _pairs_in_container(tables):
        one, two = tables[first], tables[other]
        if is_known:
            raise _mixed(one, two, "could both be the ratings")
        differing = set(map(plain, one.names)) ^ set(map(plain, two.names))
        has_header = one.names and two.names
        if differing & names_read if has_header else len(one.cells) != len(two.cells) or differing:
            raise _mixed(one, two, "have different columns")


def check_periods(tables: list[RawTable], times: Array, origins: Array) -> None:
    """Refuses files of the same period that each have columns of their own.

    One log's exports may change their columns over time. Different columns in the same period
    suggest different tables, such as orders and reviews.
    `times` has each event's time, and `origins` the index of its table in `tables`.
    """
    for pair in _pairs_in_container(tables):
        one, two = (set(map(plain, tables[n].names)) for n in pair)
        if one <= two or two <= one:
            continue
        periods = [np.quantile(t, [0.25, 0.75]) for n in pair if len(t := times[origins == n])]
        if len(periods) == 2 and max(p[0] for p in periods) < min(p[1] for p in periods):
            cause = "have different columns and cover the same period"
            raise _mixed(tables[pair[0]], tables[pair[1]], cause)


def _pairs_in_container(tables: list[RawTable]) -> Iterator[tuple[int, int]]:
    """Yields index pairs: the first table of a folder or archive, and each later table in it."""
    firsts: dict[str, int] = {}
    for n, table in enumerate(tables):
        if table.file.container and (first := firsts.setdefault(table.file.container, n)) != n:
            yield first, n


def _mixed(one: RawTable, two: RawTable, cause: str) -> ToccfError:
    return ToccfError(
        f"{one.label} and {two.label} {cause}; name only the files with the events, each with a "
        "--from of its own (unpack an archive first)."
    )
