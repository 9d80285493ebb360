"""Which changes to a log count as a broken delivery."""

import numpy as np
import pytest

from toccf_cli.data.delivery import Delivery
from toccf_cli.data.delivery_checks import RowCounts, failed_checks
from toccf_cli.data.events import Events
from toccf_cli.data.interactions import DAY

START = 19_000 * DAY
CLOCK = START + 400 * DAY
HOUR = DAY // 24


def week(number, user="u", item="i", users=80):
    """Synthetic rows, of which a few stand twice, as lines of one order do."""
    rng = np.random.default_rng(abs(number))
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


def failed(old, new, clock=CLOCK):
    rows = RowCounts(len(old), {}, {}), RowCounts(len(new), {}, {})
    return failed_checks(Delivery.between(events(old), events(new)), rows, [], clock)


def retimed(rows, change):
    return [(user, item, change(time)) for user, item, time in rows]


def robot(number, name="robot", count=1800):
    times = START + number * 7 * DAY + np.random.default_rng(count).integers(7 * DAY, size=count)
    return [(name, f"i{time % 40}", time) for time in times]


def with_robot(first, stop):
    return weeks(first, stop) + [row for number in range(first, stop) for row in robot(number)]


OLD, GROWN = weeks(0, 50), weeks(0, 51)


def test_the_changes_are_counted_whatever_the_order():
    delivery = Delivery.between(events(OLD), events(GROWN[3:][::-1]))
    assert (delivery.added.sum(), delivery.gone.sum()) == (len(week(50)), 3)


SALE = [(f"new{n}", f"i{n % 40}", START + 350 * DAY + n * HOUR // 20) for n in range(3000)]
BASKET = [("u1", f"i{n}", START + 351 * DAY) for n in range(15)]
PLACEHOLDERS = [(f"u{n % 80}", f"i{n % 37}", 0) for n in range(102)]
ORDINARY = {
    "a week": (OLD, GROWN),
    "several weeks": (OLD, weeks(0, 55)),
    "a week skipped": (OLD, OLD + week(51)),
    "two users erased": (OLD, [row for row in GROWN if row[0] not in ("u1", "u2")]),
    "a wholesaler erased": (OLD + robot(-1, count=3000), GROWN),
    "a rolling export": (weeks(0, 8), weeks(1, 9)),
    "one event": (OLD, [*OLD, ("new", "new", START + 351 * DAY)]),
    "always newcomers": (weeks(0, 9, users=10**6), weeks(0, 10, users=10**6)),
    "a sale": (OLD, GROWN + SALE),
    "a holiday": (OLD, OLD + week(50)[::25]),
    "one order in a holiday": (OLD, OLD + BASKET),
    "a basket ordered again": (OLD, OLD + BASKET + retimed(BASKET, lambda t: t + HOUR)),
    "late rows": (weeks(0, 48) + week(48)[::2] + week(49)[::2], GROWN),
    "standing orders": (OLD, OLD + retimed(week(49), lambda t: t + 7 * DAY)),
    "always twice": (OLD * 2, GROWN * 2),
    "always a robot": (with_robot(40, 50), with_robot(40, 51)),
    "an old outlier": ([*OLD, ("u1", "i1", 0)], [*GROWN, ("u1", "i1", 0)]),
    "always placeholders": (OLD + PLACEHOLDERS[:100], GROWN + PLACEHOLDERS),
    "always dates": tuple(retimed(rows, lambda t: t // DAY * DAY) for rows in (OLD, GROWN)),
    "an arbitrary first day": tuple(retimed(r, lambda t: t + 9000 * DAY) for r in (OLD, GROWN)),
    "after reopening": (weeks(-70, -50) + week(49), weeks(-70, -50) + weeks(49, 51)),
}


@pytest.mark.parametrize("case", ORDINARY)
def test_ordinary_changes_pass(case):
    assert failed(*ORDINARY[case]) == {}


@pytest.mark.parametrize(
    ("new", "check", "words"),
    [
        (GROWN[: len(GROWN) // 2], "missing-events", "(49%) are gone"),
        (week(50), "missing-events", "(100%) are gone"),
        (weeks(0, 20) + week(20)[:90] + weeks(21, 51), "missing-events", "missing or cut short"),
        (GROWN + week(50), "copies", "there twice"),
        (weeks(0, 57) + week(3), "copies", "there twice"),
        (GROWN + week(50)[:35], "copies", "there twice"),
        (GROWN + retimed(OLD, lambda t: t + HOUR), "shifted-copies", "moved by 1:00:00"),
        (GROWN + retimed(OLD, lambda t: t + DAY), "shifted-copies", "moved by 1 day"),
        (OLD + retimed(week(49), lambda t: t + HOUR), "shifted-copies", "moved by 1:00:00"),
        (GROWN + retimed(week(49), lambda t: t - 5 * HOUR), "shifted-copies", "moved by 5:00:00"),
        (GROWN + retimed(week(50), lambda t: t + HOUR), "shifted-copies", "moved by 1:00:00"),
        (GROWN + retimed(OLD, lambda t: t // DAY * DAY), "shifted-copies", "cut to the date"),
        (GROWN + retimed(week(49), lambda t: t // DAY * DAY), "shifted-copies", "cut to the date"),
        (GROWN + retimed(week(49), lambda t: t // 10**6 * 10**6), "shifted-copies", "the second"),
        ([*GROWN, ("u1", "i1", 47_000 * DAY)], "outlier-times", "such as 2098"),
        ([*GROWN, ("u1", "i1", CLOCK + 30 * DAY)], "outlier-times", "in the future"),
        ([*GROWN, ("u1", "i1", 0)], "outlier-times", "such as 1970-01-01"),
        (GROWN + robot(50), "heavy-user", "'robot' made 1,800 events, 90%"),
        (GROWN + robot(50, "u1"), "heavy-user", "'u1' made"),
        (weeks(0, 56) + robot(52, count=400), "heavy-user", "the user 'robot' made"),
        (GROWN + [row for n in "abcd" for row in robot(50, n, 99)], "heavy-user", "and 3 more"),
        (OLD + week(50, user="U-"), "user-ids", "only 0 of the new events' "),
        (OLD + week(50, item="sku"), "item-ids", "only 0 of the new events' "),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_each_kind_of_broken_delivery_fails_its_own_check(new, check, words):
    found = failed(OLD, new)
    assert list(found) == [check]
    assert words in found[check]


@pytest.mark.parametrize(
    ("before", "now", "new", "words"),
    [
        ((0, 0), (205, 0), OLD, "205 of 205 new rows (100%) were dropped (no user), against 0%"),
        ((0, 0), (100, 0), GROWN, "100 of 305 new rows"),
        ((3400, 0), (5400, 0), GROWN, "against 25% before"),
        ((0, 90_000), (0, 92_000), OLD, "(not matching)"),
        ((0, 0), (3, 0), OLD, None),
        ((3400, 0), (3600, 0), GROWN, None),
        ((0, 90_000), (0, 95_000), GROWN, None),
        ((0, 200), (0, 400), GROWN, None),
        ((0, 0), (140, 0), [row for row in GROWN if row[0] != "u1"], None),
    ],
    ids=["all", "a third", "beyond guests", "respelt", "few", "guests", "sale", "returns", "blank"],
)
def test_the_new_rows_that_were_dropped_are_judged_by_themselves(before, now, new, words):
    rows = tuple(
        RowCounts(len(log), {"no user": incomplete}, {"not matching": filtered})
        for log, (incomplete, filtered) in ((OLD, before), (new, now))
    )
    found = failed_checks(Delivery.between(events(OLD), events(new)), rows, [], CLOCK)
    assert words in found["dropped-rows"] if words else found == {}


def test_a_gap_is_named_if_it_is_long_for_the_log():
    def warning(old, new):
        return Delivery.between(events(old), events(new)).gap_warning()

    def weekly(rows):
        return retimed(rows, lambda time: time - (time - START) % (7 * DAY))

    assert warning(OLD, GROWN) is None
    assert "from 2022-12-24 to 2022-12-30" in warning(OLD, OLD + week(51))
    assert warning(OLD + week(51), OLD + weeks(51, 53)) is None
    assert warning(weekly(OLD), weekly(GROWN)) is None
    assert "from 2022-12-18 to 2022-12-30" in warning(weekly(OLD), weekly(OLD + week(51)))
