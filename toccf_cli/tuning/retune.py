"""Searches again for a model in use, and compares the winner with its present parameters."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace

from toccf_cli.config.model_specs import Entries, ModelSpec, Request
from toccf_cli.config.schema import AUTO, ModelEntry, TuneOptions
from toccf_cli.data.tasks import FitData
from toccf_cli.errors import UsageError
from toccf_cli.evaluation.lists import rank_task
from toccf_cli.evaluation.metrics import METRICS
from toccf_cli.evaluation.results import Results
from toccf_cli.evaluation.rules import ListRules
from toccf_cli.fitting.runner import Runner
from toccf_cli.fitting.workers import core_count
from toccf_cli.models.composite import CompositeParams
from toccf_cli.store.choices import Choice
from toccf_cli.store.metric_records import as_typed, is_loaded
from toccf_cli.store.trial_store import Trial
from toccf_cli.tuning.grids import axis_names
from toccf_cli.tuning.search import Validation
from toccf_cli.tuning.winners import choose_winners

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Verdict:
    """Holds how a search's winner did against the present parameters, on held-out periods."""

    candidate: Choice  # the present choice, with the search's parameters
    metric: str  # with its cut-off, such as ndcg@5
    present: float  # the present parameters' mean score, over all pairs of user and period
    searched: float  # the candidate's mean score
    p: float | None  # the paired test's p-value
    won: bool  # whether the candidate is significantly better


def search_again(
    runner: Runner,
    choice: Choice,
    fit_data: Sequence[FitData],
    options: TuneOptions,
    request: Request,
    entries: Entries,
) -> Choice | None:
    """Returns the winner, or None if there is nothing to search or no other setting wins.

    `choice` has the present parameters, and `fit_data` the periods to search on. `request` has the
    flags, and `entries` is the config's `models`.
    """
    spec = _search_of(choice, entries, options)
    if not (spec.composite or axis_names(spec, options, request)):
        log.info("%s has nothing to search.", choice.name)
        return None
    seed = choice.seeds[0]
    validation = Validation(runner, fit_data, options, seed, plans=False)
    winners = choose_winners(validation, [spec], request, entries, range(seed, seed + 1))
    for failure in winners.failures:
        log.warning("%s", failure)
    if winners.choices and winners.choices[0].params == choice.params:
        log.info("%s keeps its parameters, which the search chose again.", choice.name)
    return next((winner for winner in winners.choices if winner.params != choice.params), None)


def searched_as_before(choice: Choice, options: TuneOptions) -> TuneOptions:
    """Returns the options, with the earlier search's method and objective as the defaults."""
    before = {"search": choice.search.get("method"), "metric": choice.search.get("metric")}
    unasked = before.keys() - options.model_fields_set
    metric, record = before["metric"], choice.metric_record
    if metric and "metric" in unasked and not is_loaded(metric.partition("@")[0], record):
        raise UsageError(
            f"{choice.name} was tuned for {metric}, and toccf runs no code that you have not "
            f"named; give `--metric {as_typed(metric, record)}`, or that `tune.metric` in a config."
        )
    return options.model_copy(update={key: before[key] for key in unasked if before[key]})


def _search_of(choice: Choice, entries: Entries, options: TuneOptions) -> ModelSpec:
    """Returns the spec for a new search, over the config's axes or else those searched before.

    All other parameters keep their present values.
    """
    params, entry = choice.setting().params, entries.get(choice.name, ModelEntry.model_validate({}))
    learnt = set(params.structure) - {"components"} if isinstance(params, CompositeParams) else None
    kept = params.model_dump(exclude=learnt, exclude_defaults=True)
    grid, shared = entry.grid, {*options.grid, *options.ranges} & type(params).model_fields.keys()
    if grid is None and not entry.ranges and not shared:
        before = {axis: values or AUTO for axis, values in choice.grid.items()}
        grid = before or dict.fromkeys(params.default_axes, AUTO)
    fixed = params.overridden(kept, entry.model_extra or {})
    entry = ModelEntry.model_validate({**fixed, "grid": grid, "ranges": entry.ranges})
    return ModelSpec(choice.name, choice.kind, entry)


def compare(
    runner: Runner,
    present: Choice,
    searched: Choice,
    fit_data: Sequence[FitData],
    options: TuneOptions,
    rules: ListRules,
) -> Verdict | None:
    """Fits both choices before each period, and tests the difference between their scores.

    `searched` is the search's winner, and `fit_data` has one entry for each held-out period.
    Returns None if either diverges, or if no user has a value of the metric.
    """
    (name, k), threads = options.objective, core_count(options.workers)
    metric = METRICS[name if METRICS[name].per_user else "ndcg"]  # a test needs users' values
    results, choices = Results([metric.name], [k]), {"present": present, "searched": searched}
    for period, data in enumerate(fit_data):
        trials = {key: Trial(choice.settings[0], data) for key, choice in choices.items()}
        scorers, diverged = runner.try_fit(list(trials.values()))
        for divergence in diverged.values():
            log.warning("The parameters stay: %s", divergence.sentence(present.name))
            return None
        task = data.tasks[0]
        lists = {key: rank_task(scorers[t], task, k, threads, rules) for key, t in trials.items()}
        results.add_period(period, task)
        results.add_lists(period, task, {key: ranked[None] for key, ranked in lists.items()})
    summary = results.summary("jackknife", baseline="present", groups=["all"])
    column = "all", metric.name, k
    if not summary.count(column):
        log.warning(f"The parameters stay: no user has a {metric.name} in the last periods.")
        return None
    test = summary.differences[column]["searched"]
    # The candidate keeps the present choice's score on `valid`, which ranks the final models.
    candidate = replace(present, params=searched.params, grid=searched.grid)
    candidate = replace(candidate, search=present.search or searched.search)
    old, new = (summary.value(key, column) for key in choices)
    return Verdict(candidate, f"{metric.name}@{k}", old, new, test.p, test.verdict == metric.sign)
