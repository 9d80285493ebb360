"""Finds the models that a table of results compares, and loads or makes their fits."""

import logging
from collections.abc import Iterator, Mapping, Sequence

from toccf_cli.config.model_specs import ModelSpec, experiment_models, find_spec, is_defined
from toccf_cli.config.schema import Config
from toccf_cli.data.timeline import HeldOut
from toccf_cli.errors import ToccfError
from toccf_cli.fitting.fits import fit_data_of, fit_scorers, raise_failures
from toccf_cli.fitting.runner import open_runner
from toccf_cli.models.plugins.custom_scorer import CodeNeeded
from toccf_cli.models.registry import MODELS
from toccf_cli.models.scorers import Scorer
from toccf_cli.store.choices import Choice
from toccf_cli.store.dataset import Dataset
from toccf_cli.store.encoding import Damaged
from toccf_cli.store.metric_records import changed_metrics
from toccf_cli.store.saved_models import SavedModel, Use, note_skipped, saved_models
from toccf_cli.tuning.winners import baseline_choice
from toccf_cli.workflows.choices import component_only_plugins, evaluated_choice, model_flags

log = logging.getLogger(__name__)

Fitted = tuple[Choice, list[Scorer]]  # with a scorer for each seed


def table_models(
    dataset: Dataset, config: Config, names: Sequence[str] | None, on: HeldOut
) -> Iterator[Fitted]:
    """Yields the named models and the baseline, ready to be scored on the held-out part `on`.

    Without names, the models are the config's. If it lists none, they are the default ones and any
    other that has a saved fit.
    """
    entries, baseline = config.models, config.evaluate.baseline
    needed = {*(names or ()), baseline}
    saved = saved_models(dataset, needed=needed)
    # A fit is current if it was made on the present version of the data and of its code.
    current = {name: model for name, model in saved.items() if model.is_current(dataset)}
    # These are named by -m only to load the code of a composite's component.
    code_only = component_only_plugins(
        config, {name: model.choice for name, model in saved.items()}
    )
    if names is None or (names and code_only >= set(names)):
        listed = {name: entry for name, entry in entries.items() if name not in code_only}
        wanted, names = experiment_models(listed, dataset.manifest), None
        wanted += [] if config.lists_models else saved
    else:
        wanted = [name for name in names if name not in code_only]
    if baseline in {*MODELS, *entries, *saved}:
        wanted.append(baseline)
    kinds = {name: model.choice.kind for name, model in saved.items()}
    specs = [find_spec(name, entries, kinds) for name in dict.fromkeys(wanted)]

    # A model's fit is loaded, or made again because another replaced it, or made for the first
    # time because that is quick. Otherwise it is missing.
    loaded, replaced, quick, missing = [], [], [], []
    for spec in specs:
        model = current.get(spec.name)
        choice = evaluated_choice(dataset, config, spec, model.choice if model else None)
        if model and choice == model.choice:
            loaded.append(model)
        elif choice:
            replaced.append(choice)
        elif spec.algorithm.quick and is_defined(spec.name, entries):
            quick.append(spec)
        elif model:
            raise ToccfError(
                f"{spec.name} was fitted with other settings than the config now gives; "
                f"run {_fit_commands(config, spec)} first."
            )
        else:
            missing.append(spec)
    _explain_unfitted(dataset, config, missing, saved, required=names is not None)
    for choice in replaced:
        log.info("Another fit has replaced this config's %s, so it is made again.", choice.name)
    yield from fit_now(dataset, config, replaced, quick, on)
    for model in loaded:
        try:
            yield _load(dataset, model, on)
        except (CodeNeeded, Damaged) as error:
            if model.choice.name in needed:
                raise
            if isinstance(error, Damaged):
                note_skipped(model.folder, error)
            else:
                log.info("Left out: %s. %s", model.choice.name, error)


def _load(dataset: Dataset, model: SavedModel, on: HeldOut) -> Fitted:
    with dataset.lock_if_unchanged():
        model = SavedModel.open_as_named(model.folder)  # another command may have fitted it since
        return model.choice, [model.scorer(seed, on) for seed in model.choice.seeds]


def fit_now(
    dataset: Dataset,
    config: Config,
    choices: Sequence[Choice],
    baselines: Sequence[ModelSpec],
    use: Use,
) -> list[Fitted]:
    """Fits the choices, and the baselines after a quick search. Nothing is saved as a model.

    `use` is the part that the fits will be scored on, or "final" to fit on every event.
    """
    with open_runner(dataset, config.tune.workers) as runner:
        searched = [
            baseline_choice(runner, s, config.tune, config.training_seeds) for s in baselines
        ]
        finished, failures = fit_scorers(
            runner, [*choices, *searched], lambda choice: {use: fit_data_of(dataset, choice, use)}
        )
    raise_failures(failures.values())
    return [(choice, list(scorers.values())) for choice, scorers in finished]


def _fit_commands(config: Config, spec: ModelSpec) -> str:
    flags = model_flags(config, spec)
    return f"`toccf tune {flags}` or `toccf train {flags}`"


def _explain_unfitted(
    dataset: Dataset,
    config: Config,
    specs: list[ModelSpec],
    saved: Mapping[str, SavedModel],
    required: bool,
) -> None:
    """Logs why each model has no usable fit or, if the models are `required`, raises an error."""
    reasons: dict[str, list[str]] = {}
    for spec in specs:
        why = "not fitted yet"
        if spec.name in saved:
            edited = saved[spec.name].is_edited()
            why = "fitted " + (
                "with another version of its code" if edited else "on another version of the data"
            )
            for metric in changed_metrics(saved[spec.name].choice.metric_record, dataset):
                why = f"tuned for another version of the metric {metric}"
        if required:
            raise ToccfError(f"{spec.name} is {why}; run {_fit_commands(config, spec)} first.")
        reasons.setdefault(why, []).append(spec.name)
    for why, names in reasons.items():
        log.info("Left out, %s: %s. Run `toccf tune` or `toccf train`.", why, ", ".join(names))
