"""Each user's candidates, and what their history says of each, at a cost that owes nothing to the
size of the catalogue."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from toccf_cli.kernels.compiling import inlined, kernel
from toccf_cli.kernels.linking import KINDS, LATELY, NEXT, SAME_VISIT, TOGETHER
from toccf_cli.kernels.selection import beats, replace_worst

Array = NDArray[Any]

# A history is weighed in three ways.
WHOLE, LAST_FEW, LAST_VISITS = range(3)
WAYS = 3
PLACE_DECAY = 0.6
LINKED_ITEMS, REGRESSED_ITEMS = 60, 200  # the latest of a history that have a say
OWN_HALF_LIVES = (1.0, 4.0, 16.0)  # in periods

# The rows of the output: links by way and kind, the regression by way, and the user's own events.
LINK_ROWS, REGRESSION_ROWS = WAYS * KINDS, 2
OWN_ROWS = len(OWN_HALF_LIVES) + 3  # and their number, the latest's age and the first's
PAIR_ROWS = LINK_ROWS + REGRESSION_ROWS + OWN_ROWS

# Each source adds so many items that are not yet candidates.
PER_SOURCE, PER_CHART, OWN_CANDIDATES = 16, 14, 60
PROPOSERS = (
    LAST_FEW * KINDS + NEXT,
    LAST_VISITS * KINDS + SAME_VISIT,
    WHOLE * KINDS + TOGETHER,
    WHOLE * KINDS + LATELY,
)


class Sources(NamedTuple):
    link_starts: Array
    link_targets: Array
    link_strengths: Array  # links x KINDS
    regressed: Array  # the items of `regression`
    regression_slots: Array  # each item's place among them, or -1
    regression: Array
    charts: Array  # rows of items, best first, that are offered to everyone
    most_links: int  # of one item
    now: int
    period: float
    keep_repeats: bool


def most_candidates(charts: int, offered: int) -> int:
    sources = len(PROPOSERS) + REGRESSION_ROWS
    return sources * PER_SOURCE + charts * PER_CHART + OWN_CANDIDATES + offered


@inlined
def _add_best(
    values: Array, items: Array, taken: Array, best: Array, heap: Array, out: Array, end: int
) -> int:
    """Append the `len(best)` untaken items of highest positive value to `out[:end]`."""
    for place in range(len(best)):
        best[place], heap[place] = -1, 0
    for place in range(len(items)):
        value, item = values[place], int(items[place])
        if value >= heap[0] and beats(value, item, heap[0], best[0]) and not taken[item]:
            replace_worst(best, heap, len(best), item, value)
    for item in best:
        if item >= 0:
            out[end], taken[item] = item, True
            end += 1
    return end


@kernel
def propose(
    sequences: tuple[Array, Array, Array],
    sources: Sources,
    offered: Array,
    scratch: tuple[Array, Array],
    starts: Array,
    out: Array,
    pairs: Array,
) -> None:
    """Fill `out` with the candidates, `starts` with each user's first, and the zeros of `pairs`.

    `offered` has a row of further candidates per user, or -1. `scratch` has an int32 zero and a
    False per item, and keeps them.
    """
    indptr, items, times = sequences
    slots, taken = scratch
    longest = np.max(np.diff(indptr))
    room = 1 + min(len(slots), longest + LINKED_ITEMS * sources.most_links)
    met, links = np.empty(room, np.int32), np.zeros((room, LINK_ROWS), np.float32)
    own = np.zeros((longest + 1, OWN_ROWS), np.float32)
    weights = np.empty((REGRESSED_ITEMS + 1, WAYS), np.float32)
    regression = np.empty((REGRESSION_ROWS, len(sources.regressed)), np.float32)
    best, heap = np.empty(OWN_CANDIDATES, np.int32), np.empty(OWN_CANDIDATES, np.float32)
    few, end = best[:PER_SOURCE], 0
    for user in range(len(indptr) - 1):
        starts[user] = end
        owned = _read_history(
            items[indptr[user] : indptr[user + 1]],
            times[indptr[user] : indptr[user + 1]],
            sources,
            slots,
            met,
            own,
            weights,
        )
        used = _follow_links(owned, weights, sources, slots, met, links)
        _regress(met[:owned], weights, sources, regression)

        if sources.keep_repeats:
            end = _add_best(own[1:owned, 2], met[1:owned], taken, best, heap, out, end)
        for slot in range(1, owned):
            taken[met[slot]] = True
        for chart in sources.charts:
            stop = end + PER_CHART
            for item in chart:
                if end < stop and not taken[item]:
                    out[end], taken[item], end = item, True, end + 1
        if owned > 1:
            for row in PROPOSERS:
                end = _add_best(links[:used, row][1:], met[1:used], taken, few, heap, out, end)
            for row in range(REGRESSION_ROWS):
                end = _add_best(regression[row], sources.regressed, taken, few, heap, out, end)
        for item in offered[user]:
            if item >= 0 and not taken[item]:
                out[end], taken[item], end = item, True, end + 1

        for place in range(starts[user], end):
            item = out[place]
            slot, column, taken[item] = slots[item], sources.regression_slots[item], False
            for row in range(LINK_ROWS):
                pairs[row, place] = links[slot, row]  # slot 0 stays all zeros
            for row in range(REGRESSION_ROWS if column >= 0 else 0):
                pairs[LINK_ROWS + row, place] = regression[row, column]
            for row in range(OWN_ROWS if 0 < slot < owned else 0):
                pairs[LINK_ROWS + REGRESSION_ROWS + row, place] = own[slot, row]
        for slot in range(1, used):
            slots[met[slot]], taken[met[slot]] = 0, False
            for row in range(LINK_ROWS):
                links[slot, row] = 0
    starts[len(indptr) - 1] = end


@inlined
def _read_history(
    items: Array,
    times: Array,
    sources: Sources,
    slots: Array,
    met: Array,
    own: Array,
    weights: Array,
) -> int:
    """Give the user's items the slots from 1 on, latest first, and return the next free one."""
    used, decays = 1, len(OWN_HALF_LIVES)
    for event in range(len(items) - 1, -1, -1):
        item, latest = items[event], times[len(items) - 1]
        age = (max(sources.now, latest) - times[event]) / sources.period
        if slots[item] == 0:
            slots[item], met[used] = used, item
            for row in range(OWN_ROWS):
                own[used, row] = 0
            own[used, decays + 1] = age
            if used <= REGRESSED_ITEMS:
                weights[used, WHOLE] = 1
                weights[used, LAST_FEW] = PLACE_DECAY ** (used - 1) if used < 30 else 0
                weights[used, LAST_VISITS] = 1 / (1 + 2 * (latest - times[event]) / sources.period)
            used += 1
        if sources.keep_repeats:
            slot = slots[item]
            for row in range(decays):
                own[slot, row] += 2 ** -min(age / OWN_HALF_LIVES[row], 60.0)
            own[slot, decays] += 1
            own[slot, decays + 2] = age
    return used


@inlined
def _follow_links(
    owned: int, weights: Array, sources: Sources, slots: Array, met: Array, links: Array
) -> int:
    starts, targets, strengths = sources.link_starts, sources.link_targets, sources.link_strengths
    used = owned
    for source in range(1, min(owned, LINKED_ITEMS + 1)):
        whole, last_few, last_visits = weights[source, 0], weights[source, 1], weights[source, 2]
        for link in range(np.uint64(starts[met[source]]), np.uint64(starts[met[source] + 1])):
            target = np.uint64(targets[link])
            if slots[target] == 0:
                slots[target], met[used] = used, target
                used += 1
            slot = np.uint64(slots[target])
            for kind in range(KINDS):
                strength = strengths[link, kind]
                links[slot, WHOLE * KINDS + kind] += whole * strength
                links[slot, LAST_FEW * KINDS + kind] += last_few * strength
                links[slot, LAST_VISITS * KINDS + kind] += last_visits * strength
    return used


@inlined
def _regress(met: Array, weights: Array, sources: Sources, sums: Array) -> None:
    matrix = sources.regression
    for column in range(len(matrix)):
        sums[0, column] = sums[1, column] = 0
    for source in range(1, min(len(met), REGRESSED_ITEMS + 1)):
        row = sources.regression_slots[met[source]]
        if row >= 0:
            recent = weights[source, LAST_FEW] + weights[source, LAST_VISITS]
            for column in range(len(matrix)):
                sums[0, column] += matrix[row, column]
                sums[1, column] += recent * matrix[row, column]


@kernel
def count_until(
    starts: Array, times: Array, items: Array, moments: Array, spans: Array, counts: Array
) -> None:
    """Each item's events in each span that ends with its moment. An item's `times` rise."""
    for place in range(len(items)):
        own = times[starts[items[place]] : starts[items[place] + 1]]
        own = own[: np.searchsorted(own, moments[place], "right")]
        for row in range(len(spans)):
            counts[row, place] = len(own) - np.searchsorted(own, moments[place] - spans[row])
