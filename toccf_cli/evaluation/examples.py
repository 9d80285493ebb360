"""Picks a few users' lists for a report to show, without the users' IDs."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from toccf_cli.data.interactions import Array
from toccf_cli.data.tasks import Task

QUANTILES = (0.25, 0.5, 0.75)  # of the length of the users' histories
RECENT_ITEMS = 3  # how many of a user's latest items are shown


class Example(NamedTuple):
    """Holds one user's list and latest history, as item IDs."""

    history_length: int
    recent: list[str]  # the last items before the list was made, the latest first
    items: list[str]
    hits: list[bool]  # for each of `items`, whether the user then chose it
    repeats: list[bool]  # and whether they had chosen it before


def example_lists(task: Task, lists: Mapping[str, Array]) -> dict[str, list[Example]]:
    """Returns each model's lists for a light, a typical and a heavy user.

    `lists` has a seeds x users x K array for each model, of which the first seed is used. The users
    are picked by their histories alone, so the examples flatter no model.
    """
    histories, truth = task.histories, task.truth
    lengths = histories.lengths
    users = np.flatnonzero(lengths > 0) if lengths.any() else np.arange(len(lengths))
    users = users[np.argsort(lengths[users], kind="stable")]
    examples: dict[str, list[Example]] = {model: [] for model in lists}
    for user in dict.fromkeys(users[int(share * len(users))] for share in QUANTILES):
        history, targets = (rows.take(np.array([user])) for rows in (histories, truth))
        recent = history.items[np.argsort(-history.times, kind="stable")[:RECENT_ITEMS]]
        for model, by_seed in lists.items():
            items = by_seed[0, user][by_seed[0, user] >= 0]
            ids = (truth.item_ids[codes].tolist() for codes in (recent, items))
            marks = (np.isin(items, rows.items).tolist() for rows in (targets, history))
            examples[model].append(Example(int(lengths[user]), *ids, *marks))
    return examples
