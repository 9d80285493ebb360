"""Assigns each event to train, valid or test.

The events must be sorted by user, item and time, as `events.in_order` leaves them.
"""

from collections.abc import Callable
from itertools import islice
from math import floor

import numpy as np

from toccf_cli.data.events import TEST, TRAIN, VALID, Events
from toccf_cli.data.hashes import mix
from toccf_cli.data.interactions import Array
from toccf_cli.data.manifest import iso
from toccf_cli.data.options import DataOptions
from toccf_cli.data.orders import orders_from_end
from toccf_cli.data.periods import Horizon, last_periods
from toccf_cli.errors import ToccfError

MAX_PERIODS_SEARCHED = 1000  # how far back to look for periods that have events

TieRanks = Callable[[Array], Array]  # maps events' positions to numbers that break ties


def part_sizes(n_events: int, options: DataOptions) -> tuple[int, int, int]:
    """Returns how many of the events go to train, valid and test under --shares."""
    train_share, valid_share, test_share = options.fractions()
    train = floor(n_events * train_share)
    valid = floor((n_events - train) * valid_share / (valid_share + test_share))
    return train, valid, n_events - train - valid


def wants_valid(options: DataOptions) -> bool:
    """Tells whether the options ask for a `valid` part."""
    if options.given_parts:
        return options.valid is not None
    if options.test_from is not None:
        return options.valid_from is not None
    return options.fractions()[VALID] > 0


def assign(events: Events, options: DataOptions, skip_empty: bool = False) -> Array:
    """Returns TRAIN, VALID or TEST for each event, by the split that the options name.

    With `skip_empty`, a split by --horizon passes over periods that have no events.
    """
    if options.given_parts:
        return events.parts.copy()
    parts = np.full(len(events), TEST, np.int8)
    if (test_from := options.moment("test_from")) is not None:
        parts[events.times < test_from] = TRAIN
        if (valid_from := options.moment("valid_from")) is not None:
            parts[(events.times >= valid_from) & (parts == TRAIN)] = VALID
        return parts
    if options.horizon is not None:
        edges = _horizon_edges(events, options, Horizon.parse(options.horizon), skip_empty)
        return _by_edges(edges, events.times)
    if options.split == "last-out":
        return _last_out(events)
    if options.split == "last-basket":
        return _last_baskets(events)
    train, valid, _ = part_sizes(len(events), options)
    in_train = _lowest(events.times, train, events.tie_ranks)
    if options.split != "paper":
        parts[_lowest(events.times, train + valid, events.tie_ranks)] = VALID
    else:  # the TOCCF paper draws `valid` at random from the events after `train`
        later = np.flatnonzero(~in_train)
        # The hashes are scrambled again, so that this draw is independent of the ties at the cut.
        parts[later[_lowest(mix(events.hashes(later)), valid, np.zeros_like)]] = VALID
    parts[in_train] = TRAIN
    return parts


def _lowest(keys: Array, count: int, tie_ranks: TieRanks) -> Array:
    """Returns a mask of the `count` lowest keys. Only the ties at the boundary are sorted."""
    if count == 0:
        return np.zeros(len(keys), bool)
    boundary = np.partition(keys, count - 1)[count - 1]
    chosen: Array = keys < boundary
    tied = np.flatnonzero(keys == boundary)
    chosen[tied[np.argsort(tie_ranks(tied), kind="stable")[: count - chosen.sum()]]] = True
    return chosen


def _last_out(events: Events) -> Array:
    """Holds out each user's last two events, if they have three or more."""
    parts = np.full(len(events), TRAIN, np.int8)
    eligible = (np.bincount(events.users) >= 3)[events.users]
    for part in (TEST, VALID):
        parts[events.last_of_users(np.flatnonzero(eligible & (parts == TRAIN)))] = part
    return parts


def _last_baskets(events: Events) -> Array:
    """Holds out each user's last two orders, if they have three or more."""
    later_orders, n_orders = orders_from_end(events)
    if np.array_equal(n_orders, np.bincount(events.users)[events.users]):
        raise ToccfError(
            "The log has no baskets, since every order holds one event; name the column of order "
            "numbers with --order, or use --split last-out."
        )
    return np.where((n_orders >= 3) & (later_orders < 2), TEST - later_orders, TRAIN).astype(
        np.int8
    )


def _by_edges(edges: list[int], times: Array) -> Array:
    """Returns each time's part, given the cuts. Times from a third cut on are never scored."""
    return np.searchsorted(edges, times, "right").astype(np.int8)


def _horizon_edges(
    events: Events, options: DataOptions, horizon: Horizon, skip_empty: bool
) -> list[int]:
    """Returns the start of `valid`, and the start and end of `test`, the last whole period."""
    count = MAX_PERIODS_SEARCHED if skip_empty else 2
    periods = last_periods(events.times, horizon, count, options.moment("test_until"))
    if skip_empty:
        nonempty = (
            p for p in periods[::-1] if ((events.times >= p.cut) & (events.times < p.until)).any()
        )
        periods = list(islice(nonempty, 2))[::-1]
    if len(periods) < 2:
        raise ToccfError(
            f"The log, from {iso(events.times.min())} to {iso(events.times.max())}, is too short "
            f"for --horizon {options.horizon}: it needs two whole periods, and events before "
            "them; choose a shorter horizon."
        )
    for name, (cut, until) in zip(("valid", "test"), periods, strict=True):
        if not ((events.times >= cut) & (events.times < until)).any():
            raise ToccfError(
                f"The {name} period, from {iso(cut)} up to {iso(until)}, has no events; choose "
                "a longer --horizon, or another end with --test-until."
            )
    return [periods[0].cut, *periods[1]]


def assign_signals(
    signals: Events, targets: Events, options: DataOptions, skip_empty: bool = False
) -> Array:
    """Returns each signal's part, using the same cuts as the already assigned `targets`.

    Under a per-user split, every signal gets TRAIN here, and `Timeline.signal_parts` holds back
    each user's later ones. `skip_empty` is as in `assign`.
    """
    if options.given_parts or options.test_from is not None:
        return assign(signals, options)
    if options.horizon is not None:
        edges = _horizon_edges(targets, options, Horizon.parse(options.horizon), skip_empty)
        return _by_edges(edges, signals.times)
    if options.task_kind.last_out:
        return np.full(len(signals), TRAIN, np.int8)
    # A cut by shares lies just after a target, or just before it if a later part shares its time.
    edges = []
    for part in (TRAIN, VALID):
        known = targets.parts <= part
        edges.append(min(int(targets.times[known].max()) + 1, int(targets.times[~known].min())))
    return _by_edges(edges, signals.times)


def tied_at_cut(events: Events, parts: Array, options: DataOptions) -> int:
    """Counts the events that share their time with one on the other side of a cut."""
    if options.given_parts or options.horizon:
        return 0
    tied = np.zeros(len(events), bool)
    for last_part in (TRAIN,) if options.split == "paper" else (TRAIN, VALID):
        before = parts <= last_part
        if options.task_kind.last_out:
            cuts = np.full(len(events.user_ids), np.iinfo(np.int64).min)
            np.maximum.at(cuts, events.users[before], events.times[before])
            at_cut = events.times == cuts[events.users]
            tied |= at_cut & np.isin(events.users, events.users[at_cut & ~before])
        elif before.any():
            at_cut = events.times == events.times[before].max()
            tied |= at_cut & (at_cut & ~before).any()
    return int(tied.sum())
