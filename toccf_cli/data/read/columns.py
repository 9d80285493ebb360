"""Defines the roles that a log's columns can have, and finds a column by its name or position.

Columns are returned as indices. `names` is a table's header, or empty if it has none, `width` is
its number of columns, and `label` is what messages call it.
"""

import re
import shlex
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from toccf_cli.errors import ToccfError, nearest


@dataclass(frozen=True)
class Role:
    """Describes what a column means to toccf. The option of the same name chooses the column."""

    # Without that option, the column is found by these names. An earlier set wins over a later one.
    usual_names: tuple[set[str], ...] = ()
    # If this is set, each event keeps its cell, in `Events.columns` under the role's name. An
    # empty cell becomes NaN or the label "". The option may name a number as a product, `A*B`.
    carried_as: Literal["number", "text"] | None = None


def _joined(starts: str, endings: str) -> set[str]:
    """Returns each of the `starts` alone, and followed by each of the `endings`."""
    return {start + ending for start in starts.split() for ending in ["", *endings.split()]}


_ID = "id no number code key"
_EVENTS = "event order invoice purchase transaction review rating visit click view interaction"
_QUANTITIES = _joined("quantity qty", "ordered sold purchased bought")
_QUANTITIES |= {
    owner + word
    for owner in ("product", "item", "line", "lineitem", "order", "ordered", "purchase", "sales")
    for word in ("quantity", "qty")
}

ROLES = {
    "user": Role(
        (
            _joined("user customer cust client visitor member reviewer account buyer", _ID)
            | {"uid"},
            _joined("session person profile", _ID) | {"username", "customername", "email"},
        )
    ),
    "item": Role(
        (
            _joined("item product movie article track song book video game business", _ID)
            | (_joined("content stock", _ID) - {"content", "stock"})
            | {"iid", "sku", "asin", "isbn"}
            | {"parentasin", "parentsku", "parentproductid", "parentitemid"},
            _joined("artist doc document", _ID) | {"itemname", "productname"},
        )
    ),
    "time": Role(
        (
            {
                event + ending
                for event in ["", "unix", "unixreview", *_EVENTS.split()]
                for ending in ("time", "date", "datetime", "timestamp", "ts")
            }
            | {"createdat", "occurredat", "purchasedat", "orderedat", "ratedat", "tdat", "epoch"}
            | {"timestampms", "timestamputc", "timems", "tsms"},
            {"day", "week", "when", "created", "t"},
        )
    ),
    "rating": Role(({"rating", "ratings", "stars", "score", "overall"},)),
    "quantity": Role((_QUANTITIES, {"units", "unitssold", "menge", "cantidad", "quantité"})),
    "order": Role(carried_as="text"),
    "value": Role(carried_as="number"),
    "segment": Role(carried_as="text"),
    "event": Role(carried_as="text"),  # `targets.py` turns its cells into the kinds of signal
}

# Ranked lists and tables of items have further roles.
USUAL_NAMES = {name: ROLES[name].usual_names for name in ("user", "item", "time", "rating")} | {
    "rank": ({"rank", "position"},),
    "score": ({"score", "prediction"},),
    "title": ({"title", "movietitle", "itemname", "productname", "name"}, {"description"}),
}
ALL_USUAL_NAMES = {name for tiers in USUAL_NAMES.values() for tier in tiers for name in tier}


def plain(name: str) -> str:
    """Normalises a column's name: drops its case, spaces, punctuation and RecBole's `:type`."""
    return re.sub(r":(token|float)(_seq)?$|[\W_]", "", name.casefold().strip())


def spelling(value: str) -> str:
    """Returns a value without its case, Unicode form, padding, or a final `.` or `.0`."""
    folded = unicodedata.normalize("NFKC", value).casefold().strip()
    return folded.removesuffix(".0").removesuffix(".")


def listed(names: Sequence[str]) -> str:
    """Returns up to 20 names, quoted and shortened, for a message."""
    shown = ", ".join(repr(name[:40]) for name in names[:20])
    return shown + (f" and {len(names) - 20:,} more" if len(names) > 20 else "")


def advice(flag: str, *values: str) -> str:
    """Returns the flag, once for each value, as a user can copy it from a message into a shell."""
    return "`" + " ".join(f"--{flag} {shlex.quote(value)}" for value in values) + "`"


def with_usual_names(role: str, names: list[str]) -> list[int]:
    """Returns the columns whose names suggest the role most strongly."""
    for tier in USUAL_NAMES[role] if role in USUAL_NAMES else ROLES[role].usual_names:
        if matches := [n for n, name in enumerate(names) if plain(name) in tier]:
            # Of a pair such as `reviewTime` and `unixReviewTime`, the Unix time is more exact.
            matched_names = {plain(names[n]) for n in matches}
            return [n for n in matches if "unix" + plain(names[n]) not in matched_names]
    return []


def only(matches: list[int], names: list[str], label: str, what: str, remedy: str) -> int | None:
    """Returns the one matching column, or None. If several match, it raises an error.

    The message calls the column sought `what`, and ends with `remedy`.
    """
    if len(matches) > 1:
        choices = (
            f"{names[n]!r} (column {n + 1})" if names else f"column {n + 1}" for n in matches
        )
        raise ToccfError(f"In {label}, {what} could be {' or '.join(choices)}; {remedy}.")
    return matches[0] if matches else None


def by_usual_name(role: str, names: list[str], label: str, remedy: str) -> int | None:
    """Returns the one column whose name suggests the role, or None. Errors are as in `only`."""
    return only(with_usual_names(role, names), names, label, f"the {role}", remedy)


def by_name(wanted: str, names: list[str], label: str) -> int | None:
    """Returns the column called `wanted`, exactly or else once both names are `plain`, or None."""
    matches = [n for n, name in enumerate(names) if name == wanted] or [
        n for n, name in enumerate(names) if plain(name) and plain(name) == plain(wanted)
    ]
    return only(matches, names, label, repr(wanted), "give its position instead")


def by_position(wanted: str, names: list[str], width: int) -> int | None:
    """Returns the index of the column whose position, counted from 1, is `wanted`, or None."""
    fits = re.fullmatch("[0-9]{1,6}", wanted) and 1 <= int(wanted) <= width
    return int(wanted) - 1 if fits and not _numbered(names) else None


def _numbered(names: list[str]) -> bool:
    """Says whether all names are numbers. pandas writes such names from 0, unlike positions."""
    return bool(names) and all(map(str.isdigit, names))


def no_such_column(flag: str, wanted: str, names: list[str], width: int, label: str) -> ToccfError:
    """Returns the error for a flag that names a column which the table lacks."""
    if not names or (wanted.isdigit() and not _numbered(names)):
        cause = f"{width} columns" + ("" if names else " and no header")
        return ToccfError(
            f"{label} has {cause}, so {flag} {wanted!r} is not among them; "
            f"give a position from 1 to {width}."
        )
    return ToccfError(
        f"{label} has no column {wanted!r} for {flag}; its columns are {listed(names)}, "
        f"of which {nearest(wanted, names)!r} is nearest."
    )
