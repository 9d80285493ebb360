"""Writes a split and a table of items as RecBole's atomic files, with configs that read them."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from toccf_cli import atomic
from toccf_cli.data.interactions import Array, Sequences
from toccf_cli.data.item_table import ItemTable
from toccf_cli.data.read.matching import cell_values
from toccf_cli.data.tasks import Task
from toccf_cli.data.view import View
from toccf_cli.data.words import words_of

EVENT_FIELDS = ("user_id:token", "item_id:token", "timestamp:float")
HISTORY_FIELDS = ("item_id_list:token_seq", "timestamp_list:float_seq")
LIST_FIELD = "list_id:token"  # names the row's list, as `evaluate --lists` expects it back
BLOCK_USERS = 1000  # how many users' histories are expanded at a time
# RecBole reads with pandas, which would take these for missing values. [PAD] is RecBole's own.
RESERVED = re.compile(r"#N/A|#NA|-?1\.#(IND|QNAN)|-?nan|<NA>|N/A|NA|null|None|\[PAD\]", re.I)

Row = Sequence[str]


def token(text: str) -> str:
    """Percent-encodes whatever RecBole would split at or misread. `unquote` undoes it."""
    pattern = r"^." if RESERVED.fullmatch(text) else r'[\s"%\x00-\x1f]'
    return re.sub(pattern, lambda match: "".join(f"%{b:02X}" for b in match[0].encode()), text)


def write_training(path: Path, view: View, history: int = 0) -> int:
    """Writes a fit's events, and returns the length of the longest history written.

    If `history` is not 0, each row also has up to that many of the user's earlier events, so a
    user's first event gets no row.
    """
    users, items = map(_tokens, (view.user_ids, view.item_ids))

    def rows() -> Iterator[Row]:
        for row, user in enumerate(users):
            user_items, times = _events_of(view.sequences, row, items)
            for place in range(bool(history), len(user_items)):
                before = slice(max(0, place - history), place)
                cells = (" ".join(user_items[before]), " ".join(times[before])) if history else ()
                yield user, user_items[place], times[place], *cells

    _write(path, [*EVENT_FIELDS, *HISTORY_FIELDS * bool(history)], rows())
    return min(history, int(view.sequences.lengths.max()) - 1)


def write_targets(path: Path, task: Task, history: int = 0) -> int:
    """Writes a task's targets, and returns the length of the longest history written.

    If `history` is not 0, each row also has up to that many of the user's latest events, and a user
    with no history gets no rows.
    """
    truth, histories, longest = task.truth, task.histories, 0
    users, items, list_ids = map(_tokens, (truth.user_ids, truth.item_ids, task.list_ids))
    targets = Sequences(truth.indptr, truth.items, truth.times)

    def rows() -> Iterator[Row]:
        nonlocal longest
        for first in range(0, len(users), BLOCK_USERS):
            block = np.arange(first, min(first + BLOCK_USERS, len(users)))
            block_histories = histories.take(block).sequences
            for place, row in enumerate(block.tolist()):
                history_columns = [
                    column[-history:] for column in _events_of(block_histories, place, items)
                ]
                cells = [" ".join(column) for column in history_columns if history]
                if history and not history_columns[0]:
                    continue
                longest = max(longest, len(history_columns[0]))
                for item, time in zip(*_events_of(targets, row, items), strict=True):
                    yield users[row], item, time, *cells, list_ids[row]

    _write(path, [*EVENT_FIELDS, *HISTORY_FIELDS * bool(history), LIST_FIELD], rows())
    return min(history, longest)


def write_items(path: Path, table: ItemTable) -> None:
    """Writes the columns that models may use: words and categories as tokens, and numbers."""
    fields, columns = {"item_id": "token"}, [_tokens(table.item_ids)]
    for name, use in table.uses.items():
        if use in ("numbers", "vectors"):
            kind = "float" if use == "numbers" else "float_seq"
            rows = table.numbers[name]
            columns.append(["" if np.isnan(r).any() else " ".join(map(str, r)) for r in rows])
        else:
            kind, cells = "token_seq", table.cells[name]
            split = words_of if use == "words" else cell_values(cells).__getitem__
            columns.append([" ".join(map(token, sorted(split(cell)))) for cell in cells])
        field = re.sub(r"\W", "_", name)
        while field in {*fields, "user_id", "timestamp"}:
            field += "_"
        fields[field] = kind
    _write(path, [f"{field}:{kind}" for field, kind in fields.items()], zip(*columns, strict=True))


def write_config(folder: Path, name: str, keeps_repeats: bool, history: int = 0) -> None:
    """Writes RecBole's config for the data set `name`.

    It is general.yaml, or sequential.yaml if `history`, the longest history's length, is not 0.
    """
    fields = [*EVENT_FIELDS, *HISTORY_FIELDS * bool(history)]
    parts = ["seq-" * bool(history) + part for part in ("train", "valid", "test")]
    settings: dict[str, Any] = {
        "dataset": name,
        "data_path": str(folder.resolve()),
        "benchmark_filename": parts,
        "load_col": {"inter": [field.partition(":")[0] for field in fields]},
        "eval_args": {"order": "TO", "mode": "full"},
        # RecBole's sequential models refuse to run without it.
        "repeatable": keeps_repeats or bool(history),
    }
    if history:
        settings |= {
            "alias_of_item_id": ["item_id_list"],
            "MAX_ITEM_LIST_LENGTH": history,
            "train_neg_sample_args": None,
        }
    lines = (f"{key}: {json.dumps(value)}\n" for key, value in settings.items())
    atomic.write_text(folder / ("sequential.yaml" if history else "general.yaml"), "".join(lines))


def _tokens(ids: Array) -> list[str]:
    return [token(text) for text in ids.tolist()]


def _events_of(events: Sequences, row: int, items: Sequence[str]) -> tuple[list[str], list[str]]:
    """Returns the items of a user's events, and their times in seconds since 1970."""
    span = slice(events.indptr[row], events.indptr[row + 1])
    seconds = [str(time / 1e6).removesuffix(".0") for time in events.times[span].tolist()]
    return [items[item] for item in events.items[span].tolist()], seconds


def _write(path: Path, fields: Sequence[str], rows: Iterable[Row]) -> None:
    with atomic.replacing(path) as scratch, scratch.open("w", encoding="utf-8", newline="") as out:
        out.write("\t".join(fields) + "\n")
        out.writelines("\t".join(row) + "\n" for row in rows)
