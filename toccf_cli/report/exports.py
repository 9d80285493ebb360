"""Writes ranked lists and ground truth as files for other tools."""

import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from urllib.parse import quote

from toccf_cli.atomic import replacing
from toccf_cli.data.interactions import Array
from toccf_cli.data.tasks import Task
from toccf_cli.spreadsheet import write_csv

log = logging.getLogger(__name__)

PeriodEntry = tuple[str, Array, Array, Array]  # a period's cut, lists, user IDs and item IDs


def write_lists(path: Path, lists: Array, task: Task, raw: bool) -> None:
    """Writes users x K lists as CSV, with the columns user, rank (from 1) and item.

    Unless `raw`, an ID that a spreadsheet would run as a formula gets an apostrophe before it.
    """
    rows = _entries(lists, task.list_ids.tolist(), task.truth.item_ids.tolist())
    with replacing(path) as scratch, scratch.open("w", encoding="utf-8", newline="") as out:
        write_csv(out, ("user", "rank", "item"), rows, raw)


def write_period_lists(path: Path, periods: Sequence[PeriodEntry], raw: bool) -> None:
    """Writes several periods' lists as `write_lists` does, with each period's cut first."""
    rows = (
        (cut, *entry)
        for cut, lists, users, items in periods
        for entry in _entries(lists, users.tolist(), items.tolist())
    )
    with replacing(path) as scratch, scratch.open("w", encoding="utf-8", newline="") as out:
        write_csv(out, ("cut", "user", "rank", "item"), rows, raw)


def write_trec_run(path: Path, name: str, lists: Array, task: Task) -> None:
    """Writes users x K lists as a TREC run whose tag is `name`.

    Evaluators sort by score, so the score falls as the rank grows.
    """
    users, items, encoded = _trec_ids(task)
    tag = quote(name, safe="")
    if tag.endswith("-pct"):  # that ending is reserved to say that the IDs are percent-encoded
        tag = tag.removesuffix("-pct") + "%2Dpct"
    tag += "-pct" * encoded
    top = lists.shape[1] + 1
    with replacing(path) as scratch, scratch.open("w", encoding="utf-8", newline="") as out:
        out.writelines(
            f"{user} Q0 {item} {rank} {top - rank} {tag}\n"
            for user, rank, item in _entries(lists, users, items)
        )


def write_qrels(path: Path, task: Task) -> None:
    """Writes a task's targets as TREC relevance judgements."""
    users, items, encoded = _trec_ids(task)
    pairs = zip(task.truth.entry_rows().tolist(), task.truth.items.tolist(), strict=True)
    with replacing(path) as scratch, scratch.open("w", encoding="utf-8", newline="") as out:
        out.writelines(f"{users[user]} 0 {items[item]} 1\n" for user, item in pairs)
    if encoded:
        log.info("Some IDs contain white space, so the TREC files have every ID percent-encoded.")


def _entries(
    lists: Array, users: Sequence[str], items: Sequence[str]
) -> Iterator[tuple[str, int, str]]:
    """Yields the user, the rank and the item of each place that is filled."""
    for user, row in zip(users, lists, strict=True):
        for rank, item in enumerate(row.tolist(), 1):
            if item >= 0:
                yield user, rank, items[item]


def _trec_ids(task: Task) -> tuple[list[str], list[str], bool]:
    """Returns the user IDs, the item IDs, and whether they had to be encoded.

    TREC files split at white space and have no quoting, so such IDs need an encoding.
    """
    users, items = task.list_ids.tolist(), task.truth.item_ids.tolist()
    if all(text.split() == [text] for text in users + items):
        return users, items, False
    return [quote(text, safe="") for text in users], [quote(text, safe="") for text in items], True
