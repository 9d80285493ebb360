"""Finds each user's candidates for `ranker`, and the features that depend on user and item.

The cost does not grow with the catalogue. Each item that a user's history touches gets a small
number, its slot, and all sums are kept by slot. Slot 0 means that the item has none.

The kinds of co-occurrence are those of `sequence_cooccurrence.py`. A period is the unit of ages.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from toccf_cli.kernels.compiling import inlined, kernel
from toccf_cli.kernels.packs import PackTable, fma
from toccf_cli.kernels.processor import prefetch, prefetch_run
from toccf_cli.kernels.selection import beats, replace_worst
from toccf_cli.kernels.sequence_cooccurrence import (
    KIND_LANES,
    KINDS,
    NEXT,
    RECENT,
    SAME_VISIT,
    TOGETHER,
)
from toccf_cli.kernels.vectors import load, store

Array = NDArray[Any]

# A history's items are weighted in three ways: equally, by position from its end, and by age.
WHOLE_HISTORY, LAST_ITEMS, LAST_VISITS = range(3)
WEIGHTINGS = 3
POSITION_DECAY = 0.6  # under LAST_ITEMS, each later item multiplies an item's weight by this
COOCCURRENCE_HISTORY, EASE_HISTORY = 60, 200  # how many of a user's latest items count
REPEAT_HALF_LIVES = (1.0, 4.0, 16.0)  # in periods

# The features of a (user, candidate) pair, a row each: co-occurrence for each weighting and kind,
# EASE for the whole and the recent history, and the user's earlier events with the candidate.
COOCCURRENCE_ROWS, EASE_ROWS = WEIGHTINGS * KINDS, 2
REPEAT_ROWS = len(REPEAT_HALF_LIVES) + 3  # decayed counts, count, latest age and first age
PAIR_ROWS = COOCCURRENCE_ROWS + EASE_ROWS + REPEAT_ROWS

# How many new candidates each source adds, and the co-occurrence rows that serve as sources.
PER_SOURCE, PER_POPULAR_LIST, REPEAT_CANDIDATES = 16, 14, 60
SOURCE_ROWS = (
    LAST_ITEMS * KINDS + NEXT,
    LAST_VISITS * KINDS + SAME_VISIT,
    WHOLE_HISTORY * KINDS + TOGETHER,
    WHOLE_HISTORY * KINDS + RECENT,
)
_INFINITY = np.float32(np.inf)


class Sources(NamedTuple):
    """Holds what is known of the items at a cut, from which the candidates are drawn."""

    neighbor_starts: Array  # with the next two, compressed sparse rows of each item's neighbours
    neighbors: Array
    cooccurrences: Array  # entries x KINDS
    ease_items: Array  # the items that `ease_matrix` covers
    ease_slots: Array  # each item's position in `ease_items`, or -1
    ease_matrix: Array
    popular_items: Array  # rows of items, best first, that are offered to everyone
    most_neighbors: int  # the length of the longest row of neighbours
    now: int
    period: float  # the unit of ages, in microseconds
    keep_repeats: bool  # whether a user's own items may be candidates


def most_candidates(n_popular_lists: int, n_extra: int) -> int:
    """Returns the most candidates that one user can get.

    `n_extra` is how many the caller supplies itself, in `generate_candidates`'s `extra`.
    """
    sources = len(SOURCE_ROWS) + EASE_ROWS
    return sources * PER_SOURCE + n_popular_lists * PER_POPULAR_LIST + REPEAT_CANDIDATES + n_extra


@inlined
def _add_best(
    values: Array, items: Array, taken: Array, best: Array, heap: Array, out: Array, end: int
) -> int:
    """Appends the `len(best)` untaken items of highest positive value to `out[:end]`.

    Returns the new end. `best` and `heap` are working space.
    """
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
def generate_candidates(
    sequences: tuple[Array, Array, Array],
    sources: Sources,
    extra: Array,
    scratch: tuple[Array, Array],
    starts: Array,
    out: Array,
    pairs: Array,
) -> None:
    """Fills `out` with all users' candidates, and `pairs` with a column of features for each.

    `sequences` has the users' events in time order, as CSR starts, items and times. User u's
    candidates begin at `starts[u]`. `pairs` must arrive as zeros. `extra` has a row of further
    candidates for each user, padded with -1. `scratch` has an int32 zero and a False for each item,
    and is left that way.
    """
    indptr, items, times = sequences
    slots, taken = scratch
    longest = np.max(np.diff(indptr))
    n_slots = 2 + min(len(slots), longest + COOCCURRENCE_HISTORY * sources.most_neighbors)
    slot_items, sums = (
        np.empty(n_slots, np.int32),
        np.zeros((n_slots, COOCCURRENCE_ROWS), np.float32),
    )
    sums_by_weighting = PackTable(sums.reshape(-1, KINDS), (), KIND_LANES)
    repeats = np.zeros((longest + 1, REPEAT_ROWS), np.float32)
    weights = np.empty((EASE_HISTORY + 1, WEIGHTINGS), np.float32)
    ease_scores = np.empty((EASE_ROWS, len(sources.ease_items)), np.float32)
    best, heap = np.empty(REPEAT_CANDIDATES, np.int32), np.empty(REPEAT_CANDIDATES, np.float32)
    source_best, end = best[:PER_SOURCE], 0
    for user in range(len(indptr) - 1):
        starts[user] = end
        history_end = _read_history(
            items[indptr[user] : indptr[user + 1]],
            times[indptr[user] : indptr[user + 1]],
            sources,
            slots,
            slot_items,
            repeats,
            weights,
        )
        used = _sum_cooccurrences(
            history_end, weights, sources, slots, slot_items, sums_by_weighting
        )
        _sum_ease_rows(slot_items[:history_end], weights, sources, ease_scores)

        if sources.keep_repeats:
            # The user's own items are ranked by their counts at the longest half-life.
            end = _add_best(
                repeats[1:history_end, 2], slot_items[1:history_end], taken, best, heap, out, end
            )
        for slot in range(1, history_end):
            taken[slot_items[slot]] = True
        for popular in sources.popular_items:
            stop = end + PER_POPULAR_LIST
            for item in popular:
                if end < stop and not taken[item]:
                    out[end], taken[item], end = item, True, end + 1
        if history_end > 1:
            for row in SOURCE_ROWS:
                end = _add_best(
                    sums[:used, row][1:], slot_items[1:used], taken, source_best, heap, out, end
                )
            for row in range(EASE_ROWS):
                end = _add_best(
                    ease_scores[row], sources.ease_items, taken, source_best, heap, out, end
                )
        for item in extra[user]:
            if item >= 0 and not taken[item]:
                out[end], taken[item], end = item, True, end + 1

        for place in range(starts[user], end):
            item = out[place]
            slot, column, taken[item] = slots[item], sources.ease_slots[item], False
            for row in range(COOCCURRENCE_ROWS):
                pairs[row, place] = sums[slot, row]  # slot 0 stays all zeros
            for row in range(EASE_ROWS if column >= 0 else 0):
                pairs[COOCCURRENCE_ROWS + row, place] = ease_scores[row, column]
            for row in range(REPEAT_ROWS if 0 < slot < history_end else 0):
                pairs[COOCCURRENCE_ROWS + EASE_ROWS + row, place] = repeats[slot, row]
        for slot in range(1, history_end):
            taken[slot_items[slot]] = False
        for slot in range(1, used):
            slots[np.uint32(slot_items[slot])] = 0
            for row in range(COOCCURRENCE_ROWS):
                sums[slot, row] = 0
    starts[len(indptr) - 1] = end


@inlined
def _read_history(
    items: Array,
    times: Array,
    sources: Sources,
    slots: Array,
    slot_items: Array,
    repeats: Array,
    weights: Array,
) -> int:
    """Gives the user's items the slots from 1 on, latest first, and returns the next free slot.

    It also fills in each item's weights, and its repeat features.
    """
    used, n_decayed = 1, len(REPEAT_HALF_LIVES)
    for event in range(len(items) - 1, -1, -1):
        item, latest = items[event], times[len(items) - 1]
        age = (max(sources.now, latest) - times[event]) / sources.period
        if slots[item] == 0:
            slots[item], slot_items[used] = used, item
            for row in range(REPEAT_ROWS):
                repeats[used, row] = 0
            repeats[used, n_decayed + 1] = age
            if used <= EASE_HISTORY:
                weights[used, WHOLE_HISTORY] = 1
                weights[used, LAST_ITEMS] = POSITION_DECAY ** (used - 1) if used < 30 else 0
                weights[used, LAST_VISITS] = 1 / (1 + 2 * (latest - times[event]) / sources.period)
            used += 1
        if sources.keep_repeats:
            slot = slots[item]
            for row in range(n_decayed):
                repeats[slot, row] += 2 ** -min(age / REPEAT_HALF_LIVES[row], 60.0)
            repeats[slot, n_decayed] += 1
            repeats[slot, n_decayed + 2] = age
    return used


@inlined
def _sum_cooccurrences(
    history_end: int,
    weights: Array,
    sources: Sources,
    slots: Array,
    slot_items: Array,
    sums: PackTable,
) -> int:
    """Sums the neighbours of the user's latest items by slot, and returns the next free slot.

    `sums` has a row for each slot and weighting.
    """
    starts, targets = sources.neighbor_starts, sources.neighbors
    strengths = PackTable(sources.cooccurrences, (), KIND_LANES)
    used, stop = history_end, min(history_end, COOCCURRENCE_HISTORY + 1)
    # In a large catalogue these rows are in main memory, so all are prefetched at once.
    for source in range(1, stop):
        prefetch(targets, starts[slot_items[source]])
        prefetch(targets, starts[slot_items[source] + 1] - 1)
        prefetch_run(sources.cooccurrences, starts[slot_items[source]] * KINDS)
    for source in range(1, stop):
        whole, last_items, last_visits = weights[source, 0], weights[source, 1], weights[source, 2]
        for entry in range(
            np.uint64(starts[slot_items[source]]), np.uint64(starts[slot_items[source] + 1])
        ):
            # Whether the item has a slot is hard to predict, so this does not branch on it.
            target = np.uint32(targets[entry])
            is_new = slots[target] == 0
            slot = slots[target] + is_new * used
            slots[target], slot_items[np.uint64(used)] = slot, target
            used += is_new
            strength, row = load(strengths, entry), slot * WEIGHTINGS
            _add_to_row(sums, row + WHOLE_HISTORY, whole, strength)
            _add_to_row(sums, row + LAST_ITEMS, last_items, strength)
            _add_to_row(sums, row + LAST_VISITS, last_visits, strength)
    return used


@inlined
def _add_to_row(table: PackTable, row: int, weight: np.float32, values: Any) -> None:
    store(table, row, fma(weight, values, load(table, row)))


@inlined
def _sum_ease_rows(slot_items: Array, weights: Array, sources: Sources, sums: Array) -> None:
    """Sums the EASE rows of the user's latest items, once unweighted and once by recency."""
    matrix = sources.ease_matrix
    for column in range(len(matrix)):
        sums[0, column] = sums[1, column] = 0
    for source in range(1, min(len(slot_items), EASE_HISTORY + 1)):
        row = sources.ease_slots[slot_items[source]]
        if row >= 0:
            recent = weights[source, LAST_ITEMS] + weights[source, LAST_VISITS]
            for column in range(len(matrix)):
                sums[0, column] += matrix[row, column]
                sums[1, column] += recent * matrix[row, column]


@kernel
def count_until(
    starts: Array, times: Array, items: Array, ends: Array, spans: Array, counts: Array
) -> None:
    """Counts each item's events in windows of the lengths `spans`, which end at its `ends` time.

    `counts` is spans x items. Item i's event times are `times[starts[i]:starts[i + 1]]`, in
    ascending order.
    """
    for place in range(len(items)):
        item_times = times[starts[items[place]] : starts[items[place] + 1]]
        item_times = item_times[: np.searchsorted(item_times, ends[place], "right")]
        for row in range(len(spans)):
            counts[row, place] = len(item_times) - np.searchsorted(
                item_times, ends[place] - spans[row]
            )


@kernel
def highest_in_lists(values: Array, starts: Array) -> Array:
    """Returns, for each value, the highest in its row among the same user's candidates.

    `values` has a column per candidate, and user u's columns begin at `starts[u]`.
    """
    highest = np.empty_like(values)
    for row in range(len(values)):
        for user in range(len(starts) - 1):
            places, top = range(np.uint64(starts[user]), np.uint64(starts[user + 1])), -_INFINITY
            for place in places:
                top = values[row, place] if values[row, place] > top else top
            for place in places:
                highest[row, place] = top
    return highest
