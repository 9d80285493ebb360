"""Four ways in which an item leads to another, from one pass over the users' sequences."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from toccf_cli.kernels.compiling import kernel
from toccf_cli.kernels.selection import beats, replace_worst

Array = NDArray[Any]

TOGETHER, NEXT, SAME_VISIT, LATELY = range(4)
KINDS = 4
REACH = 30  # places either way in a sequence, which keeps the cost linear in the log
SAMPLE = 4000  # events of one item that are followed; users are in a random order
NEXT_DECAY, VISIT_DECAY = 0.75, 0.92  # per place


class Trails(NamedTuple):
    """The users' sequences, and where each item is in them."""

    indptr: Array
    items: Array
    times: Array
    freshness: Array  # float32; of each event
    item_starts: Array  # int64; into `positions` and `owners`
    positions: Array
    owners: Array
    visit: float  # the gap after which two events are hardly of one visit


@kernel
def link_items(
    first: int, trails: Trails, scales: Array, slots: Array, targets: Array, strengths: Array
) -> None:
    """For the items from `first` on, replace blanks (-1) by their strongest links, in no order.

    `scales` is 2 x items x KINDS: the factors of a source and of a target. A link's claim is the
    sum of its shares of the source's total, by kind. `slots` has a zero per item, and keeps it.
    """
    indptr, items, times, freshness, item_starts, positions, owners, visit = trails
    room = min(len(slots), 2 * REACH * SAMPLE) + 1
    sums, met = np.empty((room, KINDS), np.float32), np.empty(room, np.int32)
    claims, totals = np.empty(targets.shape[1], np.float32), np.empty(KINDS, np.float32)
    onward = (NEXT_DECAY ** np.arange(-1.0, REACH)).astype(np.float32)
    nearby = (VISIT_DECAY ** np.arange(-1.0, REACH)).astype(np.float32)
    for row in range(len(targets)):
        source, best, used = first + row, targets[row], 1
        start, events = item_starts[source], item_starts[source + 1] - item_starts[source]
        for entry in range(start, start + min(events, SAMPLE)):
            here, user = positions[entry], owners[entry]
            low, high = max(indptr[user], here - REACH), min(indptr[user + 1], here + REACH + 1)
            share = np.float32(1 / np.sqrt(high - low))
            for there in range(low, high):
                target = items[there]
                if target == source:
                    continue
                slot = slots[target]
                if slot == 0:
                    slot = slots[target] = used
                    met[slot], used = target, used + 1
                    for kind in range(KINDS):
                        sums[slot, kind] = 0
                apart, gap = abs(there - here), abs(times[there] - times[here])
                sums[slot, TOGETHER] += share
                sums[slot, NEXT] += onward[apart] * (there > here)
                sums[slot, SAME_VISIT] += nearby[apart] * (0.1 + visit / (visit + 4.0 * gap))
                sums[slot, LATELY] += share * freshness[there]
        totals[:], claims[:] = 1e-20, -np.inf
        for slot in range(1, used):
            for kind in range(KINDS):
                sums[slot, kind] *= scales[1, met[slot], kind]
                totals[kind] += sums[slot, kind]
        for slot in range(1, used):
            claim: Any = np.float32(0)
            for kind in range(KINDS):
                claim += sums[slot, kind] / totals[kind]
            if beats(claim, met[slot], claims[0], best[0]):
                replace_worst(best, claims, len(best), int(met[slot]), claim)
        unsampled = max(1.0, events / SAMPLE)
        for link in range(len(best)):
            if best[link] >= 0:
                for kind in range(KINDS):
                    scale = unsampled * scales[0, source, kind]
                    strengths[row, link, kind] = sums[slots[best[link]], kind] * scale
        for slot in range(1, used):
            slots[met[slot]] = 0
