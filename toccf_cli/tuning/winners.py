"""Choose each model's parameters, by a search of its own and of any components that it has."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from toccf_cli.config.choices import Choice, Entries, Request
from toccf_cli.config.schema import TuneOptions
from toccf_cli.data.tasks import Goal
from toccf_cli.errors import needs_extra
from toccf_cli.fitting.fits import settle, untuned_fit
from toccf_cli.fitting.runner import Runner
from toccf_cli.store.saved_models import Fit
from toccf_cli.tuning.composites import components_of, refuse_structural_axes, settled_choice
from toccf_cli.tuning.grids import axis_names, grid_of, warn_on_edges
from toccf_cli.tuning.search import Judge, Search, search_grids

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Winners:
    fits: list[Fit]
    rows: dict[str, list[dict[str, Any]]]  # of tuning.csv, by model
    failures: list[str]  # a sentence on each search that has no winner


def choose_winners(
    judge: Judge, choices: Sequence[Choice], request: Request, entries: Entries, seeds: range
) -> Winners:
    options, runner = judge.options, judge.runner
    composites = [choice for choice in choices if choice.composite]
    for composite in composites:
        refuse_structural_axes(composite, axis_names(composite, options, request))

    def search_of(choice: Choice, options: TuneOptions, request: Request) -> Search:
        return Search(
            choice, grid_of(choice, options, request, judge.bases[-1].view), options.metric
        )

    searches = {c.name: search_of(c, options, request) for c in choices if not c.composite}
    goal = judge.bases[-1].goal
    components = {c.name: components_of(c, entries, goal.keep_repeats) for c in composites}
    hidden = {
        choice.name: search_of(_unasked(choice, goal), _for_component(choice, options), Request())
        for parts in components.values()
        for choice in parts
        if choice.name not in searches or _unasked(choice, goal) is not choice
    }
    _run_searches(judge, [*searches.values(), *hidden.values()])
    for composite in composites:
        parts = [(searches | hidden)[choice.name] for choice in components[composite.name]]
        searches[composite.name] = search_of(
            settled_choice(judge, composite, parts), options, request
        )
    _run_searches(judge, [searches[composite.name] for composite in composites])
    if runner.reused:
        log.info("Reused %d finished trials, and ran %d.", runner.reused, runner.computed)
    return Winners(
        [_winning_fit(search, options, seeds) for search in searches.values() if search.winner],
        {name: _tuning_rows(search, options) for name, search in searches.items()},
        [failure for search in searches.values() if (failure := _findings(search, options))],
    )


def quick_fit(runner: Runner, choice: Choice, options: TuneOptions, seeds: range) -> Fit:
    """The parameters for a baseline that has no saved fit. Its search is always a grid."""
    options = options.model_copy(update={"search": "grid"})
    choice = _unasked(choice, runner.dataset.options.goal)
    if not axis_names(choice, options, Request()):
        return untuned_fit(choice, seeds)
    if not runner.dataset.manifest.has_valid:
        log.info("There is no `valid` part, so %s is not tuned.", choice.name)
        return untuned_fit(choice, seeds)
    judge = Judge(runner, runner.dataset.validation(options.periods), options, seeds[0])
    search = Search(
        choice, grid_of(choice, options, Request(), judge.bases[-1].view), options.metric
    )
    search_grids(judge, [search])
    return _winning_fit(search, options, seeds)


def _unasked(choice: Choice, goal: Goal) -> Choice:
    """The choice for a search that nobody asked for, in which a plain baseline has no axes."""
    if not choice.algorithm.plain_baseline or goal.horizon or choice.entry.grid is not None:
        return choice
    return replace(choice, entry=choice.entry.model_copy(update={"grid": {}}))


def _for_component(component: Choice, options: TuneOptions) -> TuneOptions:
    """A `tune.grid` written for other models must not displace a component's own axes."""
    meant = options.grid.keys() & component.schema.default_axes
    return options if meant else options.model_copy(update={"grid": {}})


def _run_searches(judge: Judge, searches: Sequence[Search]) -> None:
    sampled = [search for search in searches if judge.options.search == "tpe" and _open(search)]
    if sampled:
        with needs_extra("optuna", "--search tpe"):
            from toccf_cli.tuning.tpe import search_tpe
    search_grids(judge, [search for search in searches if search not in sampled])
    for search in sampled:
        search_tpe(judge, search)


def _open(search: Search) -> bool:
    """Whether it has anything to sample; early stopping alone needs no sampler."""
    algorithm = search.choice.algorithm
    stops = algorithm.epochs if algorithm.patience else None
    return any(axis != stops or not values for axis, values in search.grid.items())


def _winning_fit(search: Search, options: TuneOptions, seeds: range) -> Fit:
    assert search.winner is not None
    fit = settle(search.choice, search.winner.setting.params.model_dump(), seeds)
    method = {"method": options.search, "metric": options.metric}
    return replace(fit, grid=search.grid, search=method, valid_score=search.winner.value)


def _tuning_rows(search: Search, options: TuneOptions) -> list[dict[str, Any]]:
    (metric, k), winner = options.objective, search.winner
    return [
        {
            "params": point.setting.params.model_dump(),
            "metric": metric,
            "k": k,
            "value": point.value,
            "status": point.status,
            "best": point is winner,
        }
        for point in search.points
    ]


def _findings(search: Search, options: TuneOptions) -> str | None:
    """Give the warnings, and return a sentence if the search has no winner."""
    name, points = search.choice.name, search.points
    if search.winner is None:
        return (
            f"Every trial of {name} diverged; {search.choice.schema.against_divergence} with --set."
        )
    if diverged := sum(point.status == "diverged" for point in points):
        log.warning("%s diverged in %d of %d trials.", name, diverged, len(points))
    if options.search == "grid":
        warn_on_edges(name, search.grid, search.winner.setting.params.model_dump())
    return None
