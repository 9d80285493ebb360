"""The same experiment over successive cut dates, each fold tuned on its own past."""

import logging
from collections.abc import Mapping
from datetime import datetime
from fractions import Fraction
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from toccf_cli.config.model_specs import ModelSpec, Request, select
from toccf_cli.config.schema import BacktestOptions, Config
from toccf_cli.data.interactions import Array
from toccf_cli.data.options import as_datetime, parse_moment
from toccf_cli.data.outlier_times import plausible_span
from toccf_cli.errors import ToccfError, UsageError
from toccf_cli.evaluation.comparison import Comparison
from toccf_cli.fitting.fits import fit_and_save, raise_failures
from toccf_cli.fitting.runner import open_runner
from toccf_cli.models.plugins.custom_scorer import CodeNeeded
from toccf_cli.models.plugins.registry import is_unloaded
from toccf_cli.models.settings import completed
from toccf_cli.report.fold_tables import Fold, write_backtest_figure
from toccf_cli.store import result_store
from toccf_cli.store.dataset import Dataset
from toccf_cli.store.encoding import Damaged, canonical
from toccf_cli.store.opening import open_folder
from toccf_cli.tuning.winners import baseline_choice
from toccf_cli.workflows.backtest_record import write_record
from toccf_cli.workflows.build_data import resplit
from toccf_cli.workflows.evaluate import compare, evaluate
from toccf_cli.workflows.model_lists import rank_models
from toccf_cli.workflows.prepare import install
from toccf_cli.workflows.tune import tune

log = logging.getLogger(__name__)

TESTED_SHARE = Fraction(1, 2)  # the folds' test periods divide this last share of the events
VALID_SHARE = Fraction(1, 5)  # of the events before a cut
MOST_FOLDS = 50


def fold_backtest(
    dataset: Dataset, config: Config, request: Request
) -> tuple[list[Fold], list[result_store.Row]]:
    config = _for_folds(config)
    specs = select(config.models, request, dataset.manifest)
    times = np.sort(dataset.timeline().scored_times())
    times = times[times <= plausible_span(times)[1]]  # a stray time must not end the last fold
    cuts = _cuts(times, config.backtest)
    folds: list[Fold] = []
    rows, record = [], []
    for cut, until in pairwise([*cuts, int(times[-1]) + 1]):
        log.info(
            "Fold %d of %d: cut at %s", len(folds) + 1, len(cuts), f"{as_datetime(cut):%F %H:%M}"
        )
        part = _prepare_fold(dataset, times, cut, until)
        tuned = {choice.name for choice in tune(part, config, request)}
        # Saved anew and scored by name, so that no fit of an earlier backtest takes part.
        baselines = [spec for spec in specs if spec.algorithm.quick and spec.name not in tuned]
        _save_baselines(part, config, baselines)
        names = [spec.name for spec in specs if spec.name in tuned or spec.algorithm.quick]
        comparison, fold_rows = evaluate(part.under(dataset.rules), config, names)
        folds.append(Fold(as_datetime(cut), as_datetime(until), comparison))
        period = {"cut": as_datetime(cut).isoformat(), "until": as_datetime(until).isoformat()}
        rows += [row | period for row in fold_rows]
        record.append(period | {"folder": part.folder.name, "fits": _fits(comparison)})
    with dataset.unchanged():
        write_record(dataset, config, request, rows, {"folds": record})
        stem = dataset.results / "figures" / "backtest"
        write_backtest_figure(stem, folds, shown_metric(config), min(config.evaluate.k))
    return folds, rows


def _save_baselines(dataset: Dataset, config: Config, specs: list[ModelSpec]) -> None:
    with open_runner(dataset, config.tune.workers) as runner:
        choices = [
            baseline_choice(runner, spec, config.tune, config.training_seeds) for spec in specs
        ]
        raise_failures(fit_and_save(runner, choices).values())


def shown_metric(config: Config) -> str:
    return config.evaluate.metric[0] if config.evaluate.metric else "ndcg"


def stored_folds(dataset: Dataset, config: Config, content: Mapping[str, Any]) -> list[Fold]:
    """Those of a record, scored again at the config's K; none if their fits have changed."""
    settings = content["config"]
    own = Config.model_validate(
        settings
        | {
            "evaluate": settings.get("evaluate", {})
            | config.evaluate.model_dump(include={"k", "names"})
        }
        | {"tune": settings.get("tune", {}) | {"workers": config.tune.workers}}
    )
    try:
        folds = [_stored_fold(dataset, own, entry) for entry in content["folds"]]
    except CodeNeeded as error:
        log.warning("The backtest is left out. %s", error)
        return []
    except ToccfError:
        log.warning("The backtest is left out: its fits have changed. Run `toccf backtest` again.")
        return []
    return folds


def _stored_fold(dataset: Dataset, config: Config, entry: dict[str, Any]) -> Fold:
    folder = dataset.folder / "backtest" / entry["folder"]
    if not folder.is_dir():
        raise Damaged(folder)
    part = open_folder(dataset.name, folder).under(dataset.rules)
    ranked = rank_models(part, config, list(entry["fits"]), "test", max(config.evaluate.k))
    options = config.evaluate
    comparison = compare(part, ranked, "test", options.k, options.baseline, options.names)
    kinds = {each.name: each.kind for each in ranked}
    recorded = {
        name: choice | {"params": completed(kinds[name], choice["params"])}
        for name, choice in entry["fits"].items()
    }
    for each in ranked:  # only a model's code tells that it has no seeds
        if is_unloaded(each.kind) and not recorded[each.name]["seeds"]:
            recorded[each.name]["seeds"] = each.seeds
    if canonical(_fits(comparison)) != canonical(recorded):  # a later backtest was cut short
        raise Damaged(folder)
    cut, until = map(datetime.fromisoformat, (entry["cut"], entry["until"]))
    return Fold(cut, until, comparison)


def _fits(comparison: Comparison) -> dict[str, Any]:
    return {m.name: {"params": m.ranked.params, "seeds": m.ranked.seeds} for m in comparison.models}


def _for_folds(config: Config) -> Config:
    """Outside lists were made for the main split, and folds are always scored on `test`."""
    options = config.evaluate.model_copy(update={"lists": {}, "on": "test"})
    return config.model_copy(update={"evaluate": options})


def _cuts(times: Array, options: BacktestOptions) -> list[int]:
    if not options.cuts:
        if not 2 <= options.folds <= MOST_FOLDS:
            raise UsageError(f"Without a --horizon, --folds must be from 2 to {MOST_FOLDS}.")
        shares = (1 - TESTED_SHARE * left / options.folds for left in range(options.folds, 0, -1))
        cuts = [int(times[int(share * len(times))]) for share in shares]
        if len({int(times[0]), *cuts}) <= len(cuts):
            raise ToccfError(
                f"Too many events share one time for {len(cuts)} folds; lower --folds."
            )
        return cuts
    cuts = [parse_moment(text, "--cuts") for text in options.cuts]
    if not all(times[0] < cut <= times[-1] for cut in cuts):
        span = f"{as_datetime(int(times[0])):%F} to {as_datetime(int(times[-1])):%F}"
        raise UsageError(f"--cuts must lie within the log, which runs from {span}.")
    return sorted(set(cuts))


def _prepare_fold(dataset: Dataset, times: Array, cut: int, until: int) -> Dataset:
    valid_from = int(times[int(int(np.searchsorted(times, cut)) * (1 - VALID_SHARE))])
    dates = {"valid_from": valid_from, "test_from": cut, "test_until": until}
    options = dataset.manifest.options.model_copy(
        update={
            "split": "chronological",
            "shares": None,
            "horizon": None,
            "valid_as": None,
            "train": None,
            "valid": None,
            "test": None,
        }
        | {key: as_datetime(time).isoformat() for key, time in dates.items()}
    )
    stamps = (
        f"{as_datetime(time):%Y%m%dT%H%M%S.%f}".removesuffix(".000000") for time in (cut, until)
    )
    folder = dataset.folder / "backtest" / "-".join(stamps)
    if valid_from == times[0]:
        raise ToccfError(
            f"Too few events lie before {as_datetime(cut):%F %H:%M} to train and tune on; "
            "choose later --cuts."
        )
    with dataset.unchanged():
        return install(dataset.name, folder, partial(resplit, dataset.folder / "data", options))
