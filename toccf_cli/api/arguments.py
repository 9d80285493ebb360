"""From the arguments of Python callers to the config, as flags are for commands."""

from collections.abc import Iterable, Mapping, Sequence
from os import PathLike, fspath
from pathlib import Path
from typing import Any, TypedDict

import numpy as np

from toccf_cli.config.loading import load_config
from toccf_cli.config.schema import Config, RuleOptions
from toccf_cli.data.read.frames import Frame
from toccf_cli.errors import UsageError
from toccf_cli.models.plugins.definition import Definition
from toccf_cli.store.dataset import Dataset
from toccf_cli.validation import validated
from toccf_cli.workflows.given_ids import File, as_texts
from toccf_cli.workflows.list_rules import under_rules

Names = str | Sequence[str]
Models = str | Definition | Sequence[str | Definition]
Rows = list[dict[str, Any]]


class RuleArguments(TypedDict, total=False):
    max_repeats: int | None
    catalog: File | Frame | None
    only: Mapping[str, Any] | Names | None  # {"stock": "yes"}, or as the flag is written
    cap: Mapping[str, int] | Names | None
    constant: Names | None
    encoding: str | None


def config_from(path: File | None, workdir: File | None, **flags: Any) -> Config:
    given = plain({"workdir": workdir, **flags})
    settings = load_config(Path(path) if path else None, given)
    if given.get("tune", {}).get("trials") and settings.tune.search != "tpe":
        raise UsageError('trials applies only to search="tpe"; add that, or leave it out.')
    return settings


def as_names(given: Names | None) -> list[str]:
    return [] if given is None else as_texts(given)


def as_models(models: Models) -> list[str | Definition]:
    given = list(models) if isinstance(models, Iterable) and type(models) is not str else [models]
    return [each if isinstance(each, Definition) else str(each) for each in given]


def as_axes(values: Mapping[str, Any] | None) -> dict[str, list[Any]]:
    return {
        axis: plain(list(own) if isinstance(own, Iterable) and type(own) is not str else [own])
        for axis, own in (values or {}).items()
    }


def paths_or_frame(source: Any) -> tuple[list[str] | None, object | None]:
    sources = [source] if isinstance(source, str | PathLike) else source
    if isinstance(sources, list | tuple) and all(isinstance(s, str | PathLike) for s in sources):
        return list(map(fspath, sources)), None
    return None, source


def rules_of(configured: RuleOptions, given: Mapping[str, Any]) -> tuple[RuleOptions, Any]:
    """The arguments on top of the config's rules; and the catalogue, if it is a frame."""
    catalog = given.get("catalog")
    frame = None if isinstance(catalog, str | PathLike) else catalog
    changes = {key: own for key, own in given.items() if own is not None and own is not frame}
    merged = configured.model_dump() | plain(changes)
    return validated(RuleOptions, merged, "Bad argument"), frame


def ruled(datasets: list[Dataset], settings: Config, given: Mapping[str, Any]) -> list[Dataset]:
    rules, catalog = rules_of(settings.rules, given)
    return [under_rules(dataset, rules, catalog) for dataset in datasets]


def plain(value: Any) -> Any:
    """The config is strict about types, and notebooks are full of paths and NumPy numbers."""
    if isinstance(value, PathLike):
        return fspath(value)
    if isinstance(value, Mapping):
        return {key: plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple | range):
        return [plain(each) for each in value]
    return value.tolist() if isinstance(value, np.generic | np.ndarray) else value
