"""Counts four kinds of co-occurrence between items that lie close in a user's sequence.

TOGETHER counts every pair within the window. NEXT counts only the later item, and less with
distance. SAME_VISIT counts less with distance and with the time between them. RECENT is TOGETHER,
weighted by how recent the event is.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from toccf_cli.kernels.compiling import inlined, kernel
from toccf_cli.kernels.packs import PackTable, fma
from toccf_cli.kernels.processor import prefetch
from toccf_cli.kernels.selection import beats, replace_worst
from toccf_cli.kernels.vectors import load, prefetch_row, store, zero_row

Array = NDArray[Any]

TOGETHER, NEXT, SAME_VISIT, RECENT = range(4)
KINDS = 4
KIND_LANES = (0,) * KINDS  # lets a `PackTable` hold a pair's four counts as one SIMD value
WINDOW = 30  # positions either way in a sequence, which keeps the cost linear in the log
SAMPLED_EVENTS = 4000  # per item; its first ones are a fair sample, as users are in random order
NEXT_DECAY, VISIT_DECAY = 0.75, 0.92  # per position

_AHEAD = 4  # events whose windows are being prefetched
_CACHED_ITEMS = 8192  # with fewer, their rows stay in the cache, and prefetching only costs time
_SOURCE_SLOT = 1  # collects an item's pairs with itself, which saves a branch; slot 0 means none


class IndexedSequences(NamedTuple):
    """Holds all users' sequences, with an index of where each item occurs in them."""

    indptr: Array  # with the next two, each user's events in time order, as compressed sparse rows
    items: Array
    times: Array
    recency: Array  # float32; each event's weight by its age
    item_starts: Array  # int64; into `positions` and `users`
    positions: Array  # each item's events, as indices into `items`
    users: Array  # the user of each of those events
    visit_length: float  # two events this far apart are unlikely to be in one visit


class _Counts(NamedTuple):
    """Holds one item's counts. Each other item that it meets gets a small number, its slot."""

    slots: Array  # uint32, for every item
    slot_items: Array  # uint32
    sums: PackTable  # slots x KINDS


class _PairWeights(NamedTuple):
    """Holds the parts of what a pair adds to the counts, with a column for each kind."""

    units: PackTable  # the identity matrix
    next: PackTable  # NEXT's weight at each place in the window
    visit: PackTable  # SAME_VISIT's weight at each place in the window


@inlined
def _window(sequences: IndexedSequences, entry: int) -> tuple[np.uint64, np.uint64]:
    """Returns the range of positions around an entry's event, within its user's sequence."""
    here, user = sequences.positions[entry], sequences.users[entry]
    low, high = sequences.indptr[user], sequences.indptr[user + 1]
    return np.uint64(max(low, here - WINDOW)), np.uint64(min(high, here + WINDOW + 1))


@inlined
def _prefetch_ahead(
    sequences: IndexedSequences, entry: int, slots: Array, scales: PackTable
) -> None:
    """Prefetches the window of a coming event, and the item data for a nearer event's window."""
    last = len(sequences.positions) - 1
    here = sequences.positions[min(entry + _AHEAD, last)]
    prefetch(sequences.indptr, sequences.users[min(entry + _AHEAD, last)])
    for there in range(here - WINDOW, here + WINDOW + 8, 16):
        prefetch(sequences.items, there)
        prefetch(sequences.recency, there)
    for there in range(here - WINDOW, here + WINDOW + 8, 8):
        prefetch(sequences.times, there)
    low, high = _window(sequences, min(entry + _AHEAD // 2, last))
    for there in range(low, high):
        prefetch(slots, sequences.items[there])
        prefetch_row(scales, sequences.items[there])


@inlined
def _add_window(
    sequences: IndexedSequences, entry: int, weights: _PairWeights, counts: _Counts, used: Any
) -> Any:
    """Counts one event's pairs, and returns how many slots are then in use."""
    items, times, recency = sequences.items, sequences.times, sequences.recency
    here, (low, high) = sequences.positions[entry], _window(sequences, entry)
    # Pairs count for less in a larger window, so that long sequences do not dominate.
    share, now = np.float32(1 / np.sqrt(high - low)), times[here]
    visit = np.float32(sequences.visit_length)
    together, recent = share * load(weights.units, TOGETHER), share * load(weights.units, RECENT)
    for there in range(low, high):
        # Whether the item has a slot is hard to predict, so this does not branch on it.
        target = np.uint32(items[there])
        is_new = counts.slots[target] == 0
        slot = np.uint32(counts.slots[target] + is_new * used)
        counts.slots[target], counts.slot_items[used] = slot, target
        used = np.uint32(used + is_new)
        gap, place = np.float32(abs(times[there] - now)), np.int64(there) - here + WINDOW
        closeness = np.float32(0.1) + visit / (visit + np.float32(4) * gap)
        added = fma(recency[there], recent, together + load(weights.next, place))
        added = fma(closeness, load(weights.visit, place), added)
        store(counts.sums, slot, load(counts.sums, slot) + added)
    return used


@inlined
def _keep_strongest(
    counts: _Counts, used: int, scales: PackTable, best: Array, priorities: Array, spare: PackTable
) -> None:
    """Multiplies the counts by their items' `scales`, and keeps the strongest items in `best`."""
    totals = zero_row(scales) + np.float32(1e-20)
    for slot in range(_SOURCE_SLOT + 1, used):
        scaled = load(counts.sums, slot) * load(scales, counts.slot_items[np.uint32(slot)])
        store(counts.sums, slot, scaled)
        totals = totals + scaled
    store(spare, 0, np.float32(1) / totals)
    for place in range(len(priorities)):
        priorities[place] = -np.inf
    for slot in range(np.uint32(_SOURCE_SLOT + 1), np.uint32(used)):
        priority: Any = np.float32(0)
        for kind in range(KINDS):
            priority += counts.sums.values[slot, kind] * spare.values[0, kind]
        item: Any = np.int32(counts.slot_items[slot])
        if priority >= priorities[0] and beats(priority, item, priorities[0], best[0]):
            replace_worst(best, priorities, len(best), item, priority)


@kernel
def count_cooccurrences(
    first: int,
    sequences: IndexedSequences,
    scales: Array,
    slots: Array,
    targets: Array,
    values: Array,
) -> None:
    """Fills `targets` and `values` with the strongest neighbours of the items from `first` on.

    A row's item is the source, and its neighbours are the targets. `targets` must arrive filled
    with -1, and ends in no particular order. `values` gets each target's scaled count of each kind.
    A neighbour's priority is its share of the source's total, summed over the kinds. `scales` is
    2 x items x KINDS, with what multiplies an item's counts as a source and as a target. `slots`
    has a uint32 zero for each item, and is left that way.
    """
    room = min(len(slots), 2 * WINDOW * SAMPLED_EVENTS) + _SOURCE_SLOT + 2
    sums = np.zeros((room, KINDS), np.float32)
    counts = _Counts(slots, np.empty(room, np.uint32), PackTable(sums, (), KIND_LANES))
    by_place = np.zeros((2, 2 * WINDOW + 1, KINDS), np.float32)
    for apart in range(1, WINDOW + 1):
        by_place[0, WINDOW + apart, NEXT] = NEXT_DECAY ** (apart - 1)
        by_place[1, WINDOW + apart, SAME_VISIT] = VISIT_DECAY ** (apart - 1)
        by_place[1, WINDOW - apart, SAME_VISIT] = VISIT_DECAY ** (apart - 1)
    weights = _PairWeights(
        PackTable(np.eye(KINDS, dtype=np.float32), (), KIND_LANES),
        PackTable(by_place[0], (), KIND_LANES),
        PackTable(by_place[1], (), KIND_LANES),
    )
    target_scales = PackTable(scales[1], (), KIND_LANES)
    priorities = np.empty(targets.shape[1], np.float32)
    spare = PackTable(np.empty((1, KINDS), np.float32), (), KIND_LANES)
    for row in range(len(targets)):
        source, best, used = first + row, targets[row], np.uint32(_SOURCE_SLOT + 1)
        slots[source], counts.slot_items[_SOURCE_SLOT] = _SOURCE_SLOT, source
        start, stop = sequences.item_starts[source], sequences.item_starts[source + 1]
        for entry in range(start, min(stop, start + SAMPLED_EVENTS)):
            if len(slots) > _CACHED_ITEMS:
                _prefetch_ahead(sequences, entry, slots, target_scales)
            used = _add_window(sequences, entry, weights, counts, used)
        _keep_strongest(counts, int(used), target_scales, best, priorities, spare)
        sampling_correction = max(1.0, (stop - start) / SAMPLED_EVENTS)
        for entry in range(len(best)):
            if best[entry] >= 0:
                for kind in range(KINDS):
                    scale = sampling_correction * scales[0, source, kind]
                    values[row, entry, kind] = sums[slots[best[entry]], kind] * scale
        for slot in range(np.uint32(_SOURCE_SLOT), used):
            slots[counts.slot_items[slot]] = 0
            store(counts.sums, slot, zero_row(counts.sums))
