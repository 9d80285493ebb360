"""Fit models whose parameters are settled, and save them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from toccf_cli.config.choices import Choice
from toccf_cli.data.tasks import Basis
from toccf_cli.errors import ToccfError
from toccf_cli.fitting.runner import Runner
from toccf_cli.models.scorers import Scorer
from toccf_cli.store.dataset import Dataset
from toccf_cli.store.saved_models import Fit, Use, save_model
from toccf_cli.store.trial_store import Trial

Scorers = dict[tuple[Use, int], Scorer]  # by use and seed


def settle(choice: Choice, params: Mapping[str, Any], seeds: Sequence[int]) -> Fit:
    """A fit over the seeds, or over one if the model has no randomness."""
    fit = Fit(choice.name, choice.kind, dict(params), list(seeds))
    return fit if fit.setting().random else replace(fit, seeds=fit.seeds[:1])


def untuned_fit(choice: Choice, seeds: Sequence[int]) -> Fit:
    return settle(choice, choice.params().model_dump(), seeds)


def basis_of(dataset: Dataset, fit: Fit, use: Use) -> Basis:
    if use == "final":
        return dataset.basis("everything")
    return dataset.basis_for(use, any(a.learns_from_valid for a in fit.setting().algorithms))


def fit_scorers(
    runner: Runner, fits: Sequence[Fit], bases: Callable[[Fit], Mapping[Use, Basis]]
) -> tuple[list[tuple[Fit, Scorers]], list[str]]:
    """Fit side by side: the fits that end well, and a sentence on each that diverged."""
    for fit in fits:
        if fit.setting().needs_tuning:
            raise ToccfError(
                f"{fit.name} learns its weights on `valid`; run `toccf tune -m {fit.name}`."
            )
    plans = [
        {
            (use, seed): Trial(fit.setting(seed), basis)
            for use, basis in bases(fit).items()
            for seed in fit.seeds
        }
        for fit in fits
    ]
    fitted, diverged = runner.attempt([trial for plan in plans for trial in plan.values()])
    finished, failures = [], []
    for fit, plan in zip(fits, plans, strict=True):
        if failed := [diverged[trial] for trial in plan.values() if trial in diverged]:
            failures.append(failed[0].sentence(fit.name, len(fit.seeds) > 1))
        else:
            finished.append((fit, {key: fitted[trial] for key, trial in plan.items()}))
    return finished, failures


def fit_and_save(runner: Runner, fits: Sequence[Fit], final: bool = False) -> list[str]:
    """Save every fit that ends well, and return a sentence on each that diverged."""
    dataset = runner.dataset

    def bases(fit: Fit) -> dict[Use, Basis]:
        if final:
            return {"final": basis_of(dataset, fit, "final")}
        test, valid = basis_of(dataset, fit, "test"), basis_of(dataset, fit, "valid")
        return {"test": test} if test is valid else {"valid": valid, "test": test}

    finished, failures = fit_scorers(runner, fits, bases)
    for fit, scorers in finished:
        save_model(dataset, fit, scorers, runner.workers.remote_machines())
    return failures


def raise_failures(failures: Sequence[str]) -> None:
    if failures:
        raise ToccfError(" ".join(failures))
