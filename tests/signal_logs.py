"""Synthetic logs of views, carts and purchases."""

import numpy as np

from toccf_cli.data.interactions import DAY
from toccf_cli.data.options import DataOptions
from toccf_cli.workflows.prepare import prepare

START = 18_993 * DAY  # 2022-01-01
HOUR = DAY // 24


def browsing(users=120, items=400, visits=900, days=60, seed=0):
    """Returns rows of user, item, kind and time. Users buy some of what they viewed days before.

    Each purchase comes with a view at its very time.
    """
    random, rows = np.random.default_rng(seed), []
    for _ in range(visits):
        user, time = f"u{random.integers(users)}", START + int(random.integers(days * 24)) * HOUR
        seen = [f"i{int(items * x**2)}" for x in random.random(3)]
        rows += [(user, item, "view", time + n * HOUR) for n, item in enumerate(seen)]
        if random.random() < 0.6:
            later = time + int(random.integers(2 * 24, 9 * 24)) * HOUR
            rows += [(user, seen[0], "cart", time)] * (random.random() < 0.5)
            rows += [(user, seen[0], kind, later) for kind in ("view", "buy")]
    return sorted((row for row in rows if row[3] < START + days * DAY), key=lambda row: row[3])


def write_log(folder, rows, name="events.csv"):
    lines = "".join(f"{user},{item},{kind},{time // 10**6}\n" for user, item, kind, time in rows)
    (folder / name).write_text("user,item,action,time\n" + lines)
    return folder / name


def prepared(path, name, **options):
    settings = DataOptions.model_validate({"name": name, "from": str(path), **options})
    return prepare(settings, path.parent / "toccf-work")
