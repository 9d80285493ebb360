"""The histories that a model holds, with fresh events added."""

import logging
from dataclasses import dataclass, replace

import numpy as np

from toccf_cli.data import filters
from toccf_cli.data.events import Events, pair_keys, positions, run_starts, sort_order, used_codes
from toccf_cli.data.interactions import Array, Histories, Sequences
from toccf_cli.data.manifest import iso
from toccf_cli.data.outlier_times import last_real_time, present_time
from toccf_cli.data.trimmed import Trimmed
from toccf_cli.data.view import View

log = logging.getLogger(__name__)

UNTIMED = np.iinfo(np.int64).max


@dataclass(frozen=True)
class Held:
    """All that a model knows of its users."""

    view: View
    trimmed: Trimmed | None = None
    window: float | None = None


def with_fresh_events(
    held: Held, ids: Array, rows: Array, users: Array, items: Array, times: Array | None
) -> tuple[Histories, Sequences | None]:
    """For each of `ids`, the history to score from, and the other events that are their own.

    `rows` has their places in `held`, or -1. `users` are places in `ids`, `items` are the view's,
    and the events come in the order in which they were given.
    """
    view = held.view
    old = _events_of(view, ids, np.where(rows < view.n_users, rows, -1))
    trimmed = None if held.trimmed is None else held.trimmed.take(rows)
    given = np.full(len(users), UNTIMED) if times is None else times
    fresh = Events(
        users, items, given, np.zeros(len(users), np.int8), ids, view.item_ids, view.seed
    )
    if times is not None and len(times):
        fresh = _not_yet_held(fresh, old, trimmed, held)
    if held.window is not None:
        early = filters.before_window(fresh, view.now, held.window)
        trimmed, fresh = _with_more(trimmed, fresh.select(early)), fresh.select(~early)
    events = _joined(old, fresh, view.now)
    if not len(events):
        return view.take(np.full(len(ids), -1)), trimmed
    merged = View.of(events, item_codes=np.arange(view.n_items))
    return merged.take(positions(used_codes(events.users, len(ids)), len(ids))), trimmed


def _events_of(view: View, ids: Array, rows: Array) -> Events:
    """Those of some users, whose codes become their places in `ids`."""
    places = np.full(view.n_users, -1, np.int32)
    places[rows[rows >= 0]] = np.flatnonzero(rows >= 0)
    events = view.as_events()
    events = replace(events, users=places[events.users], user_ids=ids)
    return events.select(events.users >= 0)


def _not_yet_held(fresh: Events, old: Events, trimmed: Sequences | None, held: Held) -> Events:
    """Of n copies of an event that is held m times, the last n - m. Strays lose their time."""
    view = held.view
    stray = _strays(fresh.times, held)
    # A view has moved its own strays to `now`.
    times = np.where(stray & bool(view.strays), view.now, fresh.times)
    pairs = pair_keys(fresh.users, fresh.items)
    old_pairs, old_times = pair_keys(old.users, old.items), old.times
    if view.event_times is None and view.counts.max() > 1 and len(old):
        # Format 1 kept only a pair's count and its latest time, so earlier events match that.
        order = np.argsort(old_pairs)
        near = order[np.searchsorted(old_pairs[order], pairs).clip(max=len(order) - 1)]
        times = np.where(old_pairs[near] == pairs, np.maximum(times, old_times[near]), times)
    if trimmed is not None:
        old_pairs = np.append(old_pairs, pair_keys(trimmed.entry_rows(), trimmed.items))
        old_times = np.append(old_times, trimmed.times)
    new = _beyond_count(np.append(old_pairs, pairs), np.append(old_times, times), len(old_pairs))
    if not new.all():
        log.info(
            "%s of the %s history events are in the model already, and count once.",
            f"{np.count_nonzero(~new):,}",
            f"{len(new):,}",
        )
    return replace(fresh, times=np.where(stray, UNTIMED, fresh.times)).select(new)


def _beyond_count(pairs: Array, times: Array, n_held: int) -> Array:
    """For each entry after the first `n_held`, whether no equal one of those is left to match."""
    order = np.lexsort((times, pairs))  # stable, so each run begins with its held entries
    starts = run_starts(pairs[order], times[order])
    sizes = np.diff(starts, append=len(order))
    matched = 2 * np.add.reduceat(order < n_held, starts, dtype=np.int64)
    beyond = np.empty(len(order), bool)
    beyond[order] = np.arange(len(order)) >= np.repeat(starts + matched, sizes)
    return beyond[n_held:]


def _strays(times: Array, held: Held) -> Array:
    if times.max() <= held.view.now:
        return np.zeros(len(times), bool)
    earlier = [] if held.trimmed is None else [held.trimmed.times]
    last = last_real_time(np.concatenate([held.view.times, *earlier, times]), present_time())
    stray: Array = times > max(last, held.view.now)
    if stray.any():
        log.warning(
            f"{np.count_nonzero(stray):,} of the history events lie far after the model's log (up "
            f"to {iso(times.max())[:10]}), so they count as events without a time; mend their "
            "times, or fit the model again if they are right."
        )
    return stray


def _with_more(trimmed: Sequences | None, more: Events) -> Sequences | None:
    if not len(more):
        return trimmed
    users, items, times = more.users, more.items, more.times
    if trimmed is not None:
        users = np.append(trimmed.entry_rows(), users)
        items, times = np.append(trimmed.items, items), np.append(trimmed.times, times)
    order = sort_order(users, times)
    indptr = np.searchsorted(users[order], np.arange(len(more.user_ids) + 1))
    return Sequences(indptr.astype(np.int64), items[order], times[order])


def _joined(old: Events, fresh: Events, now: int) -> Events:
    """By user, item and time. Events without a time follow their user's others, as given."""
    names = ("users", "items", "times", "parts")
    users, items, times, parts = (np.append(getattr(old, n), getattr(fresh, n)) for n in names)
    events = replace(old, users=users, items=items, times=times, parts=parts, places=None)
    if old.places is not None:
        following = int(old.places.max(initial=0)) + 1 + np.arange(len(fresh))
        events = replace(events, places=np.append(old.places, following))
    if (untimed := times == UNTIMED).any():
        order = np.flatnonzero(~untimed)
        order = order[np.argsort(events.tie_ranks(order), kind="stable")]
        latest = np.full(len(old.user_ids), now)
        np.maximum.at(latest, users[order], times[order])
        places = positions(np.append(order, np.flatnonzero(untimed)), len(times))
        events = replace(events, times=np.where(untimed, latest[users], times), places=places)
    return events.select(sort_order(users, items, events.times))
