"""Which models a command covers, and with which parameters: flag, then config, then default."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, get_args

from toccf_cli.config.schema import Config, ModelEntry
from toccf_cli.errors import UsageError, nearest
from toccf_cli.models.base import Params
from toccf_cli.models.blend.mixture import BlendParams
from toccf_cli.models.registry import MODELS
from toccf_cli.store.workdir import check_name
from toccf_cli.validation import validated

# A blend is assembled from other models' fits, so it has parameters but no `fit` of its own.
KINDS: dict[str, type[Params]] = {kind: model.params for kind, model in MODELS.items()}
KINDS["blend"] = BlendParams

DEFAULT_EXPERIMENT = ("pop", "trending", "icf-jaccard", "icf-cosine", "bpr", "fism", "tsl")


@dataclass(frozen=True)
class Request:
    """The flags that choose models and their parameters."""

    models: Sequence[str] = ()
    assigned: Mapping[str, Any] = field(default_factory=dict)  # --set
    grid: Sequence[str] = ()
    values: Mapping[str, list[Any]] = field(default_factory=dict)
    force: bool = False


@dataclass(frozen=True)
class Choice:
    """A selected model."""

    name: str
    kind: str
    entry: ModelEntry
    assigned: Mapping[str, Any] = field(default_factory=dict)

    @property
    def keys(self) -> list[str]:
        return list(KINDS[self.kind].model_fields)

    @property
    def fixed(self) -> dict[str, Any]:
        return KINDS[self.kind].overridden(self.entry.model_extra or {}, self.assigned)

    @property
    def quick(self) -> bool:
        return self.kind in MODELS and MODELS[self.kind].quick

    def params(self, point: Mapping[str, Any] | None = None) -> Params:
        changes = {**self.assigned, **(point or {})}
        given = KINDS[self.kind].overridden(self.entry.model_extra or {}, changes)
        return make_params(self.kind, given, self.name)


def make_params(kind: str, given: Mapping[str, Any], where: str) -> Params:
    if kind not in KINDS:
        raise UsageError(f"{where}: {kind!r} is no model; did you mean {nearest(kind, KINDS)!r}?")
    fields = KINDS[kind].model_fields
    if given and not fields:
        raise UsageError(f"{where}: {kind} has no parameters; remove {next(iter(given))!r}.")
    values = dict(given)
    for key in given.keys() & fields.keys():
        types = get_args(fields[key].annotation) or (fields[key].annotation,)
        if values[key] == "none" and type(None) in types:
            values[key] = None
        elif int in types and isinstance(values[key], float) and values[key].is_integer():
            values[key] = int(values[key])  # as in T=1e3
    return validated(KINDS[kind], values, where)


def as_text(value: Any) -> str:
    """A parameter's value as `--set` takes it."""
    return value if isinstance(value, str) else "none" if value is None else json.dumps(value)


def choose(name: str, config: Config, saved_kinds: Mapping[str, str] | None = None) -> Choice:
    """`saved_kinds` lets a fitted variant be named without the config that defined it."""
    saved_kinds = saved_kinds or {}
    entry = config.models.get(name, ModelEntry.model_validate({}))
    kind = entry.kind or saved_kinds.get(name, name)
    if kind not in KINDS:
        suggestion = nearest(kind, [*KINDS, *saved_kinds, *(config.models.keys() - {name})])
        raise UsageError(
            f"There is no model {kind!r}; did you mean {suggestion!r}? "
            "A variant with its own name needs `kind` in the config."
        )
    if name in KINDS and kind != name:
        raise UsageError(f"{name!r} is a built-in model; give this {kind} variant another name.")
    return Choice(check_name(name, "model"), kind, entry)


def is_defined(name: str, config: Config) -> bool:
    """Without its config, a stale variant would be refitted with its kind's defaults."""
    return name in KINDS or name in config.models


def experiment_models(config: Config, keeps_repeats: bool) -> list[str]:
    names = list(config.models or DEFAULT_EXPERIMENT)
    return [*names, "buy-again"] if keeps_repeats and "buy-again" not in names else names


def select(
    config: Config,
    request: Request,
    keeps_repeats: bool = False,
    saved_kinds: Mapping[str, str] | None = None,
) -> list[Choice]:
    names = dict.fromkeys(request.models or experiment_models(config, keeps_repeats))
    choices = [choose(name, config, saved_kinds) for name in names]
    require_keys(choices, request.assigned, "--set")
    require_keys(choices, request.grid, "--grid")
    require_keys(choices, request.values, "--values")
    for key in request.assigned.keys() & request.values.keys():
        raise UsageError(f"{key!r} is in both --set and --values; keep one.")
    return [
        replace(choice, assigned={k: v for k, v in request.assigned.items() if k in choice.keys})
        for choice in choices
    ]


def require_keys(choices: Sequence[Choice], keys: Iterable[str], where: str) -> None:
    known = {key for choice in choices for key in choice.keys}
    for key in keys:
        if key not in known:
            names = ", ".join(choice.name for choice in choices)
            remedy = f"did you mean {nearest(key, known)!r}?" if known else "leave it out."
            if all(choice.kind == "blend" for choice in choices):
                remedy = "set its components' parameters in a config, or choose `components`."
            raise UsageError(f"{where}: {key!r} is no parameter of {names}; {remedy}")


def table_order(name: str, kind: str) -> tuple[int, str]:
    """One order for every table and file, however the commands were run."""
    return (list(KINDS).index(kind) if kind in KINDS else len(KINDS)), name


def check_config(config: Config, where: str) -> None:
    """Refuse a misspelt model, parameter or axis, whichever command reads the file."""
    try:
        choices = select(config, Request())
        for choice in choices:
            choice.params()
            axes = [*(choice.entry.grid or {}), *choice.entry.ranges]
            require_keys([choice], axes, f"models.{choice.name}")
        # Against every kind, since -m may name a model that the file does not list.
        anything = [choose(kind, config) for kind in KINDS]
        require_keys(anything, [*config.tune.grid, *config.tune.ranges], "tune")
    except UsageError as error:
        raise UsageError(f"{where}: {error}") from None
