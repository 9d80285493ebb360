"""Decides which models a command covers, and with which parameters.

A flag overrides the config, and the config overrides a model's defaults.

A model's `kind` says which algorithm it is: a built-in one's name or, for a plugin (the user's own
model), a reference such as FILE.py:NAME. A variant is a kind under another name, and a plugin's
label is the name that it has by default.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from toccf_cli.config.schema import ModelEntry, TuneOptions
from toccf_cli.data.manifest import Manifest
from toccf_cli.errors import UsageError, nearest
from toccf_cli.models.base import Algorithm, Params
from toccf_cli.models.composite import CompositeParams
from toccf_cli.models.plugins.loader import load
from toccf_cli.models.plugins.references import (
    absolute_reference,
    installed_models,
    is_reference,
    relative_reference,
)
from toccf_cli.models.plugins.registry import PLUGINS, register
from toccf_cli.models.registry import (
    MODELS,
    PAPER_EXPERIMENT,
    algorithm_of,
    catalog_models,
    own_log_models,
    repeat_baselines,
    signal_baselines,
)
from toccf_cli.models.settings import make_params
from toccf_cli.store.workdir import check_name

Entries = Mapping[str, ModelEntry]  # the config's `models`


@dataclass(frozen=True)
class Request:
    """Holds the flags that choose models and their parameters."""

    models: Sequence[str] = ()
    assigned: Mapping[str, Any] = field(default_factory=dict)  # --set
    grid: Sequence[str] = ()  # the parameters to search
    values: Mapping[str, list[Any]] = field(default_factory=dict)  # those to try, by parameter
    force: bool = False  # whether to fit again what is already stored


@dataclass(frozen=True)
class ModelSpec:
    """Holds a selected model, with the parameters that the config and --set give it."""

    name: str
    kind: str
    entry: ModelEntry  # its entry in the config's `models`, or an empty one
    assigned: Mapping[str, Any] = field(default_factory=dict)  # --set

    @property
    def algorithm(self) -> Algorithm[Any]:
        return algorithm_of(self.kind)

    @property
    def schema(self) -> type[Params]:
        """Returns the class that defines the model's parameters."""
        schema: type[Params] = self.algorithm.params
        return schema

    @property
    def keys(self) -> list[str]:
        """Returns the names of the model's parameters."""
        return list(self.schema.model_fields)

    @property
    def fixed(self) -> dict[str, Any]:
        """Returns the parameters that the config or --set gives a value."""
        return self.schema.overridden(self.entry.model_extra or {}, self.assigned)

    @property
    def composite(self) -> bool:
        """Tells whether the model combines other models' fits, as `blend` does."""
        return issubclass(self.schema, CompositeParams)

    def params(self, point: Mapping[str, Any] | None = None) -> Params:
        """Returns the parameters at a point of a search, or else the untuned ones."""
        changes = {**self.assigned, **(point or {})}
        values = self.schema.overridden(self.entry.model_extra or {}, changes)
        return make_params(self.kind, values, self.name)


def find_spec(
    name: str, entries: Entries, saved_kinds: Mapping[str, str] | None = None
) -> ModelSpec:
    """Looks a model up by its name.

    `saved_kinds` maps saved models' names to their kinds, so that a fitted variant can be named
    without the config that defined it.
    """
    saved_kinds = saved_kinds or {}
    if is_reference(name) and name not in {*entries, *saved_kinds}:  # a composite's component
        kind = absolute_reference(name, Path.cwd())
        if kind not in PLUGINS:
            raise UsageError(
                f"There is no model, and no module, for {name!r}; check the name, install the "
                "module, or name its file as FILE.py:NAME."
            )
        name = plugin_label(kind, entries)
        saved_kinds = {name: kind}
    entry = entries.get(name, ModelEntry.model_validate({}))
    kind = entry.kind or saved_kinds.get(name, name)
    if kind not in MODELS and not is_reference(kind) and kind in (installed := installed_models()):
        kind = register(load(installed[kind])).kind
    if kind not in MODELS and not is_reference(kind):
        others = [*installed_models(), *saved_kinds, *(entries.keys() - {name})]
        suggestion = nearest(kind, [*MODELS, *others])
        raise UsageError(
            f"There is no model {kind!r}; did you mean {suggestion!r}? "
            "A variant with its own name needs `kind` in the config, and your own model is "
            "named as FILE.py:NAME."
        )
    if name in PAPER_EXPERIMENT and kind != name:
        raise UsageError(f"{name!r} is a built-in model; give this {kind} variant another name.")
    return ModelSpec(check_name(name, "model"), kind, entry)


def plugin_label(kind: str, entries: Entries) -> str:
    """Names a plugin that no config has named, after its file or its definition."""
    label = PLUGINS[kind][0].label
    taken = entries[label].kind != kind if label in entries else label in MODELS
    if taken:
        raise UsageError(
            f"{relative_reference(kind)} would be called {label}, as another model is; "
            "give define_model another `name`, or give the model a key of its own in a config."
        )
    return check_name(label, "model")


def typed_name(spec: ModelSpec) -> str:
    """Returns what a user must type after -m to select the model.

    For a plugin in a file, that is FILE.py:NAME, since its label alone would not load its code.
    """
    place = spec.kind.rpartition(":")[0]
    label = PLUGINS[spec.kind][0].label if spec.kind in PLUGINS else Path(place).stem
    return (
        relative_reference(spec.kind) if place.endswith(".py") and label == spec.name else spec.name
    )


def kinds_in(specs: Iterable[ModelSpec], entries: Entries) -> set[str]:
    """Returns the kinds of some models and of their components."""
    kinds = set()
    for spec in specs:
        names = spec.params().model_dump()["components"] if spec.composite else ()
        kinds |= {spec.kind, *(find_spec(name, entries).kind for name in names)}
    return kinds


def is_defined(name: str, entries: Entries) -> bool:
    """Tells whether the model is built in or in the config, so that its parameters are known."""
    return name in MODELS or name in entries


def experiment_models(entries: Entries, manifest: Manifest) -> list[str]:
    """Names the models that a command covers without -m: the config's, or else the default ones.

    Either way, it adds the baselines for repeats and for signals if the data set has those.
    """
    listed = [name for name, entry in entries.items() if not entry.from_flag]
    names = listed or [*PAPER_EXPERIMENT, *(own_log_models() if manifest.is_own_log else ())]
    if not listed and manifest.catalog and manifest.catalog.has_features:
        names += catalog_models()
    for_repeats = repeat_baselines() if manifest.options.keeps_repeats else ()
    for_signals = signal_baselines() if manifest.has_signals else ()
    return list(dict.fromkeys([*names, *entries, *for_repeats, *for_signals]))


def select(
    entries: Entries,
    request: Request,
    manifest: Manifest,
    saved_kinds: Mapping[str, str] | None = None,
) -> list[ModelSpec]:
    """Returns the requested models, each with the values of --set that apply to it.

    `saved_kinds` is as in `find_spec`.
    """
    names = dict.fromkeys(request.models or experiment_models(entries, manifest))
    specs = [find_spec(name, entries, saved_kinds) for name in names]
    require_keys(specs, request.assigned, "--set")
    require_keys(specs, request.grid, "--grid")
    require_keys(specs, request.values, "--values")
    for key in request.assigned.keys() & request.values.keys():
        raise UsageError(f"{key!r} is in both --set and --values; keep one.")
    return [
        replace(spec, assigned={k: v for k, v in request.assigned.items() if k in spec.keys})
        for spec in specs
    ]


def require_keys(specs: Sequence[ModelSpec], keys: Iterable[str], where: str) -> None:
    """Refuses a key that is a parameter of none of the models. The error names `where`."""
    known = {key for spec in specs for key in spec.keys}
    for key in keys:
        if key not in known:
            names = ", ".join(spec.name for spec in specs)
            remedy = f"did you mean {nearest(key, known)!r}?" if known else "leave it out."
            if all(spec.composite for spec in specs):
                remedy = "set its components' parameters in a config, or choose `components`."
            raise UsageError(f"{where}: {key!r} is no parameter of {names}; {remedy}")


def check_models(entries: Entries, tune: TuneOptions) -> None:
    """Refuses a misspelt model, parameter or axis."""
    for spec in (find_spec(name, entries) for name in entries):
        spec.params()
        axes = [*(spec.entry.grid or {}), *spec.entry.ranges]
        require_keys([spec], axes, f"models.{spec.name}")
    # Check `tune` against every model, since -m may name a model that the file does not list.
    all_specs = [find_spec(name, entries) for name in {**MODELS, **entries}]
    require_keys(all_specs, [*tune.grid, *tune.ranges], "tune")
