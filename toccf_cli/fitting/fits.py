"""Fits models whose parameters are settled, and saves them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from toccf_cli.config.model_specs import ModelSpec
from toccf_cli.data.tasks import FitData
from toccf_cli.errors import ToccfError
from toccf_cli.fitting.runner import Runner
from toccf_cli.models.scorers import Scorer
from toccf_cli.store.choices import Choice
from toccf_cli.store.dataset import Dataset
from toccf_cli.store.saved_models import Use, save_model
from toccf_cli.store.trial_store import Trial

Scorers = dict[tuple[Use, int], Scorer]  # by use ("valid", "test" or "final") and seed


def make_choice(spec: ModelSpec, params: Mapping[str, Any], seeds: Sequence[int]) -> Choice:
    """Returns a choice of these parameters. A deterministic model gets only the first seed."""
    choice = Choice(spec.name, spec.kind, dict(params), list(seeds))
    return choice if choice.setting().random else replace(choice, seeds=choice.seeds[:1])


def untuned_choice(spec: ModelSpec, seeds: Sequence[int]) -> Choice:
    """Returns a choice of the spec's own parameters, with no search."""
    return make_choice(spec, spec.params().model_dump(), seeds)


def fit_data_of(dataset: Dataset, choice: Choice, use: Use) -> FitData:
    """Returns the data to fit on, for scoring on `valid` or `test`, or for a final model."""
    if use == "final":
        return dataset.fit_data("everything")
    return dataset.fit_data_for(use, any(a.learns_from_valid for a in choice.setting().algorithms))


def fit_scorers(
    runner: Runner, choices: Sequence[Choice], fit_data: Callable[[Choice], Mapping[Use, FitData]]
) -> tuple[list[tuple[Choice, Scorers]], dict[str, str]]:
    """Fits the choices in parallel, with each of their seeds.

    `fit_data` gives a choice's training data for each use. The result is each successful choice
    with its scorers, and an error message for each model that diverged, by its name.
    """
    for choice in choices:
        if choice.setting().needs_tuning:
            raise ToccfError(
                f"{choice.name} learns its weights on `valid`; run `toccf tune -m {choice.name}`."
            )
    plans = [
        {
            (use, seed): Trial(choice.setting(seed), data)
            for use, data in fit_data(choice).items()
            for seed in choice.seeds
        }
        for choice in choices
    ]
    fitted, diverged = runner.try_fit([trial for plan in plans for trial in plan.values()])
    finished, failures = [], {}
    for choice, plan in zip(choices, plans, strict=True):
        if failed := [diverged[trial] for trial in plan.values() if trial in diverged]:
            failures[choice.name] = failed[0].sentence(choice.name, len(choice.seeds) > 1)
        else:
            finished.append((choice, {key: fitted[trial] for key, trial in plan.items()}))
    return finished, failures


def fit_and_save(runner: Runner, choices: Sequence[Choice], final: bool = False) -> dict[str, str]:
    """Fits and saves the models. Returns an error message for each that diverged, by name.

    With `final`, they learn from the whole log, and otherwise they are fitted for valid and test.
    """
    dataset = runner.dataset

    def fit_data(choice: Choice) -> dict[Use, FitData]:
        if final:
            return {"final": fit_data_of(dataset, choice, "final")}
        test, valid = fit_data_of(dataset, choice, "test"), fit_data_of(dataset, choice, "valid")
        return {"test": test} if test is valid else {"valid": valid, "test": test}

    finished, failures = fit_scorers(runner, choices, fit_data)
    for choice, scorers in finished:
        save_model(dataset, choice, scorers, runner.workers.remote_machines())
    return failures


def raise_failures(failures: Iterable[str]) -> None:
    """Raises one error that joins the messages, if there are any."""
    if message := " ".join(failures):
        raise ToccfError(message)
