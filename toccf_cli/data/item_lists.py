"""The items to allow or to deny."""

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field


@dataclass(frozen=True)
class ItemList:
    """Item IDs that count for everyone, and further ones that count for single users."""

    for_all: Sequence[str] = ()
    by_user: Mapping[str, Sequence[str]] = field(default_factory=dict)

    @property
    def items(self) -> list[str]:
        """Every item that it names, once."""
        personal = (item for items in self.by_user.values() for item in items)
        return list(dict.fromkeys([*self.for_all, *personal]))

    def among(self, users: Container[str]) -> "ItemList":
        """Drops the rows of all other users."""
        return ItemList(self.for_all, {u: items for u, items in self.by_user.items() if u in users})
