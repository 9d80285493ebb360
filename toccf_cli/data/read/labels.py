"""Finds columns which say that not every row is a positive: yes/no labels, and kinds of event."""

import re
from collections import Counter
from collections.abc import Collection

from toccf_cli.data.manifest import share
from toccf_cli.data.options import DataOptions
from toccf_cli.data.read.columns import advice, plain, spelling
from toccf_cli.data.read.tables import Cells, RawTable
from toccf_cli.errors import ToccfError

MAX_KINDS = 50
YES, NO = {"1", "true", "yes", "y", "t"}, {"0", "-1", "false", "no", "n", "f", ""}
LABEL = (
    "(is|has|was|did)?(label|target|y|positive|outcome|response|feedback|relevant|rating|click(ed)?"
    "|liked?|purchased?|buy|bought|ordered|converted|conversion|watched|played|listened|read"
    "|viewed|opened|engaged|accepted|interested|chosen|redeemed)(flag|label)?"
)
NEGATIVE_LABEL = "(is|was)?(skip(ped)?|disliked?|return(ed)?|refund(ed)?|cancell?ed)(flag)?"
KIND = "(event|action|behaviou?r)(type|name|kind)?|(interaction|activity|feedback)(type|name|kind)"
VAGUE_KIND = "type|kind|interaction|activity|feedback"
PURCHASE = "buy|bought|purchase[d]?|transaction|order|sale|checkout"
KIND_VALUE = (
    "(add|addto|removefrom|page|product|item|detail|begin)?"
    f"({PURCHASE}|view(ed)?|pv|click(ed)?|impression|cart|basket|fav(ou?rite)?|wishlist|like"
    "|dislike|skip|play|return|refund)(item|product|page)?"
)


def label_columns(
    table: RawTable,
    sample: Cells,
    roles: dict[str, int],
    tested: Collection[int],
    options: DataOptions,
) -> list[int]:
    """Returns the columns that may be labels or kinds, unless the options say which rows count.

    `roles` has the columns of the user, the item and so on, and `tested` those of --where. `sample`
    has only the first rows, which in a sorted log may all be of one kind, so `refuse_mixed_rows`
    decides later, from all rows.
    """
    candidates = []
    for n, cells in enumerate(sample):
        if n in (column for role, column in roles.items() if role not in ("rating", "segment")):
            continue
        name, values = _name(table, n, roles), Counter(cell or "" for cell in cells)
        if len(values) <= MAX_KINDS and (
            _names_kinds(name, values)
            or (re.fullmatch(KIND, name) and "rating" not in roles)
            or (_is_label(name, values) and options.rating_above is None)
        ):
            candidates.append(n)
    return [] if options.all_rows or options.target or set(candidates) & set(tested) else candidates


def _name(table: RawTable, column: int, roles: dict[str, int]) -> str:
    """Returns a column's normalised name. Without a header, only the rating has one."""
    if table.names:
        return plain(table.names[column])
    return "rating" if column == roles.get("rating") else ""


def _is_label(name: str, values: Counter[str]) -> bool:
    is_named = re.fullmatch(f"{LABEL}|{NEGATIVE_LABEL}", name)
    return bool(is_named) and set(map(spelling, values)) <= YES | NO


def _names_kinds(name: str, values: Counter[str]) -> bool:
    """Says whether a column holds kinds of event, such as `view` or `buy`.

    Most of its filled cells must be such words. Under a vague name such as `type`, one is enough.
    """
    named = sum(count for value, count in values.items() if re.fullmatch(KIND_VALUE, plain(value)))
    return 2 * named > (0 if re.fullmatch(VAGUE_KIND, name) else values.total() - values[""])


def refuse_mixed_rows(table: RawTable, column: int, values: Counter[str]) -> None:
    """Refuses a log whose events have both yes and no in a label column, or are of several kinds.

    `values` counts the cells of one of the `label_columns`, among the events of all files.
    """
    name = plain(table.names[column]) if table.names else "rating"
    option, title = table.name(column), table.title(column)
    if _is_label(name, values):
        yes = sorted(value for value in values if spelling(value) in YES)
        # Beside an empty cell, a rating of 1 is one star and not a yes.
        if not yes or values.keys() <= {*yes, *[""] * (name == "rating")}:
            return
        operator = "!=" if re.fullmatch(NEGATIVE_LABEL, name) else "="
        yes_share = share(sum(values[value] for value in yes), values.total(), "rows")
        raise ToccfError(
            f"{title} looks like a label, and says yes in {yes_share}. Keep the positive rows with "
            f"{advice('where', *(option + operator + value for value in yes))}, or count every "
            "row with `--all-rows`."
        )
    kinds = [(value, count) for value, count in values.most_common() if value]
    is_kinds = re.fullmatch(KIND, name) or _names_kinds(name, values)
    if is_kinds and 1 < len(kinds) <= MAX_KINDS:
        purchases = [value for value, _ in kinds if re.fullmatch(PURCHASE, plain(value))]
        chosen = [f"{option}={value}" for value in purchases or [kinds[-1][0]]]
        shown = ", ".join(f"{value[:40]!r} ({count:,})" for value, count in kinds)
        raise ToccfError(
            f"{title} holds several kinds of event: {shown}. Say which of them to predict, as in "
            f"{advice('target', *chosen)}, which you can repeat; models still learn from the "
            f"others. To drop the others, give {advice('where', *chosen)}, and to predict every "
            "row, `--target all`."
        )
