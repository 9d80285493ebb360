"""Reads a list of users: an ID on each line, or a table with a user column."""

import re

from toccf_cli.data.known_ids import KnownIds
from toccf_cli.data.read import columns
from toccf_cli.data.read.dialect import unquoted
from toccf_cli.data.read.side_tables import SideTable, Source, side_file
from toccf_cli.errors import ToccfError
from toccf_cli.spreadsheet import unguard


def read_user_list(source: Source, users: KnownIds, encoding: str | None = None) -> list[str]:
    """Returns the IDs as the file spells them. `users` holds the log's user IDs."""
    names = [*filter(None, [users.column]), "user", "id"]
    with side_file(source, encoding) as (db, file):
        is_text = file.kind in ("text", "sheet")
        lines = file.path.read_text(encoding="utf-8").split("\n") if is_text else []
        ids = list(filter(None, (unquoted(line.strip()) for line in lines)))
        if is_text and all(text in users or not re.search("[,;\t{]", text) for text in ids):
            has_header = ids and ids[0] not in users and _user_columns(ids[:1], names)
            return list(map(unguard, ids[1:] if has_header else ids))
        table = SideTable.load(db, file, names, users)
        if not (user_columns := _user_columns(table.names, names) or [0] * (table.width == 1)):
            raise ToccfError(
                f"{table.label} has no user column; give it a header that calls the column with "
                "the users' IDs user, or list one ID on each line."
            )
        table.check_ids(user_columns[0], users)
        return [unguard(text) if is_text else text for text in table.distinct(user_columns[0])]


def _user_columns(header: list[str], names: list[str]) -> list[int]:
    """Returns the columns that may hold users, the likeliest first.

    `names` are the names to look for. The last, a bare `id`, ranks below the usual names for users.
    """
    plain = list(map(columns.plain, header))
    named = [[plain.index(name)] if name in plain else [] for name in map(columns.plain, names)]
    usual = columns.with_usual_names("user", header)
    return [n for matches in (*named[:-1], usual, named[-1]) for n in matches]
