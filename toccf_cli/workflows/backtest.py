"""Scores models as they will be used: refitted at every cut, on the period that follows it.

A cut is the time at which a period starts. Under a horizon, the periods are many and of that
length; without one, they are a few long folds.
"""

import logging
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from toccf_cli.config.model_specs import ModelSpec, Request, experiment_models, kinds_in, select
from toccf_cli.config.schema import Config, TuneOptions
from toccf_cli.data.manifest import dataset_label, iso
from toccf_cli.data.options import as_datetime
from toccf_cli.errors import ToccfError
from toccf_cli.evaluation.backtest import PLAIN_METRICS, Backtest, Fitted, History, ScoredPeriod
from toccf_cli.evaluation.evaluation import default_baseline
from toccf_cli.evaluation.examples import Example, example_lists
from toccf_cli.evaluation.metrics import CATALOG_METRICS, REPEAT_METRICS, with_standard
from toccf_cli.evaluation.results import Method, Results
from toccf_cli.evaluation.summary import BEST, Summary
from toccf_cli.fitting.fits import raise_failures, untuned_choice
from toccf_cli.fitting.period_lists import PeriodLists
from toccf_cli.fitting.runner import Runner, open_runner
from toccf_cli.models.registry import table_order
from toccf_cli.report.backtest_tables import BacktestTables
from toccf_cli.report.exports import PeriodEntry, write_period_lists
from toccf_cli.store.backtests import Invocation, write_backtest
from toccf_cli.store.choices import Choice, record_choices
from toccf_cli.store.dataset import Dataset, period_fit_data
from toccf_cli.store.metric_records import as_typed, metric_record
from toccf_cli.tuning.grids import axis_names
from toccf_cli.tuning.search import Validation
from toccf_cli.tuning.winners import choose_winners
from toccf_cli.workflows.backtest_plan import Plan, Round, plan_backtest
from toccf_cli.workflows.choices import under_config
from toccf_cli.workflows.evaluate import shown_ks
from toccf_cli.workflows.list_rules import under_rules

log = logging.getLogger(__name__)


def backtest(dataset: Dataset, config: Config, request: Request) -> Backtest:
    """Runs and stores a backtest.

    A model that diverges is left out, and its error is raised once the other results are stored.
    """
    dataset, options = under_rules(dataset, config.rules, ks=config.evaluate.k), config.evaluate
    dataset.require_columns(options.metric, options.group)
    request = _with_baseline(request, dataset, config)
    specs = select(config.models, request, dataset.manifest)
    plan = plan_backtest(dataset, config.backtest, config.tune.periods, request.force)
    repeats = REPEAT_METRICS if dataset.keeps_repeats and plan.horizon else ()
    unseen = CATALOG_METRICS if dataset.manifest.catalog and plan.horizon else ()
    metrics = with_standard([*options.metric, *unseen, *repeats], dataset.values_key is not None)
    results = Results(metrics, sorted(set(options.k)))
    with open_runner(dataset, config.tune.workers, config.tune.scheduler, request.force) as runner:
        run = _Run(runner, plan, config, results)
        for number, round in enumerate(plan.rounds, 1):
            if not plan.horizon:
                cut = as_datetime(round.periods[0].cut)
                log.info(f"Fold {number} of {len(plan.rounds)}: cut at {cut:%F %H:%M}")
            run.score(round, run.tune(round, specs, request))
    finished = run.finish()
    invocation = _invocation(dataset, config, request, plan)
    kinds = sorted(kinds_in(specs, config.models))
    with dataset.lock_if_unchanged():
        write_backtest(dataset, finished, invocation, kinds, run.views, options.raw)
        _write_lists_and_figure(dataset, config, finished, run.saved_lists)
    # Record the latest parameters for `train --final`, unless they are only the defaults.
    with_set_values = {spec.name for spec in specs if spec.fixed}
    chosen = [c for c in run.choices[max(run.choices)] if c.search or c.name in with_set_values]
    record_choices(dataset, under_config(config, chosen), "backtest")
    raise_failures(run.failures)
    return finished


def backtest_tables(finished: Backtest, config: Config) -> BacktestTables:
    options = config.evaluate
    return BacktestTables(finished, options.group, options.metric, shown_ks(options))


def _with_baseline(request: Request, dataset: Dataset, config: Config) -> Request:
    """Adds a named baseline to the models, since it too must be refitted at every cut."""
    names = request.models or experiment_models(config.models, dataset.manifest)
    baseline = config.evaluate.baseline
    if baseline is None or baseline in names or (baseline == BEST and BEST not in config.models):
        return request
    return replace(request, models=[*names, baseline])


@dataclass
class _Run:
    """Gathers a plan's results by round. A round tunes once, and then scores its periods."""

    runner: Runner
    plan: Plan
    config: Config
    results: Results  # of the fits that are made at each period's own cut
    # For --stale: the results of earlier cuts' fits, by their age in periods and by whether they
    # were given the users' newer events.
    older: dict[tuple[int, History], Results] = field(default_factory=dict)
    choices: dict[int, list[Choice]] = field(default_factory=dict)  # by the cut of a period
    saved_lists: dict[str, list[PeriodEntry]] = field(default_factory=dict)  # for --save-lists
    examples: dict[str, list[Example]] = field(default_factory=dict)  # from the latest period
    views: list[str] = field(default_factory=list)  # the keys of the views that were fitted on
    failures: list[str] = field(default_factory=list)  # a message for each fit that diverged

    def tune(self, round: Round, specs: Sequence[ModelSpec], request: Request) -> list[Choice]:
        """Returns the models' parameters for a round, in the order of a table."""
        config, seeds = self.config, self.config.training_seeds
        named_axes = {*request.grid, *request.values}
        # `searches` has the models to tune, keyed by whether the request's axes apply to them.
        choices, searches = [], defaultdict[bool, list[ModelSpec]](list)
        for spec in specs:
            # A model that has none of the named axes is searched on its default grid instead.
            as_asked = not named_axes or bool(named_axes & set(spec.keys))
            untuned = untuned_choice(spec, seeds)
            axes = axis_names(spec, config.tune, request if as_asked else Request())
            if axes or untuned.setting().needs_tuning or untuned.setting().parts:
                searches[as_asked].append(spec)
            else:
                choices.append(untuned)
        fit_data = period_fit_data(self.plan.timeline, round.tuning) if searches else []
        if searches and not fit_data:
            raise ToccfError(
                "No period with events is left before the first cut to choose parameters on; "
                f"{self.plan.remedy}."
            )
        for as_asked, searched in searches.items():
            validation = Validation(self.runner, fit_data, config.tune, config.seed, plans=False)
            asked = request if as_asked else Request()
            winners = choose_winners(validation, searched, asked, config.models, seeds)
            choices += [
                replace(choice, search=choice.search | {"command": "backtest"})
                for choice in winners.choices
            ]
            self.failures += winners.failures
        for data in fit_data:
            self.views.append(data.view.key)
            self.runner.workers.release_data(data)
        return sorted(choices, key=lambda choice: table_order(choice.name, choice.kind))

    def score(self, round: Round, choices: list[Choice]) -> None:
        """Refits the models at each of the round's cuts, and scores their lists."""
        depth, stale = self.results.ks[-1], self.config.backtest.stale
        source = PeriodLists(self.runner, self.plan.timeline, choices, round.periods, depth, stale)
        # `lists` maps each model to seeds x users x ranks, from a fit `age` periods old.
        for ((cut, _), age, history), task, lists in source:
            if age:
                older = self.older.setdefault((age, history), self.results.for_older_fits())
                older.add_lists(cut, task, lists)
                continue
            self.results.add_period(cut, task)
            self.results.add_lists(cut, task, lists)
            self.examples = example_lists(task, lists)
            for model, by_seed in lists.items() if self.config.evaluate.save_lists else ():
                entry = _iso(cut), by_seed[0], task.list_ids, task.train.candidate_ids
                self.saved_lists.setdefault(model, []).append(entry)
        survivors = [choice for choice in choices if choice.name not in source.failures]
        self.choices |= {period.cut: survivors for period in round.periods}
        self.views += source.views
        self.failures += source.failures.values()
        if not survivors:
            raise_failures(self.failures)
        if reused := len(source.views) - source.computed:
            log.info("Reused the lists of %d cuts, and made those of %d.", reused, source.computed)

    def finish(self) -> Backtest:
        """Summarises each period and, under a horizon, all of them together."""
        dataset, horizon = self.runner.dataset, self.plan.horizon
        # A bootstrap for each of many short periods would take longer than the fits.
        method: Method = "student" if horizon else "bootstrap"
        periods = [
            ScoredPeriod(
                _iso(cut),
                _iso(until),
                {choice.name: _describe_fit(choice) for choice in self.choices[cut]},
                self._summary(self.results.in_period(cut), method, tested=not horizon),
            )
            for cut, until in self._scored_periods()
        ]
        name = self.config.evaluate.names.get(dataset.name, dataset.name)
        label = dataset_label(name, dataset.manifest)
        finished = Backtest(label, str(dataset.rules), periods, core=dataset.options.core)
        if not horizon:
            return finished
        pooled = self._summary(self.results, "jackknife", tested=True)
        headline = replace(self.results, metrics=[m for m in PLAIN_METRICS if m in pooled.metrics])
        return replace(
            finished,
            horizon=horizon,
            tuned_until=self.plan.cuts["tune_until"],
            pooled=pooled,
            against_best=headline.summary("jackknife", pooled.models, BEST, ["all"]),
            examples=self.examples,
            older={
                key: self._summary(results, "jackknife", tested=False)
                for key, results in self.older.items()
            },
        )

    def _summary(self, results: Results, method: Method, tested: bool) -> Summary:
        """Summarises results, with intervals by `method` and, if `tested`, paired tests."""
        options, choices = self.config.evaluate, self.choices[max(results.periods)]
        kinds, baseline = {choice.name: choice.kind for choice in choices}, options.baseline
        if baseline not in (*kinds, BEST):  # none was named, or it diverged
            baseline = default_baseline(kinds) or BEST
        return results.summary(method, [*kinds], baseline if tested else None, names=options.names)

    def _scored_periods(self) -> list[tuple[int, int]]:
        """Returns the periods that had a target, and warns about those that had none."""
        stale = self.config.backtest.stale
        periods = [period for round in self.plan.rounds for period in round.periods[stale:]]
        scored = [(cut, end) for cut, end in periods if cut < end and cut in self.results.periods]
        if not scored:
            remedy = "raise --folds, or choose a longer --horizon"
            remedy = remedy if self.plan.horizon else self.plan.remedy
            raise ToccfError(f"No period has an event to predict; {remedy}.")
        if empty := [period for period in periods if period not in scored]:
            log.warning(
                f"{len(empty)} of the {len(periods)} periods have no event to predict and are left "
                f"out, the first from {iso(empty[0].cut)}."
            )
        return scored


def _iso(moment: int) -> str:
    return as_datetime(moment).isoformat()


def _describe_fit(choice: Choice) -> Fitted:
    seeds = choice.seeds if choice.settings[0].random else []
    return Fitted(choice.params, seeds, choice.summary() if choice.search else "")


def _invocation(dataset: Dataset, config: Config, request: Request, plan: Plan) -> Invocation:
    """Returns what the backtest was asked, so that a report can show how to repeat it."""
    tune_keys = set(TuneOptions.model_fields) - {"workers", "scheduler"}
    keys: Any = dict.fromkeys(["seed", "seeds", "models", "rules"], True)
    keys |= {"tune": tune_keys, "evaluate": {"baseline"}}
    settings = config.model_dump(include=keys, exclude_defaults=True)
    asked: dict[str, Any] = {"models": request.models, "set": request.assigned}
    asked |= {"grid": request.grid, "values": request.values}
    asked["tune_until"] = config.backtest.tune_until
    if record := metric_record([*config.evaluate.metric, config.tune.objective[0]], dataset):
        asked["metric_record"] = record
        if "metric" in settings.get("tune", {}):
            settings["tune"]["metric"] = as_typed(config.tune.metric, record)
    return Invocation({key: value for key, value in settings.items() if value}, asked, plan.cuts)


def _write_lists_and_figure(
    dataset: Dataset, config: Config, finished: Backtest, lists: dict[str, list[PeriodEntry]]
) -> None:
    from toccf_cli.report.drawing import save  # Matplotlib loads slowly

    folder = dataset.results / "backtest-lists"
    for model in finished.summary.models:
        (folder / f"{model}.csv").unlink(missing_ok=True)
        if model in lists:
            write_period_lists(folder / f"{model}.csv", lists[model], config.evaluate.raw)
    if lists:
        log.info("Lists: %s", folder)
    save(backtest_tables(finished, config).curve(), dataset.results / "figures" / "backtest")
