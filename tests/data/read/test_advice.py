"""The flags that a refusal or a warning offers, copied from its message, give a right reading."""

import io
import re
from datetime import timedelta, timezone
from pathlib import Path

import pandas as pd
import pytest
from data.logs import DAY, Prepared, events_of, orders, sample, workbook, written

ROWS = pd.DataFrame(sample(size=120)).drop(columns="rating")
N = ROWS.index
EVEN, THIRD = N % 2 == 0, N % 3 == 0
MARCH = ROWS.assign(time=1_709_251_200 + N % 12 * DAY)
JULY = ROWS.assign(time=1_720_000_020 + N * 3600)
SKUS = ROWS.assign(item=[f"P{n % 37}" for n in N])
ORDERS = pd.read_csv(io.StringIO(orders())).rename(
    columns={"Email": "user", "SKU": "item", "Date": "time"}
)
PAID = ORDERS[ORDERS.Status == "paid"]


def csv(frame, **more):
    return frame.to_csv(index=False, **more)


def with_times(frame, pattern, **more):
    return csv(frame.assign(time=[written(time, pattern, **more) for time in frame.time]))


def with_notes(**notes):
    """Tab-separated and never quoted, with the given notes on the rows n10, n60 and so on."""
    lines = csv(ROWS, sep="\t").splitlines()
    return "".join(f"{line}\t{notes.get(f'n{n}', 'note')}\n" for n, line in enumerate(lines))


def cells(frame):
    return [list(frame), *frame.to_numpy().tolist()]


def case(content, *readings, flags="", refused=True):
    """`readings` has the events that each offer in the message should give, or None to pass it."""
    return content, flags, readings, refused


ZEROS = SKUS.assign(user=SKUS.user.where(EVEN, "0"))
ROUNDED = ROWS.assign(item=[f"9.78{n % 12:03d}E+12" for n in N])
LISTS = ROWS.assign(item=[f"P{n % 9} P{n % 7} P{n % 5}" for n in N])
RESPELT = ROWS.assign(user=ROWS.user.where(EVEN, ROWS.user + ".0"))
LINES = ROWS.assign(item=N % 3)
ROBOT = ROWS.assign(user=ROWS.user.where(THIRD, "a bot"))
BY_KIND = ROWS[THIRD], ROWS[THIRD], ROWS  # the targets under --target, --where and --target all
CASES = {
    "a label": case(csv(ROWS.assign(clicked=EVEN * 1)), ROWS[EVEN], ROWS),
    "a label in words": case(
        csv(ROWS.assign(**{"Was bought": [("Yes", "no", "yes", "no")[n % 4] for n in N]})),
        ROWS[EVEN],
        ROWS,
    ),
    "a label of failures": case(csv(ROWS.assign(is_returned=THIRD)), ROWS[~THIRD], ROWS),
    "a rating of 0 or 1": case(csv(ROWS.assign(rating=EVEN * 1.0)), ROWS[EVEN], ROWS),
    "kinds": case(
        csv(ROWS.assign(type=[("purchase", "view", "add_to_cart")[n % 3] for n in N])),
        *BY_KIND,
    ),
    "kinds that are mostly unknown words": case(
        csv(ROWS.assign(type=["order" if n else "rsvp" for n in THIRD])), *BY_KIND
    ),
    "numbered kinds": case(csv(ROWS.assign(behavior_type=1 + 3 * THIRD)), *BY_KIND),
    "kinds without a header": case(
        csv(ROWS.assign(kind=["buy" if n else "pv" for n in THIRD]), header=False),
        *BY_KIND,
    ),
    "mostly no quantity": case(csv(ROWS.assign(qty=THIRD * 2)), ROWS[THIRD], ROWS),
    "only returns": case(csv(ROWS.assign(qty=-1)), ROWS),
    "two quantities": case(
        csv(ROWS.assign(qty=EVEN * 1, quantity=THIRD * 1)), ROWS[EVEN], ROWS[THIRD]
    ),
    "an item and its parent": case(
        ROWS.rename(columns={"item": "asin"})
        .assign(parent_asin=SKUS.item)
        .to_json(orient="records", lines=True),
        ROWS,
        SKUS,
    ),
    "two columns of one name": case(
        csv(ROWS.assign(other=SKUS.item)).replace("other", "item"), ROWS, SKUS
    ),
    "two columns of dates": case(
        csv(ROWS.rename(columns={"time": "paid"}).assign(shipped=ROWS.time + DAY)),
        ROWS,
        ROWS.assign(time=ROWS.time + DAY),
    ),
    "a line's number": case(
        csv(LINES.assign(name=SKUS.item), header=["user", "Item #", "time", "Item Name"]),
        SKUS,
        LINES,
    ),
    "a busy zero": case(csv(ZEROS), ZEROS[EVEN], ZEROS),
    "rounded IDs": case(csv(ROUNDED), ROUNDED),
    "lists": case(csv(LISTS), LISTS),
    "IDs written in two ways": case(csv(RESPELT), RESPELT),
    "another spelling to keep": case(
        csv(ROWS.assign(shop=[("web", "Web", "till")[n % 3] for n in N])),
        ROWS[N % 3 < 2],
        flags="--where shop=web",
    ),
    "another spelling to drop": case(
        csv(ROWS.assign(shop=[("web", "Till", "till")[n % 3] for n in N])),
        ROWS[THIRD],
        flags="--where shop!=till",
    ),
    "a status on first lines": case(orders("Status"), PAID, PAID[::2], flags="--where Status=paid"),
    "all on first lines": case(
        orders("Email", "Date", "Status"), PAID, PAID[::2], flags="--where Status=paid"
    ),
    "even the order on first lines": case(
        orders("Order", "Email", "Date", "Status"), PAID, PAID[::2], flags="--where Status=paid"
    ),
    "a time on first lines": case(orders("Date"), ORDERS, ORDERS[::2]),
    "an open quote": case(with_notes(n10='"Unfinished'), ROWS),
    "stray quotes": case(with_notes(n10='"Unfinished', n60='Mix 12"'), ROWS),
    "a short row": case(csv(ROWS) + "1,7\n", ROWS),
    "an unreadable time": case(csv(ROWS) + "1,7,soon\n", ROWS),
    "cp1252": case(csv(ROWS).encode("cp1252"), ROWS, None),
    "utf-16": case(csv(ROWS).encode("utf-16"), None, ROWS),
    "utf-16 without a mark": case(csv(SKUS).encode("utf-16-le"), SKUS),
    "day first": case(with_times(MARCH, "%d/%m/%Y"), MARCH, None),
    "month first": case(with_times(MARCH, "%m/%d/%Y"), None, MARCH),
    "an ambiguous zone": case(
        with_times(JULY, "%Y-%m-%d %H:%M BST", zone=timezone(timedelta(hours=1))), JULY
    ),
    "small numbers": case(
        csv(ROWS.assign(time=N + 45_000)),
        ROWS.assign(time=(N + 45_000) * DAY),
        None,
        ROWS.assign(time=(N + 45_000 - 25_569) * DAY),
    ),
    "weeks": case(csv(ROWS.assign(time=N)), None, ROWS.assign(time=N * 7 * DAY), None),
    "rounded times": case(
        csv(ROWS.assign(time=[f"1.7{n:03d}E+12" for n in N])),
        ROWS.assign(time=1_700_000_000 + N * 100_000),
    ),
    "two sheets": case(workbook(**{"New orders": cells(ROWS), "Old": cells(ROWS[:9])}), ROWS),
    "no header": case(
        csv(ROWS[["user", "time", "item"]], header=False),
        ROWS,
        ROWS.rename(columns={"user": "item", "item": "user"}),
        refused=False,
    ),
    "a robot": case(csv(ROBOT), ROBOT[THIRD], refused=False),
    "few signed in": case(
        csv(ROWS.assign(user=ROWS.user.where(THIRD), sessionId=N % 20)),
        ROWS.assign(user=N % 20),
        refused=False,
    ),
    "empty cells under --where": case(
        csv(ROWS.assign(shop=[("web", "", "till")[n % 3] for n in N])),
        ROWS[N % 3 < 2],
        flags="--where shop=web",
        refused=False,
    ),
    "a placeholder that is real": case(
        csv(SKUS.assign(user=SKUS.user.where(EVEN, "guest"))),
        SKUS.assign(user=SKUS.user.where(EVEN, "guest")),
        refused=False,
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_each_offer_gives_its_reading(toccf, name):
    content, flags, readings, refused = CASES[name]
    Path("log").write_bytes(content if isinstance(content, bytes) else content.encode())
    command = f"prepare shop --from log --split chronological --repeats keep {flags}"
    message = toccf(command, code=int(refused)).stderr
    offers = re.findall("`(--[^`]+)`", message)
    assert len(offers) == len(readings), message
    for offer, expected in zip(offers, readings, strict=True):
        if expected is not None:
            toccf(f"{command} {offer}")
            assert Prepared(None, toccf.workdir / "shop/data").events() == events_of(expected), (
                offer
            )
