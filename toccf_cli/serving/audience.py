"""Who is to get lists, and the history that each list is made from."""

import re
from bisect import bisect
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from toccf_cli.data.interactions import Array, Histories, Sequences
from toccf_cli.data.view import OrderedEvents
from toccf_cli.errors import nearest

COMPARED_IDS = 5000  # on either side of an unknown ID in sorted order; all would take seconds
_PADDED_NUMBER = re.compile(r"0*(\d+)(\.0*)?")


@dataclass(frozen=True)
class FreshEvents:
    """Fresh events, by their original IDs."""

    users: Array
    items: Array
    times: Array | None
    audience: list[str]  # each user once; it may name users who have no events


@dataclass(frozen=True)
class Audience:
    ids: Array
    histories: Histories
    history_rows: Array  # into `histories`; -1 for none
    model_rows: Array  # each user's training row, or -1 if the history is not the trained one


@dataclass(frozen=True, eq=False)
class _Extended(Histories):
    """Keeps every event for the models that read their order. Ties stay in the order given."""

    known: Histories
    added: OrderedEvents

    @cached_property
    def sequences(self) -> Sequences:
        old = self.known.sequences
        both = zip((old.entry_rows(), old.items, old.times), self.added, strict=True)
        rows, items, times = map(np.concatenate, both)
        order = np.lexsort((times, rows))
        indptr = np.searchsorted(rows[order], np.arange(self.n_users + 1))
        return Sequences(indptr, items[order].astype(np.int32), times[order])


def with_events(known: Histories, rows: Array, items: Array, times: Array) -> Histories:
    """`known` and the events together, with one entry per pair as in training."""
    added = OrderedEvents(rows, items, times)
    rows = np.concatenate([known.entry_rows(), rows]).astype(np.int64)
    pairs, pair_of = np.unique(
        rows << 32 | np.concatenate([known.items, items]), return_inverse=True
    )
    latest = np.full(len(pairs), np.iinfo(np.int64).min)
    np.maximum.at(latest, pair_of, np.concatenate([known.times, times]))
    counts = np.bincount(pair_of, np.concatenate([known.counts, np.ones(len(items))]))
    indptr = np.searchsorted(pairs >> 32, np.arange(known.n_users + 1))
    return _Extended(indptr, pairs.astype(np.int32), latest, counts.astype(np.int32), known, added)


def index_of(ids: Iterable[str]) -> dict[str, int]:
    return {each: place for place, each in enumerate(ids)}


def look_up(ids: Iterable[str], index: Mapping[str, int]) -> Array:
    """-1 for an unknown ID."""
    return np.array([index.get(each, -1) for each in ids], np.int32)


def nearest_id(unknown: str, ids: Iterable[str]) -> str:
    """The same ID written another way (17850.0, 0114508, 85123a), else the most similar text."""
    in_order, plain = sorted(ids), _plain(unknown)
    for known in in_order:
        if _plain(known) == plain:
            return known
    at = bisect(in_order, unknown)
    return nearest(unknown, in_order[max(0, at - COMPARED_IDS) : at + COMPARED_IDS])


def _plain(text: str) -> str:
    text = text.strip().casefold()
    number = _PADDED_NUMBER.fullmatch(text)
    return number[1] if number else text
