"""Turns the users, items, titles and histories that a call names into the log's IDs."""

import logging
import re
from collections.abc import Container, Iterable, Iterator, Mapping
from os import PathLike, fspath
from typing import Any, cast

import numpy as np

from toccf_cli.data.database_tables import DatabaseTable
from toccf_cli.data.interactions import Array
from toccf_cli.data.item_lists import ItemList
from toccf_cli.data.known_ids import KnownIds
from toccf_cli.data.options import DataOptions
from toccf_cli.data.read.catalogs import read_titles
from toccf_cli.data.read.frames import Frame
from toccf_cli.data.read.id_text import id_text, id_texts
from toccf_cli.data.read.item_lists import item_list_of, read_item_list
from toccf_cli.errors import ToccfError, UsageError
from toccf_cli.serving.recipients import BASKET_USER, FreshEvents, nearest_id

log = logging.getLogger(__name__)

# A history or a list with more items than this, none of them known, probably has the wrong IDs.
MAX_NEW_ITEMS = 10

File = str | PathLike[str]
Id = str | int | float  # a number stands for its text
Ids = Id | Iterable[Id]
Items = File | Frame | Iterable[Id] | Mapping[Any, Ids]  # a mapping has each user's items
History = File | Frame | Mapping[Any, Ids]
Titles = File | Frame | DatabaseTable | Mapping[Any, str]


def as_texts(ids: Ids) -> list[str]:
    """Returns one ID, or a collection of IDs, as a list of strings."""
    if hasattr(ids, "columns"):  # iterating would give the names of the columns
        raise UsageError("A DataFrame is no list of IDs; pass one of its columns.")
    return id_texts([ids] if isinstance(ids, str | bytes) or not isinstance(ids, Iterable) else ids)


def as_known(ids: Ids, known: Container[str]) -> list[str]:
    """Returns the IDs as text. The float 17850.0 is `17850` or `17850.0`, as the log has it."""
    if isinstance(ids, Iterator):
        ids = list(ids)  # it is read twice
    texts, values = as_texts(ids), ids if isinstance(ids, Iterable) else [ids]
    floats = {id_text(value) for value in values if isinstance(value, float | np.floating)}
    dotted = {text for text in floats if text and text not in known and text + ".0" in known}
    return [text + ".0" if text in dotted else text for text in texts]


def given_items(
    source: Items, flag: str, items: KnownIds, users: KnownIds, encoding: str | None
) -> ItemList:
    """Reads the items to allow or deny, and warns of unknown ones.

    `flag` is --allow or --deny. `items` and `users` are those that the model knows.
    """
    if isinstance(source, str | PathLike) or hasattr(source, "columns"):
        listed = read_item_list(cast(File | Frame, source), items, users, encoding)
    elif isinstance(source, Mapping):
        pairs = [(item, user) for user, user_items in _by_user(source) for item in user_items]
        listed = item_list_of(pairs, items, users, flag)
    else:
        listed = item_list_of([(item, "") for item in as_texts(source)], items, users, flag)
    if unknown := [item for item in listed.items if item not in items]:
        # Items that are not on sale yet are unknown too, but their IDs look like the others.
        none_known = len(unknown) == len(listed.items) > MAX_NEW_ITEMS
        if none_known and _shapes(unknown).isdisjoint(_shapes(items.ids)):
            raise ToccfError(
                f"{flag} names none of the model's items: its IDs read like {unknown[0]!r}, and "
                f"the log's like {next(iter(items.ids))!r}. Write the IDs that the log uses."
            )
        log.warning(
            f"Ignoring {len(unknown):,} of {len(listed.items):,} items of {flag}, which the model "
            f"never saw and cannot list: such as {unknown[0]!r}, where the nearest ID is "
            f"{nearest_id(unknown[0], items.ids)!r}."
        )
    return listed


def _shapes(ids: Iterable[str]) -> set[str]:
    """Returns the patterns of letters and digits in the IDs: `AB-123` has the shape `a-9`."""
    return {re.sub(r"\d+", "9", re.sub(r"[^\W\d]+", "a", text)) for text in ids}


def given_titles(
    titles: Titles, items: KnownIds, column: str | None, encoding: str | None
) -> dict[str, str]:
    """Returns the titles by item, from a file, a table, a data frame or a mapping.

    `items` are those that the model knows, and `column` names the column of titles.
    """
    if isinstance(titles, str | PathLike | DatabaseTable) or hasattr(titles, "columns"):
        return read_titles(titles, items, column, encoding)
    texts = ((id_text(key), id_text(value)) for key, value in titles.items())
    by_item = {items.as_logged(item): title for item, title in texts if item and title}
    if by_item and not any(item in items for item in by_item):
        raise ToccfError(
            f"The titles name none of the model's items: their IDs read like "
            f"{next(iter(by_item))!r}, and the log's like {next(iter(items.ids))!r}."
        )
    return by_item


def given_history(
    history: History, users: KnownIds, items: KnownIds, like: DataOptions
) -> FreshEvents:
    """Reads new events from a file, a data frame or a mapping.

    `users` and `items` are those that the model knows, and `like` has the log's options.
    """
    times, kinds, label = None, None, "the history"
    if isinstance(history, Mapping):
        lists = _by_user(history)
        recipients = [user for user, _ in lists]
        pairs = [(user, item) for user, user_items in lists for item in user_items]
        user_ids, item_ids = np.array(pairs, object).reshape(-1, 2).T
    elif isinstance(history, str | PathLike) or hasattr(history, "columns"):
        source = [fspath(history)] if isinstance(history, str | PathLike) else history
        from toccf_cli.data.read.histories import read_history  # loads the whole reader of logs

        user_ids, item_ids, times, kinds = read_history(source, like)
        recipients = user_ids.tolist()
    else:
        raise UsageError(
            f"A {type(history).__name__} is not a history; pass a file, a pandas or Polars "
            "DataFrame, or a dict of each user's items."
        )
    # New IDs are normal here, so one that differs from a known ID only in case is no error.
    user_ids = np.array(users.matched(user_ids, label, check_case=False), object)
    item_ids = np.array(items.matched(item_ids, label, check_case=False), object)
    _refuse_misread_history(user_ids, item_ids, items)
    return FreshEvents(
        user_ids, item_ids, times, list(dict.fromkeys(map(users.as_logged, recipients))), kinds
    )


def as_history(basket: History | Ids) -> History:
    """Turns a plain collection of items into the history of one new user."""
    if isinstance(basket, str | PathLike | Mapping) or hasattr(basket, "columns"):
        return cast(History, basket)
    return {BASKET_USER: basket}


def _refuse_misread_history(user_ids: Array, item_ids: Array, items: KnownIds) -> None:
    """Refuses a history whose columns seem swapped, or whose items are of another log.

    A history with no known item gets the list for cold users, which would hide such a mistake.
    """
    distinct = set(item_ids)
    if not distinct or any(item in items for item in distinct):
        return
    is_swapped = all(user in items for user in user_ids)
    if is_swapped or len(distinct) > MAX_NEW_ITEMS:
        raise ToccfError(
            f"The history has none of the model's items: its items read like {item_ids[0]!r}, and "
            f"the log's like {next(iter(items.ids))!r}. Give it a header that calls the column "
            "with the log's item IDs item, and the users' column user."
        )


def _by_user(items_by_user: Mapping[Any, Ids]) -> list[tuple[str, list[str]]]:
    return [
        (user, as_texts(items)) for key, items in items_by_user.items() for user in as_texts(key)
    ]
