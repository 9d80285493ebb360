"""The items to allow or to deny."""

from collections.abc import Mapping, Sequence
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
