"""Makes lists under list rules, by going down a model's ranking and skipping what breaks one."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np
from scipy.sparse import csr_array

from toccf_cli.data.interactions import Array, Histories, Sequences, UserRows, late_targets
from toccf_cli.data.tasks import Task
from toccf_cli.evaluation.quotas import Quotas
from toccf_cli.evaluation.ranking import top_k
from toccf_cli.evaluation.reserved_places import with_reserved_places
from toccf_cli.evaluation.rules import ListRules
from toccf_cli.kernels.quotas import fill_lists, mark_members
from toccf_cli.models.scorers import Scorer

BLOCK_ENTRIES = 1 << 20  # the most users x ranks that are held at once
DEEPENING = 6  # a list that comes out short is tried again from a ranking this many times as deep
PERSONAL_ENTRIES = 1 << 13  # the users x ranks to aim for when each user has an allow list

Block = tuple[Array, int, Array | None]  # users, how deep to rank, and among which items


def top_k_within(
    quotas: Quotas,
    scorer: Scorer,
    users: Histories,
    rows: Array,
    k: int,
    *,
    keep_seen: bool = False,
    trimmed: Sequences | None = None,
    started: Array | None = None,
    threads: int = 1,
    check_stop: Callable[[], None] = lambda: None,
) -> tuple[Array, Array]:
    """Returns each user's best items that keep to the quotas, and their scores, as `top_k` does.

    `rows` has each user's row in the training data, or -1. `keep_seen` lets history items (repeats)
    be listed. `trimmed` has the history items that --window or --k-core hid from the scorer, which
    still count as repeats. `started` has partly filled lists to complete. Their items count towards
    the quotas and get no score.
    """
    max_repeats = quotas.max_repeats if keep_seen else 0  # None means no limit
    keep_seen = max_repeats != 0
    # The items that count as repeats. At a limit of 0, `top_k` itself drops those in `users`.
    histories: list[Histories | Sequences] = [users] if max_repeats else []
    histories += [] if max_repeats is None or trimmed is None else [trimmed]
    histories += [] if max_repeats is None or (late := late_targets(users)) is None else [late]
    denied = [] if quotas.denied_rows is None else [quotas.denied_rows]
    caps = quotas.caps

    def ranking(chosen: Array | None, depth: int, allowed: Array | None) -> tuple[Array, Array]:
        inputs = (users, rows) if chosen is None else (users.take(chosen), rows[chosen])
        return top_k(
            scorer,
            *inputs,
            depth,
            keep_seen=keep_seen,
            allowed=allowed,
            threads=threads,
            check_stop=check_stop,
        )

    is_plain = not (histories or denied or len(caps.limits) or quotas.allowed_rows)
    if (is_plain and started is None) or not len(rows):
        return ranking(None, k, quotas.allowed)

    lists, scores = np.full((len(rows), k), -1, np.int32), None
    filled = lists[:, : quotas.longest]
    repeats_left = np.full(len(rows), min(max_repeats or 0, k), np.int64)
    if started is not None:
        filled, lists[:] = lists, started
        repeats_left -= mark_items(started, histories, quotas.n_items).sum(axis=1)
    # Scoring twice costs more than ranking deep, so allow at once for every item a user may skip.
    depths = sum(
        (skipped.lengths for skipped in [*histories, *denied]), np.zeros(len(rows), np.int64)
    )
    depths += filled.shape[1] * (DEEPENING if len(caps.limits) else 1)
    short = np.arange(len(rows))
    while len(short):
        still_short = []
        blocks = _personal_blocks if quotas.allowed_rows else _blocks
        for chosen, depth, candidates in blocks(quotas, short, depths[short]):
            block_lists, block_repeats = filled[chosen], repeats_left[chosen]
            allowed = _still_open(quotas.within(candidates), block_lists)
            ranked, deep_scores = ranking(chosen, depth, allowed)
            more_below = (ranked[:, -1] >= 0) & (depth < quotas.n_items)
            ranked[_barred(quotas, ranked, chosen)] = -1
            is_repeat = mark_items(
                ranked, [history.take(chosen) for history in histories], quotas.n_items
            )
            places = fill_lists(
                ranked, is_repeat, block_repeats, caps.starts, caps.groups, caps.limits, block_lists
            )
            filled[chosen], repeats_left[chosen] = block_lists, block_repeats
            if scores is None:
                scores = np.full(lists.shape, -np.inf, deep_scores.dtype)
            user, rank = np.nonzero(places >= 0)
            scores[chosen[user], rank] = deep_scores[user, places[user, rank]]
            depths[chosen] = np.maximum(depths[chosen], depth) * DEEPENING
            still_short.append(chosen[(block_lists[:, -1] < 0) & more_below])
        short = np.sort(np.concatenate(still_short))
    assert scores is not None
    return lists, scores


def _blocks(quotas: Quotas, users: Array, depths: Array) -> Iterator[Block]:
    """Groups users by the depth that they need, so that one long history slows no other list."""
    depths = np.minimum(depths, quotas.n_items)
    classes = np.ceil(np.log2(depths))
    for depth_class in np.unique(classes):
        alike, depth = users[classes == depth_class], int(depths[classes == depth_class].max())
        step = max(1, BLOCK_ENTRIES // depth)
        for start in range(0, len(alike), step):
            yield alike[start : start + step], depth, None


def _personal_blocks(quotas: Quotas, users: Array, depths: Array) -> Iterator[Block]:
    """Yields blocks of a few users, with the items that any of those users is allowed.

    A user's few allowed items may lie anywhere in the full ranking, so going down it would be slow.
    """
    assert quotas.allowed_rows is not None and quotas.allowed_to_all is not None
    longest = max(1, int(np.quantile(quotas.allowed_rows.lengths[users], 0.9)))
    step = max(1, int((PERSONAL_ENTRIES / longest) ** 0.5), PERSONAL_ENTRIES // quotas.n_items)
    for start in range(0, len(users), step):
        chosen, candidates = users[start : start + step], quotas.allowed_to_all.copy()
        personal = np.unique(quotas.allowed_rows.take(chosen).items)
        candidates[personal] = True
        depth = len(personal) + int(depths[start : start + step].max())
        yield chosen, min(depth, quotas.n_items), candidates


def _barred(quotas: Quotas, ranking: Array, users: Array) -> Array:
    """Marks the entries of `ranking` that their user's allow list or deny list excludes."""
    denied = [] if quotas.denied_rows is None else [quotas.denied_rows.take(users)]
    barred = mark_items(ranking, denied, quotas.n_items)
    if quotas.allowed_rows is not None and quotas.allowed_to_all is not None:
        personal = mark_items(ranking, [quotas.allowed_rows.take(users)], quotas.n_items)
        barred |= ~(personal | quotas.allowed_to_all[ranking])
    return barred


def _still_open(quotas: Quotas, lists: Array) -> Array | None:
    """Returns the allowed items, without the groups whose cap every one of `lists` has reached."""
    user, rank = np.nonzero(lists >= 0)
    caps = quotas.caps
    if not (len(user) and len(caps.limits)):
        return quotas.allowed
    listed = csr_array(
        (np.ones(len(user)), (user, lists[user, rank])), (len(lists), quotas.n_items)
    )
    shape = quotas.n_items, len(caps.limits)
    counts = listed @ csr_array((np.ones(len(caps.groups)), caps.groups, caps.starts), shape)
    full = counts.indices[counts.data >= caps.limits[counts.indices]]
    is_closed = np.bincount(full, minlength=len(caps.limits)) == len(lists)
    closed_items = np.bincount(caps.items[is_closed[caps.groups]], minlength=quotas.n_items)
    return quotas.within(closed_items == 0).allowed


def mark_items(lists: Array, rows: Sequence[UserRows], n_items: int) -> Array:
    """Returns a bool for each entry of `lists`: whether any of `rows` has it for that user."""
    marks = np.zeros(lists.shape, bool)
    for user_rows in rows:
        mark_members(np.ascontiguousarray(lists), user_rows.indptr, user_rows.items, n_items, marks)
    return marks


def filter_rankings(
    quotas: Quotas, ranking: Array, histories: Sequence[Histories | Sequences], k: int
) -> Array:
    """Returns lists of `k` items that keep to the quotas, taken from fixed rankings.

    Unlike `top_k_within`, it cannot rank deeper, so a list may come out short.
    """
    caps, everyone = quotas.caps, np.arange(len(ranking))
    ranking = np.where(_barred(quotas, ranking, everyone), -1, ranking).astype(np.int32)
    is_repeat = mark_items(ranking, histories, quotas.n_items)
    max_repeats = k if quotas.max_repeats is None else min(quotas.max_repeats, k)

    def extend(quotas: Quotas, users: Array, lists: Array) -> tuple[Array, Array]:
        ranked, repeats = ranking[users], is_repeat[users]
        listed = mark_items(lists, [history.take(users) for history in histories], quotas.n_items)
        repeats_left = max_repeats - listed.sum(axis=1)
        if quotas.allowed is not None:
            ranked[~quotas.allowed[ranked]] = -1
        places = fill_lists(
            ranked, repeats, repeats_left, caps.starts, caps.groups, caps.limits, lists
        )
        return lists, np.where(places >= 0, -places, -np.inf)

    lists, scores = extend(quotas, everyone, np.full((len(ranking), k), -1, np.int32))
    return with_reserved_places(quotas, lists, scores, extend)[0]


def apply_rules_to_lists(rules: ListRules, lists: Array, task: Task) -> Array:
    """Applies the rules to another tool's lists for a task's users."""
    quotas = rules.quotas_for(task.train).for_users(task.truth.user_ids)
    histories = [history for history in (task.histories, task.trimmed) if history is not None]
    quotas = quotas if task.keep_repeats else replace(quotas, max_repeats=0)
    return filter_rankings(quotas, lists, histories, lists.shape[1])
