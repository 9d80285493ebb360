"""Warnings about rows that the reading lost or doubled, which the user may not have meant."""

import shlex
from collections import Counter
from dataclasses import replace

import numpy as np

from toccf_cli.data.conditions import Condition
from toccf_cli.data.events import Events, pair_keys, run_starts
from toccf_cli.data.hashes import mix
from toccf_cli.data.interactions import Array
from toccf_cli.data.manifest import share
from toccf_cli.data.read.columns import listed, spelling
from toccf_cli.data.read.matching import matching_cells
from toccf_cli.data.read.plans import Plan
from toccf_cli.data.read.reader import Reader
from toccf_cli.data.read.samples import Sample

SMALL_SHARE = 0.01
SHARED_EVENTS = 0.1  # of a file; a log may repeat a few events, and its parts then share them


def loss_warnings(reader: Reader) -> list[str]:
    total = sum(plan.wanted for plan in reader.plans)
    counts: Counter[tuple[str, str]] = Counter()
    worst: dict[tuple[str, str], tuple[int, Plan, int | None]] = {}
    for plan in reader.plans:
        found = (plan.empty.items(), plan.unreadable.items(), plan.swallowed.items())
        for cause, lost in zip(("empty", "unreadable", "quotes"), found, strict=True):
            for column, count in lost:
                key = (cause, "" if column is None else plan.table.title(column))
                counts[key] += count
                if count > worst.get(key, (0,))[0]:
                    worst[key] = (count, plan, column)
    warnings = []
    for (cause, name), (_, plan, column) in worst.items():
        rows = share(counts[cause, name], total, "rows")
        if cause == "quotes":
            warnings.append(
                f"{rows} were read as the text of a quoted cell, in {name} of {plan.table.label}; "
                "if quotes are ordinary characters there, give --no-quotes."
            )
        elif counts[cause, name] <= max(1, SMALL_SHARE * total):  # one may be a row of totals
            continue
        elif column is None:
            warnings.append(
                f"{rows} were dropped since they do not divide into the file's columns; check "
                "--separator and --no-quotes, or leave out --skip-bad-rows to see the first."
            )
        else:
            remedy = _remedy(Sample.of(reader.db, plan), column, cause)
            warnings.append(f"{rows} were dropped since {name} is {cause}; {remedy}.")
    return warnings


def _remedy(sample: Sample, column: int, cause: str) -> str:
    plan = sample.plan
    role = next((role for role, n in plan.roles.items() if n == column), None)
    if cause == "unreadable":
        flags = "--time-format, --time-unit and --time-zone" if role == "time" else "--rating"
        return f"check {flags}, or leave out --skip-bad-rows to see the first"
    if role not in ("item", "rating") and (advice := sample.fill_down_advice(column)):
        return advice
    if role is None:
        if any(condition.operator != "=" for condition in plan.conditions[column]):
            return "if they should count, fill those cells"
        name = plan.table.names[column] if plan.table.names else column + 1
        return f"to keep them, add --where {shlex.quote(f'{name}=')}"
    if role in ("user", "item") and (other := sample.fuller_column(role)) is not None:
        return f"{plan.table.title(other)} has fewer gaps, so try {sample.flag(role, other)}"
    if role == "rating":
        return "to keep them, leave out --rating-above"
    return f"if they should count, fill those cells or choose another --{role}"


def tested_columns(reader: Reader) -> dict[str, tuple[list[Condition], Counter[str]]]:
    """For each column of --where: the conditions, and the values found in all files together."""
    tested: dict[str, tuple[list[Condition], Counter[str]]] = {}
    for plan in reader.plans:
        for column, found in plan.values.items():
            name = plan.table.names[column] if plan.table.names else f"column {column + 1}"
            tested.setdefault(name, (plan.conditions[column], Counter()))[1].update(found)
    return tested


def where_warnings(reader: Reader) -> list[str]:
    """--where compares exactly, so say when that may not have been what was meant."""
    warnings = []
    for name, (conditions, found) in tested_columns(reader).items():
        named = {
            condition: matching_cells([replace(condition, operator="=")], found, "--where")
            for condition in conditions
        }
        others = found.keys() - set().union(*named.values())
        for operator, fate, aim in (("=", "dropped", "keep"), ("!=", "kept", "drop")):
            spellings = {spelling(c.value) for c in conditions if c.operator == operator}
            if alike := sorted(value for value in others if spelling(value) in spellings):
                warnings.append(
                    f"--where {fate} {sum(found[value] for value in alike):,} of the rows because "
                    f"their {name} is spelt {listed(alike)}; to {aim} them, add a --where for each."
                )
        if absent := [condition.value for condition, cells in named.items() if not cells]:
            warnings.append(f"No row has the {name} {listed(absent)}; check --where.")
    return warnings


def overlap_warnings(events: Events, files: Array, labels: list[str]) -> list[str]:
    """`files` has each event's place in `labels`."""
    if len(labels) == 1:
        return []
    keys = mix(pair_keys(events.users, events.items).view(np.uint64)) ^ events.times.view(np.uint64)
    ordered = np.sort(keys)
    repeated = ordered[1:][ordered[1:] == ordered[:-1]]
    if not len(repeated):
        return []
    rows = np.flatnonzero(repeated.take(np.searchsorted(repeated, keys), mode="clip") == keys)
    rows = rows[np.lexsort((files[rows], keys[rows]))]
    own, starts = files[rows], run_starts(keys[rows])
    first = np.repeat(own[starts], np.diff(starts, append=len(rows)))
    pairs, counts = np.unique(pair_keys(own, first)[own != first], return_counts=True)
    sizes = np.bincount(files)[pairs >> 32]
    doubled = np.flatnonzero(counts > np.maximum(1, SHARED_EVENTS * sizes))
    if not len(doubled):
        return []
    worst = doubled[counts[doubled].argmax()]
    later, earlier = divmod(int(pairs[worst]), 1 << 32)
    others = f", and {len(doubled) - 1:,} more pairs of files overlap" * (len(doubled) > 1)
    return [
        f"{share(counts[worst], sizes[worst], 'events')} in {labels[later]} are also in "
        f"{labels[earlier]}{others}; if an export is included twice, name only one copy in --from."
    ]
