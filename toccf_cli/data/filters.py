"""Marks the events that repeats, --window and k-cores remove from views and targets."""

import numpy as np

from toccf_cli.data.events import Events, pair_keys, run_starts, sort_order
from toccf_cli.data.interactions import DAY, Array


def repeats_elsewhere(events: Events, parts: Array, overlap: bool) -> Array:
    """Marks the events whose pair belongs to another part.

    A pair belongs to the part of its first event or, if the parts may `overlap` in time, to the
    first part that has it.
    """
    starts = events.pair_starts
    if len(starts) == len(events):
        return np.zeros(len(events), bool)
    pair_parts = np.minimum.reduceat(parts, starts) if overlap else parts[starts]
    elsewhere: Array = parts != np.repeat(pair_parts, np.diff(starts, append=len(events)))
    return elsewhere


def before_window(events: Events, now: int, days: float) -> Array:
    """Marks the events that are at least `days` days older than `now`."""
    early: Array = events.times <= now - max(1, round(days * DAY))
    return early


def outside_core(events: Events, known: Array, k: int) -> Array:
    """Marks the events in the mask `known` that are not in the k-core of its pairs."""
    rows = np.flatnonzero(known)
    users, items = events.users[rows], events.items[rows]
    starts = run_starts(users, items)
    alive = _core(users[starts], items[starts] + len(events.user_ids), k)
    outside = np.zeros(len(events), bool)
    outside[rows] = np.repeat(~alive, np.diff(starts, append=len(rows)))
    return outside


def in_core_of(events: Events, counted: Array, k: int) -> Array:
    """Marks the events whose user and item are both in the k-core of the `counted` events.

    The events may come in any order.
    """
    keys, n_users = np.sort(pair_keys(events.users, events.items)[counted]), len(events.user_ids)
    keys = keys[run_starts(keys)]
    users, items = keys >> 32, (keys & 0xFFFFFFFF) + n_users
    alive, in_core = _core(users, items, k), np.zeros(n_users + len(events.item_ids), bool)
    in_core[users[alive]] = in_core[items[alive]] = True
    kept: Array = in_core[events.users] & in_core[n_users:][events.items]
    return kept


def _core(users: Array, items: Array, k: int) -> Array:
    """Returns a mask of the edges in a graph's k-core. Users and items share one numbering.

    Each round visits only the edges of the nodes just removed, so that a long chain of removals
    stays linear.
    """
    ends = np.concatenate((users, items))
    degrees = np.bincount(ends)
    sizes, firsts = degrees.copy(), np.cumsum(degrees) - degrees
    edges_by_node = sort_order(ends)
    edges_by_node %= len(users)
    alive = np.ones(len(users), bool)
    weak = np.flatnonzero((degrees > 0) & (degrees < k))
    while len(weak):
        counts = sizes[weak]
        slots = np.repeat(firsts[weak] - np.cumsum(counts) + counts, counts)
        edges = edges_by_node[slots + np.arange(len(slots))]
        edges = edges[alive[edges]]
        edges.sort()
        edges = edges[run_starts(edges)]
        alive[edges] = False
        nodes, lost = np.unique(np.concatenate((users[edges], items[edges])), return_counts=True)
        degrees[nodes] -= lost
        weak = nodes[(degrees[nodes] > 0) & (degrees[nodes] < k)]
    return alive
