"""What the chosen columns hold, and warnings where that suggests the wrong ones were chosen."""

import re

import numpy as np

from toccf_cli.data.events import Events
from toccf_cli.data.interactions import Array
from toccf_cli.data.manifest import ChosenColumn, share
from toccf_cli.data.read.columns import listed, plain, spelling
from toccf_cli.data.read.plans import number
from toccf_cli.data.read.reader import Reader
from toccf_cli.data.read.samples import PLACEHOLDERS, Sample

FEW_IDS = 10
LABELS = "(is|has|was)?(label|target|y|click(ed)?|liked?|positive|purchased?|bought|converted)"


def chosen_columns(sample: Sample, events: Events) -> list[ChosenColumn]:
    times = np.sort(events.times)
    distinct = {"user": len(events.user_ids), "item": len(events.item_ids)}
    distinct["time"] = 1 + int(np.count_nonzero(times[1:] != times[:-1]))
    return [
        ChosenColumn(
            role=role,
            column=sample.plan.table.title(n),
            distinct=distinct.get(role),
            examples=[text[:40] for text in sample.examples(n)],
        )
        for role, n in sample.plan.roles.items()
    ]


def guess_warnings(reader: Reader, chosen: list[ChosenColumn]) -> list[str]:
    """`::` is MovieLens's own separator, and its order of columns comes with it."""
    guessed = any(
        not table.names and table.layout is not None and table.layout.separator != "::"
        for table in (plan.table for plan in reader.plans)
    )
    if not guessed or reader.options.user or reader.options.item:
        return []
    user, item = (
        f"{own.column} is the {own.role} ({own.distinct:,} distinct: {listed(own.examples)})"
        for own in chosen[:2]
    )
    return [
        f"Without a header, it is only a guess that {user} and {item}; confirm it with "
        "--user 1 --item 2, or swap them with --user 2 --item 1."
    ]


def label_warnings(reader: Reader, sample: Sample) -> list[str]:
    """A column of yes and no that goes unused makes every no a positive event."""
    first, warnings = sample.plan, []
    for n, name in enumerate(first.table.names):
        is_label = re.fullmatch(f"{LABELS}|rating", plain(name))
        if not is_label or n in first.roles.values() or n in first.conditions:
            continue
        values = {spelling(text) for text in sample.real_values(n)}
        if not values <= {"0", "1", "-1", "true", "false", "yes", "no"}:
            continue
        noes = rows = 0
        for table in (plan.table for plan in reader.plans if name in plan.table.names):
            cell = table.cells[table.names.index(name)]
            no = f"{number(table, 'cell')} <= 0 OR cell ILIKE 'no'"
            query = f"SELECT count(*) FILTER ({no}), count(*) FROM (SELECT {cell} AS cell FROM"
            found = reader.db.execute(f"{query} {table.rows})").fetchall()[0]
            noes, rows = noes + found[0], rows + found[1]
        if 0 < noes < rows:
            by_number = reader.options.rating_above is None and not values & {"yes", "no"}
            flags = f"{sample.flag('rating', n)} --rating-above 0" if by_number else "--where"
            warnings.append(
                f"{name!r} looks like a label, and says no in {share(noes, rows, 'rows')}, yet "
                f"every row counts as positive; keep the others with {flags}."
            )
    return warnings


def id_warnings(reader: Reader, sample: Sample, role: str, codes: Array, ids: Array) -> list[str]:
    table, counts = sample.plan.table, np.bincount(codes)
    name = table.title(sample.plan.roles[role])
    warnings = []

    def instead(other: int | None) -> str:
        if other is None:
            return f"check --{role}"
        return f"{table.title(other)} may fit better, so try {sample.flag(role, other)}"

    few = len(ids) < FEW_IDS and len(codes) >= 5 * len(ids)
    # Sessions outnumber users in any log, but an item's names do not outnumber its IDs.
    guessed_item = role == "item" and reader.options.item is None
    richer = sample.richer_column(role, loosely=few) if few or guessed_item else None
    if few or richer is not None:
        warnings.append(
            f"{name} gives only {len(ids):,} {role}{'s' * (len(ids) > 1)} for {len(codes):,} "
            f"events ({listed(sorted(ids)[:3])}); {instead(richer)}."
        )
    busiest = np.argsort(-counts, kind="stable")[:3]
    if (code := _placeholder(counts, ids, busiest)) is not None:
        other = sample.fuller_column(role)
        remedy = "if so, leave those cells empty" if other is None else instead(other)
        warnings.append(
            f"The {role} {ids[code]!r} in {name} has {share(counts[code], len(codes), 'events')} "
            f"and may stand for a missing value; {remedy}."
        )
    elif role == "user" and (most := counts.max()) > max(len(codes) / 3, 5 * np.median(counts)):
        warnings.append(
            f"The user {ids[busiest[0]][:40]!r} in {name} has {share(most, len(codes), 'events')}; "
            "if that is a robot, a till or a shared account, remove its rows, or check --user."
        )
    return warnings + _spelling_warnings(role, ids)


def _placeholder(counts: Array, ids: Array, busiest: Array) -> int | None:
    for code in busiest[counts[busiest] > 10 * np.median(counts)]:
        text = spelling(ids[code])
        # Where IDs count from 0, the most popular often comes first.
        if text == "0" and (ids == ids[code].replace("0", "1", 1)).any():
            if counts[code] > 5 * counts[busiest[1]]:
                return int(code)
        elif text in PLACEHOLDERS | {"0", "-1"}:
            return int(code)
    return None


def _spelling_warnings(role: str, ids: Array) -> list[str]:
    if all(map(str.isdigit, ids)):
        return []
    found = []
    firsts: dict[str, str] = {}
    pairs = ((firsts.setdefault(spelling(text), text), text) for text in sorted(ids))
    if twins := [(first, text) for first, text in pairs if first != text]:
        others = f" (and so do {len(twins) - 1:,} more pairs)" * (len(twins) > 1)
        found.append(
            "{!a} and {!a}".format(*min(twins)) + f" count as different {role}s{others}; "
            "if they are one, write the IDs in one way."
        )
    if basket := min((t for t in ids if t[0] == "[" and t[-1] == "]" and "," in t), default=None):
        found.append(
            f"The {role} {basket[:40]!r} looks like a list, but counts as one {role}; "
            f"give each {role} its own row."
        )
    dotted = sorted(text for text in ids if "." in text)
    if rounded := next((t for t in dotted if re.fullmatch(r"\d\.\d+[eE]\+\d+", t)), None):
        found.append(
            f"The {role} {rounded!r} looks like a long ID that was rounded as a number, which "
            f"merges different {role}s; export the column as text."
        )
    return found
