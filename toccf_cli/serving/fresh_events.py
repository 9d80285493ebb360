"""Adds fresh events, from --history or --basket, to the histories that a model was fitted on.

Trimmed events are those that --window or --k-core left out of the fit.
"""

import logging
from dataclasses import dataclass, replace

import numpy as np

from toccf_cli.data import filters
from toccf_cli.data.events import Events, pair_keys, positions, run_starts, sort_order, used_codes
from toccf_cli.data.interactions import DAY, Activity, Array, Histories, Sequences
from toccf_cli.data.manifest import iso
from toccf_cli.data.outlier_times import last_real_time, present_time
from toccf_cli.data.signals import KIND
from toccf_cli.data.trimmed import Trimmed
from toccf_cli.data.view import SignalView, View

log = logging.getLogger(__name__)

UNTIMED = np.iinfo(np.int64).max  # the time of an event that was given without one


@dataclass(frozen=True)
class FittedEvents:
    """Holds the events that a model was fitted on, and those that its filters left out."""

    view: View
    trimmed: Trimmed | None = None  # the events that --window or --k-core left out
    window: float | None = None  # in days


def with_fresh_events(
    fitted: FittedEvents, ids: Array, rows: Array, users: Array, items: Array, times: Array | None
) -> tuple[Histories, Sequences | None]:
    """Returns each user's merged history, and their events that the filters leave out of it.

    `ids` are the users' IDs, and `rows` their rows in `fitted`, or -1. The other arrays hold the
    fresh events in the order given: `users` are positions in `ids`, and `items` are the view's
    codes.
    """
    view = fitted.view
    events, trimmed = _merged(fitted, rows, _as_events(view, ids, users, items, times))
    if not len(events):
        return view.take(np.full(len(ids), -1)), trimmed
    merged = View.of(events, item_codes=np.arange(view.n_items))
    return merged.take(positions(used_codes(events.users, len(ids)), len(ids))), trimmed


def fresh_activity(
    fitted: FittedEvents,
    ids: Array,
    rows: Array,
    fresh_columns: tuple[Array, Array, Array | None],
    kinds: Array,
) -> Activity | None:
    """Returns the users' fitted and fresh events of all kinds, or None if there are none.

    `fresh_columns` are the fresh events' users, items and times, as in `with_fresh_events`. The
    `rows`, the items and the `kinds` are codes of the view's `all_events`.
    """
    view = fitted.view.full_view
    fresh = replace(_as_events(view, ids, *fresh_columns), columns={KIND: kinds.astype(np.int8)})
    # A window is counted back from the last target, and not from the last signal.
    window = fitted.window and fitted.window + (view.now - fitted.view.now) / DAY
    events = _merged(FittedEvents(view, None, window), rows, fresh)[0]
    if not len(events):
        return None
    merged = SignalView.of(events, item_codes=np.arange(view.n_items))
    places = positions(used_codes(events.users, len(ids)), len(ids))
    return merged.as_activity(places, np.full(len(ids), -1, np.int32), fitted.view.n_items)


def _as_events(view: View, ids: Array, users: Array, items: Array, times: Array | None) -> Events:
    event_times = np.full(len(users), UNTIMED) if times is None else times
    return Events(
        users, items, event_times, np.zeros(len(users), np.int8), ids, view.item_ids, view.seed
    )


def _merged(fitted: FittedEvents, rows: Array, fresh: Events) -> tuple[Events, Sequences | None]:
    """Returns the users' fitted and fresh events together, and then their trimmed events.

    Fresh events from before the window are added to the trimmed ones.
    """
    view = fitted.view
    old = _events_of(view, fresh.user_ids, np.where(rows < view.n_users, rows, -1))
    trimmed = None if fitted.trimmed is None else fitted.trimmed.take(rows)
    if len(fresh) and fresh.times[0] != UNTIMED:
        fresh = _new_events(fresh, old, trimmed, fitted)
    if fitted.window is not None:
        early = filters.before_window(fresh, view.now, fitted.window)
        trimmed, fresh = _extend_trimmed(trimmed, fresh.select(early)), fresh.select(~early)
    return _joined(old, fresh, view.now), trimmed


def _events_of(view: View, ids: Array, rows: Array) -> Events:
    """Returns the view's events of some users, whose codes become their places in `ids`."""
    places = np.full(view.n_users, -1, np.int32)
    places[rows[rows >= 0]] = np.flatnonzero(rows >= 0)
    events = view.as_events()
    events = replace(events, users=places[events.users], user_ids=ids)
    return events.select(events.users >= 0)


def _new_events(
    fresh: Events, old: Events, trimmed: Sequences | None, fitted: FittedEvents
) -> Events:
    """Returns the fresh events that the model was not fitted on.

    If an event is given n times and the model has it m times, the last n - m copies are new. Events
    with an outlier time, implausibly far after the log, become untimed and keep only their order.
    """
    view = fitted.view
    outlier = _outliers(fresh.times, fitted)
    # A view stores its outlier times as `now`, so the fresh ones must be compared as `now` too.
    times = np.where(outlier & bool(view.outliers), view.now, fresh.times)
    pairs, old_pairs, old_times = _pairs_by_kind(fresh), _pairs_by_kind(old), old.times
    if trimmed is not None:
        old_pairs = np.append(old_pairs, pair_keys(trimmed.entry_rows(), trimmed.items))
        old_times = np.append(old_times, trimmed.times)
    new = _unmatched(np.append(old_pairs, pairs), np.append(old_times, times), len(old_pairs))
    if not new.all():
        log.info(
            "%s of the %s history events are in the model already, and count once.",
            f"{np.count_nonzero(~new):,}",
            f"{len(new):,}",
        )
    order = np.argsort(np.where(outlier, fresh.times, view.now), kind="stable")
    return replace(fresh, times=np.where(outlier, UNTIMED, fresh.times)).select(order[new[order]])


def _pairs_by_kind(events: Events) -> Array:
    """Returns a key for each event's user and item, which also tells the kinds of event apart."""
    if KIND not in events.columns:
        return pair_keys(events.users, events.items)
    # Every kind's code is below 64, since a log has at most `MAX_KINDS` of them.
    keys: Array = pair_keys(events.users, events.items) * 64 + events.columns[KIND]
    return keys


def _unmatched(pairs: Array, times: Array, n_fitted: int) -> Array:
    """Marks the fresh entries that no fitted entry with the same pair and time matches.

    The first `n_fitted` entries are the fitted ones, and each can match only one fresh entry.
    """
    order = np.lexsort((times, pairs))  # stable, so each run begins with its fitted entries
    starts = run_starts(pairs[order], times[order])
    sizes = np.diff(starts, append=len(order))
    # A run of m fitted entries goes on with up to m fresh ones that they match.
    matched = 2 * np.add.reduceat(order < n_fitted, starts, dtype=np.int64)
    is_new = np.empty(len(order), bool)
    is_new[order] = np.arange(len(order)) >= np.repeat(starts + matched, sizes)
    return is_new[n_fitted:]


def _outliers(times: Array, fitted: FittedEvents) -> Array:
    """Marks the times that lie implausibly far after the model's log, and warns of them."""
    if times.max() <= fitted.view.now:
        return np.zeros(len(times), bool)
    earlier = [] if fitted.trimmed is None else [fitted.trimmed.times]
    last = last_real_time(np.concatenate([fitted.view.times, *earlier, times]), present_time())
    outlier: Array = times > max(last, fitted.view.now)
    if outlier.any():
        log.warning(
            f"{np.count_nonzero(outlier):,} of the history events lie far after the model's log "
            f"(up to {iso(times.max())[:10]}), so they count as its newest events; mend their "
            "times, or fit the model again if they are right."
        )
    return outlier


def _extend_trimmed(trimmed: Sequences | None, more: Events) -> Sequences | None:
    """Returns the trimmed events with `more` added, each user's in time order."""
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
    """Joins old and fresh events, sorted by user, item and time.

    An untimed event becomes its user's latest, and several keep the order in which they were given.
    """
    names = ("users", "items", "times", "parts")
    users, items, times, parts = (np.append(getattr(old, n), getattr(fresh, n)) for n in names)
    events = replace(old, users=users, items=items, times=times, parts=parts, places=None)
    no_labels = np.full(len(fresh), -1, np.int32)
    columns = {
        name: np.append(codes, fresh.columns.get(name, no_labels))
        for name, codes in old.columns.items()
    }
    events = replace(events, columns=columns)
    if old.places is not None:  # they give the order of events that share a time
        following = int(old.places.max(initial=0)) + 1 + np.arange(len(fresh))
        events = replace(events, places=np.append(old.places, following))
    if (untimed := times == UNTIMED).any():
        order = np.flatnonzero(~untimed)
        # Ties are broken by hashes of IDs. Only the items in use are hashed, to keep this fast.
        used, codes = np.unique(items[order], return_inverse=True)
        timed = replace(events.select(order), items=codes, item_ids=events.item_ids[used])
        order = order[np.argsort(timed.tie_ranks(slice(None)), kind="stable")]
        latest = np.full(len(old.user_ids), now)
        np.maximum.at(latest, users[order], times[order])
        places = positions(np.append(order, np.flatnonzero(untimed)), len(times))
        events = replace(events, times=np.where(untimed, latest[users], times), places=places)
    return events.select(sort_order(users, items, events.times))


def with_entries(rows: Sequences | None, n_users: int, users: Array, items: Array) -> Sequences:
    """Returns each user's trimmed events, `rows`, with these (user, item) pairs added.

    All times become 0, since no scorer reads trimmed events.
    """
    if rows is not None:
        users, items = np.append(rows.entry_rows(), users), np.append(rows.items, items)
    order = np.argsort(users, kind="stable")
    indptr = np.searchsorted(users[order], np.arange(n_users + 1)).astype(np.int64)
    return Sequences(indptr, items[order].astype(np.int32), np.zeros(len(order), np.int64))
