"""Sums the weights of pairs of events that lie close together in one user's sequence."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from toccf_cli.kernels.compiling import inlined, kernel
from toccf_cli.kernels.selection import beats, replace_worst

Array = NDArray[Any]

LEAST_WEIGHT = 1e-6  # smaller weights are dropped, as their products become slow subnormal floats


class PairDecay(NamedTuple):
    """Holds how a pair's weight falls with the distance between its two events.

    Events d positions and g microseconds apart weigh steps[d] * max(exp(-g * rate), floor).
    """

    steps: Array  # float64
    rate: float  # per microsecond
    floor: float


class EventWindows(NamedTuple):
    """Holds all users' sequences end to end, and how far each event's window reaches."""

    items: Array  # int32
    times: Array  # int64
    behind: Array  # int32; how many of its user's earlier events each event is paired with
    ahead: Array  # int32; how many of its user's later events each event is paired with


@inlined
def _gap_weight(previous: float, gap: int, pair_decay: PairDecay) -> float:
    """Weighs a gap in time. Gaps only grow with distance, so a weight at the floor stays there."""
    if previous <= pair_decay.floor:
        return previous
    return max(float(np.exp(-gap * pair_decay.rate)), pair_decay.floor)


@kernel
def keep_transitions(
    event_starts: Array,
    events: Array,
    windows: EventWindows,
    pair_decay: PairDecay,
    backward: float,
    target_scales: Array,
    starts: Array,
    targets: Array,
    values: Array,
) -> None:
    """Finds each item's strongest transitions, in no particular order.

    The r-th item's events are `events[event_starts[r] : event_starts[r + 1]]`, as positions in
    `windows`. Its transitions go into `targets` and `values` from `starts[r]` to `starts[r + 1]`,
    which must arrive as -1 and 0. A transition to an earlier event is multiplied by `backward`, and
    any transition to item t by `target_scales[t]`.
    """
    sums = np.zeros(len(target_scales))
    touched = np.empty(len(target_scales), np.int32)
    for row in range(len(starts) - 1):
        count = 0
        for event in events[event_starts[row] : event_starts[row + 1]]:
            for direction in (1, -1):
                share = 1.0 if direction > 0 else backward
                gap_weight = 1.0
                for distance in range(
                    1, 1 + (windows.ahead if direction > 0 else windows.behind)[event]
                ):
                    other = event + direction * distance
                    gap = abs(windows.times[other] - windows.times[event])
                    gap_weight = _gap_weight(gap_weight, gap, pair_decay)
                    weight = share * pair_decay.steps[distance] * gap_weight
                    if weight < LEAST_WEIGHT:
                        break
                    item = windows.items[other]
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
def weigh_by_position(
    indptr: Array, items: Array, event_starts: Array, event_items: Array, decay: float, out: Array
) -> None:
    """Adds decay ^ (the number of later events) to each event's (user, item) entry in `out`.

    `indptr` and `items` hold each user's distinct items, ascending, and `out` has a value for each.
    `event_starts` and `event_items` hold each user's events, in time order.
    """
    for user in range(len(indptr) - 1):
        first = indptr[user]
        history, weight = items[first : indptr[user + 1]], 1.0
        for event in range(event_starts[user + 1] - 1, event_starts[user] - 1, -1):
            if weight < LEAST_WEIGHT:
                break
            place = np.searchsorted(history, event_items[event])
            if place < len(history) and history[place] == event_items[event]:
                out[first + place] += weight
            weight *= decay
