"""The own models that this process may run: those that the user has named or installed."""

from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path
from typing import Any, NoReturn

from pydantic import ConfigDict

from toccf_cli.errors import ToccfError
from toccf_cli.models.base import Algorithm, Params
from toccf_cli.models.plugins.adapter import as_algorithm
from toccf_cli.models.plugins.loader import Plugin, load
from toccf_cli.models.plugins.references import (
    installed_models,
    is_reference,
    loading_advice,
    relative_reference,
    without_folder,
)
from toccf_cli.models.plugins.source_files import edited

PLUGINS: dict[str, tuple[Plugin, Algorithm[Any]]] = {}  # by kind


class UnknownParams(Params):
    """As they were saved: only the model's code could check them."""

    model_config = ConfigDict(extra="allow")


def register(model: Plugin, alias: str | None = None) -> Plugin:
    kind = alias or model.kind
    if kind not in PLUGINS or PLUGINS[kind][0] is not model:
        PLUGINS[kind] = model, as_algorithm(model.definition, model.kind, model.source)
    return model


def plugin_algorithm(kind: str) -> Algorithm[Any]:
    """For a kind that only a stored file names, one that describes its fits but makes none."""
    load_if_installed(kind)
    kind = current_kind(kind)
    return PLUGINS[kind][1] if kind in PLUGINS else _stand_in(kind)


def load_if_installed(kind: str) -> None:
    if kind not in PLUGINS and _is_installed(kind):
        register(load(kind))


def current_kind(kind: str) -> str:
    """For a file that is gone, the one that was named in its place, as after a move."""
    if kind in PLUGINS or not is_reference(kind) or Path(kind.rpartition(":")[0]).exists():
        return kind
    namesakes = _namesakes(kind)
    return namesakes[0].kind if len(namesakes) == 1 else kind


def is_unloaded(kind: str) -> bool:
    return is_reference(kind) and current_kind(kind) not in PLUGINS and not _is_installed(kind)


def refuse_unloaded(kind: str) -> NoReturn:
    raise ToccfError(
        f"Fitting needs the code of {relative_reference(kind)}; {loading_advice(kind)}."
    )


def code_record(kinds: Iterable[str]) -> dict[str, dict[str, Any]]:
    """For a manifest: the source of each own model among `kinds`."""
    models = [PLUGINS[kind][0] for kind in map(current_kind, kinds) if kind in PLUGINS]
    return {model.kind: {"hash": model.source, "files": model.files} for model in models}


def is_edited(record: Mapping[str, Mapping[str, Any]]) -> bool:
    """Whether a `code_record` is out of date. It reads the files, and runs none."""
    for kind, saved in record.items():
        # The named code decides, also if the project has been moved or copied since.
        models = _namesakes(kind)
        unchanged = [model.files for model in models if model.source == saved["hash"]]
        if all(map(edited, unchanged if models else [saved["files"]])):
            return True
    return False


def _namesakes(kind: str) -> list[Plugin]:
    return [PLUGINS[own][0] for own in PLUGINS if without_folder(own) == without_folder(kind)]


@cache  # asking takes a look at every installed package
def _is_installed(kind: str) -> bool:
    return kind in installed_models().values()


def _stand_in(kind: str) -> Algorithm[Any]:
    return Algorithm(UnknownParams, lambda *_: refuse_unloaded(kind), random=True)
