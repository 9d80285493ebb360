"""Real logs, delivered week by week: none of their weeks may be refused."""

import os

import pandas as pd
import pytest

import toccf_cli

# Unless this is set, the log is prepared anew before its oddest weeks, and the others are skipped.
EVERY_WEEK = bool(os.environ.get("TOCCF_TEST_EVERY_WEEK"))
FIRST_WEEK = 7


def online_retail(folder):
    log = pd.read_csv(folder / "online-retail/orders.csv.gz", dtype=str)
    columns = {"user": "CustomerID", "item": "StockCode", "time": "InvoiceDate"}
    options = columns | {"rating": "Quantity", "rating_above": 0.0, "repeats": "keep"}
    return log[[*columns.values(), "Quantity"]], pd.to_datetime(log.InvoiceDate), options


def movietweetings(folder):
    names = ["user", "item", "rating", "time"]
    path = folder / "movietweetings/ratings.dat"
    log = pd.read_csv(path, sep=":", usecols=[0, 2, 4, 6], names=names, dtype=str)
    return log, pd.to_datetime(log.time.astype(int), unit="s"), {"rating_above": 7.0}


@pytest.mark.parametrize("read", [online_retail, movietweetings])
def test_no_week_of_a_real_log_is_refused(toccf, tmp_path, real_data, read):
    log, times, options = read(real_data)
    weeks = [rows for _, rows in log.groupby(times.dt.to_period("W"))]
    later = weeks[FIRST_WEEK:]
    sizes, guests = [len(rows) for rows in later], [rows.iloc[:, 0].isna().mean() for rows in later]
    oddest = {0, sizes.index(min(sizes)), sizes.index(max(sizes)), guests.index(max(guests))}
    replayed = {FIRST_WEEK + n for n in (range(len(later)) if EVERY_WEEK else oddest)}
    (tmp_path / "log").mkdir()
    for number, rows in enumerate(weeks[: max(replayed) + 1]):
        if number in replayed and number - 1 not in replayed:
            toccf_cli.prepare("log", "log", **options)
            toccf_cli.train("pop", final=True)
        rows.to_csv(tmp_path / "log" / f"{number:02}.csv", index=False)
        if number in replayed:
            done = toccf_cli.refresh()
            assert (done["status"], done["gone_events"]) == ("refreshed", 0)
            assert 0 < done["new_events"] <= len(rows)
