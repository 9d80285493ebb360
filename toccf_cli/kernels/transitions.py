"""Sums over the pairs of events that lie close together in one user's sequence."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from toccf_cli.kernels.compiling import inlined, kernel
from toccf_cli.kernels.selection import beats, replace_worst

Array = NDArray[Any]

LEAST_WEIGHT = 1e-6  # products of smaller ones become slow subnormal floats


class Closeness(NamedTuple):
    """Two events d places and g apart weigh steps[d] * max(exp(-g * rate), floor)."""

    steps: Array  # float64
    rate: float  # per microsecond
    floor: float


class Trail(NamedTuple):
    """All users' sequences end to end."""

    items: Array  # int32
    times: Array  # int64
    behind: Array  # int32; how many of its user's earlier events each event is paired with
    ahead: Array  # int32; and how many later ones


@inlined
def _gap_weight(previous: float, gap: int, closeness: Closeness) -> float:
    """Gaps only grow along a sequence, so a weight that has reached the floor stays there."""
    if previous <= closeness.floor:
        return previous
    return max(float(np.exp(-gap * closeness.rate)), closeness.floor)


@kernel
def keep_transitions(
    event_starts: Array,
    events: Array,
    trail: Trail,
    closeness: Closeness,
    backward: float,
    target_scales: Array,
    starts: Array,
    targets: Array,
    values: Array,
) -> None:
    """Replace each row's blanks (-1, 0) by its highest sums, in no particular order.

    Row r is the item of events[event_starts[r] : event_starts[r + 1]], and has the room from
    starts[r] to starts[r + 1].
    """
    sums = np.zeros(len(target_scales))
    touched = np.empty(len(target_scales), np.int32)
    for row in range(len(starts) - 1):
        count = 0
        for event in events[event_starts[row] : event_starts[row + 1]]:
            for way in (1, -1):
                share = 1.0 if way > 0 else backward
                gap_weight = 1.0
                for places in range(1, 1 + (trail.ahead if way > 0 else trail.behind)[event]):
                    other = event + way * places
                    gap = abs(trail.times[other] - trail.times[event])
                    gap_weight = _gap_weight(gap_weight, gap, closeness)
                    weight = share * closeness.steps[places] * gap_weight
                    if weight < LEAST_WEIGHT:
                        break
                    item = trail.items[other]
                    if sums[item] == 0:
                        touched[count] = item
                        count += 1
                    sums[item] += weight
        room = starts[row + 1] - starts[row]
        best, best_values = targets[starts[row] :], values[starts[row] :]
        for place in range(count):
            item = touched[place]
            value, sums[item] = np.float32(sums[item] * target_scales[item]), 0
            if count <= room:
                best[place], best_values[place] = item, value
            elif beats(value, item, best_values[0], best[0]):  # type: ignore[arg-type]
                replace_worst(best, best_values, room, item, value)  # type: ignore[arg-type]


@kernel
def weigh_places(
    indptr: Array, items: Array, event_starts: Array, event_items: Array, decay: float, out: Array
) -> None:
    """Add decay ^ (places from its sequence's end) to each event's entry among its user's items."""
    for user in range(len(indptr) - 1):
        first = indptr[user]
        own, weight = items[first : indptr[user + 1]], 1.0
        for event in range(event_starts[user + 1] - 1, event_starts[user] - 1, -1):
            if weight < LEAST_WEIGHT:
                break
            place = np.searchsorted(own, event_items[event])
            if place < len(own) and own[place] == event_items[event]:
                out[first + place] += weight
            weight *= decay
