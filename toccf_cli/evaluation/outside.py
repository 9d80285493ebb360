"""Reads lists made by another tool, so that they are scored under the same protocol."""

import logging
from dataclasses import replace

import numpy as np

from toccf_cli.data.events import pair_keys
from toccf_cli.data.interactions import Array
from toccf_cli.data.prefixes import Prefixes
from toccf_cli.data.tasks import Task
from toccf_cli.errors import ToccfError
from toccf_cli.evaluation.ranked import Ranked
from toccf_cli.spreadsheet import guard

log = logging.getLogger(__name__)


def from_outside(name: str, users: Array, items: Array, task: Task, k: int) -> Ranked:
    """Turns rows of user and item IDs, each user's in rank order, into lists of up to `k` items.

    An item that toccf's own models could not have listed is removed, and later ones move up. That
    is an item that is no candidate, is listed twice, or is in the user's history when the task
    drops repeats. Nothing here looks at which items are held out. A user without a list scores
    zero.
    """
    if not len(users):
        raise ToccfError(f"The lists {name!r} have no rows. Give one row per user, rank and item.")
    rows = _indices(users, task.list_ids)
    codes = _indices(items, task.train.candidate_ids)
    scored = rows >= 0
    if not scored.any():
        raise _no_match(name, "user", "held-out", users[0], task.list_ids[0])
    if not (codes >= 0).any():
        raise _no_match(name, "item", "training", items[0], task.train.item_ids[0])
    ignored_users = len(set(users[~scored]))
    order = np.flatnonzero(scored)[np.argsort(rows[scored], kind="stable")]
    rows, codes = rows[order], codes[order]

    unknown = codes < 0
    pairs = np.where(unknown, -1, rows * task.truth.n_items + codes)
    seen = np.zeros(len(pairs), bool) if task.keep_repeats else _in_history(task, rows, codes)
    kept = np.zeros(len(pairs), bool)
    kept[np.unique(pairs, return_index=True)[1]] = True
    repeated = ~(kept | unknown | seen)
    kept &= ~(unknown | seen)

    rows, codes = rows[kept], codes[kept]
    ranks = np.arange(len(rows)) - np.searchsorted(rows, rows)
    lengths = np.bincount(rows, minlength=task.truth.n_users)
    width = int(min(k, max(lengths.max(), 1)))
    lists = np.full((1, task.truth.n_users, width), -1, np.int32)
    fits = ranks < width
    lists[0, rows[fits], ranks[fits]] = codes[fits]

    remark = _remark(
        int((lengths == 0).sum()),
        {"seen": int(seen.sum()), "unknown": int(unknown.sum()), "repeated": int(repeated.sum())},
    )
    if remark:
        log.info("%s: %s. A missing list scores zero; later items move up.", name, remark)
    cold = task.history_lengths == 0
    if cold.any() and not lengths[cold].any():
        log.info("%s has no list for any cold user; --group warm leaves them out.", name)
    if ignored_users:
        log.info(
            "%s: users ignored because nothing of theirs is held out: %s.",
            name,
            f"{ignored_users:,}",
        )
    return Ranked(name, "lists", lists, remark=remark)


def cut_to(ranked: Ranked, depth: int, scored_k: int) -> Ranked:
    """Cuts lists to `depth` items, and remarks on any shorter than the cut-off `scored_k`."""
    lengths = (ranked.lists[0] >= 0).sum(axis=1)
    short = int(((lengths > 0) & (lengths < scored_k)).sum())
    remarks = [ranked.remark, f"lists shorter than {scored_k}: {short:,}" if short else ""]
    return replace(
        ranked, lists=ranked.lists[:, :, :depth], remark="; ".join(filter(None, remarks))
    )


def _indices(ids: Array, known: Array) -> Array:
    """Returns each ID's index in `known`, or -1.

    An ID also matches with the apostrophe that `guard` adds for spreadsheets. An exact match wins,
    unless the file was clearly written with those apostrophes.
    """
    places = {guard(text): place for place, text in enumerate(known)}
    exact = {text: place for place, text in enumerate(known)}
    # With both `=x` and `'=x` among the IDs, only `''=x` shows that a file is guarded throughout.
    guarded_only = places.keys() - exact.keys()
    if guarded_only and not guarded_only.isdisjoint(ids):
        places = exact | places
    else:
        places |= exact
    return np.fromiter((places.get(text, -1) for text in ids), np.int64, len(ids))


def _in_history(task: Task, rows: Array, items: Array) -> Array:
    histories = task.histories
    if isinstance(histories, Prefixes):
        return histories.has(rows, items)
    return np.isin(pair_keys(rows, items), pair_keys(histories.entry_rows(), histories.items))


def _no_match(name: str, noun: str, part: str, list_id: str, dataset_id: str) -> ToccfError:
    return ToccfError(
        f"No {noun} in the lists {name!r} is a {part} {noun}: they read like {list_id!r}, and the "
        f"data set's like {dataset_id!r}. Write the log's original IDs, not row numbers."
    )


def _remark(missing: int, removed: dict[str, int]) -> str:
    """Words the counts of users without a list (`missing`), and of items removed, by reason."""
    parts = []
    if missing:
        parts.append(f"{missing:,} {'user' if missing == 1 else 'users'} without a list")
    if counts := [f"{count:,} {why}" for why, count in removed.items() if count]:
        parts.append(f"items removed: {', '.join(counts)}")
    return "; ".join(parts)
