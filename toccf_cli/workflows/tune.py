"""Choose parameters on `valid`, and keep the winning models."""

import logging

from toccf_cli.config.model_specs import ModelSpec, Request, select
from toccf_cli.config.schema import Config
from toccf_cli.fitting.fits import fit_and_save, raise_failures
from toccf_cli.fitting.runner import open_runner
from toccf_cli.store.dataset import Dataset
from toccf_cli.store.result_store import store_tuning
from toccf_cli.store.saved_models import Choice
from toccf_cli.tuning.search import Validation
from toccf_cli.tuning.winners import choose_winners

log = logging.getLogger(__name__)


def tune(dataset: Dataset, config: Config, request: Request) -> list[Choice]:
    specs = _with_axes(select(config.models, request, dataset.keeps_repeats), request)
    options = config.tune
    fit_data = dataset.validation(options.periods)
    with open_runner(dataset, options.workers, options.scheduler, request.force) as runner:
        validation = Validation(runner, fit_data, options, config.seed)
        winners = choose_winners(validation, specs, request, config.models, config.training_seeds)
        failures = fit_and_save(runner, winners.choices)
    kinds = {spec.name: spec.kind for spec in specs}
    store_tuning(dataset, winners.rows, kinds, config.evaluate.raw)
    raise_failures([*winners.failures, *failures])
    return winners.choices


def tune_all(dataset: Dataset, config: Config, request: Request) -> list[Choice]:
    """As `tune`, and then a model that has none of the named axes gets its own grid."""
    choices = tune(dataset, config, request)
    for spec in select(config.models, request, dataset.keeps_repeats):
        if not spec.algorithm.quick and spec.name not in {choice.name for choice in choices}:
            own = Request([spec.name], spec.assigned, force=request.force)
            choices += tune(dataset, config, own)
    return choices


def _with_axes(specs: list[ModelSpec], request: Request) -> list[ModelSpec]:
    """Once axes are named, leave out the models that have none of them."""
    named = {*request.grid, *request.values}
    for axis in named & request.assigned.keys():
        log.info("--set fixes %s, so it is not searched.", axis)
    kept = [spec for spec in specs if not named or named & set(spec.keys)]
    skipped = [spec.name for spec in specs if spec not in kept]
    if skipped:
        log.info("Left out of this search, having none of its axes: %s.", ", ".join(skipped))
    return kept
