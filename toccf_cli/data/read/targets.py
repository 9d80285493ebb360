"""Divides events into targets and signals by --target and --event, and checks the result."""

import shlex
from collections import Counter
from dataclasses import replace

import numpy as np

from toccf_cli.data.conditions import Condition
from toccf_cli.data.events import Events
from toccf_cli.data.manifest import KindCount
from toccf_cli.data.read.columns import advice, listed, spelling
from toccf_cli.data.read.database import fetch
from toccf_cli.data.read.labels import MAX_KINDS
from toccf_cli.data.read.matching import matching_cells
from toccf_cli.data.read.reader import Reader
from toccf_cli.data.signals import UNNAMED, with_kinds
from toccf_cli.errors import ToccfError

SHOWN_VALUES = 20


def mark_targets(reader: Reader, events: Events) -> tuple[Events, list[KindCount]]:
    """Marks each event as a target or a kind of signal. Returns the events and each kind's counts.

    The marks replace the reader's "target" and "event" columns. If the event column has more than
    MAX_KINDS values, all signals get the same kind, or it is an error if --event named the column.
    """
    columns, labels = dict(events.columns), dict(events.labels)
    # The result of --target's test is "true", "false", or "" for a cell that is not comparable.
    verdicts = labels.pop("target", np.array(["true"]))
    is_target = (verdicts == "true")[columns.pop("target", np.zeros(len(events), np.int8))]
    codes = columns.pop("event", np.zeros(len(events), np.int32))
    names = labels.pop("event", np.array([""], object))
    events = replace(events, columns=columns, labels=labels)
    if not reader.options.target:
        return events, []
    _check_conditions(reader, not (reader.lenient or is_target.any()), "" in verdicts)
    if len(names) > MAX_KINDS:
        if reader.options.event is not None:
            raise ToccfError(
                f"--event {reader.options.event!r} has {len(names):,} values, such as "
                f"{listed(list(names[:3]))}, and a log may have {MAX_KINDS} kinds of event; name "
                "a column with fewer, or leave --event out."
            )
        codes, names = np.zeros_like(codes), np.array([""], object)
    names, merged = np.unique(np.where(names == "", UNNAMED, names), return_inverse=True)
    codes = merged[codes]
    target_counts, signal_counts = (
        np.bincount(codes[rows], None, len(names)) for rows in (is_target, ~is_target)
    )
    counts = [
        KindCount(name=names[n], targets=int(target_counts[n]), signals=int(signal_counts[n]))
        for n in np.argsort(-target_counts - signal_counts, kind="stable")
    ]
    if is_target.all():
        return events, counts
    signal_kinds = np.flatnonzero(signal_counts)
    return with_kinds(
        events, np.where(is_target, -1, signal_kinds.searchsorted(codes)), names[signal_kinds]
    ), counts


def _check_conditions(reader: Reader, is_empty: bool, is_unclear: bool) -> None:
    """Refuses conditions that cannot be tested, miss rows by their spelling, or meet no row.

    `is_empty` says that no event is a target, and `is_unclear` that `<` or `>` could not compare
    some event's cell.
    """
    shown = []
    for name, (conditions, counts) in _tested_columns(reader, is_empty or is_unclear).items():
        if is_unclear:
            matching_cells(conditions, counts, "--target")  # raises at the first such cell
        _refuse_other_spellings(name, conditions, counts)
        values = ", ".join(f"{v[:40]!r} ({n:,})" for v, n in counts.most_common(SHOWN_VALUES))
        more = len(counts) - SHOWN_VALUES
        shown.append(f"{name} holds {values}" + f" and {more:,} more" * (more > 0))
    if is_empty:
        raise ToccfError(
            f"No event meets {advice('target', *reader.options.target)}; {'; '.join(shown)}. "
            "Give --target a condition that the events to predict meet."
        )


def _tested_columns(
    reader: Reader, with_ordered: bool
) -> dict[str, tuple[list[Condition], Counter[str]]]:
    """Returns the columns of --target with their conditions, and their values in all files.

    A column tested with `<` or `>` may have millions of values, so it is read only `with_ordered`.
    """
    tested: dict[str, tuple[list[Condition], Counter[str]]] = {}
    for plan in reader.plans:
        for column, conditions in plan.targets.items():
            if with_ordered or not any(c.is_ordering for c in conditions):
                cell = f"coalesce({plan.table.cells[column]}, '')"
                query = f"SELECT {cell}, count(*) FROM {plan.table.rows} GROUP BY 1 ORDER BY 1"
                values, counts = fetch(reader.db, query)
                totals = tested.setdefault(plan.table.name(column), (conditions, Counter()))[1]
                totals.update(dict(zip(values, counts.tolist(), strict=True)))
    return tested


def _refuse_other_spellings(name: str, conditions: list[Condition], counts: Counter[str]) -> None:
    """Refuses `action=buy` where some rows say `Buy`, which would quietly become signals."""
    equalities = [replace(c, operator="=") for c in conditions if not c.is_ordering]
    for operator in ("=", "!="):
        loose = [c for c in conditions if c.operator == operator and not c.quoted]
        spellings = {spelling(condition.value) for condition in loose}
        alike = {value for value in counts if spelling(value) in spellings}
        if alike and (alike := alike - matching_cells(equalities, alike, "--target")):
            added = advice("target", *(f"{name}{operator}{value}" for value in sorted(alike)))
            raise ToccfError(
                f"--target would misjudge {sum(counts[value] for value in alike):,} of the rows "
                f"because their {name} is spelt {listed(sorted(alike))}. Add {added}. If you mean "
                "one spelling alone, put the value in double quotes, as in "
                f"{shlex.quote(str(replace(loose[0], quoted=True)))}."
            )
