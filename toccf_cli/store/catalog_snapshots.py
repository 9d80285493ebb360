"""The catalogue as it was when a final model's lists were made, kept in that model's folder."""

from dataclasses import dataclass
from pathlib import Path

from toccf_cli.evaluation.rules import Catalog
from toccf_cli.store.encoding import Damaged, read_json, write_json

SNAPSHOT = "catalog.json"


@dataclass(frozen=True)
class CatalogSnapshot:
    columns: Catalog  # those that the rules read
    served: bool  # whether lists were made with it, or only a refresh read it


def read_snapshot(folder: Path) -> CatalogSnapshot | None:
    """Returns None if the model has none that can be read, since the next lists make a new one."""
    try:
        content = read_json(folder / SNAPSHOT)
        return CatalogSnapshot(dict(content["columns"]), bool(content["served"]))
    except (Damaged, KeyError, TypeError, ValueError):
        return None


def write_snapshot(folder: Path, snapshot: CatalogSnapshot) -> None:
    write_json(folder / SNAPSHOT, vars(snapshot))
