"""The own models that this process may run: those that the user has named or installed."""

from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path
from typing import Any, NoReturn

from pydantic import ConfigDict

from toccf_cli.errors import ToccfError
from toccf_cli.models.base import Algorithm, Params
from toccf_cli.models.own.adapter import as_algorithm
from toccf_cli.models.own.model_loader import OwnModel, load
from toccf_cli.models.own.references import (
    as_typed,
    installed_models,
    is_reference,
    naming_advice,
    without_folder,
)
from toccf_cli.models.own.source_files import edited

NAMED: dict[str, tuple[OwnModel, Algorithm[Any]]] = {}  # by kind


class UnknownParams(Params):
    """As they were saved: only the model's code could check them."""

    model_config = ConfigDict(extra="allow")


def register(model: OwnModel, alias: str | None = None) -> OwnModel:
    kind = alias or model.kind
    if kind not in NAMED or NAMED[kind][0] is not model:
        NAMED[kind] = model, as_algorithm(model.definition, model.kind, model.source)
    return model


def own_algorithm(kind: str) -> Algorithm[Any]:
    """For a kind that only a stored file names, one that describes its fits but makes none."""
    load_if_installed(kind)
    kind = present_kind(kind)
    return NAMED[kind][1] if kind in NAMED else _stand_in(kind)


def load_if_installed(kind: str) -> None:
    if kind not in NAMED and _is_installed(kind):
        register(load(kind))


def present_kind(kind: str) -> str:
    """For a file that is gone, the one that was named in its place, as after a move."""
    if kind in NAMED or not is_reference(kind) or Path(kind.rpartition(":")[0]).exists():
        return kind
    namesakes = _namesakes(kind)
    return namesakes[0].kind if len(namesakes) == 1 else kind


def is_unnamed(kind: str) -> bool:
    return is_reference(kind) and present_kind(kind) not in NAMED and not _is_installed(kind)


def refuse_unnamed(kind: str) -> NoReturn:
    raise ToccfError(f"Fitting needs the code of {as_typed(kind)}; {naming_advice(kind)}.")


def code_record(kinds: Iterable[str]) -> dict[str, dict[str, Any]]:
    """For a manifest: the source of each own model among `kinds`."""
    models = [NAMED[kind][0] for kind in map(present_kind, kinds) if kind in NAMED]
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


def _namesakes(kind: str) -> list[OwnModel]:
    return [NAMED[own][0] for own in NAMED if without_folder(own) == without_folder(kind)]


@cache  # asking takes a look at every installed package
def _is_installed(kind: str) -> bool:
    return kind in installed_models().values()


def _stand_in(kind: str) -> Algorithm[Any]:
    return Algorithm(UnknownParams, lambda *_: refuse_unnamed(kind), random=True)
