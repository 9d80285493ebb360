"""Generates a synthetic log with taste clusters, items that rise and fade, and late joiners."""

import numpy as np

from toccf_cli.data.events import Events
from toccf_cli.data.interactions import DAY, Array
from toccf_cli.data.options import DataOptions

START = 19_358 * DAY  # 1 January 2023
DAYS = 360
PERIODS = 72  # an item's popularity is constant within each period
CLUSTERS = 8
LOYALTY = 0.75  # the share of a user's choices that come from their own cluster
EVENTS = 53_000


def sized(options: DataOptions) -> DataOptions:
    """Fills in the numbers of events, users and items that the options omit, in proportion."""
    events = options.events or (min(23 * options.users, 10**8) if options.users else EVENTS)
    users = options.users or max(5, events // 23)
    items = options.items or round(1000 * (events / EVENTS) ** 0.5)
    return options.model_copy(update={"events": events, "users": users, "items": items})


def generate(events: int, n_users: int, n_items: int, seed: int) -> Events:
    """Draws a log with `events` events. The same seed gives the same log on every machine."""
    # NumPy freezes the stream of RandomState, so that a seed means one log in every version.
    rng = np.random.RandomState(np.random.MT19937(seed))
    # Join times, moments, releases and lifetimes are all fractions of the log's length.
    joins = np.maximum(0, rng.uniform(-0.5, 0.95, n_users))
    activity = rng.lognormal(0, 0.8, n_users) * (1 - joins) ** 0.5
    user_clusters = rng.randint(CLUSTERS, size=n_users, dtype=np.int8)
    users = np.repeat(
        np.arange(n_users, dtype=np.int32), rng.multinomial(events, activity / activity.sum())
    )
    moments = joins[users] + (1 - joins[users]) * rng.random_sample(events) ** 1.3

    quality = rng.lognormal(0, 1, n_items)
    releases = rng.uniform(-0.6, 0.9, n_items)
    lifetimes = rng.lognormal(np.log(0.15), 0.6, n_items)
    cluster_starts = np.linspace(0, n_items, CLUSTERS + 1).astype(int)
    periods = (moments * PERIODS).astype(np.int8)
    items = np.empty(events, np.int32)
    for period in range(PERIODS):
        age = np.maximum(0, period / PERIODS - releases) / lifetimes
        appeal = quality * (age * np.exp(-age) + 0.01 * (age > 0) + 1e-6)
        cumulative_appeal = np.append(0, np.cumsum(appeal))
        rows = np.flatnonzero(periods == period)
        cluster, loyal = user_clusters[users[rows]], rng.random_sample(len(rows)) < LOYALTY
        low = np.where(loyal, cumulative_appeal[cluster_starts[cluster]], 0)
        high = np.where(
            loyal, cumulative_appeal[cluster_starts[cluster + 1]], cumulative_appeal[-1]
        )
        items[rows] = np.searchsorted(cumulative_appeal[1:-1], rng.uniform(low, high), "right")

    times = START + (moments * DAYS * 86_400).astype(np.int64) * 1_000_000
    parts = np.zeros(events, np.int8)
    return Events(users, items, times, parts, _ids("u", n_users), _ids("i", n_items))


def _ids(prefix: str, count: int) -> Array:
    return np.array([f"{prefix}{n}" for n in range(1, count + 1)], object)
