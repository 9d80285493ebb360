"""Fits models without a search for parameters, and saves them."""

import logging
from dataclasses import replace

from toccf_cli.config.model_specs import Request, experiment_models, select
from toccf_cli.config.schema import Config
from toccf_cli.fitting.fits import fit_and_save, raise_failures, untuned_choice
from toccf_cli.fitting.runner import open_runner
from toccf_cli.models.plugins.registry import is_unloaded
from toccf_cli.store.choices import Choice, Command, record_choices
from toccf_cli.store.dataset import Dataset
from toccf_cli.store.saved_models import saved_models
from toccf_cli.workflows.choices import final_choice, last_choices, under_config

log = logging.getLogger(__name__)


def train(dataset: Dataset, config: Config, request: Request, final: bool = False) -> list[Choice]:
    """Fits and saves the models, and returns their choices of parameters.

    With `final`, it fits on every event, with the parameters that were last chosen for each model.
    """
    saved_models(dataset, needed=request.models if final else ())  # refuses a broken folder
    last = last_choices(dataset, config) if final else {}
    kinds = {name: entry.choice.kind for name, entry in last.items()}
    others = () if config.lists_models else last  # a config that names models excludes others
    names = request.models or [*experiment_models(config.models, dataset.manifest), *others]
    specs = select(config.models, replace(request, models=names), dataset.manifest, kinds)
    commands: dict[str, Command]  # the models whose choice is recorded, and under which command
    if final:
        if config.seeds > 1:
            log.info("A final model is fitted with one seed only.")
        choices = [final_choice(dataset, config, spec, last.get(spec.name)) for spec in specs]
        commands = {
            spec.name: "train --final --set"
            for spec, choice in zip(specs, choices, strict=True)
            if spec.fixed
            and not (spec.name in last and _same_params(last[spec.name].choice, choice))
        }
    else:
        choices = under_config(config, [untuned_choice(s, config.training_seeds) for s in specs])
        commands = {spec.name: "train --set" if spec.fixed else "train" for spec in specs}
    if not request.models:
        choices = _without_unfittable(choices)
    with open_runner(dataset, config.tune.workers, config.tune.scheduler, request.force) as runner:
        failures = fit_and_save(runner, choices, final)
    for choice in choices:
        if choice.name in commands and choice.name not in failures:
            record_choices(dataset, [choice], commands[choice.name])
    raise_failures(failures.values())
    return choices


def _same_params(earlier: Choice, choice: Choice) -> bool:
    return (earlier.kind, earlier.params) == (choice.kind, choice.params)


def _without_unfittable(choices: list[Choice]) -> list[Choice]:
    """Leaves out the models that lack tuning or their code, unless that would leave none."""
    untuned = [choice.name for choice in choices if choice.setting().needs_tuning]
    if 0 < len(untuned) < len(choices):
        log.info("Left out, needing `toccf tune` and a `valid` part: %s.", ", ".join(untuned))
        choices = [choice for choice in choices if choice.name not in untuned]
    no_code = [choice.name for choice in choices if any(map(is_unloaded, choice.setting().kinds))]
    if 0 < len(no_code) < len(choices):
        log.info("Left out, needing -m FILE.py:NAME or the config: %s.", ", ".join(no_code))
        choices = [choice for choice in choices if choice.name not in no_code]
    return choices
