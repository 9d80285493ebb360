"""The errors that users see. Each message is a sentence with the cause and the remedy."""

from collections.abc import Iterable
from difflib import get_close_matches


class ToccfError(Exception):
    """A failed run or bad data (exit code 1)."""


class UsageError(ToccfError):
    """A bad flag, parameter or config (exit code 2)."""


def nearest(name: str, valid: Iterable[str]) -> str:
    """The valid name most like `name`, for an error to suggest."""
    return get_close_matches(name, list(valid), n=1, cutoff=0)[0]
