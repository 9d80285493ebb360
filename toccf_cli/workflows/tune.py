"""Choose parameters on `valid`, and keep the winning models."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from toccf_cli.config.choices import Choice, Request, select
from toccf_cli.config.schema import Config
from toccf_cli.errors import UsageError, needs_extra
from toccf_cli.fitting.runner import Runner
from toccf_cli.fitting.workers import open_workers
from toccf_cli.store import result_store as results
from toccf_cli.store.saved_models import Fit
from toccf_cli.store.workdir import Dataset
from toccf_cli.tuning.composites import blend_components, component_grid, learn_blend
from toccf_cli.tuning.grids import axis_names, grid_of, warn_on_edges
from toccf_cli.tuning.search import Search, search_grids
from toccf_cli.workflows.train import fit_and_save, raise_failures, settle, untuned_fit

log = logging.getLogger(__name__)


def tune(dataset: Dataset, config: Config, request: Request) -> list[Fit]:
    choices = _with_axes(select(config, request, dataset.keeps_repeats), config, request)
    blends = [choice for choice in choices if choice.kind == "blend"]
    for blend in blends:
        if axes := axis_names(blend, config, request):
            raise UsageError(f"A blend has no axis {axes[0]!r}; define a variant for each value.")
    singles = [choice for choice in choices if choice.kind != "blend"]
    train = dataset.task("valid").train
    searches = {
        choice.name: Search(choice, grid_of(choice, config, request, train), config.tune.metric)
        for choice in singles
    }
    components = {b.name: blend_components(b, config, dataset.keeps_repeats) for b in blends}
    hidden = {
        choice.name: Search(choice, component_grid(choice, config, train), config.tune.metric)
        for parts in components.values()
        for choice in parts
        if choice.name not in searches
    }
    with open_workers(config.tune) as workers:
        runner = Runner(dataset, workers, request.force)
        _run_searches(runner, [*searches.values(), *hidden.values()], config)
        if runner.reused:
            log.info("Reused %d finished trials, and ran %d.", runner.reused, runner.computed)
        fits = [_winning_fit(search, config) for search in searches.values() if search.winner]
        rows = {name: _tuning_rows(search, config) for name, search in searches.items()}
        for blend in blends:
            parts = [(searches | hidden)[choice.name] for choice in components[blend.name]]
            fits.append(learn_blend(runner, blend, parts, config))
            rows[blend.name] = [_row(fits[-1].params, fits[-1].valid_score, "ok", True, config)]
        failures = fit_and_save(runner, fits)
    kinds = {choice.name: choice.kind for choice in choices}
    results.store_tuning(dataset, rows, kinds, config.evaluate.raw)
    raise_failures([*_report_findings(searches.values(), config), *failures])
    return fits


def tune_all(dataset: Dataset, config: Config, request: Request) -> list[Fit]:
    """As `tune`, and then a model that has none of the named axes gets its own grid."""
    fits = tune(dataset, config, request)
    for choice in select(config, request, dataset.keeps_repeats):
        if not choice.quick and choice.name not in {fit.name for fit in fits}:
            own = Request([choice.name], choice.assigned, force=request.force)
            fits += tune(dataset, config, own)
    return fits


def save_baselines(dataset: Dataset, config: Config, choices: Sequence[Choice]) -> None:
    with open_workers(config.tune.model_copy(update={"scheduler": None})) as workers:
        runner = Runner(dataset, workers)
        fits = [quick_fit(runner, choice, config) for choice in choices]
        raise_failures(fit_and_save(runner, fits))


def quick_fit(runner: Runner, choice: Choice, config: Config) -> Fit:
    """The parameters for a baseline that has no saved fit."""
    config = config.model_copy(update={"tune": config.tune.model_copy(update={"search": "grid"})})
    if not axis_names(choice, config, Request()):
        return untuned_fit(choice, config)
    if not runner.dataset.manifest.has_valid:
        log.info("There is no `valid` part, so %s is not tuned.", choice.name)
        return untuned_fit(choice, config)
    train = runner.dataset.task("valid").train
    search = Search(choice, grid_of(choice, config, Request(), train), config.tune.metric)
    search_grids(runner, [search], config)
    return _winning_fit(search, config)


def _with_axes(choices: list[Choice], config: Config, request: Request) -> list[Choice]:
    """Once axes are named, leave out the models that have none of them."""
    named = {*request.grid, *request.values}
    for axis in named & request.assigned.keys():
        log.info("--set fixes %s, so it is not searched.", axis)
    kept = [choice for choice in choices if not named or named & set(choice.keys)]
    skipped = [choice.name for choice in choices if choice not in kept]
    if skipped:
        log.info("Left out of this search, having none of its axes: %s.", ", ".join(skipped))
    return kept


def _run_searches(runner: Runner, searches: Sequence[Search], config: Config) -> None:
    sampled = [search for search in searches if config.tune.search == "tpe" and search.grid]
    if sampled:
        with needs_extra("optuna", "--search tpe"):
            from toccf_cli.tuning.tpe import search_tpe
    search_grids(runner, [search for search in searches if search not in sampled], config)
    for search in sampled:
        search_tpe(runner, search, config)


def _winning_fit(search: Search, config: Config) -> Fit:
    assert search.winner is not None
    fit = settle(search.choice, search.winner.trial.params.model_dump(), config)
    method = {"method": config.tune.search, "metric": config.tune.metric}
    return replace(fit, grid=search.grid, search=method, valid_score=search.winner.value)


def _tuning_rows(search: Search, config: Config) -> list[dict[str, Any]]:
    winner = search.winner
    return [
        _row(point.trial.params.model_dump(), point.value, point.status, point is winner, config)
        for point in search.points
    ]


def _row(
    params: dict[str, Any], value: float | None, status: str, best: bool, config: Config
) -> dict[str, Any]:
    metric, k = config.tune.objective
    return {
        "params": params,
        "metric": metric,
        "k": k,
        "value": value,
        "status": status,
        "best": best,
    }


def _report_findings(searches: Iterable[Search], config: Config) -> list[str]:
    """Give the warnings, and return a sentence on each search that has no winner."""
    failures = []
    for search in searches:
        name, points = search.choice.name, search.points
        diverged = sum(point.status == "diverged" for point in points)
        if search.winner is None:
            failures.append(f"Every trial of {name} diverged; lower gamma with --set.")
        elif diverged:
            log.warning("%s diverged in %d of %d trials.", name, diverged, len(points))
        if search.winner and config.tune.search == "grid":
            warn_on_edges(name, search.grid, search.winner.trial.params.model_dump())
    return failures
