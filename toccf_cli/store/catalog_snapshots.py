"""What the rules read when a final model's lists were made, kept in that model's folder."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from toccf_cli.data.item_lists import ItemList
from toccf_cli.evaluation.rules import Catalog
from toccf_cli.store.encoding import Damaged, read_json, write_json

SNAPSHOT, ITEM_LISTS = "catalog.json", "item-lists.json"


@dataclass(frozen=True)
class CatalogSnapshot:
    """The catalogue as it was when a final model was last used or refreshed."""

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


def read_item_lists(folder: Path) -> dict[str, ItemList]:
    """Returns the items that were allowed and denied, by name, or none if they cannot be read."""
    try:
        lists = read_json(folder / ITEM_LISTS)["lists"]
        return {name: ItemList(**fields) for name, fields in lists.items()}
    except (Damaged, AttributeError, KeyError, TypeError):
        return {}


def write_item_lists(folder: Path, lists: Mapping[str, ItemList]) -> None:
    content = {name: vars(each) for name, each in lists.items()}
    write_json(folder / ITEM_LISTS, {"lists": content}, compact=True)
