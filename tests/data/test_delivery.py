"""Which changes to a log count as a broken delivery."""

import numpy as np
import pytest

from toccf_cli.data.delivery import Delivery
from toccf_cli.data.events import Events
from toccf_cli.data.interactions import DAY

START = 19_000 * DAY
CLOCK = START + 400 * DAY


def week(number, user="u", item="i", users=80):
    """Synthetic rows, of which a few stand twice, as lines of one order do."""
    rng = np.random.default_rng(number)
    times = np.sort(START + number * 7 * DAY + rng.integers(7 * DAY, size=200))
    rows = [(f"{user}{rng.integers(users)}", f"{item}{rng.integers(40)}", t) for t in times]
    return rows + rows[::40]


def weeks(first, stop, **options):
    return [row for number in range(first, stop) for row in week(number, **options)]


def events(rows):
    users, items, times = zip(*rows, strict=True)
    (user_ids, users), (item_ids, items) = (
        np.unique(np.array(ids, object), return_inverse=True) for ids in (users, items)
    )
    return Events(users, items, np.array(times), np.zeros(len(rows), np.int8), user_ids, item_ids)


def faults(old, new):
    return Delivery.between(events(old), events(new)).faults(CLOCK)


OLD, GROWN = weeks(0, 50), weeks(0, 51)


def test_the_changes_are_counted_whatever_the_order():
    delivery = Delivery.between(events(OLD), events(GROWN[3:][::-1]))
    assert (delivery.added.sum(), delivery.gone.sum()) == (len(week(50)), 3)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (OLD, GROWN),
        (OLD, weeks(0, 55)),
        (OLD, [row for row in GROWN if row[0] not in ("u1", "u2")]),
        (weeks(0, 8), weeks(1, 9)),
        (OLD, [*OLD, ("new", "new", START + 351 * DAY)]),
        (weeks(0, 9, users=10**6), weeks(0, 10, users=10**6)),
        (OLD * 2, GROWN * 2),
        ([*OLD, ("u1", "i1", 0)], [*GROWN, ("u1", "i1", 0)]),
    ],
    ids=["week", "weeks", "erased", "rolling", "one", "newcomers", "always twice", "old stray"],
)
def test_ordinary_changes_pass(old, new):
    assert faults(old, new) == []


@pytest.mark.parametrize(
    ("new", "words"),
    [
        (GROWN[: len(GROWN) // 2], "(49%) are gone"),
        (week(50), "(100%) are gone"),
        (weeks(0, 20) + week(20)[:90] + weeks(21, 51), "missing or cut short"),
        (GROWN + week(50), "there twice"),
        (weeks(0, 57) + week(3), "there twice"),
        (GROWN + week(50)[:35], "there twice"),
        ([*GROWN, ("u1", "i1", 47_000 * DAY)], "stray times"),
        ([*GROWN, ("u1", "i1", CLOCK + 30 * DAY)], "stray times"),
        ([*GROWN, ("u1", "i1", 0)], "such as 1970-01-01"),
        (OLD + week(50, user="U-"), "0% of the new events' users are known"),
        (OLD + week(50, item="sku"), "0% of the new events' items are known"),
    ],
)
def test_each_kind_of_broken_delivery_is_named(new, words):
    (fault,) = faults(OLD, new)
    assert words in fault
