"""Removes the users given to `forget` from a log already read, its options and its item table."""

from dataclasses import replace
from itertools import takewhile

import numpy as np

from toccf_cli.data.events import Events, positions, used_codes
from toccf_cli.data.forgotten import FORGOTTEN, Forgotten
from toccf_cli.data.item_table import ItemTable
from toccf_cli.data.manifest import WHERE_STEP, KindCount, Manifest, Step
from toccf_cli.data.options import DataOptions
from toccf_cli.data.read.columns import plain, with_usual_names
from toccf_cli.data.read.ingest import IngestedLog
from toccf_cli.data.signals import KIND, joined
from toccf_cli.data.timeline import Timeline


def stored_log(timeline: Timeline, manifest: Manifest, forgotten: Forgotten) -> IngestedLog:
    """Returns what reading the source again would give, from the stored events alone.

    The reading's notes, warnings and examples are left out, since any of them may quote an ID.
    """
    targets = without_users(timeline.events, forgotten)
    signals = None if timeline.signals is None else without_users(timeline.signals, forgotten)
    n_stored = len(timeline.events) + len(timeline.signals or ())
    events = _in_one_table(targets, signals or None)
    # Each of the audit's steps drops rows for one reason. Keep those up to the first that leaves
    # just the stored events, since the later ones belong to the split.
    steps = list(takewhile(lambda step: step.left >= n_stored, manifest.steps))
    steps = steps[: [step.left for step in steps].index(steps[-1].left) + 1]
    log = IngestedLog(events, manifest.options, manifest.source_hash, steps, [])
    log.columns = [column.model_copy(update={"examples": []}) for column in manifest.columns]
    log.kinds = _recounted(manifest.kinds, len(targets), signals)
    return _with_forgotten_step(log)


def generated_without(log: IngestedLog, forgotten: Forgotten) -> IngestedLog:
    """Drops the forgotten users from a synthetic log. A real log loses them as it is read."""
    if not forgotten:
        return log
    return _with_forgotten_step(replace(log, events=without_users(log.events, forgotten)))


def _with_forgotten_step(log: IngestedLog) -> IngestedLog:
    """Adds a step to the audit for the events that the log has lost since its last step."""
    if not (dropped := log.steps[-1].left - len(log.events)):
        return log
    steps = [*log.steps, Step(reason=FORGOTTEN, dropped=dropped, left=len(log.events))]
    return replace(log, steps=steps, source_hash=f"{log.source_hash} forgotten:{dropped}")


def without_users(events: Events, forgotten: Forgotten) -> Events:
    """Drops the forgotten users' events, and any text only they had, such as an order number.

    The IDs keep their codes until the log is sorted, which drops those that have no event.
    """
    events = events.select(~forgotten.marks(events.user_ids)[events.users])
    columns, labels = dict(events.columns), dict(events.labels)
    for name in labels.keys() - {KIND}:
        used = used_codes(columns[name], len(labels[name]))
        columns[name] = positions(used, len(labels[name]))[columns[name]]
        labels[name] = labels[name][used]
    return replace(events, columns=columns, labels=labels)


def _in_one_table(targets: Events, signals: Events | None) -> Events:
    """Joins targets and signals with all their columns, in the file's order if that is known."""
    events = joined(targets, signals)
    if signals is not None:
        padded = {name: np.pad(cells, (len(signals), 0)) for name, cells in targets.columns.items()}
        labels = {**targets.labels, **events.labels}
        events = replace(events, columns={**padded, **events.columns}, labels=labels)
    return events if events.places is None else events.select(np.argsort(events.places))


def _recounted(kinds: list[KindCount], targets: int, signals: Events | None) -> list[KindCount]:
    """Returns the counts for each kind of event, given the number of targets and the signals left.

    A target's kind is not stored, so a kind's count of targets is only capped at `targets`.
    """
    counts = {}
    if signals is not None:
        counts = dict(zip(signals.labels[KIND], np.bincount(signals.columns[KIND]), strict=False))
    return [
        KindCount(
            name=kind.name,
            targets=min(kind.targets, targets),
            signals=int(counts.get(kind.name, 0)),
        )
        for kind in kinds
    ]


def conditions_without(options: DataOptions, forgotten: Forgotten) -> list[str]:
    """Returns --where without the conditions that name forgotten users, whose rows go anyway."""
    return [
        text
        for text, condition in zip(options.where, options.conditions(), strict=True)
        if condition.is_ordering
        or not (condition.value in forgotten and _is_user_column(condition.column, options))
    ]


def drop_naming_conditions(log: IngestedLog, forgotten: Forgotten) -> None:
    """Removes the --where conditions that name forgotten users from the log's options and audit."""
    if (where := conditions_without(log.options, forgotten)) != log.options.where:
        log.options = log.options.model_copy(update={"where": where})
        reason = WHERE_STEP + ", ".join(where) if where else FORGOTTEN
        for step in (step for step in log.steps if step.reason.startswith(WHERE_STEP)):
            step.reason = reason


def table_without(table: ItemTable, options: DataOptions, forgotten: Forgotten) -> ItemTable:
    """Empties the cells that hold forgotten IDs, in any column of users in a table of items.

    Returns `table` itself if nothing changes.
    """
    for name in (name for name in table.cells if forgotten and _is_user_column(name, options)):
        is_forgotten, conflicts = forgotten.marks(table.cells[name]), dict(table.conflicts)
        # A conflict is a stored error message. It quotes two cells, which may be forgotten IDs.
        if name in conflicts:
            conflicts[name] = f"{name!r} differs between an item's rows; use another column."
        if is_forgotten.any() or conflicts != table.conflicts:
            cells = {**table.cells, name: np.where(is_forgotten, "", table.cells[name])}
            table = replace(table, cells=cells, conflicts=conflicts)
    return table


def _is_user_column(name: str, options: DataOptions) -> bool:
    return plain(name) == plain(options.user or "user") or bool(with_usual_names("user", [name]))
