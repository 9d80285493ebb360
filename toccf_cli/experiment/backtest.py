"""The same experiment over successive cut dates, each fold tuned on its own past."""

import logging
from datetime import datetime, timedelta
from functools import partial

import numpy as np

from toccf_cli import atomic
from toccf_cli.data.build import resplit
from toccf_cli.data.interactions import Array
from toccf_cli.data.load import event_times
from toccf_cli.data.options import EPOCH, DataOptions
from toccf_cli.errors import ToccfError, UsageError
from toccf_cli.experiment import results
from toccf_cli.experiment.config import Config
from toccf_cli.experiment.evaluate import compare, evaluate
from toccf_cli.experiment.prepare import install
from toccf_cli.experiment.scoring import rank_models
from toccf_cli.experiment.selection import Request
from toccf_cli.experiment.stored import read_json, write_json
from toccf_cli.experiment.tune import tune
from toccf_cli.experiment.workdir import Dataset
from toccf_cli.report.backtest import Fold, write_backtest_figure

log = logging.getLogger(__name__)

TESTED_SHARE = 0.5  # the folds' test periods divide this last share of the events
VALID_SHARE = 0.2  # of the events before a cut
COLUMNS = ("dataset", "cut", "until", *results.METRIC_COLUMNS[1:])


def backtest(
    dataset: Dataset, config: Config, request: Request
) -> tuple[list[Fold], list[results.Row]]:
    config = _for_folds(config)
    with dataset.unchanged():
        times = event_times(dataset.folder / "data")
    cuts = _cuts(times, config)
    folds, rows, record = [], [], []
    for cut, until in zip(cuts, [*cuts[1:], int(times[-1]) + 1], strict=True):
        log.info("Fold %d of %d: cut at %s", len(folds) + 1, len(cuts), f"{_moment(cut):%F %H:%M}")
        part = _prepare_fold(dataset, times, cut, until)
        tune(part, config, request)
        comparison, fold_rows = evaluate(part, config, request.models)
        folds.append(Fold(_moment(cut), _moment(until), comparison))
        period = {"cut": _moment(cut).isoformat(), "until": _moment(until).isoformat()}
        rows += [row | period for row in fold_rows]
        models = [measured.ranked.name for measured in comparison.models]
        record.append(period | {"folder": part.folder.name, "models": models})
    with dataset.unchanged():
        content = {"fingerprint": dataset.fingerprint, "folds": record}
        write_json(results.store_path(dataset, "backtest"), content)
        text = results.csv_text(COLUMNS, rows, config.evaluate.raw)
        atomic.write_text(dataset.results / "backtest.csv", text)
        write_backtest_figure(dataset.results / "figures" / "backtest", folds, *headline(config))
    return folds, rows


def headline(config: Config) -> tuple[str, int]:
    """The metric and K of a backtest's table and plot."""
    options = config.evaluate
    return (options.metric[0] if options.metric else "ndcg"), min(options.k)


def stored_folds(dataset: Dataset, config: Config) -> list[Fold]:
    """The latest backtest of this version of the data, scored again from its saved fits."""
    path = results.store_path(dataset, "backtest")
    content = read_json(path) if path.exists() else {}
    if content.get("fingerprint") != dataset.fingerprint:
        return []
    config = _for_folds(config, baseline=None)
    folds = []
    for entry in content["folds"]:
        part = Dataset.open(dataset.name, dataset.folder / "backtest" / entry["folder"])
        ranked = rank_models(part, config, entry["models"], "test", max(config.evaluate.k))
        cut, until = map(datetime.fromisoformat, (entry["cut"], entry["until"]))
        folds.append(Fold(cut, until, compare(part, config, ranked)))
    return folds


def _for_folds(config: Config, **more: object) -> Config:
    """Outside lists were made for the main split, and folds are always scored on `test`."""
    options = config.evaluate.model_copy(update={"lists": {}, "on": "test", **more})
    return config.model_copy(update={"evaluate": options})


def _moment(time: int) -> datetime:
    return EPOCH + timedelta(microseconds=time)


def _cuts(times: Array, config: Config) -> list[int]:
    options = config.backtest
    if not options.cuts:
        shares = np.linspace(1 - TESTED_SHARE, 1, options.folds, endpoint=False)
        cuts = times[(shares * len(times)).astype(int)].tolist()
        if len({int(times[0]), *cuts}) <= len(cuts):
            raise ToccfError(
                f"Too many events share one time for {len(cuts)} folds; lower --folds."
            )
        return list(cuts)
    try:
        cuts = [
            DataOptions.model_validate({"test_from": t}).moment("test_from") for t in options.cuts
        ]
    except UsageError as error:
        raise UsageError(str(error).replace("--test-from", "--cuts")) from None
    if not all(times[0] < cut <= times[-1] for cut in cuts):
        span = f"{_moment(int(times[0])):%F} to {_moment(int(times[-1])):%F}"
        raise UsageError(f"--cuts must lie within the log, which runs from {span}.")
    return sorted(set(cuts))


def _prepare_fold(dataset: Dataset, times: Array, cut: int, until: int) -> Dataset:
    valid_from = int(times[int(np.searchsorted(times, cut) * (1 - VALID_SHARE))])
    dates = {"valid_from": valid_from, "test_from": cut, "test_until": until}
    options = dataset.manifest.options.model_copy(
        update={
            "split": "chronological",
            "shares": None,
            "train": None,
            "valid": None,
            "test": None,
        }
        | {key: _moment(time).isoformat() for key, time in dates.items()}
    )
    folder = (
        dataset.folder / "backtest" / f"{_moment(cut):%Y%m%dT%H%M%S.%f}".removesuffix(".000000")
    )
    with dataset.unchanged():
        return install(dataset.name, folder, partial(resplit, dataset.folder / "data", options))
