"""The users, items, titles and histories that a call names, as the IDs that a log would give."""

from collections.abc import Container, Iterable, Iterator, Mapping
from os import PathLike, fspath
from typing import Any, cast

import numpy as np

from toccf_cli.data.options import DataOptions
from toccf_cli.data.read.frames import Frame
from toccf_cli.data.read.id_text import id_text, id_texts
from toccf_cli.data.read.side_files import read_events, read_ids, read_titles
from toccf_cli.errors import UsageError
from toccf_cli.serving.audience import FreshEvents

File = str | PathLike[str]
Id = str | int | float  # a number stands for its text
Ids = Id | Iterable[Id]
Items = File | Frame | Iterable[Id]
History = File | Frame | Mapping[Any, Ids]
Titles = File | Frame | Mapping[Any, str]


def as_texts(ids: Ids) -> list[str]:
    if hasattr(ids, "columns"):  # iterating would give the names of the columns
        raise UsageError("A DataFrame is no list of IDs; pass one of its columns.")
    return id_texts([ids] if isinstance(ids, str | bytes) or not isinstance(ids, Iterable) else ids)


def as_known(ids: Ids, known: Container[str]) -> list[str]:
    """Only a float may stand for another spelling."""
    if isinstance(ids, Iterator):
        ids = list(ids)  # it is read twice
    texts, values = as_texts(ids), ids if isinstance(ids, Iterable) else [ids]
    floats = {id_text(each) for each in values if isinstance(each, float | np.floating)}
    return [_as_logged(text, known) if text in floats else text for text in texts]


def _as_logged(text: str, known: Container[str]) -> str:
    """A text file may spell a whole number as 17850.0, which a number in memory cannot show."""
    return text + ".0" if text not in known and text + ".0" in known else text


def given_items(items: Items, known: Container[str], encoding: str | None) -> list[str]:
    if isinstance(items, str | PathLike):
        return read_ids(items, encoding)
    if hasattr(items, "columns"):
        return [_as_logged(text, known) for text in read_ids(cast(Frame, items))]
    return as_known(items, known)


def given_titles(titles: Titles, known: Container[str], encoding: str | None) -> dict[str, str]:
    if isinstance(titles, str | PathLike):
        return read_titles(titles, encoding)
    if hasattr(titles, "columns"):
        return {_as_logged(item, known): title for item, title in read_titles(titles).items()}
    found: dict[str, str] = {}
    for key, value in titles.items():
        if title := id_text(value):
            found.update(dict.fromkeys(as_known(key, known), title))
    return found


def given_history(
    history: History, users: Container[str], items: Container[str], like: DataOptions
) -> FreshEvents:
    """`users` and `items` are those that the model knows."""
    if isinstance(history, Mapping):
        lists = [(user, own) for key, own in history.items() for user in as_known(key, users)]
        pairs = [(user, item) for user, own in lists for item in as_known(own, items)]
        who, what = np.array(pairs, object).reshape(-1, 2).T
        return FreshEvents(who, what, None, list(dict.fromkeys(user for user, _ in lists)))
    if isinstance(history, str | PathLike):
        who, what, times = read_events([fspath(history)], like)
    elif hasattr(history, "columns"):
        who, what, times = read_events(history, like)
        who = np.array([_as_logged(text, users) for text in who], object)
        what = np.array([_as_logged(text, items) for text in what], object)
    else:
        raise UsageError(
            f"A {type(history).__name__} is not a history; pass a file, a pandas or Polars "
            "DataFrame, or a dict of each user's items."
        )
    return FreshEvents(who, what, times, list(dict.fromkeys(who)))
