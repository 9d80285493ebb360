"""Choose parameters on `valid`, and keep the winning models."""

import logging

from toccf_cli.config.choices import Choice, Request, select
from toccf_cli.config.schema import Config
from toccf_cli.fitting.fits import fit_and_save, raise_failures
from toccf_cli.fitting.runner import open_runner
from toccf_cli.store.dataset import Dataset
from toccf_cli.store.result_store import store_tuning
from toccf_cli.store.saved_models import Fit
from toccf_cli.tuning.search import Judge
from toccf_cli.tuning.winners import choose_winners

log = logging.getLogger(__name__)


def tune(dataset: Dataset, config: Config, request: Request) -> list[Fit]:
    choices = _with_axes(select(config.models, request, dataset.keeps_repeats), request)
    options = config.tune
    bases = dataset.validation(options.periods)
    with open_runner(dataset, options.workers, options.scheduler, request.force) as runner:
        judge = Judge(runner, bases, options, config.seed)
        winners = choose_winners(judge, choices, request, config.models, config.training_seeds)
        failures = fit_and_save(runner, winners.fits)
    kinds = {choice.name: choice.kind for choice in choices}
    store_tuning(dataset, winners.rows, kinds, config.evaluate.raw)
    raise_failures([*winners.failures, *failures])
    return winners.fits


def tune_all(dataset: Dataset, config: Config, request: Request) -> list[Fit]:
    """As `tune`, and then a model that has none of the named axes gets its own grid."""
    fits = tune(dataset, config, request)
    for choice in select(config.models, request, dataset.keeps_repeats):
        if not choice.algorithm.quick and choice.name not in {fit.name for fit in fits}:
            own = Request([choice.name], choice.assigned, force=request.force)
            fits += tune(dataset, config, own)
    return fits


def _with_axes(choices: list[Choice], request: Request) -> list[Choice]:
    """Once axes are named, leave out the models that have none of them."""
    named = {*request.grid, *request.values}
    for axis in named & request.assigned.keys():
        log.info("--set fixes %s, so it is not searched.", axis)
    kept = [choice for choice in choices if not named or named & set(choice.keys)]
    skipped = [choice.name for choice in choices if choice not in kept]
    if skipped:
        log.info("Left out of this search, having none of its axes: %s.", ", ".join(skipped))
    return kept
