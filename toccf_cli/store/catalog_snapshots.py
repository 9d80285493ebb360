"""Stores, in a final model's folder, the catalogue and item lists that its list rules last read."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from toccf_cli.data.item_lists import ItemList
from toccf_cli.evaluation.rules import Catalog
from toccf_cli.store.encoding import Damaged, read_json, write_json

SNAPSHOT, ITEM_LISTS = "catalog.json", "item-lists.json"


@dataclass(frozen=True)
class CatalogSnapshot:
    """Holds the catalogue as it was when a final model was last used or refreshed."""

    columns: Catalog  # only the columns that the rules read
    served: bool  # whether lists were made with it, or only a refresh read it


def read_snapshot(folder: Path) -> CatalogSnapshot | None:
    """Reads a model's snapshot. Returns None if it is missing or damaged, as it is made again."""
    try:
        content = read_json(folder / SNAPSHOT)
        return CatalogSnapshot(dict(content["columns"]), bool(content["served"]))
    except (Damaged, KeyError, TypeError, ValueError):
        return None


def write_snapshot(folder: Path, snapshot: CatalogSnapshot) -> None:
    write_json(folder / SNAPSHOT, vars(snapshot))


def read_item_lists(folder: Path) -> dict[str, ItemList]:
    """Returns the lists of --allow and --deny by name, or none if they cannot be read."""
    try:
        lists = read_json(folder / ITEM_LISTS)["lists"]
        return {name: ItemList(**fields) for name, fields in lists.items()}
    except (Damaged, AttributeError, KeyError, TypeError):
        return {}


def write_item_lists(folder: Path, lists: Mapping[str, ItemList]) -> None:
    content = {name: vars(item_list) for name, item_list in lists.items()}
    write_json(folder / ITEM_LISTS, {"lists": content}, compact=True)
