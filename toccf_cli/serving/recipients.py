"""Describes the users who are to get lists and their histories, and looks up IDs."""

import re
from bisect import bisect
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from toccf_cli.data.interactions import Activity, Array, Histories, Sequences
from toccf_cli.errors import nearest

# These IDs stand for a user with no history, and for the owner of a basket that names no user.
COLD_USER, BASKET_USER = "(cold)", "(basket)"
# An unknown ID is compared with this many IDs on either side in sorted order, as all would be slow.
COMPARED_IDS = 5000
_PADDED_NUMBER = re.compile(r"0*(\d+)(\.0*)?")


@dataclass(frozen=True)
class FreshEvents:
    """Holds the events of --history or --basket, in the order given, with their original IDs."""

    users: Array
    items: Array
    times: Array | None
    recipients: list[str]  # who gets a list, each once; it may name users who have no events
    kinds: Array | None = None  # each signal's kind, and "" for a target; None if all are targets


@dataclass(frozen=True)
class Recipients:
    """Holds the users who get lists, in order, and where to find each one's history."""

    ids: Array
    histories: Histories
    history_rows: Array  # into `histories`; -1 for none
    model_rows: Array  # each user's training row, or -1 if the history is not the trained one
    trimmed: Sequences | None = None  # their events that --window or --k-core left out
    trimmed_rows: Array | None = None  # into `trimmed`; -1 for none
    activity: Activity | None = None  # their events of all kinds, if the log has signals

    def histories_of(self, block: slice) -> Histories:
        """Returns the histories of a slice of the users, with their signals if there are any."""
        users = np.arange(*block.indices(len(self.ids)))
        activity = None if self.activity is None else self.activity.take(users)
        return self.histories.take(self.history_rows[block]).with_activity(activity)

    def trimmed_of(self, block: slice) -> Sequences | None:
        """Returns the `trimmed` events of a slice of the users, or None if none are held."""
        if self.trimmed is None or self.trimmed_rows is None:
            return None
        return self.trimmed.take(self.trimmed_rows[block])


def index_of(ids: Iterable[str]) -> dict[str, int]:
    """Maps each ID to its position."""
    return {id_: place for place, id_ in enumerate(ids)}


def look_up(ids: Iterable[str], index: Mapping[str, int]) -> Array:
    """Returns each ID's place in `index`, or -1 if it is unknown."""
    return np.array([index.get(id_, -1) for id_ in ids], np.int32)


def nearest_id(unknown: str, ids: Iterable[str]) -> str:
    """Returns the same ID spelt another way (17850.0, 0114508, 85123a), or the most similar."""
    in_order, normalized = sorted(ids), _normalized(unknown)
    for known in in_order:
        if _normalized(known) == normalized:
            return known
    at = bisect(in_order, unknown)
    return nearest(unknown, in_order[max(0, at - COMPARED_IDS) : at + COMPARED_IDS])


def _normalized(text: str) -> str:
    """Strips an ID of its case and outer spaces, and a number of leading zeros and a final .0."""
    text = text.strip().casefold()
    number = _PADDED_NUMBER.fullmatch(text)
    return number[1] if number else text
