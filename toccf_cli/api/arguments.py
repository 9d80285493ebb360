"""Turns the arguments of Python callers into a config, as `cli/flags.py` does for flags."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import wraps
from inspect import signature
from os import PathLike, fspath
from pathlib import Path
from typing import Any, ParamSpec, TypedDict, TypeVar

import numpy as np

from toccf_cli.config.loading import load_config
from toccf_cli.config.schema import Config, RuleOptions
from toccf_cli.data.read.frames import Frame
from toccf_cli.errors import UsageError, suggestion
from toccf_cli.models.plugins.definition import Definition
from toccf_cli.models.plugins.metric_definition import MetricDefinition
from toccf_cli.store.dataset import Dataset
from toccf_cli.validation import validated
from toccf_cli.workflows.given_ids import File, Items, as_texts
from toccf_cli.workflows.list_rules import under_rules

Names = str | Sequence[str]
Models = str | Definition | Sequence[str | Definition]
Metrics = str | MetricDefinition | Sequence[str | MetricDefinition]
Objective = str | tuple[str | MetricDefinition, int]  # NAME@K, or a metric and K
Rows = list[dict[str, Any]]
Params = ParamSpec("Params")
Result = TypeVar("Result")


class RuleArguments(TypedDict, total=False):
    """Lists the keyword arguments that set the list rules, which limit what a list may hold."""

    max_repeats: int | None
    catalog: File | Frame | None
    catalog_table: str | None
    catalog_query: str | None
    only: Mapping[str, Any] | Names | None  # {"stock": "yes"}, or as the flag is written
    cap: Mapping[str, int] | Names | None
    at_least: Mapping[str, int] | Names | None  # {"unseen=yes": 2}, or as the flag is written
    constant: Names | None
    allow: Items | None
    deny: Items | None
    encoding: str | None


def checked(
    keywords: Collection[str],
) -> Callable[[Callable[Params, Result]], Callable[Params, Result]]:
    """Makes a function refuse any argument that is neither in its signature nor in `keywords`."""

    def decorate(function: Callable[Params, Result]) -> Callable[Params, Result]:
        parameters = signature(function).parameters.values()
        valid = [param.name for param in parameters if param.kind != param.VAR_KEYWORD]
        valid = [name for name in dict.fromkeys([*valid, *keywords]) if name != "self"]

        @wraps(function)
        def call(*args: Params.args, **kwargs: Params.kwargs) -> Result:
            if unknown := [name for name in kwargs if name not in valid]:
                remedy = suggestion(unknown[0], valid)
                raise UsageError(f"{function.__name__}() has no argument {unknown[0]!r}; {remedy}")
            return function(*args, **kwargs)

        return call

    return decorate


def config_from(path: File | None, workdir: File | None, **flags: Any) -> Config:
    """Loads the config file, and overrides its values with the arguments.

    Each of `flags` is a key of the config, such as `seed=1`, or a section, such as `tune={...}`.
    """
    overrides = plain({"workdir": workdir, **flags})
    settings = load_config(Path(path) if path else None, overrides)
    if overrides.get("tune", {}).get("trials") and settings.tune.search != "tpe":
        raise UsageError('trials applies only to search="tpe"; add that, or leave it out.')
    return settings


def as_names(names: Names | None) -> list[str]:
    """Returns a list of names, from one, several or none."""
    return [] if names is None else as_texts(names)


def as_models(models: Models) -> list[str | Definition]:
    """Returns a list of model names and definitions, from one or several."""
    return [model if isinstance(model, Definition) else str(model) for model in _as_list(models)]


def as_metrics(metrics: Metrics | None) -> list[Any] | None:
    """Returns a list of metrics' names and definitions, or None if there are none."""
    return _as_list(() if metrics is None else metrics) or None


def as_axes(values: Mapping[str, Any] | None) -> dict[str, list[Any]]:
    """Returns the values to search as a list of plain Python values for each parameter."""
    return {axis: plain(_as_list(axis_values)) for axis, axis_values in (values or {}).items()}


def paths_or_frame(source: Any) -> tuple[list[str] | None, object | None]:
    """Returns a source as a list of paths, or else as a data frame; the other is None."""
    sources = [source] if isinstance(source, str | PathLike) else source
    if isinstance(sources, list | tuple) and all(isinstance(s, str | PathLike) for s in sources):
        return list(map(fspath, sources)), None
    return None, source


def files_and_frames(
    lists: Mapping[str, File | Frame] | None,
) -> tuple[dict[str, Any] | None, dict[str, Any]]:
    """Divides other tools' lists into (files, data frames), since a config can name only files."""
    if lists is None:
        return None, {}
    if not isinstance(lists, Mapping):
        raise UsageError('lists needs a name for each file or frame; write lists={"NAME": frame}.')
    files = {name: source for name, source in lists.items() if isinstance(source, str | PathLike)}
    return files, {name: source for name, source in lists.items() if name not in files}


def rules_of(
    configured: RuleOptions, arguments: Mapping[str, Any]
) -> tuple[RuleOptions, dict[str, Any]]:
    """Returns the config's list rules overridden by the arguments, and the in-memory arguments.

    The second part holds whichever of `catalog`, `allow` and `deny` is not a path, such as a data
    frame, because the config cannot hold those.
    """
    changes = {key: value for key, value in arguments.items() if value is not None}
    in_memory = {
        key: changes.pop(key)
        for key in ("catalog", "allow", "deny")
        if not isinstance(changes.get(key, ""), str | PathLike)
    }
    merged = configured.model_dump() | plain(changes) | dict.fromkeys(in_memory)
    if "catalog" in in_memory:
        merged |= {"catalog_table": None, "catalog_query": None}  # those of the config's database
    return validated(RuleOptions, merged, "Bad argument"), in_memory


def with_list_rules(
    datasets: list[Dataset], settings: Config, arguments: Mapping[str, Any]
) -> tuple[list[Dataset], Config]:
    """Returns the data sets and the config, both with the list rules that `rules_of` gives."""
    rules, in_memory = rules_of(settings.rules, arguments)
    ruled = [under_rules(opened, rules, **in_memory, ks=settings.evaluate.k) for opened in datasets]
    return ruled, settings.model_copy(update={"rules": rules})


def plain(value: Any) -> Any:
    """Turns paths and NumPy values into Python's plain types, which the config insists on."""
    if isinstance(value, PathLike):
        return fspath(value)
    if isinstance(value, Mapping):
        return {key: plain(element) for key, element in value.items()}
    if isinstance(value, list | tuple | range):
        return [plain(element) for element in value]
    return value.tolist() if isinstance(value, np.generic | np.ndarray) else value


def _as_list(value: Any) -> list[Any]:
    """Returns several values as a list, and a single one, text included, as a list of one."""
    return list(value) if isinstance(value, Iterable) and type(value) is not str else [value]
