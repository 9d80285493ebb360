"""The weekly job: a refresh beside a first fit, and lists under rules beside plain ones."""

import shutil
import statistics
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from timing import Row, alternate, run_command

from toccf_cli.data import demo

SYNTHETIC_SHAPE = (400_000, 4_000, 3_500)  # events, users and items, about Online Retail's
CATEGORIES = 30
K = 10


def orders(retail_csv: Path | None, shape: tuple[int, int, int]) -> pd.DataFrame:
    """Returns Online Retail if its file is given, or else a synthetic log of that shape."""
    if retail_csv is None:
        events = demo.generate(*shape, 0)
        users, items = events.user_ids[events.users], events.item_ids[events.items]
        times = pd.to_datetime(events.times, unit="us")
        return pd.DataFrame({"user": users, "item": items, "time": times, "Quantity": 1})
    names = {"CustomerID": "user", "StockCode": "item", "InvoiceDate": "time"}
    log = pd.read_csv(retail_csv, dtype={"CustomerID": str}, parse_dates=["InvoiceDate"])
    return log.rename(columns=names)


def write_catalog(path: Path, items: np.ndarray) -> None:
    """Writes a synthetic catalogue with Zipf-like categories, a fifth of it out of stock."""
    rng, sizes = np.random.default_rng(0), 1 / np.arange(1, CATEGORIES + 1)
    category = rng.choice(CATEGORIES, len(items), p=sizes / sizes.sum())
    stock = np.where(rng.random(len(items)) < 0.8, "yes", "no")
    pd.DataFrame({"item": items, "category": category, "stock": stock}).to_csv(path, index=False)


def seconds(*words: object) -> float:
    start = time.perf_counter()
    run_command(*words)
    return time.perf_counter() - start


def refresh_row(log: pd.DataFrame, scratch: Path, label: str, repeats: int) -> Row:
    """Times a refresh beside preparing and fitting anew.

    Both read the same log and end with the same model; only the refresh scores the old one.
    """
    sources, work = scratch / "orders", ["--workdir", scratch / "work"]
    sources.mkdir()
    late = log.time > log.time.max() - pd.Timedelta("7D")
    log[~late].to_csv(sources / "history.csv", index=False)
    prepare = ["prepare", "shop", "--from", sources, "--rating", "Quantity", "--rating-above", 0]
    prepare += ["--repeats", "keep", "--horizon", "7d", *work]
    train = ["train", "--final", "-m", "ranker", *work]
    run_command(*prepare)
    run_command(*train)
    (scratch / "work").rename(scratch / "last-week")
    log[late].to_csv(sources / "week.csv", index=False)
    refreshes, firsts = [], []
    for _ in range(repeats):
        shutil.rmtree(scratch / "work", ignore_errors=True)
        firsts.append(seconds(*prepare) + seconds(*train))
        shutil.rmtree(scratch / "work")
        shutil.copytree(scratch / "last-week", scratch / "work")
        refreshes.append(seconds("refresh", *work))
    ours, first = map(statistics.median, (refreshes, firsts))
    return Row(f"{label}: a week's refresh of ranker", ours, first, "prepare and a first fit")


def list_rows(scratch: Path, label: str, repeats: int) -> Iterator[Row]:
    """Times everyone's lists under rules beside plain ones."""
    work = ["--workdir", scratch / "work"]
    rules = ["--max-repeats", K // 2, "--catalog", scratch / "items.csv"]
    rules += ["--only", "stock=yes", "--cap", "category=2"]
    run_command("train", "--final", "-m", "ease", "-m", "buy-again", *work)
    for model in ("ranker", "ease", "buy-again"):
        plain = ["recommend", "-m", model, "-k", K, *work]
        run_command(*plain, *rules)  # compiles the kernels
        ours, peer = alternate(
            repeats, partial(run_command, *plain, *rules), partial(run_command, *plain)
        )
        yield Row(f"{label}: everyone's lists from {model}, under rules", ours, peer, "plain")


def rows(
    folder: Path,
    retail_csv: Path | None,
    repeats: int,
    shape: tuple[int, int, int] = SYNTHETIC_SHAPE,
) -> list[Row]:
    """Times the weekly job: a refresh, and then everyone's lists."""
    log, label = orders(retail_csv, shape), "Online Retail" if retail_csv else "Synthetic"
    with TemporaryDirectory(dir=folder) as name:
        scratch = Path(name).absolute()
        write_catalog(scratch / "items.csv", log.item.unique())
        return [refresh_row(log, scratch, label, repeats), *list_rows(scratch, label, repeats)]
