"""Checks the columns chosen for each role: refuses wrong choices, and warns of doubtful ones.

A role is what a column means, such as "user". Throughout, `reader` has already read the log, and
`sample` holds the first rows of its main table, with the `plan` by which that table was read.
"""

from collections import Counter

import numpy as np

from toccf_cli.data.events import SEGMENT, VALUE, Events
from toccf_cli.data.interactions import Array
from toccf_cli.data.manifest import ChosenColumn, share
from toccf_cli.data.orders import order_codes
from toccf_cli.data.read import id_checks
from toccf_cli.data.read.columns import advice, listed, plain
from toccf_cli.data.read.labels import refuse_mixed_rows
from toccf_cli.data.read.plans import KEPT, NO_QUANTITY
from toccf_cli.data.read.reader import Reader
from toccf_cli.data.read.samples import Sample
from toccf_cli.data.signals import separate
from toccf_cli.errors import ToccfError

FEW_IDS = 10  # a user or item column with fewer distinct values may be the wrong column
MAX_SEGMENTS = 300  # each segment gets intervals and tests of its own
MAX_SHARE_WITHOUT_VALUE = 0.1  # the share of events that may lack a value
MIN_ORDERS = 20  # it takes this many multi-item orders to tell order totals from line values


def chosen_columns(sample: Sample, events: Events) -> list[ChosenColumn]:
    """Describes the column of each role for the audit, with a few of its values."""
    times = np.sort(events.times)
    distinct = {"user": len(events.user_ids), "item": len(events.item_ids)}
    distinct["time"] = 1 + int(np.count_nonzero(times[1:] != times[:-1]))
    distinct |= {role: len(labels) for role, labels in events.labels.items()}
    examples = {role: sample.examples(n) for role, n in sample.plan.roles.items()}
    if VALUE in examples:  # show the parsed numbers, so that a wrong parse can be seen
        values = events.columns[VALUE][~np.isnan(events.columns[VALUE])]
        typical = np.quantile(values, [0.25, 0.5, 0.75], method="lower") if len(values) else ()
        examples[VALUE] = list(dict.fromkeys(f"{value:.10g}" for value in typical))
    return [
        ChosenColumn(
            role=role,
            column=sample.plan.title(role),
            distinct=distinct.get(role),
            examples=[text[:40] for text in examples[role]],
        )
        for role in sample.plan.roles
    ]


def check_positives(reader: Reader) -> None:
    """Refuses a log in which it is not clear which rows are positives."""
    label_counts: dict[str, Counter[str]] = {}
    for plan in reader.plans:
        for column, values in plan.labels.items():
            in_all_files = label_counts.setdefault(plain(plan.table.name(column)), Counter())
            in_all_files.update(values)
    for plan in reader.plans:
        for column in plan.labels:
            refuse_mixed_rows(plan.table, column, label_counts[plain(plan.table.name(column))])
    zeros, kept = reader.verdicts[NO_QUANTITY], reader.verdicts[KEPT]
    # If most quantities are 0, those rows are more likely clicks than cancelled orders.
    if zeros > kept and reader.options.quantity is None:
        name = next(plan.settled["quantity"] for plan in reader.plans if "quantity" in plan.roles)
        raise ToccfError(
            f"{name!r} looks like a quantity, but is 0 in {share(zeros, zeros + kept, 'rows')}. "
            f"Drop those with {advice('quantity', name)}, or count every row with `--all-rows`."
        )


def check_scoring_columns(sample: Sample, events: Events) -> list[str]:
    """Refuses values or segments that could not give true totals, and warns of missing values."""
    plan = sample.plan
    if (segments := len(events.labels.get(SEGMENT, ()))) > MAX_SEGMENTS:
        raise ToccfError(
            f"{plan.title(SEGMENT)} has {segments:,} distinct values; give --segment a column with "
            f"at most {MAX_SEGMENTS:,}, such as a country or a tier."
        )
    events = separate(events)[0]  # a signal is never scored, so it needs no value
    if VALUE not in events.columns:
        return []
    if len(plan.columns_of(VALUE)) == 1 and _repeats_order_totals(events):
        raise ToccfError(
            f"{plan.title(VALUE)} is the same on all lines of an order, so it seems to be the "
            "order's total, which would be counted once for each line. Give --value the worth of "
            "a line, as in `--value 'Quantity*Price'`."
        )
    if not (missing := np.isnan(events.columns[VALUE]).sum()):
        return []
    finding = f"{plan.title(VALUE)} is empty for {share(int(missing), len(events), 'events')}"
    if missing > MAX_SHARE_WITHOUT_VALUE * len(events):
        filled = advice("where", *(f"{plan.table.name(n)}!=" for n in plan.columns_of(VALUE)))
        raise ToccfError(
            f"{finding}. --value needs the worth of each line, and not an order's total: name "
            f"another column, fill those cells, or drop their rows with {filled}."
        )
    return [f"{finding}, which count as worth 0; fill those cells if they are worth more."]


def _repeats_order_totals(events: Events) -> bool:
    """Says whether the value is the same within nearly every order, and differs between most."""
    orders, values = order_codes(events), events.columns[VALUE]
    # These have an item and a value for each order.
    items, totals = np.empty(orders.max(initial=-1) + 1), np.empty(orders.max(initial=-1) + 1)
    items[orders], totals[orders] = events.items, values  # any one line stands for its order
    has_several_items = np.bincount(orders, events.items != items[orders]) > 0
    has_one_value = has_several_items & (np.bincount(orders, values != totals[orders]) == 0)
    count = np.count_nonzero(has_one_value)
    return bool(
        count >= max(MIN_ORDERS, 0.95 * np.count_nonzero(has_several_items))
        and len(np.unique(totals[has_one_value])) > min(count / 2, 2 * len(events.item_ids))
    )


def guess_warnings(reader: Reader, sample: Sample, chosen: list[ChosenColumn]) -> list[str]:
    """Warns that a file without a header may have the item before the user.

    `chosen` is the result of `chosen_columns`, which starts with the user and the item.
    """
    # `::` is MovieLens's own separator, and its order of columns comes with it.
    guessed = any(
        not table.names and table.layout is not None and table.layout.separator != "::"
        for table in (plan.table for plan in reader.plans)
    )
    if not guessed or reader.options.user or reader.options.item:
        return []
    user, item = (
        f"{c.column} is the {c.role} ({c.distinct:,} distinct: {listed(c.examples)})"
        for c in chosen[:2]
    )
    first, second = (sample.plan.roles[role] + 1 for role in ("user", "item"))
    return [
        f"Without a header, it is only a guess that {user} and {item}; confirm it with "
        f"`--user {first} --item {second}`, or swap them with `--user {second} --item {first}`."
    ]


def check_ids(reader: Reader, sample: Sample, role: str, codes: Array, ids: Array) -> list[str]:
    """Refuses a user or item column that cannot be right, and returns warnings about it.

    `ids` holds the distinct IDs, and `codes` holds each event's index into `ids`.
    """
    table, column, counts = sample.plan.table, sample.plan.roles[role], np.bincount(codes)
    warnings = _check_variety(reader, sample, role, len(codes), ids)
    twins = id_checks.twins(ids)
    if not reader.options.verbatim_ids:
        id_checks.refuse_busy_zero(role, ids, counts, table, column)
        id_checks.refuse_respelt_ids(role, twins)
        if twins:
            others = f" (and so do {len(twins) - 1:,} more pairs)" * (len(twins) > 1)
            warnings.append(
                "{!a} and {!a}".format(*twins[0]) + f" count as different {role}s{others}; "
                "if they are one, write the IDs in one way."
            )
    if role == "user" and (most := counts.max()) > max(len(codes) / 3, 5 * np.median(counts)):
        user = ids[counts.argmax()]
        warnings.append(
            f"The user {user[:40]!r} in {table.title(column)} has "
            f"{share(most, len(codes), 'events')}; if that is a robot, a till or a shared account, "
            f"drop its rows with {advice('where', f'{table.name(column)}!={user}')}."
        )
    return warnings


def _check_variety(reader: Reader, sample: Sample, role: str, events: int, ids: Array) -> list[str]:
    """Warns of or refuses a column with too few distinct IDs, such as an order's line number."""
    table, column = sample.plan.table, sample.plan.roles[role]
    few = len(ids) < FEW_IDS and events >= 5 * len(ids)
    # A column with far more distinct values casts doubt only on the item column. Beside the user
    # column it is normal, since sessions outnumber users in any log.
    guessed_item = role == "item" and reader.options.item is None
    richer = sample.richer_column(role, loosely=few) if few or guessed_item else None
    if richer is None and not few:
        return []
    finding = (
        f"{table.title(column)} gives only {len(ids):,} {role}{'s' * (len(ids) > 1)} for "
        f"{events:,} events ({listed(sorted(ids)[:3])})"
    )
    if richer is None:
        return [f"{finding}; check --{role}."]
    remedy = f"{table.title(richer)} may fit better, so try {sample.flag(role, richer)}"
    if guessed_item:
        raise ToccfError(f"{finding}; {remedy}, or confirm it with {sample.flag(role, column)}.")
    return [f"{finding}; {remedy}."]
