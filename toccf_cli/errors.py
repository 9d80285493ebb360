"""Defines the errors that users see. Each message gives the cause and the remedy."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches


class ToccfError(Exception):
    """Reports a failed run or bad data, with exit code 1."""


class UsageError(ToccfError):
    """Reports a bad flag, parameter or config, with exit code 2."""


def nearest(name: str, valid: Iterable[str]) -> str:
    """Returns the valid name that is most like `name`, however little that is."""
    return get_close_matches(name, list(valid), n=1, cutoff=0)[0]


def suggestion(name: str, valid: Iterable[str]) -> str:
    """Returns the end of an error message: a valid name like `name`, or else all valid names."""
    names = list(valid)
    if close := get_close_matches(name, names, n=1):
        return f"did you mean {close[0]!r}?"
    return f"choose from {', '.join(names)}."


@contextmanager
def needs_extra(extra: str, feature: str) -> Iterator[None]:
    """Turns a failed import of an optional library into advice on how to install it.

    `extra` is the pip extra that brings the library, and `feature` names what needs it.
    """
    try:
        yield
    except ModuleNotFoundError:
        raise ToccfError(
            f"{feature} needs the {extra} extra; install it with "
            f'`pip install ".[{extra}]"` in the toccf source folder.'
        ) from None
