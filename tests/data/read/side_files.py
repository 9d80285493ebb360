"""Helpers for the tests of catalogues, titles, histories and lists."""

import io

import polars as pl

from toccf_cli.data.known_ids import KnownIds
from toccf_cli.data.read.item_lists import read_item_list


def items(*ids, column=None):
    return KnownIds("item", dict.fromkeys(ids), column)


def users(*ids, column=None):
    return KnownIds("user", dict.fromkeys(ids), column)


def read_ids(source, *known):
    """The items of a list that names no user, for a log with the `known` items."""
    found = read_item_list(source, items(*known), users("ann"))
    assert not found.by_user
    return found.for_all


def parquet(**columns):
    buffer = io.BytesIO()
    pl.DataFrame(columns).write_parquet(buffer)
    return buffer.getvalue()
