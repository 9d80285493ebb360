"""A synthetic shop's order lines, with prices, countries and titles."""

import pandas as pd
from workflows.weekly import week

SHOP = "prepare shop --from orders.csv --horizon 7d --repeats keep"
MONEY = "--value Quantity*Price --segment Country"
COUNTRIES = ["UK", "UK", "Côte-d'Ivoire", "<b>50% & $x_1"]


def orders(weeks=12):
    """Some items are bought twice in a week, and a customer moves every five weeks."""
    rows = pd.DataFrame(
        [(*row, number) for number in range(weeks) for row in week(number)],
        columns=["user", "item", "time", "week"],
    )
    again = rows[::7].assign(time=lambda lines: lines.time + 30)
    rows = pd.concat([rows, again], ignore_index=True).sort_values("time", kind="stable")
    user, item = (rows[name].str[1:].astype(int) for name in ("user", "item"))
    return rows.assign(
        user="customer-" + rows.user,
        Quantity=1 + rows.time % 3,
        Price=0.25 + item**2,
        Country=[COUNTRIES[n % 4] for n in user + rows.week // 5],
        Name="<i>Thing</i> " + item.astype(str),
    ).drop(columns="week")


def recomputed(log, lists, cut, until, k):
    """Returns the number of users and their mean value, by segment, with pandas alone."""
    log = log.sort_values("time", kind="stable")
    held = log[(log.time >= cut) & (log.time < until)]
    latest = log[log.time < cut].groupby("user").Country.last()
    segments = latest.combine_first(held.groupby("user").Country.first())
    foreseen = held.merge(lists[lists["rank"] <= k], on=["user", "item"])
    worth = (foreseen.Quantity * foreseen.Price).groupby(foreseen.user).sum()
    worth = worth.reindex(held.user.unique(), fill_value=0)
    return worth.groupby("Country=" + segments[worth.index]).agg(["size", "mean"])
