"""Converts the records of backtests in formats 1 and 2.

Under a horizon, a record held the pooled rows and each period's means. Without one, it named a
data set's folder for each fold, and the fold's scores were in that folder's results.
"""

import csv
from collections import defaultdict
from collections.abc import Iterable, Mapping
from datetime import datetime
from pathlib import Path
from typing import Any

from toccf_cli.evaluation.backtest import Backtest, Fitted, ScoredPeriod
from toccf_cli.evaluation.summary import BEST, Difference, Estimate, Summary
from toccf_cli.spreadsheet import guard
from toccf_cli.store.backtests import encode_backtest, record_paths
from toccf_cli.store.conversion.model_files import converted_options
from toccf_cli.store.dataset import Dataset
from toccf_cli.store.encoding import Damaged, read_json, write_json
from toccf_cli.store.result_store import Row


def convert_backtests(dataset: Dataset) -> None:
    """Rewrites each record of a backtest that is still in an older form."""
    for path in record_paths(dataset.folder):
        try:
            record = read_json(path)
            if "periods" not in record:
                write_json(path, _converted(record, dataset, path.parents[1]), compact=True)
        except Damaged:
            path.unlink()  # no report could show it, and its CSV files stay


def _converted(record: Row, dataset: Dataset, results: Path) -> Row:
    if record["format_version"] == 1 and dataset.options.filters:
        record["source_hash"] = ""  # marks it stale: its refits ignored --window and --k-core
    subfolder = results.relative_to(dataset.folder)
    rules = ""
    if subfolder != Path("results"):  # only the CSV file named the rules
        rows = _read_csv(results / "backtest.csv")
        rules = rows[0]["rules"] if rows else "list rules"
    if "rolling" in record:  # it ran under a horizon
        backtest = _pooled(record.pop("rolling"), rules)
    else:
        baseline = record["config"].get("evaluate", {}).get("baseline")
        folds = [
            _fold(fold, dataset.folder / "backtest" / fold["folder"] / subfolder, baseline)
            for fold in record.pop("folds")
        ]
        backtest = Backtest("", rules, folds)
        dates = (datetime.fromisoformat(fold.cut).replace(tzinfo=None) for fold in folds)
        record["cuts"] = {"cuts": ",".join(date.isoformat() for date in dates)}
    options = dataset.options.model_dump(by_alias=True, exclude_defaults=True)
    record["data"] = converted_options(record["data"]) if "data" in record else options
    return {"code": {}, "views": []} | record | encode_backtest(backtest)


def _pooled(stored: Row, rules: str) -> Backtest:
    """Converts the record of a backtest under a horizon."""
    fits = {model: Fitted(**fit) for model, fit in stored["models"].items()}
    by_age = defaultdict(list)
    for row in stored["summary"]:
        by_age[row["age"], row["history"]].append(row)
    # A row's `age` is that of its fit, in periods. Age 0 is the fit made just before the period.
    fresh_rows = by_age.pop((0, "fresh"))
    users, baseline = stored["users"], stored["baseline"] or BEST
    pooled = _summary(fits, users, baseline, fresh_rows, stored["differences"])
    older = {key: _summary(fits, users, None, rows) for key, rows in by_age.items()}
    periods = []
    for place, dates in enumerate(stored["periods"]):
        # The sizes of a period's groups were not recorded, and no table of a horizon shows them.
        rows = [
            row | {"value": value, "users": 0, "low": None, "high": None}
            for row in fresh_rows
            for period_means in [
                stored["by_period"][row["model"]]["{group} {metric}@{k}".format(**row)]
            ]
            if (value := period_means[place]) is not None
        ]
        summary = _summary(fits, {row["group"]: 0 for row in rows}, None, rows)
        periods.append(ScoredPeriod(dates["cut"], dates["until"], fits, summary))
    return Backtest("", rules, periods, stored["horizon"], stored["tuned_until"], pooled, older)


def _fold(stored: Row, results: Path, baseline: str | None) -> ScoredPeriod:
    """Converts one fold of a backtest without a horizon, from the files in its `results`."""
    fits = {model: Fitted(fit["params"], fit["seeds"], "") for model, fit in stored["fits"].items()}
    path = results / "stored" / "metrics.json"
    blocks = {block["model"]: block for block in read_json(path)["blocks"]}
    if any(blocks.get(model, {}).get("fit") != fit for model, fit in stored["fits"].items()):
        raise Damaged(path)  # an interrupted later backtest overwrote the fold's scores
    rows = [row | {"model": model} for model in fits for row in blocks[model]["rows"]]
    # In the CSV file, a name that looks like a formula may have an apostrophe before it.
    names = {guard(model): model for model in fits} | {model: model for model in fits}
    tests = [
        {key: float(row[key]) if row[key] else None for key in Difference._fields[1:]}
        | {"model": names[row["model"]], "baseline": names[row["baseline"]]}
        | {"group": row["group"], "metric": row["metric"], "k": int(row["k"])}
        for row in _read_csv(results / "significance.csv")
        if row["model"] in names and row["baseline"] in names
    ]
    users = {row["group"]: row["users"] for row in rows if row["metric"] == "ndcg"}
    baseline = baseline or next((str(test["baseline"]) for test in tests), None)
    summary = _summary(fits, users, baseline, rows, tests)
    return ScoredPeriod(stored["cut"], stored["until"], fits, summary)


def _summary(
    models: Iterable[str],
    users: dict[str, int],
    baseline: str | None,
    rows: Iterable[Mapping[str, Any]],
    tests: Iterable[Mapping[str, Any]] = (),
) -> Summary:
    summary = Summary([*models], users, baseline, {}, {})
    for row in rows:
        estimate = Estimate(row["users"], row["value"], row.get("spread"), row["low"], row["high"])
        column = row["group"], row["metric"], row["k"]
        summary.estimates.setdefault(column, {})[row["model"]] = estimate
    for row in tests:
        difference = Difference(*(row[key] for key in Difference._fields))
        column = row["group"], row["metric"], row["k"]
        summary.differences.setdefault(column, {})[row["model"]] = difference
    return summary


def _read_csv(path: Path) -> list[dict[str, str]]:
    if not path.exists():
        return []
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))
