"""Lets a loaded model prepare its rules and titles once, and again only when they change."""

from collections.abc import Callable, Iterable, Mapping
from copy import deepcopy
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, TypeVar

from toccf_cli.data.database_tables import DatabaseTable

ENTRIES = 8  # of each kind; a site has a few sets of rules, for its different pages

Value = TypeVar("Value")


class ArgumentCache:
    """Holds what was made from the latest arguments. Several threads may use it."""

    def __init__(self) -> None:
        self._entries: dict[str, list[tuple[list[Any], Any]]] = {}

    def get(
        self, kind: str, make: Callable[[], Value], settings: object, sources: Iterable[Any] = ()
    ) -> Value:
        """Returns what `make` gave for equal settings and sources of the same content.

        A source is a file, a data frame, a mapping, a collection of IDs or None.
        """
        key = [settings, *map(_content, sources)]
        entries = self._entries.get(kind, [])
        entry = next((each for each in entries if each[0] == key), None)
        if entry is None:
            # The caller may later change a frame in place.
            entry = [deepcopy(part) if isinstance(part, _Frame) else part for part in key], make()
        self._entries[kind] = [entry, *(each for each in entries if each is not entry)][:ENTRIES]
        value: Value = entry[1]
        return value


@dataclass(frozen=True, eq=False)
class _Frame:
    """Compares a pandas or Polars frame by its cells."""

    frame: Any

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, _Frame)
            and type(self.frame) is type(other.frame)
            and bool(self.frame.equals(other.frame))
        )


def _content(source: Any) -> object:
    """Returns a value that stays equal for as long as the source does not change."""
    if isinstance(source, str | PathLike):
        try:
            file = Path(source).expanduser().stat()
        except (OSError, RuntimeError, ValueError):
            return object()  # it is no file, so nothing tells whether it has changed
        return file.st_dev, file.st_ino, file.st_size, file.st_mtime_ns, file.st_ctime_ns
    if isinstance(source, DatabaseTable):
        return object()  # only a query would tell
    if hasattr(source, "columns"):
        return _Frame(source) if hasattr(source, "equals") else object()
    return _values(source)


def _values(given: Any) -> object:
    """Copies IDs, or a mapping to IDs or titles. An iterator is left unread."""
    if isinstance(given, Mapping):
        return {key: each if type(each) is str else _values(each) for key, each in given.items()}
    if isinstance(given, str | bytes) or not isinstance(given, Iterable):
        return repr(given)
    return object() if iter(given) is given else repr(list(given))
