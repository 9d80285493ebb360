"""Checks whether the reading dropped rows that the user meant to keep."""

import shlex
from collections import Counter
from dataclasses import replace

from toccf_cli.data.conditions import Condition
from toccf_cli.data.manifest import Step, share
from toccf_cli.data.read.columns import advice, listed, spelling
from toccf_cli.data.read.matching import matching_cells
from toccf_cli.data.read.plans import LOW_RATING, NO_QUANTITY, OTHER_VALUE, RETURNED, Plan
from toccf_cli.data.read.reader import Reader
from toccf_cli.data.read.samples import Sample
from toccf_cli.errors import ToccfError

SMALL_SHARE = 0.01  # a column may cost this share of the rows without a warning


def check_dropped_rows(reader: Reader) -> list[str]:
    """Returns a warning for each column whose empty or unreadable cells cost many rows.

    It refuses the log if those rows look like the later lines of orders, which need --fill-down.
    """
    total = sum(plan.wanted for plan in reader.plans)
    # Maps a cause and a column's title to (rows lost, plan, column index) for each file.
    dropped: dict[tuple[str, str], list[tuple[int, Plan, int | None]]] = {}
    for plan in reader.plans:
        for cause, lost in (("empty", plan.empty), ("unreadable", plan.unreadable)):
            for column, count in lost.items():
                name = "" if column is None else plan.table.title(column)
                dropped.setdefault((cause, name), []).append((count, plan, column))
    warnings = []
    for (cause, name), in_files in dropped.items():
        count = sum(loss[0] for loss in in_files)
        if count <= max(1, SMALL_SHARE * total):  # a single row may be a row of totals
            continue
        _, plan, column = max(in_files, key=lambda loss: loss[0])
        rows = share(count, total, "rows")
        if column is None:
            warnings.append(
                f"{rows} were dropped since they do not divide into the file's columns; check "
                "--separator and --no-quotes, or leave out --skip-bad-rows to see the first."
            )
            continue
        sample = Sample.of(reader.db, plan)
        role = next((role for role, n in plan.roles.items() if n == column), None)
        if cause == "empty" and role in ("user", None):
            _refuse_unfilled_orders(sample, column, rows)
        remedy = _remedy(sample, role, column, cause)
        warnings.append(f"{rows} were dropped since {name} is {cause}; {remedy}.")
    return warnings


def _refuse_unfilled_orders(sample: Sample, column: int, rows: str) -> None:
    """Refuses a column that is filled only on the first line of each order."""
    table = sample.plan.table
    if fill_down := sample.fill_down_advice(column):
        raise ToccfError(
            f"{rows} would be dropped since {table.title(column)} is empty; {fill_down}. If they "
            f"should be dropped, add {advice('where', f'{table.name(column)}!=')}."
        )


def _remedy(sample: Sample, role: str | None, column: int, cause: str) -> str:
    """Returns advice for a column whose cells are "empty" or "unreadable", as `cause` says.

    `role` is what the column holds, such as "user". It is None for one that only --where reads.
    """
    plan = sample.plan
    if cause == "unreadable":
        flags = "--time-format, --time-unit and --time-zone" if role == "time" else f"--{role}"
        return f"check {flags}, or leave out --skip-bad-rows to see the first"
    if role is None:
        if any(condition.operator != "=" for condition in plan.conditions[column]):
            return "if they should count, fill those cells"
        return f"to keep them, add {advice('where', f'{plan.table.name(column)}=')}"
    if role in ("user", "item") and (other := sample.fuller_column(role)) is not None:
        return f"{plan.table.title(other)} has fewer gaps, so try {sample.flag(role, other)}"
    if role == "rating":
        return "to keep them, leave out --rating-above"
    return f"if they should count, fill those cells or choose another --{role}"


def _tested_columns(reader: Reader) -> dict[str, tuple[list[Condition], Counter[str]]]:
    """Returns each column of --where with its conditions, and its value counts over all files.

    A column tested with `<` or `>` is left out, since its values are not counted.
    """
    tested: dict[str, tuple[list[Condition], Counter[str]]] = {}
    for plan in reader.plans:
        for column, counts in plan.values.items():
            name = plan.table.name(column)
            tested.setdefault(name, (plan.conditions[column], Counter()))[1].update(counts)
    return tested


def check_conditions(reader: Reader) -> list[str]:
    """Refuses a --where that misses rows by their spelling, and warns if a value is in no row."""
    warnings = []
    for name, (conditions, counts) in _tested_columns(reader).items():
        cells_named = {
            condition: matching_cells([replace(condition, operator="=")], counts, "--where")
            for condition in conditions
            if not condition.start  # skip dates, which are not compared as text
        }
        other_cells = counts.keys() - set().union(*cells_named.values())
        for operator, fate, aim in (("=", "drop", "Keep"), ("!=", "keep", "Drop")):
            # A value in quotes is meant exactly as it is spelt.
            loose = [c for c in conditions if c.operator == operator and not c.quoted]
            spellings = {spelling(condition.value) for condition in loose}
            if alike := sorted(value for value in other_cells if spelling(value) in spellings):
                added = advice("where", *(f"{name}{operator}{value}" for value in alike))
                raise ToccfError(
                    f"--where would {fate} {sum(counts[value] for value in alike):,} of the rows "
                    f"because their {name} is spelt {listed(alike)}. {aim} them by adding {added}. "
                    "If you mean one spelling alone, put the value in double quotes, as in "
                    f"{shlex.quote(str(replace(loose[0], quoted=True)))}."
                )
        if absent := [c.value for c, cells in cells_named.items() if c.value and not cells]:
            warnings.append(f"No row has the {name} {listed(absent)}; check --where.")
    return warnings


def nothing_left(reader: Reader, steps: list[Step]) -> ToccfError:
    """Returns the error for a log in which every row was dropped.

    `steps` has the rows read, and then the rows dropped for each reason.
    """
    if steps[0].left == 0:
        label = reader.plans[0].table.label
        return ToccfError(f"{label} has no rows; name a file with events in it.")
    remedy = "check the columns with --user, --item and --time"
    if reader.verdicts[RETURNED] or reader.verdicts[NO_QUANTITY]:
        remedy = "leave out any --quantity, and count every row with `--all-rows`"
    elif reader.verdicts[LOW_RATING]:
        remedy = "lower --rating-above"
    elif reader.verdicts[OTHER_VALUE]:
        examples = (
            f"{name} holds {listed(sorted(counts, key=lambda v: (-counts[v], v))[:8])}"
            for name, (_, counts) in _tested_columns(reader).items()
        )
        remedy = ", since ".join(filter(None, ["check --where", " and ".join(examples)]))
    causes = ", ".join(f"{step.reason}: {step.dropped:,}" for step in steps if step.dropped)
    return ToccfError(f"None of the {steps[0].left:,} rows is left ({causes}); {remedy}.")
