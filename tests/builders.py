"""Small in-memory logs for tests."""

import numpy as np

from toccf_cli.data.interactions import DAY
from toccf_cli.data.tasks import Task
from toccf_cli.data.view import View
from toccf_cli.models.composite import CompositeParams
from toccf_cli.models.registry import MODELS


def interactions(rows, n_items=None, days=None):
    """`rows` lists each user's items; `days` has the same shape."""
    days = days or [[0] * len(row) for row in rows]
    entries = [sorted(zip(row, when, strict=True)) for row, when in zip(rows, days, strict=True)]
    items = np.array([item for row in entries for item, _ in row], np.int32)
    times = np.array([round((19_000 + day) * DAY) for row in entries for _, day in row], np.int64)
    return View(
        indptr=np.cumsum([0, *map(len, rows)], dtype=np.int64),
        items=items,
        times=times,
        counts=np.ones(len(items), np.int32),
        user_ids=np.array([f"u{u}" for u in range(len(rows))], object),
        item_ids=np.array([f"i{i}" for i in range(n_items or items.max() + 1)], object),
    )


def random_interactions(seed, users=40, items=30, longest=10, days=100):
    """Every item has a user, as in any prepared `train`."""
    rng = np.random.default_rng(seed)
    rows = [set(rng.choice(items, rng.integers(1, longest + 1)).tolist()) for _ in range(users)]
    for item in range(items):
        rows[rng.integers(users)].add(item)
    return interactions(rows, items, [rng.uniform(0, days, len(row)).tolist() for row in rows])


def task(train, truth_rows, train_rows, keep_repeats=False, days=None):
    n_items = max(train.n_items, 1 + max(max(row) for row in truth_rows))
    truth = interactions(truth_rows, n_items, days)
    return Task(train, truth, np.array(train_rows, np.int32), keep_repeats)


# A composite is fitted from other fits, which its own tests supply.
# So do those of a model that needs a table of items.
SINGLE_MODELS = {
    n: m
    for n, m in MODELS.items()
    if not (issubclass(m.params, CompositeParams) or m.needs_catalog)
}
