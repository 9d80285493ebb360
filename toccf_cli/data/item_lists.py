"""Defines the lists of items that --allow and --deny name."""

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field


@dataclass(frozen=True)
class ItemList:
    """Holds item IDs that apply to everyone, and further ones that apply to single users."""

    for_all: Sequence[str] = ()
    by_user: Mapping[str, Sequence[str]] = field(default_factory=dict)

    @property
    def items(self) -> list[str]:
        """Returns every item in the list, without duplicates."""
        personal = (item for items in self.by_user.values() for item in items)
        return list(dict.fromkeys([*self.for_all, *personal]))

    def among(self, users: Container[str]) -> "ItemList":
        """Returns a copy that keeps the personal items of only the given users."""
        return ItemList(self.for_all, {u: items for u, items in self.by_user.items() if u in users})
