"""A backtest: under a horizon where there is one, and else by folds."""

from dataclasses import dataclass, field, replace
from typing import Any

from toccf_cli.config.model_specs import Request, experiment_models
from toccf_cli.config.schema import Config
from toccf_cli.errors import UsageError
from toccf_cli.evaluation.comparison import BEST, difference_rows
from toccf_cli.evaluation.pooling import Rolling
from toccf_cli.report.fold_tables import Fold
from toccf_cli.store.dataset import Dataset
from toccf_cli.store.result_store import Row
from toccf_cli.workflows.backtest_record import Asked, asked_of, is_current, read_record
from toccf_cli.workflows.fold_backtest import fold_backtest, stored_folds
from toccf_cli.workflows.list_rules import under_rules
from toccf_cli.workflows.rolling_backtest import rolling_backtest


@dataclass(frozen=True)
class Backtest:
    """It has either folds or a rolling result."""

    folds: list[Fold] = field(default_factory=list)
    rolling: Rolling | None = None
    rows: list[Row] = field(default_factory=list)  # those of backtest.csv
    asked: Asked | None = None

    def differences(self) -> list[dict[str, Any]]:
        if self.rolling:
            return self.rolling.differences
        return [
            {"cut": fold.cut.isoformat()} | row
            for fold in self.folds
            for row in difference_rows(fold.comparison)
        ]


def horizon_of(dataset: Dataset, config: Config) -> str | None:
    options = config.backtest
    if options.cuts and options.horizon:
        raise UsageError("--horizon and --cuts both choose the cuts; keep one.")
    return None if options.cuts else options.horizon or dataset.options.horizon


def backtest(dataset: Dataset, config: Config, request: Request) -> Backtest:
    dataset = under_rules(dataset, config.rules)
    names = request.models or experiment_models(config.models, dataset.manifest)
    named = config.evaluate.baseline != BEST or BEST in config.models
    if named and config.evaluate.baseline not in (None, *names):  # it must be refitted too
        request = replace(request, models=[*names, str(config.evaluate.baseline)])
    if horizon := horizon_of(dataset, config):
        rolling, rows = rolling_backtest(dataset, config, request, horizon)
        return Backtest(rolling=rolling, rows=rows)
    if config.backtest.stale:
        raise UsageError("--stale counts periods, so it needs a --horizon, such as 7d.")
    if config.backtest.tune_until:
        raise UsageError(
            "--tune-until needs a --horizon, such as 7d; without one, each fold is tuned anew."
        )
    folds, rows = fold_backtest(dataset, config, request)
    return Backtest(folds, rows=rows)


def latest_backtest(dataset: Dataset, config: Config) -> Backtest:
    """The latest one of this version of the data, without its rows; empty if there is none."""
    record = read_record(dataset)
    if not is_current(record, dataset):
        return Backtest()
    if "rolling" in record:
        flags = [f"--{key.replace('_', '-')}={value}" for key, value in record["cuts"].items()]
        rolling = Rolling(**record["rolling"])
        flags += ["-k", ",".join(map(str, sorted({row["k"] for row in rolling.summary})))]
        return Backtest(rolling=rolling, asked=asked_of(record, flags))
    folds = stored_folds(dataset, config, record)
    cuts = ",".join(fold.cut.replace(tzinfo=None).isoformat() for fold in folds)
    return Backtest(folds, asked=asked_of(record, ["--cuts", cuts]) if folds else None)
