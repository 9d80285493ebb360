"""Stores the result tables as JSON, and writes each CSV file from that.

A table is a list of blocks. A block holds one model's rows on one part of the split. Wherever it
appears, `raw` leaves the CSV cells that look like formulas unescaped.
"""

import io
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from toccf_cli import atomic
from toccf_cli.data.events import VALUE
from toccf_cli.models.registry import table_order
from toccf_cli.spreadsheet import write_csv
from toccf_cli.store.dataset import Dataset
from toccf_cli.store.encoding import canonical, read_json, write_json
from toccf_cli.store.metric_records import metric_record, outdated_metrics

Row = dict[str, Any]

METRIC_COLUMNS = (
    *("dataset", "model", "split", "group", "users", "metric", "k", "value", "params"),
    *("seeds", "spread", "low", "high"),
)
TUNING_COLUMNS = ("dataset", "model", "params", "metric", "k", "value", "status", "best")
_JSON_CELLS = (dict, bool)


def rules_cell(dataset: Dataset) -> Row:
    """Returns the `rules` cell to add to a row, or nothing if there are no list rules."""
    return {"rules": str(dataset.rules)} if dataset.rules else {}


def columns_of(columns: Sequence[str], rows: Sequence[Row]) -> list[str]:
    """Returns the columns, with `rules` added last if the rows were measured under list rules."""
    return list(dict.fromkeys([*columns, *["rules"] * bool(rows and "rules" in rows[0])]))


def csv_text(columns: Sequence[str], rows: Sequence[Row], raw: bool) -> str:
    """Returns the rows as CSV."""
    texts: dict[int, str] = {}  # by identity, since thousands of rows share a model's parameters

    def cell(value: Any) -> Any:
        if not isinstance(value, _JSON_CELLS):
            return value
        return texts.get(id(value)) or texts.setdefault(id(value), canonical(value))

    text, columns = io.StringIO(), columns_of(columns, rows)
    write_csv(text, columns, ([cell(row[column]) for column in columns] for row in rows), raw)
    return text.getvalue()


def store_tuning(
    dataset: Dataset, rows: Mapping[str, list[Row]], kinds: Mapping[str, str], raw: bool
) -> None:
    """Replaces some models' rows of tuning.csv. `rows` and `kinds` are keyed by model name."""
    blocks = [
        {"model": name, "kind": kinds[name], "split": "valid", "rows": points}
        for name, points in rows.items()
    ]
    _store(dataset, "tuning", TUNING_COLUMNS, blocks, raw)


def store_metrics(dataset: Dataset, blocks: list[Row], raw: bool) -> None:
    """Replaces the rows of metrics.csv that have the blocks' models and splits.

    A block has a model, its kind, a split, a `fit` that identifies what was scored, and rows.
    """
    keyed = [block | {"task": dataset.task(block["split"]).key} for block in blocks]
    _store(dataset, "metrics", METRIC_COLUMNS, keyed, raw)


def drop_outside_scores(dataset: Dataset, name: str, raw: bool) -> None:
    """Takes another tool's lists out of the table of metrics."""
    blocks = read_blocks(dataset, "metrics")
    kept = [block for block in blocks if (block["model"], block["kind"]) != (name, "lists")]
    if kept != blocks:
        _write(dataset, "metrics", METRIC_COLUMNS, kept, raw)


def task_has_changed(block: Row, dataset: Dataset) -> bool:
    """Tells whether a block of metrics was measured on another task than the split now gives."""
    return bool(block["task"] != dataset.task(block["split"]).key)


def store_path(dataset: Dataset, table: str) -> Path:
    """Returns the path of the JSON file behind a table, such as "metrics" or "tuning"."""
    return _folder(dataset, table) / "stored" / f"{table}.json"


def _folder(dataset: Dataset, table: str) -> Path:
    # Tuning ignores list rules, so its table is not in their folder.
    return dataset.folder / "results" if table == "tuning" else dataset.results


def read_blocks(dataset: Dataset, table: str) -> list[Row]:
    """Returns the table's blocks, without the scores that no longer hold.

    A score is left out if the data has changed, or the values or segments that it may depend on.
    So is the score of a metric whose code or table of items has changed. Blocks that were measured
    on an earlier task are still returned.
    """
    path = store_path(dataset, table)
    content = read_json(path) if path.exists() else {}
    if content.get("fingerprint") != dataset.fingerprint:
        return []
    blocks: list[Row] = []
    for block in content["blocks"]:
        outdated = outdated_metrics(block.get("metric_record", {}), dataset)
        rows = [row for row in block["rows"] if row["metric"] not in outdated]
        blocks += [block | {"rows": rows}] if rows or not outdated else []
    stored_keys, current_keys = content.get("column_keys", {}), dataset.manifest.column_keys
    if table != "tuning":
        return blocks if stored_keys == current_keys else []
    same_values = stored_keys.get(VALUE) == current_keys.get(VALUE)
    return [b for b in blocks if same_values or all(row["metric"] != VALUE for row in b["rows"])]


def flat_rows(dataset: Dataset, blocks: Iterable[Row]) -> list[Row]:
    """Returns the blocks' rows, each with its data set, model, split and any rules."""
    return [
        {"dataset": dataset.name, "model": block["model"], "split": block["split"], **row}
        | rules_cell(dataset)
        for block in blocks
        for row in block["rows"]
    ]


def _store(dataset: Dataset, table: str, columns: Sequence[str], new: list[Row], raw: bool) -> None:
    """Merges new blocks into a table, and drops older ones whose task has changed."""
    records = [metric_record((row["metric"] for row in block["rows"]), dataset) for block in new]
    new = [b | {"metric_record": r} if r else b for b, r in zip(new, records, strict=True)]
    with dataset.lock_if_unchanged():
        rescored_splits = {block["split"] for block in new if "task" in block}
        earlier = [
            block
            for block in read_blocks(dataset, table)
            if not (block["split"] in rescored_splits and task_has_changed(block, dataset))
        ]
        latest = {(b["model"], b["split"]): b for b in [*earlier, *new]}
        blocks = sorted(
            latest.values(), key=lambda b: (b["split"], *table_order(b["model"], b["kind"]))
        )
        _write(dataset, table, columns, blocks, raw)


def _write(
    dataset: Dataset, table: str, columns: Sequence[str], blocks: list[Row], raw: bool
) -> None:
    version = {"fingerprint": dataset.fingerprint, "column_keys": dataset.manifest.column_keys}
    write_json(store_path(dataset, table), version | {"blocks": blocks})
    text = csv_text(columns, flat_rows(dataset, blocks), raw)
    atomic.write_text(_folder(dataset, table) / f"{table}.csv", text)
