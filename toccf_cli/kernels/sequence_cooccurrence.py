"""Counts four kinds of co-occurrence between items that lie close in a user's sequence.

TOGETHER counts every pair within the window. NEXT counts only the later item, and less with
distance. SAME_VISIT counts less with distance and with the time between them. RECENT is TOGETHER,
weighted by how recent the event is.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from toccf_cli.kernels.compiling import kernel
from toccf_cli.kernels.selection import beats, replace_worst

Array = NDArray[Any]

TOGETHER, NEXT, SAME_VISIT, RECENT = range(4)
KINDS = 4
WINDOW = 30  # positions either way in a sequence, which keeps the cost linear in the log
SAMPLED_EVENTS = 4000  # per item; the first ones do, as users are in random order
NEXT_DECAY, VISIT_DECAY = 0.75, 0.92  # per position


class IndexedSequences(NamedTuple):
    """Holds all users' sequences, with an index of where each item occurs in them."""

    indptr: Array
    items: Array
    times: Array
    recency: Array  # float32; each event's weight by its age
    item_starts: Array  # int64; into `positions` and `users`
    positions: Array
    users: Array
    visit_length: float  # two events this far apart are unlikely to be in one visit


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

    `targets` must arrive filled with -1, and ends in no particular order. A neighbour's priority is
    its share of the source item's total, summed over the kinds. `scales` is 2 x items x KINDS, with
    each item's factors as a source and as a target. `slots` has a zero for each item, and is left
    that way.
    """
    indptr, items, times, recency, item_starts, positions, users, visit_length = sequences
    room = min(len(slots), 2 * WINDOW * SAMPLED_EVENTS) + 1
    sums, slot_items = np.empty((room, KINDS), np.float32), np.empty(room, np.int32)
    priorities, totals = np.empty(targets.shape[1], np.float32), np.empty(KINDS, np.float32)
    next_weights = (NEXT_DECAY ** np.arange(-1.0, WINDOW)).astype(np.float32)
    visit_weights = (VISIT_DECAY ** np.arange(-1.0, WINDOW)).astype(np.float32)
    for row in range(len(targets)):
        source, best, used = first + row, targets[row], 1
        start, events = item_starts[source], item_starts[source + 1] - item_starts[source]
        for entry in range(start, start + min(events, SAMPLED_EVENTS)):
            here, user = positions[entry], users[entry]
            low, high = max(indptr[user], here - WINDOW), min(indptr[user + 1], here + WINDOW + 1)
            share = np.float32(1 / np.sqrt(high - low))
            for there in range(low, high):
                target = items[there]
                if target == source:
                    continue
                slot = slots[target]
                if slot == 0:
                    slot = slots[target] = used
                    slot_items[slot], used = target, used + 1
                    for kind in range(KINDS):
                        sums[slot, kind] = 0
                apart, gap = abs(there - here), abs(times[there] - times[here])
                sums[slot, TOGETHER] += share
                sums[slot, NEXT] += next_weights[apart] * (there > here)
                sums[slot, SAME_VISIT] += visit_weights[apart] * (
                    0.1 + visit_length / (visit_length + 4.0 * gap)
                )
                sums[slot, RECENT] += share * recency[there]
        totals[:], priorities[:] = 1e-20, -np.inf
        for slot in range(1, used):
            for kind in range(KINDS):
                sums[slot, kind] *= scales[1, slot_items[slot], kind]
                totals[kind] += sums[slot, kind]
        for slot in range(1, used):
            priority: Any = np.float32(0)
            for kind in range(KINDS):
                priority += sums[slot, kind] / totals[kind]
            if beats(priority, slot_items[slot], priorities[0], best[0]):
                replace_worst(best, priorities, len(best), int(slot_items[slot]), priority)
        unsampled = max(1.0, events / SAMPLED_EVENTS)
        for entry in range(len(best)):
            if best[entry] >= 0:
                for kind in range(KINDS):
                    scale = unsampled * scales[0, source, kind]
                    values[row, entry, kind] = sums[slots[best[entry]], kind] * scale
        for slot in range(1, used):
            slots[slot_items[slot]] = 0
