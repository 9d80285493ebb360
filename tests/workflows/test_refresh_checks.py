"""The checks by which a refresh refuses a broken delivery."""

import json
import re

import pytest
from workflows.weekly import MONDAY, PREPARE, WEEK, contents, deliver, lists, week, write

import toccf_cli
from toccf_cli.data.delivery_checks import CHECKS


def rewritten(change):
    return lambda orders: write(orders / "week-08.csv", [change(*row) for row in week(8)])


def added(rows):
    return lambda orders: write(orders / "more.csv", rows)


BROKEN = [
    ("missing-events", "are gone", lambda o: [(o / f"week-0{n}.csv").unlink() for n in (1, 2)]),
    ("copies", "there twice", lambda orders: write(orders / "week-03.csv", week(3) * 2)),
    (
        "cut-file",
        "stops within a line",
        lambda o: (o / "week-08.csv").write_bytes((o / "week-08.csv").read_bytes()[:-2]),
    ),
    ("outlier-times", "outlier times", added([("u1", "i1", 4_070_908_800)])),
    ("user-ids", "users are known", rewritten(lambda user, *rest: (f"C-{user}", *rest))),
    ("item-ids", "items are known", rewritten(lambda user, item, t: (user, f"0{item}", t))),
    (
        "dropped-rows",
        "new rows",
        rewritten(lambda user, *rest: (user if user.endswith("7") else "", *rest)),
    ),
    ("shifted-copies", "moved by 1:00:00", added([(u, i, t + 3600) for u, i, t in week(7)])),
    (
        "heavy-user",
        "'robot' made",
        added([("robot", f"i{n % 30}", MONDAY + 8 * WEEK + 600 * n) for n in range(1000)]),
    ),
]


@pytest.mark.parametrize(("check", "words", "spoil"), BROKEN, ids=[case[0] for case in BROKEN])
def test_a_broken_delivery_changes_nothing_until_it_is_forced(shop, tmp_path, check, words, spoil):
    before, old = contents(shop.workdir), lists(shop)
    deliver(tmp_path / "orders", 8)
    spoil(tmp_path / "orders")
    others = ",".join(name for name in CHECKS if name != check)
    said = shop(f"refresh --force {others}", code=1).stderr
    assert words in said
    assert contents(shop.workdir) == before
    for flags in (re.search("`(--force .*)`", said)[1], "--force"):
        done = json.loads(shop(f"refresh {flags} --format json").stdout)
        assert done["overridden_checks"] == [check]
        assert words in done["overridden"][0]
        assert lists(shop) != old
        shop("refresh --rollback")
        assert lists(shop) == old
    assert "no previous final models" in shop("refresh --rollback", code=1).stderr


def test_checks_are_named_in_the_config_and_in_python(shop, tmp_path):
    deliver(tmp_path / "orders", 8)
    write(tmp_path / "orders" / "week-03.csv", [*week(3) * 2, ("u1", "i1", 4_070_908_800)])
    assert "`--force copies,outlier-times`" in shop("refresh", code=1).stderr
    (tmp_path / "shop.yaml").write_text("refresh: {force: copies}")
    with pytest.raises(toccf_cli.ToccfError, match="`--force outlier-times`"):
        toccf_cli.refresh(config="shop.yaml")
    for arguments in (
        {"config": "shop.yaml", "force": "outlier-times"},
        {"force": "copies,outlier-times"},
        {"force": ["copies", "outlier-times"]},
        {"force": True},
    ):
        assert toccf_cli.refresh(**arguments)["overridden_checks"] == ["copies", "outlier-times"]
        toccf_cli.refresh(rollback=True)


@pytest.mark.parametrize("missing", ["", "NULL"])
def test_a_week_without_users_is_refused_though_some_were_always_missing(toccf, tmp_path, missing):
    deliver(tmp_path / "orders", *range(8))
    write(tmp_path / "orders" / "guests.csv", [("", *rest) for _, *rest in week(1) + week(2)])
    toccf(PREPARE)
    toccf("train --final -m pop")
    write(tmp_path / "orders" / "week-08.csv", [(missing, *rest) for _, *rest in week(8)])
    assert "The delivery looks broken" in toccf("refresh", code=1).stderr
    deliver(tmp_path / "orders", 8)
    assert "120 new events" in toccf("refresh").stdout


def test_a_week_that_a_filter_empties_is_refused(toccf, tmp_path):
    def sold(number, status):
        rows = [(*row, "open" if n % 3 == 0 else status) for n, row in enumerate(week(number))]
        write(tmp_path / "orders" / f"{number}.csv", rows, ("user", "item", "time", "status"))

    for number in range(8):
        sold(number, "paid")
    toccf(f"{PREPARE} --where status=paid")
    toccf("train --final -m pop")
    sold(8, "settled")
    assert "120 of 120 new rows (100%) were dropped" in toccf("refresh", code=1).stderr
    assert "No new events" in toccf("refresh --force dropped-rows").stderr
    sold(8, "paid")
    assert "80 new events" in toccf("refresh").stdout


def test_an_erased_customer_is_a_note(toccf, tmp_path):
    deliver(tmp_path / "orders", *range(8))
    rows = [("wholesaler", f"i{n % 30}", MONDAY - WEEK + 7000 * n) for n in range(200)]
    path = write(tmp_path / "orders" / "wholesale.csv", rows)
    toccf(PREPARE)
    toccf("train --final -m pop")
    path.unlink()
    assert "All 200 events of one user are gone" in toccf("refresh").stderr
    assert "wholesaler" not in toccf("recommend").stdout
