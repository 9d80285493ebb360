"""Synthetic rating files in the shape and layout of MovieLens 10M and Netflix, made once and kept.

Users join over time, are lognormally active and favour one taste cluster; items appear over time
and are Zipf-like popular. The positive counts are round, so no run is mistaken for the paper's.
"""

import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from filelock import FileLock

from toccf_cli import atomic
from toccf_cli.data.options import DataOptions
from toccf_cli.data.read.database import session

CLUSTERS = 16
PERIODS = 50
USERS_PER_CHUNK = 20_000


@dataclass(frozen=True)
class Shape:
    """The counts and the time span that a synthetic log copies from a real one."""

    ratings: int
    positives: int
    users: int
    items: int
    first_second: int
    last_second: int


ML10M = Shape(10_000_000, 2_130_000, 71_567, 10_681, 789_652_009, 1_231_131_736)
ML1M = Shape(1_000_000, 213_000, 7_157, 10_681, 789_652_009, 1_231_131_736)
NETFLIX = Shape(100_000_000, 23_200_000, 480_189, 17_770, 942_278_400, 1_135_987_200)


def ratings(shape: Shape) -> dict[str, np.ndarray]:
    """Generates distinct pairs in user order, each with whether it is liked and its second."""
    rng = np.random.default_rng(0)
    joins = rng.random(shape.users)
    activity = np.minimum(rng.lognormal(0, 1.15, shape.users), 80) * (1.23 - 0.46 * joins)
    # Popular items are drawn again and again, so draw extra and keep the distinct pairs.
    draws = 20 + (activity * (1.8 * shape.ratings / activity.sum())).astype(np.int64)
    tastes = rng.integers(CLUSTERS, size=shape.users)
    releases = np.interp(rng.random(shape.items), [0, 0.2, 0.515, 1], [-0.1, 0, 0.59, 0.97])
    popularity = (rng.permutation(shape.items) + shape.items / 400) ** -1.15
    clusters = np.sort(rng.integers(CLUSTERS, size=shape.items))
    cluster_starts = np.searchsorted(clusters, np.arange(CLUSTERS + 1))

    chunks = []
    for first in range(0, shape.users, USERS_PER_CHUNK):
        chunk = np.arange(first, min(first + USERS_PER_CHUNK, shape.users), dtype=np.int32)
        users = np.repeat(chunk, draws[chunk])
        times = joins[users] + (1 - joins[users]) * 0.3 * rng.random(len(users)) ** 12
        periods = (times * PERIODS).astype(np.int8)
        items = np.empty_like(users)
        for period in range(PERIODS):
            age = period / PERIODS - releases
            total = np.cumsum(np.append(0, popularity * (age >= 0) * (1 + 3 * np.exp(-10 * age))))
            rows = np.flatnonzero(periods == period)
            taste, loyal = tastes[users[rows]], rng.random(len(rows)) < 0.35
            low = np.where(loyal, total[cluster_starts[taste]], 0)
            high = np.where(loyal, total[cluster_starts[taste + 1]], total[-1])
            items[rows] = np.searchsorted(total, rng.uniform(low, high), "right") - 1
        _, distinct = np.unique(users.astype(np.int64) * shape.items + items, return_index=True)
        seconds = np.interp(times[distinct], [0, 1], [shape.first_second, shape.last_second])
        chunks.append((users[distinct] + 1, items[distinct] + 1, seconds.astype(np.int32)))

    def choose(chosen: int, among: int) -> np.ndarray:
        mask = np.arange(among, dtype=np.int32) < chosen
        rng.shuffle(mask)
        return mask

    kept = choose(shape.ratings, sum(len(users) for users, _, _ in chunks))
    users, items, seconds = (np.concatenate(column)[kept] for column in zip(*chunks, strict=True))
    assert len(users) == shape.ratings
    liked = choose(shape.positives, shape.ratings)
    return {"u": users, "i": items, "liked": liked, "seconds": seconds}


def write_lines(path: Path, columns: dict[str, np.ndarray], line: str) -> None:
    with session() as (db, _), atomic.replacing(path) as scratch:
        db.register("log", columns)
        db.sql(f"SELECT {line} FROM log").write_csv(
            os.fspath(scratch), header=False, sep="\t", quotechar=""
        )


def movielens_ratings(path: Path, shape: Shape) -> Path:
    """Writes a synthetic log in the layout of MovieLens, and returns its path."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{path}.lock"):
        if not path.exists():
            stars = """if(liked, ['4.5', '5', '5'][1 + seconds % 3],
                          ['1', '2', '3', '3', '3.5', '4', '4', '4'][1 + seconds % 8])"""
            write_lines(path, ratings(shape), f"concat_ws('::', u, i, {stars}, seconds)")
    return path


def ml10m_ratings(folder: Path) -> Path:
    return movielens_ratings(folder / "synthetic-ml10m" / "ratings.dat", ML10M)


def ml1m_ratings(folder: Path) -> Path:
    """Returns a log a tenth the size of `ml10m_ratings`, to show how time grows with size."""
    return movielens_ratings(folder / "synthetic-ml1m" / "ratings.dat", ML1M)


def netflix_ratings(folder: Path) -> Path:
    """Returns a folder with a synthetic log in Kaggle's four combined_data files."""
    target = folder / "synthetic-netflix"
    target.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{target}.lock"):
        if (target / "combined_data_4.txt").exists():
            return target
        log = ratings(NETFLIX)
        for number, movies in enumerate(np.array_split(np.arange(1, NETFLIX.items + 1), 4), 1):
            rows = np.flatnonzero((log["i"] >= movies[0]) & (log["i"] <= movies[-1]))
            rows = rows[np.argsort(log["i"][rows].astype(np.int16), kind="stable")]
            columns = {name: column[rows] for name, column in log.items()}
            # A copy of each movie's first row, with user 0, becomes the line `<movie>:`.
            starts = np.flatnonzero(np.diff(columns["i"], prepend=0))
            columns = {
                name: np.insert(column, starts, 0 if name == "u" else column[starts])
                for name, column in columns.items()
            }
            rating = """concat_ws(',', u, if(liked, 5, 1 + seconds % 4),
                                  DATE '1970-01-01' + seconds // 86400)"""
            path = target / f"combined_data_{number}.txt"
            write_lines(path, columns, f"if(u = 0, i || ':', {rating})")
    return target


def prepared(name: str, folder: Path, retail_csv: Path | None = None) -> Path:
    """Returns the data folder of `ml10m`, `netflix` or `retail`, under the paper's split."""
    from toccf_cli.workflows.build_data import build

    target = folder / f"prepared-{name}"
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{target}.lock"):
        if target.exists():
            return target
        if name == "retail":
            if retail_csv is None:
                raise ValueError("Online Retail is a real log; pass its file as retail_csv.")
            paper = {"rating": "Quantity", "rating_above": 0.0, "split": "paper", "repeats": "drop"}
            options = DataOptions(name=name, from_=[os.fspath(retail_csv)], **paper)
        else:
            source = {"ml10m": ml10m_ratings, "netflix": netflix_ratings}[name](folder)
            options = DataOptions(name=name, from_=[os.fspath(source)])
        with atomic.scratch_folder(target) as scratch:
            build(options, scratch)
            atomic.swap_in(scratch, target)
    return target
