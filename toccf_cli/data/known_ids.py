"""Matches the user or item IDs in another file with those of a log."""

import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass

from toccf_cli.errors import ToccfError

ROUNDED = re.compile(r"\d([.,]\d+)?[eE]\+\d+")  # as a spreadsheet shows a long number
MAX_PADDED_DIGITS = 14  # the longest zero-padded ID that is tried; a GTIN has 14 digits


@dataclass(frozen=True)
class KnownIds:
    """Holds a log's user IDs or item IDs, against which those of other files are matched."""

    role: str  # "user" or "item"
    ids: Collection[str]
    column: str | None = None  # their column in the log, if a flag named it

    def __contains__(self, text: str) -> bool:
        return self.as_logged(text) in self.ids

    def as_logged(self, text: str) -> str:
        """Returns the ID as the log spells it, with or without a final ".0".

        pandas writes 17850 as 17850.0 if its column has an empty cell.
        """
        if text in self.ids or not text.removesuffix(".0").isdigit():
            return text
        other = text.removesuffix(".0") if text.endswith(".0") else text + ".0"
        return other if other in self.ids else text

    def matched(self, given: Iterable[str], label: str, check_case: bool = True) -> list[str]:
        """Returns the IDs as the log spells them, and refuses those that look damaged.

        An ID that is simply unknown is kept, since it may be new. `label` names the IDs' source in
        error messages. With `check_case`, an ID that the log has in upper or lower case is refused.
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
    """Yields the ID without surrounding spaces, with other leading zeros, or in another case."""
    yield text.strip()
    if text.isdigit():
        number = text.lstrip("0")
        yield from (number.zfill(width) for width in range(len(number), MAX_PADDED_DIGITS + 1))
    elif check_case:
        yield from (text.upper(), text.lower())
