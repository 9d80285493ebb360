"""Keeps the plugins that this process may run: those that the user has named or installed.

A plugin's kind is its reference: FILE.py:NAME with the path in full, or module:NAME.
"""

from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path
from typing import Any, NoReturn

from pydantic import ConfigDict

from toccf_cli.errors import ToccfError
from toccf_cli.models.base import Algorithm, Params
from toccf_cli.models.plugins.adapter import as_algorithm
from toccf_cli.models.plugins.definition import Definition
from toccf_cli.models.plugins.loader import Plugin, load
from toccf_cli.models.plugins.references import (
    installed_models,
    is_reference,
    loading_advice,
    relative_reference,
    without_folder,
)
from toccf_cli.models.plugins.source_files import edited

PLUGINS: dict[str, tuple[Plugin[Definition], Algorithm[Any]]] = {}  # by kind


class UnknownParams(Params):
    """Accepts any saved parameters of a plugin whose code is not there to check them."""

    model_config = ConfigDict(extra="allow")


def register(model: Plugin[Definition], alias: str | None = None) -> Plugin[Definition]:
    """Lets a plugin run from now on, under its kind, or under `alias` on a cluster's worker."""
    kind = alias or model.kind
    if kind not in PLUGINS or PLUGINS[kind][0] is not model:
        algorithm = as_algorithm(model.definition, model.kind, model.source, model.reads_catalog)
        PLUGINS[kind] = model, algorithm
    return model


def plugin_algorithm(kind: str) -> Algorithm[Any]:
    """Returns a plugin's algorithm. If its code is not loaded, the result refuses to fit."""
    load_if_installed(kind)
    kind = current_kind(kind)
    return PLUGINS[kind][1] if kind in PLUGINS else _placeholder(kind)


def load_if_installed(kind: str) -> None:
    """Loads and registers the plugin, if an installed package declares it as an entry point."""
    if kind not in PLUGINS and _is_installed(kind):
        register(load(kind))


def current_kind(kind: str) -> str:
    """Returns the kind of a plugin whose file has moved, or otherwise `kind` itself.

    A file counts as moved if it is gone, and just one loaded plugin has the same file name and
    variable.
    """
    if kind in PLUGINS or not is_reference(kind) or Path(kind.rpartition(":")[0]).exists():
        return kind
    matches = _loaded_with_same_name(kind)
    return matches[0].kind if len(matches) == 1 else kind


def is_unloaded(kind: str) -> bool:
    """Tells whether the kind is a plugin that the user has neither named nor installed."""
    return is_reference(kind) and current_kind(kind) not in PLUGINS and not _is_installed(kind)


def refuse_unloaded(kind: str) -> NoReturn:
    """Raises the error for fitting a plugin whose code has not been loaded."""
    raise ToccfError(
        f"Fitting needs the code of {relative_reference(kind)}; {loading_advice(kind)}."
    )


def code_record(kinds: Iterable[str]) -> dict[str, dict[str, Any]]:
    """Returns the source hashes of the plugins among `kinds`, for a saved model's manifest."""
    models = [PLUGINS[kind][0] for kind in map(current_kind, kinds) if kind in PLUGINS]
    return {model.kind: {"hash": model.source, "files": model.files} for model in models}


def is_edited(record: Mapping[str, Mapping[str, Any]]) -> bool:
    """Tells whether any source has changed since a `code_record`. It runs none of the code."""
    for kind, saved in record.items():
        # A loaded plugin's paths override the recorded ones, since the project may have moved.
        models = _loaded_with_same_name(kind)
        unchanged = [model.files for model in models if model.source == saved["hash"]]
        if all(map(edited, unchanged if models else [saved["files"]])):
            return True
    return False


def _loaded_with_same_name(kind: str) -> list[Plugin[Definition]]:
    """Returns the loaded plugins that have this kind's file name and variable, in any folder."""
    return [PLUGINS[other][0] for other in PLUGINS if without_folder(other) == without_folder(kind)]


@cache  # the lookup scans every installed package
def _is_installed(kind: str) -> bool:
    return kind in installed_models().values()


def _placeholder(kind: str) -> Algorithm[Any]:
    """Returns an algorithm that can describe saved fits, but raises an error if asked to fit."""
    return Algorithm(UnknownParams, lambda *_: refuse_unloaded(kind), random=True)
