"""A log's user or item IDs, and how those in another file are matched with them."""

import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass

from toccf_cli.errors import ToccfError

ROUNDED = re.compile(r"\d([.,]\d+)?[eE]\+\d+")  # as a spreadsheet shows a long number
MOST_DIGITS = 14  # to which numbers are padded with zeros; a GTIN has that many


@dataclass(frozen=True)
class KnownIds:
    """A log's user IDs or item IDs, against which those of other files are matched."""

    role: str  # "user" or "item"
    ids: Collection[str]
    column: str | None = None  # their column in the log, if a flag named it

    def __contains__(self, text: str) -> bool:
        return self.as_logged(text) in self.ids

    def as_logged(self, text: str) -> str:
        """Returns the log's spelling. pandas writes 17850 as 17850.0 if its column has a gap."""
        if text in self.ids or not text.removesuffix(".0").isdigit():
            return text
        other = text.removesuffix(".0") if text.endswith(".0") else text + ".0"
        return other if other in self.ids else text

    def matched(self, given: Iterable[str], label: str, check_case: bool = True) -> list[str]:
        """Returns the IDs as the log spells them, and refuses those that look damaged.

        An ID that is simply unknown stays, since it may be new.
        """
        ids = list(map(self.as_logged, given))
        distinct = dict.fromkeys(ids)
        for text in (text for text in distinct if text not in self.ids):
            if ROUNDED.fullmatch(text):
                raise ToccfError(
                    f"The {self.role} {text!r} in {label} is a long ID that was rounded as a "
                    "number; export the column again, as text."
                )
            for other in _other_spellings(text, check_case):
                if other in self.ids and other not in distinct:
                    raise ToccfError(
                        f"{label} has the {self.role} {text!r}, which the log spells {other!r}. "
                        f"Write it as the log does; if it is another {self.role}, leave it out."
                    )
        return ids


def _other_spellings(text: str, check_case: bool) -> Iterator[str]:
    """Yields the ID with its leading zeros lost or regained, in another case, or unpadded."""
    yield text.strip()
    if text.isdigit():
        number = text.lstrip("0")
        yield from (number.zfill(width) for width in range(len(number), MOST_DIGITS + 1))
    elif check_case:
        yield from (text.upper(), text.lower())
