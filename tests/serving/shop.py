"""A small synthetic log whose IDs are easy to damage."""

import csv

import numpy as np

AWKWARD = ["007", "7", "NA", "9007199254740993", "Müller", 'a,"b"', "{0}", "=1+1", "@x", "-5"]
USERS = [*AWKWARD, "17850.0", "17865.0", *(f"user{number}" for number in range(50))]
ITEMS = [*AWKWARD, "85123A", *(f"item{number}" for number in range(30))]


def _events():
    rng = np.random.default_rng(0)
    liking = 1 / np.arange(4, 4 + len(ITEMS))
    return [
        (user, ITEMS[item], int(1_700_000_000 + rng.integers(90 * 86_400)))
        for user in USERS
        for item in rng.choice(len(ITEMS), rng.integers(4, 14), p=liking / liking.sum())
    ]


EVENTS = _events()


def write_log(path, events=EVENTS, header=("user", "item", "time")):
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([header, *events])
    return path


def seen_by(user):
    return {item for who, item, _ in EVENTS if who == user}


def column(rows, name):
    return [row[name] for row in rows]


def without_user(rows):
    return [{**row, "user": None} for row in rows]
