"""Finds the model to make lists with, which by default is fitted on every event.

Such a fit is called final. A fit or a choice is current if it was made on the present version of
the data and of the model's code.
"""

import logging
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

from toccf_cli.config.model_specs import find_spec, is_defined
from toccf_cli.config.schema import Config
from toccf_cli.data.item_table import ItemTable
from toccf_cli.data.manifest import iso
from toccf_cli.errors import ToccfError, UsageError
from toccf_cli.fitting.workers import core_count
from toccf_cli.models.scorers import Scorer
from toccf_cli.serving.recommender import Recommender
from toccf_cli.store.choices import Choice, RecordedChoice, read_choices
from toccf_cli.store.dataset import Dataset
from toccf_cli.store.opening import open_folder
from toccf_cli.store.saved_models import MANIFEST, SavedModel, saved_models
from toccf_cli.store.workdir import LOCK, locked
from toccf_cli.workflows.choices import (
    component_only_plugins,
    final_choice,
    last_choices,
    model_flags,
)
from toccf_cli.workflows.datasets import open_dataset

log = logging.getLogger(__name__)

# What an evaluated fit was trained on, in words, by the `basis` in its manifest.
EVALUATED_ON = {"refit": "train and valid", "train": "train only"}


def open_recommender(
    config: Config, datasets: Sequence[str], model: str | None, evaluated: bool = False
) -> Recommender:
    """Opens a model by its name or, if that has a slash in it, from a saved model's folder.

    `datasets` names at most one data set to look in. `evaluated` asks for the fit that `evaluate`
    scores, which lacks the held-out events.
    """
    if model is not None and Path(model).name != model:
        return _from_folder(Path(model), config)
    try:
        return _from_workdir(open_dataset(config, datasets), config, model, evaluated)
    except ToccfError as error:
        if model and (Path(model) / MANIFEST).exists():
            raise UsageError(f"{error} For the folder {model}, write ./{model}.") from None
        raise


def open_log(config: Config, datasets: Sequence[str], evaluated: bool = False) -> Recommender:
    """Returns a recommender with events but no model, for results that are plain counts.

    With `evaluated`, it has only the events that the fits scored on `test` were trained on.
    """
    dataset = open_dataset(config, datasets)
    view = dataset.view(dataset.stage_for("test") if evaluated else "everything")
    choice, threads = Choice("the log", "", {}, []), core_count(config.tune.workers)
    return Recommender(choice, not evaluated, Scorer(), view, dataset.options, threads)


def _from_folder(folder: Path, config: Config) -> Recommender:
    owner = folder.resolve().parent.parent  # if that is a data set, its models may be replaced
    with locked(owner) if (owner / LOCK).exists() else nullcontext():
        if not (folder / MANIFEST).exists():
            raise ToccfError(f"{folder} has no {MANIFEST}; give the folder of a saved model.")
        return _load(SavedModel.open(folder), config)


def _from_workdir(
    dataset: Dataset, config: Config, name: str | None, evaluated: bool
) -> Recommender:
    with locked(dataset.folder):
        dataset = open_folder(dataset.name, dataset.folder)  # a refresh may have ended meanwhile
        saved = saved_models(dataset, final=not evaluated, needed=[name])
        last = last_choices(dataset, config)
        choices = {model_name: entry.choice for model_name, entry in last.items()}
        if name is None or name in component_only_plugins(config, choices):
            name = _default_model(dataset, config, saved, {} if evaluated else last)
        if name in saved and saved[name].is_current(dataset):
            if not evaluated and choices[name].params != saved[name].choice.params:
                log.warning(
                    f"The final {name} has other parameters than its last choice; "
                    f"`toccf train --final {_flags(config, name, choices)}` renews it."
                )
            return _load(saved[name], config, dataset.catalog())
    if evaluated:
        raise ToccfError(
            f"{name} has no evaluated fit of this data and code; run "
            f"`toccf tune {_flags(config, name, choices)}` first, or leave out --evaluated."
        )
    return _fit_on_every_event(dataset, config, name, last.get(name))


def _flags(config: Config, name: str, choices: Mapping[str, Choice]) -> str:
    """Returns the -c and -m flags that name the model, for a command that a message suggests."""
    kinds = {model_name: choice.kind for model_name, choice in choices.items()}
    return model_flags(config, find_spec(name, config.models, kinds))


def _default_model(
    dataset: Dataset,
    config: Config,
    saved: Mapping[str, SavedModel],
    last: Mapping[str, RecordedChoice],
) -> str:
    """Returns the model to use without -m: the best saved one, or else the best recorded choice."""
    current = [model.choice for model in saved.values() if model.is_current(dataset)]
    chosen = [entry for entry in last.values() if entry.is_current(dataset)] or list(last.values())
    listed = [entry for entry in chosen if entry.choice.name in config.models]
    chosen = listed if config.lists_models and listed else chosen
    unsaved = [entry.choice for entry in chosen]
    candidates = current or [model.choice for model in saved.values()] or unsaved
    on_valid = _scored_on_valid(dataset, candidates)
    if all(choice.valid_score is None for choice in on_valid):
        return _best(candidates).name
    best = _best(on_valid)
    if saved:
        scored = _scored_on_valid(dataset, unsaved)
        rivals = [rival for rival in scored if rival.objective == best.objective]
        leader = max([best, *rivals], key=lambda choice: choice.signed_score)
        if leader.name != best.name:
            flags = _flags(config, leader.name, {leader.name: leader})
            log.warning(
                f"{leader.name} is better on valid than the final {best.name}; "
                f"`toccf train --final {flags}` puts it to use."
            )
    return best.name


def _scored_on_valid(dataset: Dataset, choices: Sequence[Choice]) -> list[Choice]:
    """Replaces each backtest's choice with the model's last `tune`, or else drops its score.

    A backtest searches on other periods, so its scores cannot be compared with those of `tune`.
    """
    tuned = {e.choice.name: e.choice for e in read_choices(dataset.folder) if e.command == "tune"}
    return [
        tuned.get(choice.name, replace(choice, valid_score=None))
        if choice.search.get("command") == "backtest"
        else choice
        for choice in choices
    ]


def _best(choices: Sequence[Choice]) -> Choice:
    """Returns the choice with the best score on `valid`, and refuses if none can be compared."""
    if not choices:
        raise ToccfError("No model is fitted; run `toccf tune` or `toccf train` first.")
    if len(choices) == 1:
        return choices[0]
    choices = sorted(choices, key=lambda choice: choice.name)
    tuned = [choice for choice in choices if choice.valid_score is not None]
    if len({choice.objective for choice in tuned}) != 1:
        names = ", ".join(choice.name for choice in choices)
        raise UsageError(f"There are several fitted models ({names}); choose with -m.")
    best = max(tuned, key=lambda choice: choice.signed_score)
    among = ", ".join(choice.name for choice in tuned)
    log.info("%s has the best %s on valid, among %s.", best.name, best.search["metric"], among)
    return best


def _load(saved: SavedModel, config: Config, catalog: ItemTable | None = None) -> Recommender:
    model = Recommender.load(saved, core_count(config.tune.workers), catalog)
    if saved.is_final:
        which = f"the final model, fitted on {_extent(model)}"
    else:
        part = EVALUATED_ON[saved.record["basis"]]
        which = f"the evaluated model, fitted on {part}; `train --final` adds the rest"
    if saved.is_edited():  # possible only if the model was opened by its folder's path
        log.warning("The code of %s has been edited since this fit.", saved.choice.name)
    synthetic = " (synthetic data)" if saved.record.get("synthetic") else ""
    log.info("Using %s%s: %s.", model.choice.name, synthetic, which)
    return model


def _extent(model: Recommender) -> str:
    """Says which events the model was fitted on, as a phrase for a message."""
    which = "the events" if model.data_options.filters else "every event,"
    return f"{which} up to {iso(model.train.now)[:10]}"


def _fit_on_every_event(
    dataset: Dataset, config: Config, name: str, last: RecordedChoice | None
) -> Recommender:
    """Makes the fit that `train --final` would, but does not save it as the final model.

    If it did, one `recommend -m` would change which model the next `recommend` takes.
    """
    from toccf_cli.workflows.table_models import fit_now  # seldom needed, and slow to import

    spec = find_spec(name, config.models, {name: last.choice.kind} if last else {})
    flags = model_flags(config, spec)
    if last or not spec.schema.default_axes:
        choices, baselines = [final_choice(dataset, config, spec, last)], []
    elif spec.algorithm.quick and is_defined(name, config.models):
        choices, baselines = [], [spec]
    else:
        raise ToccfError(f"{name} is not fitted yet; run `toccf tune {flags}` first.")
    ((choice, (scorer, *_)),) = fit_now(dataset, config, choices, baselines, "final")
    model = Recommender(
        choice,
        True,
        scorer.for_serving(),
        dataset.view("everything"),
        dataset.options,
        core_count(config.tune.workers),
        dataset.trimmed("everything"),
    )
    log.info(
        f"Using {name}{' (synthetic data)' * dataset.manifest.synthetic}: fitted just now on "
        f"{_extent(model)}; `toccf train --final {flags}` saves such a fit."
    )
    return model
