"""The errors that users see. Each message is a sentence with the cause and the remedy."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches


class ToccfError(Exception):
    """A failed run or bad data (exit code 1)."""


class UsageError(ToccfError):
    """A bad flag, parameter or config (exit code 2)."""


def nearest(name: str, valid: Iterable[str]) -> str:
    """The valid name most like `name`, for an error to suggest."""
    return get_close_matches(name, list(valid), n=1, cutoff=0)[0]


@contextmanager
def needs_extra(extra: str, feature: str) -> Iterator[None]:
    """Wraps the import of an optional library."""
    try:
        yield
    except ModuleNotFoundError:
        raise ToccfError(
            f"{feature} needs the {extra} extra; install it with "
            f'`pip install ".[{extra}]"` in the toccf source folder.'
        ) from None
