"""Reads the ranked lists that another tool made, as a table or as a TREC run."""

import re
from urllib.parse import unquote

import numpy as np

from toccf_cli.data.interactions import Array
from toccf_cli.data.known_ids import KnownIds
from toccf_cli.data.read.database import fetch
from toccf_cli.data.read.plans import number
from toccf_cli.data.read.side_tables import SideTable, Source, side_file
from toccf_cli.data.read.staging import Staged
from toccf_cli.data.read.tables import head
from toccf_cli.errors import ToccfError

TREC_LINE = re.compile(r"\s*(\S+)\s+Q?0\s+(\S+)\s+(\d+)\s+([-+.\deE]+|-?inf)\s+(\S+)\s*")


def read_lists(path: Source, encoding: str | None = None) -> tuple[Array, Array]:
    """Returns the user and the item of each row, grouped by user, with the best item first.

    A table's items are ordered by rank, or else by score, or else as in the file.
    """
    with side_file(path, encoding) as (db, file):
        if file.kind == "text" and TREC_LINE.fullmatch(next(filter(str.strip, head(file)), "")):
            return _read_trec_run(file)
        table = SideTable.load(db, file)
        # These are column indices. In SQL, the table is `cells`, and its column n is `c<n>`.
        user, item = table.usual_column("user"), table.usual_column("item")
        if table.width == 2 and not table.names:
            user, item = 0, 1
        if user is None or item is None:
            raise ToccfError(
                f"{table.label} has no user and item columns; give it the header user,rank,item "
                "or user,item,score, or pass a TREC run."
            )
        if (rank := table.usual_column("rank")) is not None:
            key = number(table.raw, f"c{rank}")
        elif (score := table.usual_column("score")) is not None:
            key = "-" + number(table.raw, f"c{score}")
        else:
            key = "0.0::DOUBLE"
        table.refuse_rows(f"(c{user} ISNULL) <> (c{item} ISNULL)", "lacks a user or an item")
        table.refuse_rows(
            f"c{user} NOTNULL AND coalesce(isnan({key}), true)",
            "has a rank or score that is not a number",
        )
        table.check_ids(user, KnownIds("user", ()))
        table.check_ids(item, KnownIds("item", ()))
        query = f"SELECT c{user} AS u, c{item} FROM cells WHERE u NOTNULL ORDER BY u, {key}, rowid"
        users, items = fetch(db, query)
    if len(users) == 0:
        raise ToccfError(f"{file.label} has no rows; give a table with ranked lists in it.")
    return users, items


def _read_trec_run(file: Staged) -> tuple[Array, Array]:
    """Returns a TREC run's users and items, ordered by user, by falling score, and then by rank.

    If a line's last field, the run's tag, ends in -pct, its IDs are percent-encoded.
    """
    users, items, ranks, scores = [], [], [], []
    with file.path.open(encoding="utf-8", newline="\n") as lines:
        for line_number, line in enumerate(lines, 1):
            if not line.strip():
                continue
            try:
                user, _, item, rank, score, tag = line.split()
                ranks.append(float(rank))
                scores.append(float(score))
                if scores[-1] != scores[-1]:  # NaN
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
    order = np.lexsort(
        (np.array(ranks), np.negative(scores), np.unique(user_ids, return_inverse=True)[1])
    )
    return user_ids[order], item_ids[order]
