"""Models as they will be used: tuned once, refitted at every cut, scored on the next period."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from toccf_cli import atomic
from toccf_cli.config.model_specs import ModelSpec, Request, select
from toccf_cli.config.schema import BacktestOptions, Config
from toccf_cli.data.manifest import dataset_label, iso
from toccf_cli.data.options import as_datetime, parse_moment
from toccf_cli.data.periods import Horizon, Period
from toccf_cli.data.timeline import Timeline
from toccf_cli.errors import ToccfError
from toccf_cli.evaluation.comparison import BEST, DIFFERENCE_COLUMNS
from toccf_cli.evaluation.measures import measure
from toccf_cli.evaluation.metric_names import REPEAT_METRICS, STANDARD_METRICS, optional_among
from toccf_cli.evaluation.pooling import SUMMARY_COLUMNS, Pool, Rolling
from toccf_cli.fitting.fits import raise_failures, untuned_choice
from toccf_cli.fitting.period_lists import PeriodLists
from toccf_cli.fitting.runner import Runner, open_runner
from toccf_cli.models.registry import table_order
from toccf_cli.report.exports import write_period_lists
from toccf_cli.report.rolling_tables import RollingView
from toccf_cli.store.choices import Choice
from toccf_cli.store.dataset import Dataset, period_fit_data
from toccf_cli.store.encoding import Damaged
from toccf_cli.store.result_store import Row, csv_text, rules_cell
from toccf_cli.tuning.grids import axis_names
from toccf_cli.tuning.search import Validation
from toccf_cli.tuning.winners import choose_winners
from toccf_cli.workflows.backtest_record import read_record, write_record
from toccf_cli.workflows.evaluate import shown_ks
from toccf_cli.workflows.model_lists import as_ranked

log = logging.getLogger(__name__)

USUAL_FOLDS = 12  # unless that is over half of the log
MOST_PERIODS = 10_000


def rolling_backtest(
    dataset: Dataset, config: Config, request: Request, horizon: str
) -> tuple[Rolling, list[Row]]:
    """The pooled result, and the rows of backtest.csv. A model that diverges is left out."""
    options, stale = config.evaluate, config.backtest.stale
    specs = select(config.models, request, dataset.manifest)
    timeline = _by_periods(dataset.timeline(), horizon)
    periods = timeline.periods(Horizon.parse(horizon), MOST_PERIODS)
    first = len(periods) - _folds(len(periods), config.backtest, horizon)
    cuts: dict[str, Any] = {"horizon": horizon, "folds": len(periods) - first, "stale": stale}
    tuned_until = _end_of_tuning(
        dataset, periods[: first + 1], cuts, config.backtest, request.force
    )
    cuts["tune_until"] = iso(tuned_until)

    asked = [*options.metric, *(REPEAT_METRICS if dataset.keeps_repeats else ())]
    pool = Pool([*STANDARD_METRICS, *optional_among(asked)], sorted(set(options.k)))
    entries: dict[str, list[Any]] = {}  # for --save-lists
    with open_runner(dataset, config.tune.workers, config.tune.scheduler, request.force) as runner:
        earlier = [period for period in periods if period.until <= tuned_until]
        choices, failures, views = _choose(runner, timeline, earlier, specs, request, config)
        served = PeriodLists(
            runner, timeline, choices, periods[first - stale :], max(pool.ks), stale
        )
        for (period, age, history), task, lists in served:
            for choice in (choice for choice in choices if choice.name in lists):
                measured = measure(as_ranked(choice, lists[choice.name]), task, pool.ks)
                pool.add(period.cut, age, history, measured)
                if options.save_lists and not age:
                    cut = as_datetime(period.cut).isoformat()
                    own = (cut, lists[choice.name][0], task.truth.user_ids, task.train.item_ids)
                    entries.setdefault(choice.name, []).append(own)
    failures += served.failures.values()
    choices = [choice for choice in choices if choice.name not in served.failures]
    if not choices:
        raise_failures(failures)
    if served.computed < len(served.views):
        log.info(
            "Reused the lists of %d cuts, and made those of %d.",
            len(served.views) - served.computed,
            served.computed,
        )

    scored = _scored_periods(periods[first:], pool)
    result = _pooled(pool, choices, scored, cuts, options.baseline)
    rows = _period_rows(dataset, pool, choices, scored)
    with dataset.unchanged():
        more = {"cuts": cuts, "views": [*views, *served.views], "rolling": vars(result)}
        write_record(dataset, config, request, rows, more)
        _write_files(
            dataset, config, result, {choice.name: entries.get(choice.name) for choice in choices}
        )
    raise_failures(failures)
    return result, rows


def view_of(result: Rolling, dataset: Dataset, config: Config) -> RollingView:
    options = config.evaluate
    label = dataset_label(options.names.get(dataset.name, dataset.name), dataset.manifest)
    return RollingView(
        result,
        label,
        options.group,
        options.metric,
        shown_ks(options),
        options.names,
        str(dataset.rules),
    )


def _by_periods(timeline: Timeline, horizon: str) -> Timeline:
    """Whatever the data set's own split, these are cut by time."""
    split = "next-item" if timeline.options.split == "next-item" else "chronological"
    changes = {"split": split, "horizon": horizon, "train": None, "valid": None, "test": None}
    return replace(timeline, options=timeline.options.model_copy(update=changes))


def _folds(periods: int, options: BacktestOptions, horizon: str) -> int:
    room = periods - options.stale
    usual = max(1, min(USUAL_FOLDS, periods // 2, room))
    folds = options.folds if "folds" in options.model_fields_set else usual
    if folds > room:
        remedies = [f"lower --folds to {room}"] * (room > 0) + ["lower --stale"] * bool(
            options.stale
        )
        remedy = " or ".join([*remedies, "choose a shorter --horizon"])
        raise ToccfError(
            f"The log holds {periods} whole periods of {horizon} with events before them, and this "
            f"backtest needs {folds + options.stale}; {remedy}."
        )
    return folds


def _end_of_tuning(
    dataset: Dataset,
    periods: Sequence[Period],
    cuts: dict[str, Any],
    options: BacktestOptions,
    force: bool,
) -> int:
    """The first cut, which is that of the last of `periods`, unless an earlier one is to be kept.

    The same backtest on a log that has grown keeps its date, and so its parameters and its lists.
    """
    first = periods[-1].cut
    if options.tune_until is not None:
        return min(first, parse_moment(options.tune_until, "--tune-until"))
    earlier = {}
    with suppress(Damaged):
        earlier = read_record(dataset).get("cuts", {})
    if force or any(earlier.get(key) != cuts[key] for key in ("horizon", "folds")):
        return first
    kept = parse_moment(earlier["tune_until"], "--tune-until")
    if kept not in (period.cut for period in periods[1:-1]):
        return first
    log.info(
        "As in the last backtest, parameters are chosen on the periods before %s, so that only "
        "what is new is computed; `--tune-until %s` chooses them afresh.",
        iso(kept),
        iso(first),
    )
    return kept


def _choose(
    runner: Runner,
    timeline: Timeline,
    periods: Sequence[Period],
    specs: Sequence[ModelSpec],
    request: Request,
    config: Config,
) -> tuple[list[Choice], list[str], list[str]]:
    """The models' parameters, a sentence on each that has none, and the keys of the views used."""
    options, seeds, named = config.tune, config.training_seeds, {*request.grid, *request.values}
    choices, views, failures = [], [], list[str]()
    searches: dict[bool, list[ModelSpec]] = {}
    for spec in specs:
        as_asked = not named or bool(named & set(spec.keys))  # else it gets its own grid
        axes = axis_names(spec, options, request if as_asked else Request())
        untuned = untuned_choice(spec, seeds).setting()
        if axes or untuned.needs_tuning or untuned.parts:
            searches.setdefault(as_asked, []).append(spec)
        else:
            choices.append(untuned_choice(spec, seeds))
    fit_data = period_fit_data(timeline, periods[-options.periods :]) if searches else []
    if searches and not fit_data:
        later = "give a later --tune-until" if config.backtest.tune_until else "lower --folds"
        raise ToccfError(
            f"No period with events is left before the first cut to choose parameters on; {later}, "
            "raise --periods, or choose a shorter --horizon."
        )
    for as_asked, own in searches.items():
        validation = Validation(runner, fit_data, options, config.seed, plans=False)
        winners = choose_winners(
            validation, own, request if as_asked else Request(), config.models, seeds
        )
        choices, failures = choices + winners.choices, failures + winners.failures
    for data in fit_data:
        views.append(data.view.key)
        runner.workers.forget(data)
    return (
        sorted(choices, key=lambda choice: table_order(choice.name, choice.kind)),
        failures,
        views,
    )


def _scored_periods(periods: Sequence[Period], pool: Pool) -> dict[int, Row]:
    """The dates of those that had a target, by their cuts."""
    scored = {
        cut: {"cut": as_datetime(cut).isoformat(), "until": as_datetime(until).isoformat()}
        for cut, until in periods
        if cut < until and cut in pool.users
    }
    if not scored:
        raise ToccfError(
            "No period has an event to predict; raise --folds, or choose a longer --horizon."
        )
    if empty := [iso(cut) for cut, until in periods if cut == until or cut not in scored]:
        log.warning(
            "%d of the %d periods have no event to predict and are left out, the first from %s.",
            len(empty),
            len(periods),
            empty[0],
        )
    return scored


def _pooled(
    pool: Pool,
    choices: Sequence[Choice],
    periods: dict[int, Row],
    cuts: dict[str, Any],
    baseline: str | None,
) -> Rolling:
    names = [choice.name for choice in choices]
    if baseline not in names:
        yardsticks = [
            choice
            for choice in choices
            if choice.setting().algorithm.default_baseline and baseline != BEST
        ]
        baseline = (
            min(yardsticks, key=lambda choice: choice.name != choice.kind).name
            if yardsticks
            else None
        )
    models = {
        choice.name: {
            "params": choice.params,
            "seeds": choice.seeds if choice.setting().random else [],
            "chosen": choice.summary() if choice.search else "",
        }
        for choice in choices
    }
    return Rolling(
        horizon=cuts["horizon"],
        periods=list(periods.values()),
        tuned_until=cuts["tune_until"],
        models=models,
        baseline=baseline,
        summary=pool.summary(names),
        differences=pool.differences(names, baseline),
        by_period={name: pool.by_period(name) for name in names},
        users=pool.distinct_users(),
    )


def _period_rows(
    dataset: Dataset, pool: Pool, choices: Sequence[Choice], periods: dict[int, Row]
) -> list[Row]:
    rows = []
    for cut, dates in periods.items():
        for choice in choices:
            shared = {"dataset": dataset.name, **dates, "model": choice.name, "split": "test"}
            shared |= rules_cell(dataset)
            fitted = {"params": choice.params, "seeds": len(choice.seeds)}
            rows += [shared | row | fitted for row in pool.rows[choice.name][cut]]
    return rows


def _write_files(
    dataset: Dataset, config: Config, result: Rolling, lists: dict[str, list[Any] | None]
) -> None:
    from toccf_cli.report.drawing import save  # Matplotlib loads slowly

    raw, folder = config.evaluate.raw, dataset.results
    for name, columns, rows in (
        ("summary", SUMMARY_COLUMNS, result.summary),
        ("significance", ("dataset", *DIFFERENCE_COLUMNS), result.differences),
    ):
        named = {"dataset": dataset.name} | rules_cell(dataset)
        text = csv_text(columns, [named | row for row in rows], raw)
        atomic.write_text(folder / f"backtest-{name}.csv", text)
    for name, periods in lists.items():
        path = folder / "backtest-lists" / f"{name}.csv"
        path.unlink(missing_ok=True)
        if periods:
            write_period_lists(path, periods, raw)
            log.info("Lists: %s", path.parent)
    save(view_of(result, dataset, config).curve(), folder / "figures" / "backtest")
