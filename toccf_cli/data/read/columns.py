"""Which column is the user, the item, the time and the rating."""

import re
import unicodedata
from collections.abc import Sequence

from toccf_cli.data.options import COLUMN_FIELDS, DataOptions
from toccf_cli.errors import ToccfError, UsageError, nearest


def _with_ids(things: str) -> set[str]:
    endings = ("", "id", "no", "number", "code", "key")
    return {thing + ending for thing in things.split() for ending in endings}


_EVENTS = "event order invoice purchase transaction review rating visit click view interaction"

# Per role: the usual names, then names that count only when none of those is there.
USUAL_NAMES = {
    "user": (
        _with_ids("user customer cust client visitor member reviewer account buyer") | {"uid"},
        _with_ids("session person profile") | {"username", "customername", "email"},
    ),
    "item": (
        _with_ids("item product movie article track song book video game business content stock")
        - {"stock", "content"}
        | {"iid", "sku", "asin", "isbn"},
        _with_ids("artist doc document") | {"itemname", "productname", "parentasin"},
    ),
    "time": (
        {
            event + ending
            for event in ["", "unix", "unixreview", *_EVENTS.split()]
            for ending in ("time", "date", "datetime", "timestamp", "ts")
        }
        | {"createdat", "occurredat", "purchasedat", "orderedat", "ratedat", "tdat", "epoch"}
        | {"timestampms", "timestamputc", "timems", "tsms"},
        {"day", "week", "when", "created", "t"},
    ),
    "rating": ({"rating", "ratings", "stars", "score", "overall"}, set()),
    "rank": ({"rank", "position"}, set()),
    "score": ({"score", "prediction"}, set()),
    "title": ({"title", "movietitle", "itemname", "productname", "name"}, {"description"}),
}
ALL_USUAL_NAMES = {name for tiers in USUAL_NAMES.values() for tier in tiers for name in tier}

# What the columns of a file without a header are, by their number.
HEADERLESS = {
    2: ("user", "item"),
    3: ("user", "item", "time"),
    4: ("user", "item", "rating", "time"),
}


def plain(name: str) -> str:
    """A name without case, spacing or RecBole's `:type`."""
    return re.sub(r":(token|float)(_seq)?$|[\W_]", "", name.casefold().strip())


def spelling(value: str) -> str:
    """What is left of a value without case, Unicode form, padding, or a final `.` or `.0`."""
    folded = unicodedata.normalize("NFKC", value).casefold().strip()
    return folded.removesuffix(".0").removesuffix(".")


def listed(names: Sequence[str]) -> str:
    shown = ", ".join(repr(name[:40]) for name in names[:20])
    return shown + (f" and {len(names) - 20:,} more" if len(names) > 20 else "")


def _only(matches: list[int], names: list[str], label: str, what: str, remedy: str) -> int | None:
    if len(matches) > 1:
        choices = " or ".join(f"{names[n]!r} (column {n + 1})" for n in matches)
        raise ToccfError(f"In {label}, {what} could be {choices}; {remedy}.")
    return matches[0] if matches else None


def by_usual_name(role: str, names: list[str], label: str, remedy: str) -> int | None:
    for tier in USUAL_NAMES[role]:
        if matches := [n for n, name in enumerate(names) if plain(name) in tier]:
            # A time that is also given as a number is the same time, less exactly.
            found = {plain(names[n]) for n in matches}
            matches = [n for n in matches if "unix" + plain(names[n]) not in found]
            return _only(matches, names, label, f"the {role}", remedy)
    return None


def by_name(wanted: str, names: list[str], label: str) -> int | None:
    matches = [n for n, name in enumerate(names) if name == wanted] or [
        n for n, name in enumerate(names) if plain(name) and plain(name) == plain(wanted)
    ]
    return _only(matches, names, label, repr(wanted), "give its position instead")


def by_position(wanted: str, names: list[str], width: int) -> int | None:
    fits = re.fullmatch("[0-9]{1,6}", wanted) and 1 <= int(wanted) <= width
    return int(wanted) - 1 if fits and not _numbered(names) else None


def _numbered(names: list[str]) -> bool:
    """pandas numbers columns from 0; mixing such names with positions would shift some by one."""
    return bool(names) and all(map(str.isdigit, names))


def no_such_column(flag: str, wanted: str, names: list[str], width: int, label: str) -> ToccfError:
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


def find_roles(
    names: list[str], width: int, label: str, options: DataOptions, lenient: bool
) -> dict[str, int]:
    """The columns of the user, the item, and where there are any, the time and the rating."""
    needed = ["user", "item"]
    if not lenient:
        needed += ["time"] if options.rating_above is None else ["time", "rating"]
    roles: dict[str, int] = {}
    remedy = "keep only one of them"
    # The log's positions say nothing about a side file whose own header names its columns.
    speaks = lenient and all(
        by_name(getattr(options, role) or role, names, label) is not None
        or by_usual_name(role, names, label, remedy) is not None
        for role in needed
    )
    for role in COLUMN_FIELDS:
        if (wanted := getattr(options, role)) is None:
            continue
        column = by_name(wanted, names, label)
        if column is None and lenient and (role != "rating" or (speaks and wanted.isdigit())):
            column = by_usual_name(role, names, label, remedy)
        if column is None and not speaks:
            column = by_position(wanted, names, width)
        if column is not None:
            roles[role] = column
        elif not lenient:
            raise no_such_column(f"--{role}", wanted, names, width, label)
    if len(set(roles.values())) < len(roles):
        flags = " and ".join(f"--{r}" for r in roles if [*roles.values()].count(roles[r]) > 1)
        raise UsageError(f"{flags} name the same column of {label}; give each its own.")

    free = ["" if n in roles.values() else name for n, name in enumerate(names)]
    order = HEADERLESS.get(width, ())
    for role in (role for role in COLUMN_FIELDS if getattr(options, role) is None or lenient):
        if role in roles or (role == "rating" and options.rating is not None):
            continue
        if not names:
            column = order.index(role) if role in order else None
        elif role == "rating" and options.rating_above is None:
            column = next((n for n, name in enumerate(free) if plain(name) == role), None)
        else:
            column = by_usual_name(
                role, free, label, remedy if lenient else f"choose with --{role}"
            )
        if column is not None and column not in roles.values():
            roles[role] = column
    if missing := [role for role in needed if role not in roles]:
        has = f"the columns {listed(names)}" if names else f"{width} columns and no header"
        remedy = (
            "give it the header user,item,time"
            if lenient
            else f"pass {', '.join(f'--{role}' for role in missing)} with a name or a position"
        )
        raise ToccfError(
            f"{label} has {has}, and none is clearly the {' or the '.join(missing)}; {remedy}."
        )
    return {role: roles[role] for role in COLUMN_FIELDS if role in roles}
