"""Which part each event belongs to. Events must be `in_order`."""

from collections.abc import Callable
from math import floor

import numpy as np

from toccf_cli.data.events import TEST, TRAIN, VALID, Events, run_starts
from toccf_cli.data.interactions import Array
from toccf_cli.data.options import DataOptions

Lots = Callable[[Array], Array]  # a seeded random number for each of the given events


def part_sizes(events: int, options: DataOptions) -> tuple[int, int, int]:
    train_share, valid_share, test_share = options.fractions()
    train = floor(events * train_share)
    valid = floor((events - train) * valid_share / (valid_share + test_share))
    return train, valid, events - train - valid


def wants_valid(options: DataOptions) -> bool:
    if options.given_parts:
        return options.valid is not None
    if options.test_from is not None:
        return options.valid_from is not None
    return options.fractions()[VALID] > 0


def assign(events: Events, options: DataOptions) -> Array:
    """TRAIN, VALID or TEST for each event."""
    if options.given_parts:
        return events.parts.copy()
    parts = np.full(len(events), TEST, np.int8)
    if (test_from := options.moment("test_from")) is not None:
        parts[events.times < test_from] = TRAIN
        if (valid_from := options.moment("valid_from")) is not None:
            parts[(events.times >= valid_from) & (parts == TRAIN)] = VALID
        return parts
    lots = _lots(events)
    if options.split == "last-out":
        return _last_out(events, lots)
    train, valid, _ = part_sizes(len(events), options)
    in_train = _lowest(events.times, train, lots)
    if options.split == "chronological":
        parts[_lowest(events.times, train + valid, lots)] = VALID
    else:
        later = np.flatnonzero(~in_train)
        # Mixed again, so that the draw is independent of the order among ties at the cut.
        parts[later[_lowest(_mix(lots(later)), valid, np.zeros_like)]] = VALID
    parts[in_train] = TRAIN
    return parts


def _mix(x: Array) -> Array:
    """The output function of SplitMix64."""
    x = x + np.uint64(0x9E3779B97F4A7C15)
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    mixed: Array = x ^ (x >> np.uint64(31))
    return mixed


def _lots(events: Events) -> Lots:
    assert events.hashes is not None
    users, items = events.hashes

    def lots(rows: Array) -> Array:
        pair = _mix(users[events.users[rows]] ^ items[events.items[rows]])
        return _mix(pair ^ events.times[rows].view(np.uint64))

    return lots


def _lowest(keys: Array, count: int, lots: Lots) -> Array:
    """A mask of the `count` lowest keys; only ties at the boundary need sorting."""
    if count == 0:
        return np.zeros(len(keys), bool)
    boundary = np.partition(keys, count - 1)[count - 1]
    chosen: Array = keys < boundary
    tied = np.flatnonzero(keys == boundary)
    chosen[tied[np.argsort(lots(tied), kind="stable")[: count - chosen.sum()]]] = True
    return chosen


def _last_out(events: Events, lots: Lots) -> Array:
    parts = np.full(len(events), TRAIN, np.int8)
    eligible = (np.bincount(events.users) >= 3)[events.users]
    for part in (TEST, VALID):
        rows = np.flatnonzero(eligible & (parts == TRAIN))
        if len(rows) == 0:
            break
        times, starts = events.times[rows], run_starts(events.users[rows])
        latest = np.repeat(np.maximum.reduceat(times, starts), np.diff(starts, append=len(rows)))
        rows = rows[times == latest]
        rows = rows[np.lexsort((lots(rows), events.users[rows]))]
        ends = np.append(run_starts(events.users[rows])[1:], len(rows))
        parts[rows[ends - 1]] = part
    return parts


def tied_at_cut(events: Events, parts: Array, options: DataOptions) -> int:
    """How many events share their time with one across a cut, so that the seed placed them."""
    if options.given_parts:
        return 0
    tied = np.zeros(len(events), bool)
    for last_part in (TRAIN,) if options.split == "paper" else (TRAIN, VALID):
        before = parts <= last_part
        if options.split == "last-out":
            cuts = np.full(len(events.user_ids), np.iinfo(np.int64).min)
            np.maximum.at(cuts, events.users[before], events.times[before])
            at_cut = events.times == cuts[events.users]
            tied |= at_cut & np.isin(events.users, events.users[at_cut & ~before])
        elif before.any():
            at_cut = events.times == events.times[before].max()
            tied |= at_cut & (at_cut & ~before).any()
    return int(tied.sum())
