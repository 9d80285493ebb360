"""Decides which of the recorded choices of parameters a command uses.

A choice or a fit is current if it was made on the present version of the data and of the model's
code. A final fit is one on every event, and an evaluated fit lacks the held-out events.
"""

import logging
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import replace

from toccf_cli.config.model_specs import ModelSpec, find_spec, typed_name
from toccf_cli.config.schema import AUTO, Config
from toccf_cli.errors import UsageError
from toccf_cli.fitting.fits import untuned_choice
from toccf_cli.models.plugins.references import is_reference, without_folder
from toccf_cli.models.plugins.registry import is_unloaded
from toccf_cli.models.registry import repeat_baselines
from toccf_cli.models.settings import make_params
from toccf_cli.store.choices import EVALUATED, Choice, RecordedChoice, read_choices
from toccf_cli.store.dataset import Dataset
from toccf_cli.store.encoding import digest
from toccf_cli.store.saved_models import saved_models

log = logging.getLogger(__name__)


def config_key(config: Config, spec: ModelSpec) -> str | None:
    """Hashes what the config file says of a model. It is None if the file says nothing of models.

    Flags are left out, so that `tune -c FILE --seeds 5` is followed by a plain `evaluate -c FILE`.
    """
    file = config.file
    if file is None or not (file.models or file.shared):
        return None
    names = [spec.name]
    if spec.composite:
        written = file.models.get(spec.name, {})
        names += [*spec.schema.model_fields["components"].default, *repeat_baselines()]
        names += [name for name in file.models if name in written.get("components", ())]
    random = spec.algorithm.random or spec.composite
    shared = {key: value for key, value in file.shared.items() if random or key != "seeds"}
    return digest({name: file.models.get(name, {}) for name in names}, shared)


def model_flags(config: Config, spec: ModelSpec) -> str:
    """Returns the -c and -m flags that name this model, for a command that a message suggests."""
    words = ["-c", str(config.file.path)] if config.file else []
    listed = config.file and spec.name in config.file.models
    return shlex.join([*words, "-m", spec.name if listed else typed_name(spec)])


def under_config(config: Config, choices: Sequence[Choice]) -> list[Choice]:
    """Returns the choices with the `config_key` that marks them as made under this config."""
    kinds = {choice.name: choice.kind for choice in choices}
    return [
        replace(choice, config_key=config_key(config, find_spec(choice.name, config.models, kinds)))
        for choice in choices
    ]


def evaluated_choice(
    dataset: Dataset, config: Config, spec: ModelSpec, saved: Choice | None
) -> Choice | None:
    """Returns the choice of parameters that `evaluate` should score for a model, or None.

    `saved` is the choice behind the model's current saved fit. Under a config, the result is the
    last current choice made under the same config. Failing that, a model that is too slow to fit
    on the spot may use a fit that was made without a config, if that fit agrees with this config.
    """
    key = config_key(config, spec)
    if key is None or (saved and saved.config_key == key):
        return saved
    for entry in reversed(read_choices(dataset.folder)):
        same = (entry.choice.name, entry.choice.config_key) == (spec.name, key)
        if same and entry.command in EVALUATED and entry.is_current(dataset):
            return replace(entry.choice, kind=spec.kind)
    unconfigured = saved and saved.config_key is None and not spec.algorithm.quick
    return saved if saved and unconfigured and _agrees_with_config(config, spec, saved) else None


def _agrees_with_config(config: Config, spec: ModelSpec, choice: Choice) -> bool:
    """Tells whether a choice has the values, the grid and the seeds that the config gives."""
    grid = config.tune.grid if spec.entry.grid is None else spec.entry.grid
    grid = {axis: values for axis, values in grid.items() if axis in spec.keys and values != AUTO}
    fixed = spec.params().model_dump(include=spec.fixed.keys() - {*grid, *spec.entry.ranges})
    seeded = bool({"seed", "seeds"} & config.model_fields_set) and choice.setting().random
    return (
        without_folder(choice.kind) == without_folder(spec.kind)
        and all(choice.params.get(key) == value for key, value in fixed.items())
        and all(choice.grid.get(axis) == values for axis, values in grid.items())
        and (not seeded or choice.seeds == list(config.training_seeds))
    )


def last_choices(dataset: Dataset, config: Config) -> dict[str, RecordedChoice]:
    """Returns each model's last choice by `tune`, `backtest` or `--set`, even on older data.

    Three kinds of choice count only if the model has no other: one made under another config, the
    defaults of a plain `train`, and the parameters of a model whose folder was copied in.
    """
    from_saved_models = [
        RecordedChoice(model.choice, "train", model.record["fingerprint"], {})
        for final in (True, False)
        for model in saved_models(dataset, final).values()
    ]

    def priority(entry: RecordedChoice) -> tuple[bool, bool]:
        choice = entry.choice
        spec = find_spec(choice.name, config.models, {choice.name: choice.kind})
        key = config_key(config, spec)
        return entry.command != "train", key is None or choice.config_key in (key, None)

    ordered = sorted([*from_saved_models, *read_choices(dataset.folder)], key=priority)
    return {entry.choice.name: entry for entry in ordered}


def final_choice(
    dataset: Dataset, config: Config, spec: ModelSpec, last: RecordedChoice | None
) -> Choice:
    """Returns the choice for a final fit: the `last` one, overridden by `--set`. Logs its origin.

    The config's values override it too, unless that choice was made under this config.
    """
    seed = config.seed if "seed" in config.model_fields_set else None
    key = config_key(config, spec)
    if last is None or without_folder(last.choice.kind) != without_folder(spec.kind):
        if spec.schema.default_axes:
            log.info("%s has no earlier choice, so its parameters are not tuned.", spec.name)
        return replace(untuned_choice(spec, [seed or 0]), config_key=key)
    if spec.composite and "components" in spec.assigned:
        raise UsageError(
            f"New components must be tuned; run `toccf tune {model_flags(config, spec)}` with this "
            "--set first, and then leave it out here."
        )
    choice = replace(last.choice, kind=spec.kind)
    if not is_unloaded(spec.kind):  # an edited plugin may have lost some parameters
        params = {name: value for name, value in choice.params.items() if name in spec.keys}
        grid = {axis: values for axis, values in choice.grid.items() if axis in params}
        choice = replace(choice, params=params, grid=grid)
    changes = spec.assigned if choice.config_key == key else spec.fixed
    overridden = spec.schema.overridden(choice.params, changes)
    params = make_params(spec.kind, overridden, spec.name).model_dump()
    seeds = [choice.seeds[0] if seed is None else seed]
    if last.choice.params and (last.command != "train" or spec.schema.default_axes):
        _log_origin(
            dataset, last, replace(choice, params=params).summary(), params != choice.params
        )
    if params == choice.params:
        return replace(choice, seeds=seeds)
    return Choice(spec.name, spec.kind, params, seeds, config_key=key)


def _log_origin(dataset: Dataset, last: RecordedChoice, summary: str, changed: bool) -> None:
    """Logs which command chose the parameters, and whether they have been `changed` since."""
    origin = f"`toccf {last.command}`"
    if last.fingerprint != dataset.fingerprint or not last.choice.objective_is_current(dataset):
        origin += " on an earlier version of the data" + " or metric" * bool(
            last.choice.metric_record
        )
    elif not last.is_current(dataset):
        origin += " on an earlier version of the code"
    origin += ", with the values given now on top" * changed
    log.info("%s takes its parameters from %s: %s.", last.choice.name, origin, summary or "none")


def component_only_plugins(config: Config, choices: Mapping[str, Choice]) -> set[str]:
    """Returns the user's models that -m named only to load the code of a composite's component."""
    composites = [choice for choice in choices.values() if not is_reference(choice.kind)]
    parts = {without_folder(kind) for choice in composites for kind in choice.setting().kinds[1:]}
    return {
        name
        for name, entry in config.models.items()
        if name not in choices and entry.from_flag and without_folder(entry.kind or "") in parts
    }
