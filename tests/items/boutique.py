"""A synthetic shop whose customers each keep to one theme, which only the titles tell."""

import csv

import numpy as np

START, DAY = 1_672_617_600, 86_400
THEMES = ("tea", "garden", "candle", "piano", "soap", "bicycle")
HEADER = ("item", "title", "brand", "price", "stock", "launched")


def launch_day(number):
    """The first 60 items are there from the start, and then two come each day."""
    return max(0, (number - 58) // 2)


def products(count=200):
    return [
        (
            f"p{n}",
            f"{THEMES[n % 6].title()} model{n} size{n % 5}",
            f"Maker {n % 7}",
            f"{1 + n % 9}.50",
            "no" if n % 4 == 0 else "yes",
            str(np.datetime64(START + launch_day(n) * DAY, "s").astype("datetime64[D]")),
        )
        for n in range(count)
    ]


def orders(days=56, users=150):
    """Customer n likes the theme n % 6, and prefers what is new."""
    rng, rows = np.random.default_rng(0), []
    for day in range(days):
        offered = np.array([n for n in range(200) if launch_day(n) <= day])
        novelty = np.array([1 + 4 * (day - launch_day(n) < 10) for n in offered])
        for user in rng.choice(users, 25, replace=False):
            liking = novelty * (0.02 + (offered % 6 == user % 6))
            item = rng.choice(offered, p=liking / liking.sum())
            rows.append((f"u{user}", f"p{item}", START + day * DAY + int(rng.integers(DAY))))
    return sorted(rows, key=lambda row: row[2])


def write(path, rows, header=HEADER, encoding="utf-8"):
    with path.open("w", encoding=encoding, newline="") as file:
        csv.writer(file).writerows([header, *rows])
    return path


def theme_of(name):
    """That of a user or an item."""
    return int(name[1:]) % 6
