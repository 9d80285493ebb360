"""Loads the plugins that the user's flags, arguments and config name. No other code is run.

A plugin is the user's own model. Its kind is a reference to its code, such as FILE.py:NAME, and its
label is its name in tables and in the config's `models`.
"""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from toccf_cli.config.model_specs import Entries, plugin_label
from toccf_cli.config.schema import ModelEntry
from toccf_cli.errors import UsageError
from toccf_cli.models.plugins.definition import Definition
from toccf_cli.models.plugins.loader import from_definition, load, looks_like_reference
from toccf_cli.models.plugins.references import absolute_reference, is_reference
from toccf_cli.models.plugins.registry import register


def load_plugin(name: str | Definition) -> str:
    """Loads and registers a model plugin, and returns its kind."""
    return register(from_definition(name) if isinstance(name, Definition) else load(name)).kind


def with_plugins(
    entries: Entries, names: Iterable[str | Definition]
) -> tuple[dict[str, ModelEntry], list[str]]:
    """Loads the plugins among `names`, and returns the config's entries and each name's label.

    Each plugin gets an entry, so the rest of toccf treats it like any model of the config.
    """
    entries, labels = dict(entries), []
    for name in names:
        if isinstance(name, Definition) or (name not in entries and looks_like_reference(name)):
            kind = load_plugin(name)
            name = plugin_label(kind, entries)
            entries.setdefault(name, ModelEntry.for_flag(kind))
        labels.append(name)
    return entries, labels


def load_component_plugins(
    params: Mapping[str, Any], entries: Entries, folder: Path
) -> dict[str, Any]:
    """Loads the plugins among a composite's components, whose paths start from `folder`.

    The composite's `params` name them in `components` or, once they are tuned, in `parts`. Returns
    the parameters with those paths in full.
    """

    def loaded(name: Any) -> Any:
        is_plugin = isinstance(name, str) and name not in entries and looks_like_reference(name)
        return load_plugin(absolute_reference(name, folder)) if is_plugin else name

    params = dict(params)
    components, parts = params.get("components"), params.get("parts")
    components = components.split(",") if isinstance(components, str) else components
    if isinstance(components, list) and (kinds := list(map(loaded, components))) != components:
        params["components"] = kinds
    if isinstance(parts, list) and all(isinstance(p, dict) and "kind" in p for p in parts):
        params["parts"] = [part | {"kind": loaded(part["kind"])} for part in parts]
    return params


def load_entry_plugins(entries: Entries, folder: Path) -> dict[str, ModelEntry]:
    """Loads the plugins in a config's `models`, whose relative paths start from `folder`."""
    loaded: dict[str, ModelEntry] = {}
    for name, entry in entries.items():
        fields = entry.model_dump(by_alias=True, exclude_unset=True)
        fields = load_component_plugins(fields, entries, folder)
        kind = entry.kind or name
        if is_reference(kind) or kind.endswith(".py"):
            fields["kind"] = load_plugin(absolute_reference(kind, folder))
        label = plugin_label(fields["kind"], {}) if is_reference(name) and not entry.kind else name
        if label in loaded:
            raise UsageError(f"Two models are called {label}; give each a key and a `kind`.")
        loaded[label] = ModelEntry.model_validate(fields)
    return loaded
