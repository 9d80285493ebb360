"""Stores the latest backtest under each set of list rules, as a JSON record and as CSV files."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from toccf_cli import atomic
from toccf_cli.data.manifest import dataset_label
from toccf_cli.data.options import DataOptions
from toccf_cli.evaluation.backtest import Backtest, Fitted, ScoredPeriod
from toccf_cli.evaluation.examples import Example
from toccf_cli.evaluation.summary import DIFFERENCE_COLUMNS, Column, Difference, Estimate, Summary
from toccf_cli.models.plugins.registry import code_record, is_edited
from toccf_cli.store.dataset import Dataset
from toccf_cli.store.encoding import read_json, write_json
from toccf_cli.store.metric_records import outdated_metrics
from toccf_cli.store.result_store import METRIC_COLUMNS, Row, csv_text, rules_cell, store_path

PERIOD_COLUMNS = ("dataset", "cut", "until", *METRIC_COLUMNS[1:])
POOLED_COLUMNS = (
    *("dataset", "model", "age", "history", "group", "users"),
    *("metric", "k", "value", "low", "high"),
)


class Invocation(NamedTuple):
    """Holds a backtest's options, from which the command that repeats it can be written."""

    config: dict[str, Any]  # the settings that can change its figures, nested as in a config file
    request: dict[str, Any]  # -m, --set, --grid, --values, --tune-until and the metrics' hashes
    cuts: dict[str, Any]  # the config's `backtest` section that gives the same periods


def write_backtest(
    dataset: Dataset,
    backtest: Backtest,
    invocation: Invocation,
    kinds: Sequence[str],
    views: Sequence[str],
    raw: bool,
) -> None:
    """Stores a backtest's record and its CSV files.

    `kinds` are the models that it ran, and `views` the keys of their training data. `raw` leaves
    cells that look like formulas unescaped.
    """
    record = {
        "fingerprint": dataset.fingerprint,
        "source_hash": dataset.manifest.source_hash,
        "data": dataset.options.model_dump(by_alias=True, exclude_defaults=True),
        "code": code_record(kinds),
        "views": views,
        **invocation._asdict(),
        **encode_backtest(backtest),
    }
    write_json(store_path(dataset, "backtest"), record, compact=True)
    tables = backtest_rows(dataset, backtest)
    atomic.write_text(
        dataset.results / "backtest.csv", csv_text(PERIOD_COLUMNS, tables["periods"], raw)
    )
    for name, columns, rows in (
        ("summary", POOLED_COLUMNS, tables["summary"]),
        ("significance", ("dataset", *DIFFERENCE_COLUMNS), tables["tests"]),
    ):
        path = dataset.results / f"backtest-{name}.csv"
        if backtest.pooled:
            atomic.write_text(path, csv_text(columns, rows, raw))
        else:
            path.unlink(missing_ok=True)  # an older file would be mistaken for this backtest's


def backtest_rows(dataset: Dataset, backtest: Backtest) -> dict[str, list[Row]]:
    """Returns the rows of each period, the pooled rows and the paired tests."""
    name, rules = {"dataset": dataset.name}, rules_cell(dataset)
    tables = {
        "periods": backtest.period_rows(),
        "summary": backtest.pooled_rows(),
        "tests": backtest.difference_rows(),
    }
    return {table: [name | row | rules for row in rows] for table, rows in tables.items()}


def last_cuts(dataset: Dataset) -> dict[str, Any]:
    """Returns the latest backtest's `Invocation.cuts`, for the next one to continue from.

    If that backtest had a --tune-until, its cuts are reused only once the data has changed.
    """
    path = store_path(dataset, "backtest")
    record = read_json(path) if path.exists() else {}
    if record.get("fingerprint") == dataset.fingerprint and record["request"].get("tune_until"):
        return {}
    return dict(record.get("cuts", {}))


def record_paths(folder: Path) -> list[Path]:
    """Returns the paths of the backtest records in a data set's folder, oldest first."""
    patterns = "results/stored/backtest.json", "results/rules/*/stored/backtest.json"
    paths = [path for pattern in patterns for path in folder.glob(pattern)]
    return sorted(paths, key=lambda path: path.stat().st_mtime)


def read_backtests(dataset: Dataset, names: Mapping[str, str]) -> list[tuple[Backtest, Invocation]]:
    """Returns the backtests whose data and plugins are unchanged, that of `dataset.rules` first.

    `names` maps data sets, models and metrics to the names to show for them.
    """
    label = dataset_label(names.get(dataset.name, dataset.name), dataset.manifest)
    rules, by_rules = str(dataset.rules), {}
    for path in record_paths(dataset.folder):
        record = read_json(path)
        # The same rules in another folder were applied with another catalogue, so skip that record.
        replaced = record["rules"] == rules and path != store_path(dataset, "backtest")
        if _is_current(record, dataset) and not replaced:
            invocation = Invocation(*(record[key] for key in Invocation._fields))
            backtest = replace(_decode_backtest(record, label, names), core=dataset.options.core)
            by_rules[record["rules"]] = backtest, invocation
    return [by_rules[key] for key in sorted(by_rules, key=lambda key: (key != rules, key))]


def _is_current(record: Mapping[str, Any], dataset: Dataset) -> bool:
    return (
        record["fingerprint"] == dataset.fingerprint
        and not is_edited(record["code"])
        and not outdated_metrics(record["request"].get("metric_record", {}), dataset)
        and dataset.has_origin(record["source_hash"], DataOptions.model_validate(record["data"]))
    )


def encode_backtest(backtest: Backtest) -> dict[str, Any]:
    """Returns a backtest as JSON values."""
    return {
        "rules": backtest.rules,
        "models": backtest.summary.models,
        "horizon": backtest.horizon,
        "tuned_until": backtest.tuned_until,
        "periods": [(*period[:-1], _encode(period.summary)) for period in backtest.periods],
        "pooled": backtest.pooled and _encode(backtest.pooled),
        "older": [(*key, _encode(summary)) for key, summary in backtest.older.items()],
        "against_best": backtest.against_best and _encode(backtest.against_best),
        "examples": backtest.examples,
    }


def _decode_backtest(record: Mapping[str, Any], label: str, names: Mapping[str, str]) -> Backtest:
    periods = [
        ScoredPeriod(
            cut, until, {m: Fitted(*fit) for m, fit in fits.items()}, _decode(encoded, names)
        )
        for cut, until, fits, encoded in record["periods"]
    ]
    pooled = record["pooled"] and _decode(record["pooled"], names)
    older = {(age, history): _decode(summary, names) for age, history, summary in record["older"]}
    against_best = record["against_best"] and _decode(record["against_best"], names)
    examples = {model: [Example(*r) for r in rows] for model, rows in record["examples"].items()}
    setup = record["rules"], periods, record["horizon"], record["tuned_until"]
    return Backtest(label, *setup, pooled, older, against_best, examples)


def _encode(summary: Summary) -> dict[str, Any]:
    return {
        "models": summary.models,
        "users": summary.users,
        "baseline": summary.baseline,
        "estimates": list(summary.estimates.items()),
        "differences": list(summary.differences.items()),
    }


def _decode(stored: Mapping[str, Any], names: Mapping[str, str]) -> Summary:
    def columns(key: str, cell: type) -> dict[Column, dict[str, Any]]:
        return {
            (group, metric, k): {model: cell(*values) for model, values in by_model.items()}
            for (group, metric, k), by_model in stored[key]
        }

    estimates, differences = columns("estimates", Estimate), columns("differences", Difference)
    return Summary(
        stored["models"], stored["users"], stored["baseline"], estimates, differences, names
    )
