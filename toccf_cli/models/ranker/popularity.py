"""Computes each item's popularity features at a cut.

Counts become shares of all events, and ages are measured in periods, so that a feature means the
same at every cut. `features.py` explains the features' names.
"""

from itertools import pairwise

import numpy as np

from toccf_cli.data.events import run_starts, sort_order
from toccf_cli.data.interactions import DAY, Array
from toccf_cli.data.view import View
from toccf_cli.models.ranker.features import ITEM_FEATURES, ROW

# The half-life in periods, by the number that ends a feature's name.
HALF_LIVES = {"1/16": 1 / 16, "1/4": 1 / 4, "1/2": 1 / 2} | {str(n): n for n in (1, 4, 8, 16, 32)}
PSEUDO_COUNT = 0.25  # added to each count, so that its log is finite
MOST_HALF_LIVES = 20  # an event this many half-lives old is left out


def visit_length(view: View) -> int:
    """Returns how long a visit lasts: a day, or a thirtieth of the log's span if that is less."""
    return max(1, min(DAY, (view.now - int(view.events.times[0])) // 30))


def item_features(
    view: View, period: float, keep_repeats: bool, last_out: bool, n_items: int | None = None
) -> Array:
    """Returns an array of items x ITEM_FEATURES. `n_items` may add items that have no events.

    `period` is in microseconds. Without `keep_repeats`, only a user's first event with an item
    counts towards its popularity. Under `last_out` each user is cut at a different time, so the
    features that depend on the present moment stay 0.
    """
    n_items = n_items or view.n_items
    table = np.zeros((n_items, len(ITEM_FEATURES)), np.float32)
    users, items, times = view.events.users, view.events.items, view.events.times
    counts = np.bincount(items, minlength=n_items)
    table[:, ROW["repeat rate"]] = np.log(
        (counts + 1) / (np.bincount(view.items, None, n_items) + 1)
    )
    if not keep_repeats and view.event_times is not None:
        users, items, times = _first_choices(view)
    ages = ((view.now - times) / period).astype(np.float32)

    def fill_shares(name: str, event_weights: Array) -> None:
        """Sets a feature to the log of each item's share of the decayed event weights."""
        half_life = HALF_LIVES.get(name.partition(" ")[2], np.inf)
        recent = slice(int(np.count_nonzero(ages > MOST_HALF_LIVES * half_life)), None)
        weights = event_weights[recent] * np.exp2(-ages[recent] / np.float32(half_life))
        sums = np.bincount(items[recent], weights, n_items)
        table[:, ROW[name]] = np.log((sums + PSEUDO_COUNT) / (sums.sum() + 1))

    names = ["share 1/16", "share 1/4", "share 1", "share 4", "share 16", "share"]
    for name in names[-1:] if last_out else names:
        fill_shares(name, np.ones(len(items), np.float32))
    if last_out:
        return table
    for name, longer in pairwise(names):
        table[:, ROW[name.replace("share", "rise")]] = table[:, ROW[name]] - table[:, ROW[longer]]

    event_weights, in_first_visit = _visits(view, users, times)
    for name in ("visits 1/2", "visits 4", "visits 32"):
        fill_shares(name, event_weights)
    for name in ("newcomers 1", "newcomers 8", "newcomers"):
        fill_shares(name, in_first_visit)

    first_event, last_event = np.full(n_items, len(items) - 1), np.zeros(n_items, np.int64)
    np.minimum.at(first_event, items, np.arange(len(items)))
    np.maximum.at(last_event, items, np.arange(len(items)))
    table[:, ROW["item age"]] = np.log1p(ages[first_event])
    table[:, ROW["item idle"]] = np.log(ages[last_event] + 0.05)
    # "Uptake" corrects an item's share for the part of all activity that followed its debut.
    activity_since = np.cumsum((event_weights * np.exp2(-ages / 32))[::-1], dtype=np.float64)[::-1]
    exposure = activity_since[first_event] / (activity_since[0] + 1e-9)
    table[:, ROW["uptake"]] = table[:, ROW["visits 32"]] - np.log(exposure + 0.05)
    return table


def _first_choices(view: View) -> tuple[Array, Array, Array]:
    """Returns the users, items and times of the view's events, without the repeats."""
    is_first = np.zeros(len(view.events), bool)
    is_first[np.cumsum(view.counts) - view.counts] = True
    kept, events = is_first.take(view.time_order), view.events
    return events.users[kept], events.items[kept], events.times[kept]


def _visits(view: View, users: Array, times: Array) -> tuple[Array, Array]:
    """Returns each event's weight, and whether the event is in its user's first visit.

    The weight is 1 / sqrt(the visit's events), so that one user's burst does not look like a trend.
    """
    first_times = view.sequences.times[view.sequences.indptr[:-1]]
    keys = (times - first_times[users]) // visit_length(view) * view.n_users + users
    order = sort_order(keys)
    sizes = np.diff(run_starts(keys.take(order)), append=len(keys))
    event_weights = np.empty(len(keys), np.float32)
    event_weights[order] = np.repeat((1 / np.sqrt(sizes)).astype(np.float32), sizes)
    return event_weights, keys < view.n_users
