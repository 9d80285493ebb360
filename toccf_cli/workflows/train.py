"""Fit models with settled parameters, and save them."""

import logging
from dataclasses import replace

from toccf_cli.config.model_specs import ModelSpec, Request, experiment_models, select
from toccf_cli.config.schema import Config
from toccf_cli.errors import UsageError
from toccf_cli.fitting.fits import fit_and_save, raise_failures, untuned_choice
from toccf_cli.fitting.runner import open_runner
from toccf_cli.models.plugins.references import without_folder
from toccf_cli.models.plugins.registry import is_unloaded
from toccf_cli.models.settings import make_params
from toccf_cli.store.dataset import Dataset
from toccf_cli.store.saved_models import Choice, SavedModel, saved_models

log = logging.getLogger(__name__)


def train(dataset: Dataset, config: Config, request: Request, final: bool = False) -> list[Choice]:
    earlier = _earlier_fits(dataset, request) if final else {}
    kinds = {name: model.choice.kind for name, model in earlier.items()}
    names = request.models or [*experiment_models(config.models, dataset.keeps_repeats), *earlier]
    specs = select(config.models, replace(request, models=names), saved_kinds=kinds)
    if final and config.seeds > 1:
        log.info("A final model is fitted with one seed only.")
    seed = config.seed if "seed" in config.model_fields_set else None
    choices = [
        _final_fit(spec, earlier.get(spec.name), dataset, seed)
        if final
        else untuned_choice(spec, config.training_seeds)
        for spec in specs
    ]
    unready = [choice.name for choice in choices if choice.setting().needs_tuning]
    if not request.models and 0 < len(unready) < len(choices):
        log.info("Left out, needing `toccf tune` and a `valid` part: %s.", ", ".join(unready))
        choices = [choice for choice in choices if choice.name not in unready]
    lacking = [choice.name for choice in choices if any(map(is_unloaded, choice.setting().kinds))]
    if not request.models and 0 < len(lacking) < len(choices):
        log.info("Left out, needing -m FILE.py:NAME or the config: %s.", ", ".join(lacking))
        choices = [choice for choice in choices if choice.name not in lacking]
    with open_runner(dataset, config.tune.workers, config.tune.scheduler, request.force) as runner:
        raise_failures(fit_and_save(runner, choices, final))
    return choices


def _earlier_fits(dataset: Dataset, request: Request) -> dict[str, SavedModel]:
    """What holds each model's parameters: its evaluated fit or, for a tuned one, its final fit."""
    finals = saved_models(dataset, final=True)
    tuned = {name: model for name, model in finals.items() if model.choice.search}
    evaluated = saved_models(dataset, needed=request.models)
    # A refresh leaves evaluated fits behind, and may have retuned the final ones.
    overtaken = {
        name: finals[name]
        for name in finals.keys() & evaluated.keys()
        if finals[name].is_current(dataset) and not evaluated[name].is_current(dataset)
    }
    return tuned | evaluated | overtaken


def _final_fit(
    spec: ModelSpec, earlier: SavedModel | None, dataset: Dataset, seed: int | None
) -> Choice:
    """Parameters outlive the data that they were chosen on, but then give way to the config's."""
    if earlier is None or without_folder(earlier.choice.kind) != without_folder(spec.kind):
        if spec.schema.default_axes:
            log.info("%s has no earlier fit, so its parameters are not tuned.", spec.name)
        return untuned_choice(spec, [seed or 0])
    choice, current = replace(earlier.choice, kind=spec.kind), earlier.is_current(dataset)
    if earlier.is_edited() and not is_unloaded(spec.kind):  # some parameters may be gone
        choice = replace(choice, params={k: v for k, v in choice.params.items() if k in spec.keys})
        choice = replace(
            choice, grid={axis: choice.grid[axis] for axis in choice.grid if axis in choice.params}
        )
    if spec.composite and "components" in spec.assigned:
        raise UsageError(f"New components must be tuned; run `toccf tune -m {choice.name}` first.")
    given = spec.schema.overridden(choice.params, spec.assigned if current else spec.fixed)
    params = make_params(choice.kind, given, choice.name).model_dump()
    seeds = [choice.seeds[0] if seed is None else seed]
    kept = (
        replace(choice, seeds=seeds)
        if params == choice.params
        else Choice(choice.name, choice.kind, params, seeds)
    )
    if not current and spec.keys:
        log.info(
            "%s keeps the parameters that were %s on an earlier version of the %s (%s); "
            "`toccf tune` chooses them again.",
            choice.name,
            "tuned" if choice.search else "set",
            "code" if earlier.is_edited() else "data",
            kept.summary(),
        )
    return kept
