"""Small synthetic logs for the commands."""

import csv
from pathlib import Path

import numpy as np

START = 1_700_000_000
ODD_IDS = ["007", "7", "NA", "9007199254740993", "Müller", "<script>", "a_b & 50%", "$x", "=1+1"]


def events(seed=0, count=900, odd_ids=()):
    """User, item and time, an hour apart. Users join over time, so that some are cold."""
    rng = np.random.default_rng(seed)
    users = [*odd_ids, *(f"u{n}" for n in range(80))]
    items = [*odd_ids, *(f"i{n}" for n in range(60))]
    return [
        (
            users[rng.integers(20 + 60 * n // count)],
            items[int(60 * rng.random() ** 2)],
            START + 3600 * n,
        )
        for n in range(count)
    ]


def write_log(path, rows):
    with Path(path).open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([("user", "item", "time"), *rows])
    return path


def prepare_shop(toccf, flags="", rows=None):
    toccf(f"prepare shop {flags} --from", write_log("shop.csv", rows or events()))
    return toccf.workdir / "shop" / "results"
