"""Lists under rules: go down the model's ranking, and skip each item that would break one."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from toccf_cli.data.interactions import Array, Histories, Sequences, UserRows
from toccf_cli.data.tasks import Task
from toccf_cli.evaluation.ranking import rank_task, top_k
from toccf_cli.evaluation.rules import ListRules, Quotas
from toccf_cli.kernels.quotas import fill_lists, mark_own
from toccf_cli.models.scorers import Scorer

BLOCK_ENTRIES = 1 << 20  # of the deep rankings that are held at once
DEEPENING = 6


def top_k_within(
    quotas: Quotas,
    scorer: Scorer,
    users: Histories,
    rows: Array,
    k: int,
    *,
    keep_seen: bool = False,
    trimmed: Sequences | None = None,
    threads: int = 1,
    check_stop: Callable[[], None] = lambda: None,
) -> tuple[Array, Array]:
    """As `top_k`. `trimmed` has more items of each user's own, which the scorer is not shown."""
    max_own = quotas.max_own if keep_seen else 0
    keep_seen = max_own != 0
    # What `top_k` leaves out itself needs no watching here.
    own: list[Histories | Sequences] = [] if max_own is None or not keep_seen else [users]
    own += [] if max_own is None or trimmed is None else [trimmed]

    def ranking(chosen: Array | None, depth: int, allowed: Array | None) -> tuple[Array, Array]:
        theirs = (users, rows) if chosen is None else (users.take(chosen), rows[chosen])
        return top_k(
            scorer,
            *theirs,
            depth,
            keep_seen=keep_seen,
            allowed=allowed,
            threads=threads,
            check_stop=check_stop,
        )

    if not (own or len(quotas.limits)) or not len(rows):
        return ranking(None, k, quotas.allowed)

    lists, scores = np.full((len(rows), k), -1, np.int32), None
    filled = lists[:, : quotas.longest]
    own_room = np.full(len(rows), min(max_own or 0, k), np.int64)
    # Scoring again costs more than a deep first look, so pass all of a user's own items at once.
    depths = sum((each.lengths for each in own), np.zeros(len(rows), np.int64))
    depths += filled.shape[1] * (DEEPENING if len(quotas.limits) else 1)
    short = np.arange(len(rows))
    while len(short):
        still_short = []
        for chosen, depth in _blocks(short, np.minimum(depths[short], quotas.n_items)):
            theirs, room = filled[chosen], own_room[chosen]
            deep, deep_scores = ranking(chosen, depth, _still_open(quotas, theirs))
            is_own = own_marks(deep, [each.take(chosen) for each in own], quotas.n_items)
            places = fill_lists(deep, is_own, room, quotas.groups, quotas.limits, theirs)
            filled[chosen], own_room[chosen] = theirs, room
            if scores is None:
                scores = np.full(lists.shape, -np.inf, deep_scores.dtype)
            user, rank = np.nonzero(places >= 0)
            scores[chosen[user], rank] = deep_scores[user, places[user, rank]]
            depths[chosen] = depth * DEEPENING
            more_below = (deep[:, -1] >= 0) & (depth < quotas.n_items)
            still_short.append(chosen[(theirs[:, -1] < 0) & more_below])
        short = np.sort(np.concatenate(still_short))
    assert scores is not None
    return lists, scores


def _blocks(users: Array, depths: Array) -> Iterator[tuple[Array, int]]:
    """Users who need depths within a factor of two, so that one long history slows no other."""
    classes = np.ceil(np.log2(depths))
    for each in np.unique(classes):
        alike, depth = users[classes == each], int(depths[classes == each].max())
        step = max(1, BLOCK_ENTRIES // depth)
        for start in range(0, len(alike), step):
            yield alike[start : start + step], depth


def _still_open(quotas: Quotas, lists: Array) -> Array | None:
    """The allowed items, less the groups that all of these lists have filled."""
    user, rank = np.nonzero(lists >= 0)
    if not (len(user) and len(quotas.limits)):
        return quotas.allowed
    keys = quotas.groups[lists[user, rank]].astype(np.int64) * len(lists) + user[:, None]
    keys, counts = np.unique(keys, return_counts=True)
    groups = keys // len(lists)
    full_in = np.bincount(groups[counts >= quotas.limits[groups]], minlength=len(quotas.limits))
    closed = (full_in == len(lists))[quotas.groups].sum(axis=1)
    return quotas.within(closed == 0).allowed


def own_marks(lists: Array, own: Sequence[UserRows], n_items: int) -> Array:
    """Where each list has an item of that user's row in any of `own`."""
    marks = np.zeros(lists.shape, bool)
    for each in own:
        mark_own(np.ascontiguousarray(lists), each.indptr, each.items, n_items, marks)
    return marks


def thinned(quotas: Quotas, ranking: Array, own: Sequence[UserRows], k: int) -> Array:
    """The rules on finished rankings, which cannot be asked for more."""
    ranking = np.array(ranking, np.int32)
    if quotas.allowed is not None:
        ranking[~quotas.allowed[ranking]] = -1
    lists = np.full((len(ranking), k), -1, np.int32)
    room = np.full(len(ranking), k if quotas.max_own is None else min(quotas.max_own, k), np.int64)
    is_own = own_marks(ranking, own, quotas.n_items)
    fill_lists(ranking, is_own, room, quotas.groups, quotas.limits, lists)
    return lists


def thinned_for(rules: ListRules, lists: Array, task: Task) -> Array:
    """Another tool's lists for a task's users."""
    quotas = rules.quotas(task.train.item_ids)
    own = [task.histories] if task.trimmed is None else [task.histories, task.trimmed]
    quotas = quotas if task.keep_repeats else replace(quotas, max_own=0)
    return thinned(quotas, lists, own, lists.shape[1])


def rank_under(
    rules: ListRules,
    scorer: Scorer,
    task: Task,
    k: int,
    threads: int = 1,
    check_stop: Callable[[], None] = lambda: None,
) -> Array:
    """As `rank_task`."""
    if not rules:
        return rank_task(scorer, task, k, threads, check_stop)
    return top_k_within(
        rules.quotas(task.train.item_ids),
        scorer,
        task.histories,
        task.train_rows,
        k,
        keep_seen=task.keep_repeats,
        trimmed=task.trimmed,
        threads=threads,
        check_stop=check_stop,
    )[0]
