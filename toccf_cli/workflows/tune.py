"""Chooses parameters on `valid`, and saves the winning models."""

import logging
import shlex

from toccf_cli.config.model_specs import ModelSpec, Request, select
from toccf_cli.config.schema import Config
from toccf_cli.fitting.fits import fit_and_save, raise_failures
from toccf_cli.fitting.runner import open_runner
from toccf_cli.models.settings import as_text
from toccf_cli.store.choices import Choice, read_choices, record_choices
from toccf_cli.store.dataset import Dataset
from toccf_cli.store.result_store import store_tuning
from toccf_cli.tuning.search import Validation
from toccf_cli.tuning.winners import choose_winners
from toccf_cli.workflows.choices import under_config

log = logging.getLogger(__name__)


def tune(dataset: Dataset, config: Config, request: Request) -> list[Choice]:
    """Searches the parameters of each requested model, and saves and records the winners."""
    specs = _with_axes(select(config.models, request, dataset.manifest), request)
    options = config.tune
    fit_data = dataset.validation(options.periods)
    with open_runner(dataset, options.workers, options.scheduler, request.force) as runner:
        validation = Validation(runner, fit_data, options, config.seed)
        winners = choose_winners(validation, specs, request, config.models, config.training_seeds)
        choices = under_config(config, winners.choices)
        failures = fit_and_save(runner, choices)
    saved = [choice for choice in choices if choice.name not in failures]
    for choice in saved:
        _warn_if_worse(dataset, choice)
    record_choices(dataset, saved, "tune")
    kinds = {spec.name: spec.kind for spec in specs}
    store_tuning(dataset, winners.rows, kinds, config.evaluate.raw)
    raise_failures([*winners.failures, *failures.values()])
    return choices


def tune_all(dataset: Dataset, config: Config, request: Request) -> list[Choice]:
    """Runs `tune`, and then tunes on its default grid each model that the search left out.

    Those are the models with none of the parameters in --grid or --values. Models that fit in
    seconds are skipped, since `evaluate` fits them on the spot.
    """
    choices = tune(dataset, config, request)
    for spec in select(config.models, request, dataset.manifest):
        if not spec.algorithm.quick and spec.name not in {choice.name for choice in choices}:
            alone = Request([spec.name], spec.assigned, force=request.force)
            choices += tune(dataset, config, alone)
    return choices


def _with_axes(specs: list[ModelSpec], request: Request) -> list[ModelSpec]:
    """Leaves out the models that have none of the parameters in --grid or --values, if any."""
    named = {*request.grid, *request.values}
    for axis in named & request.assigned.keys():
        log.info("--set fixes %s, so it is not searched.", axis)
    kept = [spec for spec in specs if not named or named & set(spec.keys)]
    skipped = [spec.name for spec in specs if spec not in kept]
    if skipped:
        log.info("Left out of this search, having none of its axes: %s.", ", ".join(skipped))
    return kept


def _warn_if_worse(dataset: Dataset, winner: Choice) -> None:
    """Warns if a winner replaces a better one, and says how to search around the better one.

    A search never starts from an earlier winner, since its result would then depend on the past.
    """
    earlier = [
        entry.choice
        for entry in read_choices(dataset.folder)
        if entry.choice.name == winner.name
        and entry.command == "tune"
        and entry.is_current(dataset)
    ]
    if not earlier or earlier[-1].objective != winner.objective:
        return
    last = earlier[-1]
    if last.signed_score <= winner.signed_score or last.params == winner.params:
        return
    unsearched = [key for key in last.grid if key not in winner.grid]
    flags = [word for key in unsearched for word in ("--set", f"{key}={as_text(last.params[key])}")]
    around = f", and adding `{shlex.join(flags)}` to this one searches around it" * bool(flags)
    log.warning(
        f"{winner.name}'s new choice is worse on valid than the one that it replaces: "
        f"{winner.search['metric']} is {winner.valid_score:.4f} against {last.valid_score:.4f} "
        f"({last.summary()}). Running the earlier `toccf tune` again restores that{around}."
    )
