"""Lets a loaded model prepare its rules and titles once, and again only when they change."""

from collections.abc import Callable, Iterable, Mapping
from copy import deepcopy
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, TypeVar

from toccf_cli.addresses import with_home
from toccf_cli.data.database_tables import DatabaseTable

MAX_ENTRIES = 8  # per kind of value; a web shop may use a few sets of rules, one per page

Value = TypeVar("Value")


class ArgumentCache:
    """Caches the values that were built from recent arguments. Several threads may use it."""

    def __init__(self) -> None:
        # Each kind's (key, value) pairs, the most recently used first.
        self._entries: dict[str, list[tuple[list[Any], Any]]] = {}

    def get(
        self, kind: str, make: Callable[[], Value], settings: object, sources: Iterable[Any] = ()
    ) -> Value:
        """Returns the result of `make`, and reuses it while the settings and sources are unchanged.

        Each `kind` of value, such as "titles", has entries of its own. A source is a file, a data
        frame, a mapping, a collection of IDs or None.
        """
        key = [settings, *map(_content_key, sources)]
        entries = self._entries.get(kind, [])
        entry = next((each for each in entries if each[0] == key), None)
        if entry is None:
            # The caller may later change a frame in place.
            entry = [deepcopy(part) if isinstance(part, _Frame) else part for part in key], make()
        others = [other for other in entries if other is not entry]
        self._entries[kind] = [entry, *others][:MAX_ENTRIES]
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


def _content_key(source: Any) -> object:
    """Returns a value that stays equal for as long as the source does not change."""
    if isinstance(source, str | PathLike):
        try:
            file = Path(with_home(source)).stat()
        except (OSError, ValueError):
            return object()  # not a file, so a change cannot be detected; never matches
        return file.st_dev, file.st_ino, file.st_size, file.st_mtime_ns, file.st_ctime_ns
    if isinstance(source, DatabaseTable):
        return object()  # only a query could tell whether the table has changed
    if hasattr(source, "columns"):
        return _Frame(source) if hasattr(source, "equals") else object()
    return _ids_key(source)


def _ids_key(ids: Any) -> object:
    """Returns a comparable copy of IDs, or of a mapping to IDs or titles.

    An iterator can be read only once, so it gets a key that matches nothing.
    """
    if isinstance(ids, Mapping):
        return {key: value if type(value) is str else _ids_key(value) for key, value in ids.items()}
    if isinstance(ids, str | bytes) or not isinstance(ids, Iterable):
        return repr(ids)
    return object() if iter(ids) is ids else repr(list(ids))
