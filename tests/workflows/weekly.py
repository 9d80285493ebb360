"""A synthetic shop's log, delivered as a file for each week."""

import csv

import numpy as np

from toccf_cli.store.saved_models import SavedModel

PREPARE = "prepare shop --from orders --horizon 7d"
MONDAY = 1_672_617_600
WEEK = 7 * 86_400


def week(number):
    """Users keep a taste, items come into fashion, and both keep arriving."""
    rng = np.random.default_rng(number)
    rows = []
    for user in rng.choice(60 + 2 * number, 40, replace=False):
        time = MONDAY + number * WEEK + int(rng.integers(WEEK - 60))
        liking = 1 + 12 * (np.arange(30 + number) % 4 == user % 4) + np.arange(30 + number) / 20
        items = rng.choice(len(liking), 3, replace=False, p=liking / liking.sum())
        rows += [(f"u{user}", f"i{item}", time + n) for n, item in enumerate(items)]
    return sorted(rows, key=lambda row: row[2])


def write(path, rows, header=("user", "item", "time")):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([header, *rows])
    return path


def deliver(folder, *numbers):
    return [write(folder / f"week-{number:02}.csv", week(number)) for number in numbers][-1]


def write_catalog(path):
    rows = [
        (f"i{n}", f"aisle{n % 4}", "no" if n % 5 == 0 else "yes", f"Thing {n}") for n in range(70)
    ]
    return write(path, rows, ("item", "aisle", "stock", "name"))


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and path.name != ".lock")
    return {path.relative_to(folder): path.read_bytes() for path in files}


def lists(toccf, models=("ease", "pop")):
    return [toccf(f"recommend -k 5 -m {model}").stdout for model in models]


def params(toccf, model):
    return SavedModel.open(toccf.workdir / "shop" / "final" / model).choice.params
