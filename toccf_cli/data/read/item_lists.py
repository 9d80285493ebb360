"""Reads the items to allow or deny: a bare list of IDs, or a table, which may name users too.

Throughout, `items` and `users` hold the log's IDs, which those of the list are matched with.
"""

import logging
import re
import shlex
from collections.abc import Iterable
from itertools import islice

from toccf_cli.data.item_lists import ItemList
from toccf_cli.data.known_ids import KnownIds
from toccf_cli.data.read import columns
from toccf_cli.data.read.dialect import unquoted
from toccf_cli.data.read.matching import EMPTY, cell_values
from toccf_cli.data.read.side_tables import SideTable, Source, side_file
from toccf_cli.data.read.staging import Staged
from toccf_cli.errors import ToccfError
from toccf_cli.spreadsheet import unguard

log = logging.getLogger(__name__)

ITEM_NAMES = set.union(*columns.USUAL_NAMES["item"], {"id"})
TOP_LINES = 10  # a header is looked for in this many lines
SEPARATORS = ",;|\t "
YES, NO = {"1", "true", "yes", "y"}, {"0", "false", "no", "n"}
# The columns of toccf's own output, which a user may pass back as the items to deny.
OUTPUT_NAMES = columns.ALL_USUAL_NAMES | {"because", "contribution", "rest", "bias", "repeat"}


def read_item_list(
    source: Source, items: KnownIds, users: KnownIds, encoding: str | None = None
) -> ItemList:
    """Returns the file's items, as the log spells them. A row with a user is for that user only."""
    with side_file(source, encoding) as (db, file):
        if (ids := _bare_ids(file, items, users)) is not None:
            pairs = [(item, "") for item in ids]
        else:
            pairs = _pairs(SideTable.load(db, file, [users.column or "user"], items), items, users)
    if not pairs:
        log.warning("%s names no item.", file.label)
    if file.kind == "text":
        pairs = [(unguard(item), unguard(user)) for item, user in pairs]
    # A cell such as `a|b` or `[a, b]` holds several items.
    lists = cell_values(item for item, _ in pairs if item not in items and re.search(r"[|[]", item))
    pairs = [(item, user) for cell, user in pairs for item in lists.get(cell, [cell])]
    return item_list_of(pairs, items, users, file.label)


def item_list_of(
    pairs: list[tuple[str, str]], items: KnownIds, users: KnownIds, label: str
) -> ItemList:
    """Matches (item, user) pairs with the log's IDs. The user "" stands for everyone.

    `label` names the pairs' source in errors.
    """
    item_ids = items.matched((item for item, _ in pairs), label)
    separators = _id_separators(items)
    for text in dict.fromkeys(item_ids):
        if text not in items and any(part in items for part in _parts(text, separators)):
            raise ToccfError(
                f"{label} has {text[:60]!r} where one item's ID should be; give each ID a line or "
                "a cell of its own."
            )
    user_ids = users.matched((user for _, user in pairs), label)
    by_user: dict[str, dict[str, None]] = {}
    for item, user in zip(item_ids, user_ids, strict=True):
        by_user.setdefault(user, {})[item] = None
    for_all = list(by_user.pop("", ()))
    if by_user and not any(user in users for user in by_user):
        raise ToccfError(
            f"{label} names users, such as {next(iter(by_user))!r}, but none that the log or the "
            "history has. Write their IDs as the log does, or remove the user column if its items "
            "count for everyone."
        )
    return ItemList(for_all, {user: list(user_items) for user, user_items in by_user.items()})


def _bare_ids(file: Staged, items: KnownIds, users: KnownIds) -> list[str] | None:
    """Returns the IDs of a file that holds nothing else, and None for a table."""
    if file.kind not in ("text", "sheet"):
        return None
    text = file.path.read_text(encoding="utf-8").strip()
    if file.kind == "sheet":
        text = re.sub(r'(?m)^(?:"",)*"(.*?)"(?:,"")*$', r"\1", text).replace('""', '"')
    if text.startswith('{"'):
        return None
    if re.fullmatch(r"\[.*\]", text, re.DOTALL) and not re.search(r"\]\s*\[", text):
        return [text]  # the caller splits this list, as it does a list in a cell
    lines = (line.strip() for line in text.split("\n"))
    lines = (line if line in items else line.strip(SEPARATORS) for line in lines)
    ids = list(filter(None, map(unquoted, lines)))
    # Above a header there may be a title, but no item.
    for number, line in enumerate(ids[:TOP_LINES]):
        names = set(map(columns.plain, re.split("[,;|\t]", line)))
        if line in items:
            break
        if names & ITEM_NAMES:
            if len(names) > 1:
                return None
            ids = ids[number + 1 :]
            break
    separators = _id_separators(items)
    ids = [line for line in ids if line in items or not line.startswith("# ")]
    unknown = [line for line in ids if line not in items]
    has_columns = 2 * sum(len(_parts(line, separators.strip(" "))) > 1 for line in unknown) > len(
        ids
    )
    if not (has_columns or any(p in items for line in unknown for p in _parts(line, separators))):
        return ids
    parts = _parts(ids[0], separators)
    is_list = len(ids) == 1 and not any(part in users and part not in items for part in parts)
    return parts if is_list else None


def _id_separators(items: KnownIds) -> str:
    """Returns the separators that are rare within the log's IDs, and so can divide IDs."""
    sample = list(islice(items.ids, 1000))
    return "".join(s for s in SEPARATORS if 10 * sum(s in text for text in sample) < len(sample))


def _parts(text: str, separators: str) -> list[str]:
    """Splits at punctuation, or where there is none, at spaces."""
    present = [separator for separator in separators if separator in text]
    pattern = "|".join(map(re.escape, [s for s in present if s != " "] or present)) or "\n"
    return list(filter(None, (part.strip(" '\"[]()") for part in re.split(pattern, text))))


def _pairs(table: SideTable, items: KnownIds, users: KnownIds) -> list[tuple[str, str]]:
    """Returns a table's distinct (item, user) pairs. The user is "" where a row has none."""
    if table.raw.layout is None and all(name in items or name in users for name in table.names):
        raise ToccfError(
            f"{table.label} has IDs as the names of its columns; list one item on each line, or "
            "give each row an item and a user column."
        )
    item = table.item_column(items)
    user = _user_column(table, item, users)
    _check_unread_columns(table, [n for n in range(table.width) if n not in (item, user)])
    table.check_ids(item, items)
    if not table.distinct(item) and any(map(table.distinct, range(table.width))):
        raise ToccfError(f"{table.label} has nothing under {table.raw.title(item)}; fill it in.")
    if user is None:
        return [(text, "") for text, _, _ in table.count_rows(item, item)]
    table.check_ids(user, users)
    table.db.execute(f"UPDATE cells SET c{user} = NULL WHERE c{user} IN {EMPTY}")
    return [(text, user_id) for text, user_id, _ in table.count_rows(item, user)]


def _user_column(table: SideTable, item: int, users: KnownIds) -> int | None:
    """Finds the column of users by its name, or else by holding mostly the log's users."""
    for name in filter(None, ["user", users.column]):
        if (named := columns.by_name(name, table.names, table.label)) not in (None, item):
            return named
    if (named := table.usual_column("user", "call the right one user")) is not None:
        return named
    for n in (n for n in range(table.width) if n != item):
        cells = table.distinct(n)
        if 2 * sum(cell in users for cell in cells) <= len(cells):
            continue
        if not all(cell.removesuffix(".0").isdigit() for cell in cells):
            return n
        if not table.names:  # a column of counts can match numeric user IDs by chance
            raise ToccfError(
                f"In {table.label}, column {n + 1} may or may not hold users; give it a header "
                "that calls the items' column item, and the users' column, if it has one, user."
            )
    return None


def _check_unread_columns(table: SideTable, unread: Iterable[int]) -> None:
    """Refuses a list with a yes/no or stock column in which some items have "no" or 0.

    A table of stock lists what is sold out too, so not all of its items can be meant.
    """
    varying = []
    for n in unread if table.names else ():
        name = table.names[n]
        if not name or re.sub(r"\d.*", "", columns.plain(name)) in OUTPUT_NAMES:
            continue
        values = set(map(columns.spelling, table.distinct(n)))
        is_stock = re.search("stock|quantity|qty|available|inventory", name, re.IGNORECASE)
        if values & NO and values - NO and (is_stock or values <= YES | NO):
            no = next(cell for cell in sorted(table.distinct(n)) if columns.spelling(cell) in NO)
            raise ToccfError(
                f"{table.label} says no to some of its items under {name!r}, but a list counts "
                "every row. Keep only the rows that you mean, or give it as --catalog with "
                f"--only {shlex.quote(f'{name}!={no}')} or --only {shlex.quote(f'{name}={no}')}."
            )
        if len(values) > 1:
            varying.append(name)
    if varying:
        log.warning(
            f"Every item in {table.label} counts, whatever it has under {columns.listed(varying)}; "
            "to choose by a column, use --catalog with --only."
        )
