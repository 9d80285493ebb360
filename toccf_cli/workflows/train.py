"""Fit models with settled parameters, and save them."""

import logging
from dataclasses import replace

from toccf_cli.config.choices import Choice, Request, experiment_models, select
from toccf_cli.config.schema import Config
from toccf_cli.errors import UsageError
from toccf_cli.fitting.fits import fit_and_save, raise_failures, untuned_fit
from toccf_cli.fitting.runner import open_runner
from toccf_cli.models.own.named_models import is_unnamed
from toccf_cli.models.own.references import without_folder
from toccf_cli.models.settings import make_params
from toccf_cli.store.dataset import Dataset
from toccf_cli.store.saved_models import Fit, SavedModel, saved_models

log = logging.getLogger(__name__)


def train(dataset: Dataset, config: Config, request: Request, final: bool = False) -> list[Fit]:
    earlier = _earlier_fits(dataset, request) if final else {}
    kinds = {name: model.fit.kind for name, model in earlier.items()}
    names = request.models or [*experiment_models(config.models, dataset.keeps_repeats), *earlier]
    choices = select(config.models, replace(request, models=names), saved_kinds=kinds)
    if final and config.seeds > 1:
        log.info("A final model is fitted with one seed only.")
    seed = config.seed if "seed" in config.model_fields_set else None
    fits = [
        _final_fit(choice, earlier.get(choice.name), dataset, seed)
        if final
        else untuned_fit(choice, config.training_seeds)
        for choice in choices
    ]
    unready = [fit.name for fit in fits if fit.setting().needs_tuning]
    if not request.models and 0 < len(unready) < len(fits):
        log.info("Left out, needing `toccf tune` and a `valid` part: %s.", ", ".join(unready))
        fits = [fit for fit in fits if fit.name not in unready]
    lacking = [fit.name for fit in fits if any(map(is_unnamed, fit.setting().kinds))]
    if not request.models and 0 < len(lacking) < len(fits):
        log.info("Left out, needing -m FILE.py:NAME or the config: %s.", ", ".join(lacking))
        fits = [fit for fit in fits if fit.name not in lacking]
    with open_runner(dataset, config.tune.workers, config.tune.scheduler, request.force) as runner:
        raise_failures(fit_and_save(runner, fits, final))
    return fits


def _earlier_fits(dataset: Dataset, request: Request) -> dict[str, SavedModel]:
    """What holds each model's parameters: its evaluated fit or, for a tuned one, its final fit."""
    finals = saved_models(dataset, final=True)
    tuned = {name: model for name, model in finals.items() if model.fit.search}
    evaluated = saved_models(dataset, needed=request.models)
    # A refresh leaves evaluated fits behind, and may have retuned the final ones.
    overtaken = {
        name: finals[name]
        for name in finals.keys() & evaluated.keys()
        if finals[name].is_current(dataset) and not evaluated[name].is_current(dataset)
    }
    return tuned | evaluated | overtaken


def _final_fit(
    choice: Choice, earlier: SavedModel | None, dataset: Dataset, seed: int | None
) -> Fit:
    """Parameters outlive the data that they were chosen on, but then give way to the config's."""
    if earlier is None or without_folder(earlier.fit.kind) != without_folder(choice.kind):
        if choice.schema.default_axes:
            log.info("%s has no earlier fit, so its parameters are not tuned.", choice.name)
        return untuned_fit(choice, [seed or 0])
    fit, current = replace(earlier.fit, kind=choice.kind), earlier.is_current(dataset)
    if earlier.is_edited() and not is_unnamed(choice.kind):  # some parameters may be gone
        fit = replace(fit, params={k: v for k, v in fit.params.items() if k in choice.keys})
        fit = replace(fit, grid={axis: fit.grid[axis] for axis in fit.grid if axis in fit.params})
    if choice.composite and "components" in choice.assigned:
        raise UsageError(f"New components must be tuned; run `toccf tune -m {fit.name}` first.")
    given = choice.schema.overridden(fit.params, choice.assigned if current else choice.fixed)
    params = make_params(fit.kind, given, fit.name).model_dump()
    seeds = [fit.seeds[0] if seed is None else seed]
    kept = (
        replace(fit, seeds=seeds)
        if params == fit.params
        else Fit(fit.name, fit.kind, params, seeds)
    )
    if not current and choice.keys:
        log.info(
            "%s keeps the parameters that were %s on an earlier version of the %s (%s); "
            "`toccf tune` chooses them again.",
            fit.name,
            "tuned" if fit.search else "set",
            "code" if earlier.is_edited() else "data",
            kept.summary(),
        )
    return kept
