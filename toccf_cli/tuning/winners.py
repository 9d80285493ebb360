"""Chooses each model's parameters by a search, after searching for any components that it has."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from toccf_cli.config.model_specs import Entries, ModelSpec, Request
from toccf_cli.config.schema import TuneOptions
from toccf_cli.data.events import VALUE
from toccf_cli.errors import needs_extra
from toccf_cli.evaluation.metrics import METRICS
from toccf_cli.fitting.fits import make_choice, untuned_choice
from toccf_cli.fitting.runner import Runner
from toccf_cli.store.choices import Choice
from toccf_cli.store.metric_records import metric_record
from toccf_cli.tuning.composites import components_of, refuse_structural_axes, settled_spec
from toccf_cli.tuning.grids import axis_names, grid_of, warn_on_edges
from toccf_cli.tuning.search import Search, Validation, search_grids

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Winners:
    """Holds what the searches of several models found."""

    choices: list[Choice]
    rows: dict[str, list[dict[str, Any]]]  # of tuning.csv, by model
    failures: list[str]  # a sentence on each search that has no winner


def choose_winners(
    validation: Validation,
    specs: Sequence[ModelSpec],
    request: Request,
    entries: Entries,
    seeds: range,
) -> Winners:
    """Searches for each model, components first, and returns the best of each search.

    `request` has the flags, and `entries` is the config's `models`. `seeds` are those that the
    winners are to be fitted with; the search itself uses `validation.seed`.
    """
    options, runner = validation.options, validation.runner
    composites = [spec for spec in specs if spec.composite]
    for composite in composites:
        refuse_structural_axes(composite, axis_names(composite, options, request))

    def search_of(spec: ModelSpec, options: TuneOptions, request: Request) -> Search:
        return Search(
            spec, grid_of(spec, options, request, validation.fit_data[-1].view), options.metric
        )

    searches = {c.name: search_of(c, options, request) for c in specs if not c.composite}
    task_kind = validation.fit_data[-1].task_kind
    components = {c.name: components_of(c, entries, task_kind.keep_repeats) for c in composites}
    component_searches = {
        spec.name: search_of(spec, _for_component(spec, options), Request())
        for parts in components.values()
        for spec in parts
        if spec.name not in searches
    }
    _run_searches(validation, [*searches.values(), *component_searches.values()])
    for composite in composites:
        parts = [(searches | component_searches)[spec.name] for spec in components[composite.name]]
        searches[composite.name] = search_of(
            settled_spec(validation, composite, parts), options, request
        )
    _run_searches(validation, [searches[composite.name] for composite in composites])
    if runner.reused:
        log.info("Reused %d finished trials, and ran %d.", runner.reused, runner.computed)
    return Winners(
        [_winning_choice(s, validation, seeds) for s in searches.values() if s.winner],
        {name: _tuning_rows(search, options) for name, search in searches.items()},
        [failure for search in searches.values() if (failure := _check_search(search, options))],
    )


def baseline_choice(runner: Runner, spec: ModelSpec, options: TuneOptions, seeds: range) -> Choice:
    """Chooses the parameters of a baseline that has no saved fit, always by a grid."""
    options = options.model_copy(update={"search": "grid"})
    if not axis_names(spec, options, Request()):
        return untuned_choice(spec, seeds)
    if not runner.dataset.manifest.has_valid:
        log.info("There is no `valid` part, so %s is not tuned.", spec.name)
        return untuned_choice(spec, seeds)
    validation = Validation(runner, runner.dataset.validation(options.periods), options, seeds[0])
    search = Search(
        spec, grid_of(spec, options, Request(), validation.fit_data[-1].view), options.metric
    )
    search_grids(validation, [search])
    return _winning_choice(search, validation, seeds)


def _for_component(component: ModelSpec, options: TuneOptions) -> TuneOptions:
    """Leaves out a `tune.grid` that is meant for other models than this component."""
    meant = options.grid.keys() & component.schema.default_axes
    return options if meant else options.model_copy(update={"grid": {}})


def _run_searches(validation: Validation, searches: Sequence[Search]) -> None:
    sampled = [
        search
        for search in searches
        if validation.options.search == "tpe" and _needs_sampler(search)
    ]
    if sampled:
        with needs_extra("optuna", "--search tpe"):
            from toccf_cli.tuning.tpe import search_tpe
    search_grids(validation, [search for search in searches if search not in sampled])
    for search in sampled:
        search_tpe(validation, search)


def _needs_sampler(search: Search) -> bool:
    """Tells whether TPE has anything to sample. Early stopping alone needs no sampler."""
    algorithm = search.spec.algorithm
    epochs_axis = algorithm.epochs if algorithm.patience else None
    return any(axis != epochs_axis or not values for axis, values in search.grid.items())


def _winning_choice(search: Search, validation: Validation, seeds: range) -> Choice:
    """Returns the search's winner as a choice, with a record of how it was searched for."""
    assert search.winner is not None
    choice = make_choice(search.spec, search.winner.setting.params.model_dump(), seeds)
    options = validation.options
    method: dict[str, Any] = {"method": options.search, "metric": options.metric}
    if "periods" in options.model_fields_set:
        method["periods"] = options.periods
    if options.objective[0] == VALUE:
        method["values"] = validation.runner.dataset.values_key
    if record := metric_record(options.objective[:1], validation.runner.dataset):
        method["metric_record"] = record
    if METRICS[options.objective[0]].sign < 0:
        method["lower_is_better"] = True
    return replace(choice, grid=search.grid, search=method, valid_score=search.winner.value)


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
            "sign": METRICS[metric].sign,  # for a report that has not loaded the metric
        }
        for point in search.points
    ]


def _check_search(search: Search, options: TuneOptions) -> str | None:
    """Logs a search's warnings, and returns an error message if it has no winner."""
    name, points = search.spec.name, search.points
    if search.winner is None:
        return f"Every trial of {name} diverged; {search.spec.schema.divergence_advice} with --set."
    if diverged := sum(point.status == "diverged" for point in points):
        log.warning("%s diverged in %d of %d trials.", name, diverged, len(points))
    if options.search == "grid":
        warn_on_edges(name, search.grid, search.winner.setting.params.model_dump())
    return None
