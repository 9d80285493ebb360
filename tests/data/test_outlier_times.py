"""Times in the future or far from the rest of a log, and the events after --test-until."""

import re

import numpy as np
import pytest
from evaluation.logs import events, prepare_shop
from workflows.weekly import MONDAY, WEEK, week, write

from toccf_cli.data import outlier_times
from toccf_cli.data.interactions import DAY
from toccf_cli.data.outlier_times import last_real_time, plausible_span

YEAR = 365 * 86_400
YEAR_2099 = 4_070_908_800
LOG = [row for number in range(10) for row in week(number)]


def busy(first, stop):
    return list(range(first, stop)) * 30


@pytest.mark.parametrize(
    ("days", "today", "last"),
    [
        ([*busy(0, 730), 1095], 731, 729),
        ([*busy(0, 730), 735], 730, 729),
        ([*busy(0, 730), 731], 730, 731),
        (busy(0, 730) + busy(750, 757), 731, 729),
        (busy(0, 100) + busy(40_000, 40_150), 500, 99),
        (busy(0, 730), 400, 729),
        (busy(0, 730), 724, 729),
        (busy(0, 400) + busy(420, 730), 400, 729),
        ([-20_000, *busy(0, 730)], -5000, 729),
        ([*busy(0, 730), 9000], -5000, 729),
        (busy(0, 140) + busy(520, 527), 600, 526),
        (busy(0, 140) + [520] * 200, 600, 139),
        (busy(0, 140) + list(range(3000, 3140, 2)), 4000, 139),
    ],
    ids=[
        *("a year ahead", "days ahead", "another time zone", "a week misdated", "most in future"),
        *("through today", "just past today", "closed today", "all in future", "beyond that"),
        *("reopened", "a placeholder", "mistyped years"),
    ],
)
def test_the_end_of_a_log(days, today, last):
    assert last_real_time(np.array(days) * DAY, today * DAY) == last * DAY


def set_clock(monkeypatch, seconds):
    monkeypatch.setattr(outlier_times.time, "time_ns", lambda: seconds * 10**9)


@pytest.mark.parametrize("flags", ["--split chronological", "--horizon 7d", "--split last-out"])
def test_a_row_in_the_future_sets_no_age_and_no_cut(toccf, tmp_path, monkeypatch, flags):
    set_clock(monkeypatch, MONDAY + 11 * WEEK)
    for name, more in (("clean", []), ("shop", [("u1", "odd", MONDAY + 15 * WEEK)])):
        toccf(f"prepare {name} {flags} --from", write(tmp_path / "log.csv", LOG + more))
        toccf("train --final -m trending --set half_life=2")
    assert "far after the rest" in toccf("prepare x --strict --from log.csv", code=1).stderr

    def results(name):
        table = toccf.rows(f"evaluate -d {name} -m pop --format csv")
        periods = toccf.rows(f"backtest -d {name} -m pop --horizon 7d --folds 2 --format csv")
        top = [row["item"] for row in toccf.rows(f"recommend -d {name} -m trending --cold -k 5")]
        return [row["value"] for row in table + periods], top

    expected = results("clean")
    assert results("shop") == expected
    set_clock(monkeypatch, MONDAY + 99 * WEEK)
    toccf("train -d shop --final -m trending --set half_life=2 --force")
    assert results("shop") == expected


@pytest.mark.parametrize(
    ("count", "move", "words", "code"),
    [
        (1, lambda time: time + 110 * YEAR, "far after the rest", 0),
        (24, lambda time: time + 110 * YEAR, "far after the rest", 0),
        (240, lambda time: time + 110 * YEAR, "far after the rest", 1),
        (600, lambda time: time + 110 * YEAR, "far after the rest", 1),
        (720, lambda time: time + 110 * YEAR, "far after the rest", 1),
        (1, lambda time: time + 2 * YEAR, "far after the rest", 0),
        (240, lambda time: time // 1000, "far before the rest", 1),
    ],
)
def test_outliers_are_named_and_the_advice_drops_them(toccf, tmp_path, count, move, words, code):
    moved = [(user, "odd", move(time)) for user, _, time in LOG[:count]]
    write(tmp_path / "log.csv", moved + LOG[count:])
    said = toccf("prepare shop --from log.csv", code=code).stderr
    assert f"{count} of 1,200 events" in said
    assert words in said
    toccf("prepare shop --from log.csv --strict", code=1)
    toccf(f"prepare shop --from log.csv --strict {re.search(r'drop them with (.*)[.]', said)[1]}")
    items = {row["item"] for row in toccf.rows("recommend -m pop --cold -k 99")}
    assert items == {item for _, item, _ in LOG[count:]}


@pytest.mark.parametrize(
    ("count", "move", "words"),
    [
        (1, lambda time: time // 1000, "far before"),
        (24, lambda time: time // 1000, "far before"),
        (24, lambda time: time + 2 * YEAR, "far after"),
        (240, lambda time: time + 2 * YEAR, "after a pause"),
    ],
)
def test_strict_refuses_times_that_lie_apart(toccf, tmp_path, count, move, words):
    moved = [(user, item, move(time)) for user, item, time in LOG[:count]]
    write(tmp_path / "log.csv", moved + LOG[count:])
    said = toccf("prepare shop --from log.csv --strict", code=1).stderr
    assert f"{count} of 1,200 events" in said
    assert words in said


@pytest.mark.parametrize(
    "flags",
    ["--split paper", "--split last-out --ties file", "--split next-item --k-core 2 --window 30"],
)
def test_the_events_after_test_until_change_no_figure(toccf, tmp_path, flags):
    def figures(name, rows, more):
        toccf(f"prepare {name} {flags} {more} --from", write(tmp_path / "log.csv", rows))
        toccf("train -m ease")
        commands = ("evaluate", "backtest --horizon 10% --folds 2", "backtest --folds 2")
        return [r["value"] for each in commands for r in toccf.rows(f"{each} -m pop --format csv")]

    assert figures("bounded", LOG, "--test-until 2023-02-27") == figures("short", LOG[:960], "")


@pytest.mark.parametrize("outliers", [1, 30])
def test_an_outlier_time_does_not_move_now_and_each_fit_that_sees_one_warns(toccf, outliers):
    rows = events()

    def scores(time):
        prepare_shop(toccf, "--window 20", rows + [("u1", "i1", time)] * outliers)
        said = toccf("train -m trending --final").stderr
        return "far after the rest" in said, toccf.rows("recommend --cold")

    assert scores(YEAR_2099) == (True, scores(rows[-1][2])[1])
    assert not scores(rows[-1][2])[0]


@pytest.mark.parametrize(
    ("days", "expected"),
    [
        ([*range(400), 900], (0, 399)),
        ([-20_000] * 9 + [*range(400)] + [30_000] * 150, (0, 399)),
        ([*range(400), 500], (0, 500)),
        ([*range(30), *range(500, 520)], (0, 519)),  # a shop that reopened
    ],
)
def test_only_a_few_events_beyond_a_long_silence_are_outliers(days, expected):
    assert plausible_span(np.array(days) * DAY) == tuple(day * DAY for day in expected)
