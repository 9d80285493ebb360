"""Small synthetic logs in which one signal decides what a user chooses."""

import numpy as np

from toccf_cli.data.events import Events, in_order
from toccf_cli.data.interactions import DAY
from toccf_cli.data.options import DataOptions
from toccf_cli.data.timeline import Timeline
from toccf_cli.models.base import Cache, Job
from toccf_cli.models.ranker import model as ranker

START = 19_005 * DAY  # a whole number of weeks


def timeline(signal, users=150, items=120, events=3000, days=140, seed=0, **options):
    """`signal` is trend, sequence or habit."""
    rng = np.random.default_rng(seed)
    who, when = rng.integers(users, size=events), np.sort(rng.uniform(0, days, events))
    what = rng.integers(items, size=events)
    latest, favourites = rng.integers(items, size=users), rng.integers(items, size=(users, 3))
    for event, user in enumerate(who):
        if rng.random() < 0.8:
            what[event] = {
                "trend": int(when[event] / days * (items - 12)) + rng.integers(12),
                "sequence": (latest[user] + 1) % items,
                "habit": rng.choice(favourites[user]),
            }[signal]
        latest[user] = what[event]
    ids = (
        np.array([f"{role}{n}" for n in range(size)], object)
        for role, size in (("u", users), ("i", items))
    )
    times = START + (when * DAY).astype(np.int64)
    log = Events(
        who.astype(np.int32), what.astype(np.int32), times, np.zeros(events, np.int8), *ids
    )
    return Timeline(
        in_order(log, 0), DataOptions(**{"split": "chronological", "horizon": "7d"} | options)
    )


def last_task(log, back=1):
    period = log.periods(log.options.task_kind.horizon, back)[0]
    return log.period_task(period, log.before(period.cut))


def fit(view, task_kind, **more):
    return ranker.solve(ranker.RankerParams(), Job(view, task_kind=task_kind, **more))


def write_csv(log, path):
    events = log.events
    rows = zip(
        events.user_ids[events.users],
        events.item_ids[events.items],
        events.times // 10**6,
        strict=True,
    )
    path.write_text("user,item,time\n" + "".join(f"{u},{i},{t}\n" for u, i, t in rows))
    return path


class MemoryCache(Cache):
    def __init__(self):
        self.kept = {}

    def recall(self, key):
        return self.kept.get(key)

    def keep(self, key, arrays):
        self.kept[key] = dict(arrays)
