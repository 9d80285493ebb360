"""Fit models with settled parameters, and save them."""

import logging
from collections.abc import Sequence
from dataclasses import replace

from toccf_cli.config.choices import (
    KINDS,
    Choice,
    Request,
    experiment_models,
    make_params,
    select,
)
from toccf_cli.config.schema import Config
from toccf_cli.errors import ToccfError, UsageError
from toccf_cli.fitting.runner import Runner, divergence
from toccf_cli.fitting.workers import open_workers
from toccf_cli.models.blend.mixture import BlendParams, assemble
from toccf_cli.models.scorers import Scorer
from toccf_cli.store.saved_models import Fit, SavedModel, current_models, save_model
from toccf_cli.store.trial_store import Trial
from toccf_cli.store.workdir import Basis, Dataset

log = logging.getLogger(__name__)

Scorers = dict[tuple[Basis, int], Scorer]  # by basis and seed


def train(dataset: Dataset, config: Config, request: Request, final: bool = False) -> list[Fit]:
    current = current_models(dataset) if final else {}
    kinds = {name: model.fit.kind for name, model in current.items()}
    names = request.models or [*experiment_models(config, dataset.keeps_repeats), *current]
    choices = select(config, replace(request, models=names), saved_kinds=kinds)
    unweighted = [
        choice.name
        for choice in choices
        if choice.kind == "blend" and "parts" not in choice.fixed and choice.name not in current
    ]
    if not request.models and 0 < len(unweighted) < len(choices):
        log.info("Left out, needing `toccf tune` and a `valid` part: %s.", ", ".join(unweighted))
        choices = [choice for choice in choices if choice.name not in unweighted]
    if final and config.seeds > 1:
        log.info("A final model is fitted with one seed only.")
    fits = [
        _final_fit(choice, config, current.get(choice.name))
        if final
        else untuned_fit(choice, config)
        for choice in choices
    ]
    with open_workers(config.tune) as workers:
        raise_failures(fit_and_save(Runner(dataset, workers, request.force), fits, final))
    return fits


def untuned_fit(choice: Choice, config: Config) -> Fit:
    return settle(choice, choice.params().model_dump(), config)


def settle(choice: Choice, params: dict[str, object], config: Config) -> Fit:
    """A fit over the config's seeds, or over one if the model has no randomness."""
    fit = Fit(choice.name, choice.kind, params, list(config.training_seeds))
    return fit if is_random(fit) else replace(fit, seeds=fit.seeds[:1])


def _final_fit(choice: Choice, config: Config, current: SavedModel | None) -> Fit:
    if current is None:
        if choice.keys:
            log.info("%s has no current fit, so its parameters are not tuned.", choice.name)
        return replace(untuned_fit(choice, config), seeds=[config.seed])
    fit = current.fit
    if fit.kind == "blend" and "components" in choice.assigned:
        raise UsageError(f"New components need new weights; run `toccf tune -m {fit.name}` first.")
    given = KINDS[fit.kind].overridden(fit.params, choice.assigned)
    params = make_params(fit.kind, given, fit.name).model_dump()
    seed = config.seed if "seed" in config.model_fields_set else fit.seeds[0]
    if params != fit.params:
        return Fit(fit.name, fit.kind, params, [seed])
    return replace(fit, seeds=[seed])


def trials_of(fit: Fit, seed: int, basis: Basis) -> list[Trial]:
    """One trial, or one for each part of a blend."""
    params = make_params(fit.kind, fit.params, fit.name)
    if not isinstance(params, BlendParams):
        return [Trial(fit.kind, params, seed, basis)]
    if not params.parts:
        raise ToccfError(
            f"{fit.name} learns its weights on `valid`; run `toccf tune -m {fit.name}`."
        )
    return [
        Trial(part.kind, make_params(part.kind, part.params, fit.name), seed, basis)
        for part in params.parts
    ]


def is_random(fit: Fit) -> bool:
    return any(trial.iterative for trial in trials_of(fit, 0, "train"))


def fit_scorers(
    runner: Runner, fits: Sequence[Fit], bases: Sequence[Basis]
) -> tuple[list[tuple[Fit, Scorers]], list[str]]:
    """Fit side by side: the fits that end well, and a sentence on each that diverged."""
    plans = [
        {(basis, seed): trials_of(fit, seed, basis) for basis in bases for seed in fit.seeds}
        for fit in fits
    ]
    fitted, diverged = runner.attempt(
        [trial for plan in plans for trials in plan.values() for trial in trials]
    )

    def scorer_of(fit: Fit, trials: list[Trial]) -> Scorer:
        if fit.kind == "blend":
            return assemble(BlendParams(**fit.params), [fitted[trial] for trial in trials])
        return fitted[trials[0]]

    finished, failures = [], []
    for fit, plan in zip(fits, plans, strict=True):
        failed = [trial for trials in plan.values() for trial in trials if trial in diverged]
        if failed:
            failures.append(divergence(_name_fit(fit, failed[0]), failed[0], diverged[failed[0]]))
        else:
            finished.append((fit, {key: scorer_of(fit, trials) for key, trials in plan.items()}))
    return finished, failures


def fit_and_save(runner: Runner, fits: Sequence[Fit], final: bool = False) -> list[str]:
    """Save every fit that ends well, and return a sentence on each that diverged."""
    dataset = runner.dataset
    bases: list[Basis] = ["everything"] if final else ["train"]
    if not final and dataset.manifest.refits:
        bases.append("refit")
    finished, failures = fit_scorers(runner, fits, bases)
    for fit, scorers in finished:
        save_model(dataset, fit, scorers, runner.workers.remote_machines())
    return failures


def _name_fit(fit: Fit, trial: Trial) -> str:
    """Which of a model's fits a trial is, where it has several."""
    details = [f"its {trial.kind} part"] if fit.kind == "blend" else []
    if len(fit.seeds) > 1:
        details.append(f"seed {trial.seed}")
    if trial.basis == "refit":
        details.append("refitted on train + valid")
    return f"{fit.name} ({', '.join(details)})" if details else fit.name


def raise_failures(failures: Sequence[str]) -> None:
    if failures:
        raise ToccfError(" ".join(failures))
