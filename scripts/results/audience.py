"""Scores `toccf audience` on three weeks of Online Retail, and prints a Markdown table.

For each week, toccf is given only the rows before it. The buyers are counted with pandas.
"""

import argparse
import tempfile
from pathlib import Path

import pandas as pd

import toccf_cli as toccf

WEEKS = ("2011-11-18", "2011-11-25", "2011-12-02")
ITEMS, USERS = 30, 100
PAIR = ["item", "user"]


def week_row(orders: pd.DataFrame, cut: pd.Timestamp, workdir: str) -> dict[str, float]:
    past = orders[orders.time < cut]
    bought = orders[(orders.time >= cut) & (orders.time < cut + pd.Timedelta(days=7))]
    items = past[past.time >= cut - pd.Timedelta(days=28)].item.value_counts().index[:ITEMS]
    toccf.prepare("retail", past, workdir=workdir)
    audiences = pd.DataFrame(toccf.audience(items, USERS, workdir=workdir))
    counts = past[past.item.isin(items)].groupby(PAIR).time.agg(["size", "max"]).reset_index()
    often = counts.sort_values(["size", "max"], ascending=False).groupby("item").head(USERS)
    buyers = bought[PAIR].drop_duplicates()
    return {
        "baseline": len(often.merge(buyers, on=PAIR)),
        "found": len(audiences.merge(buyers, on=PAIR)),
        "expected": audiences.score.sum(),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("retail", type=Path, help="Online Retail, as CSV")
    lines = pd.read_csv(parser.parse_args().retail, dtype={"CustomerID": str, "StockCode": str})
    lines = lines[lines.CustomerID.notna() & (lines.Quantity > 0)]
    times = pd.to_datetime(lines.InvoiceDate)
    orders = pd.DataFrame({"user": lines.CustomerID, "item": lines.StockCode, "time": times})
    with tempfile.TemporaryDirectory() as workdir:
        rows = {week: week_row(orders, pd.Timestamp(week), workdir) for week in WEEKS}
    table = pd.DataFrame(rows).T
    table.loc["All three"] = table.sum()
    print("| Week from | Bought it most often | `audience` | Ratio | Sum of its probabilities |")
    print("|---|---|---|---|---|")
    for week, (baseline, found, expected) in table.iterrows():
        print(
            f"| {week} | {baseline:.0f} | {found:.0f} | {found / baseline:.2f} | {expected:.0f} |"
        )


if __name__ == "__main__":
    main()
