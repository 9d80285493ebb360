"""The `value` metric and the segments, against pandas, in every command that scores."""

import json

import numpy as np
import pandas as pd
import pytest
from builders import random_interactions, task
from shop_logs import MONEY, SHOP, orders, recomputed
from workflows.weekly import MONDAY, WEEK

import toccf_cli
from toccf_cli.data.events import Events
from toccf_cli.data.scoring_columns import user_segments
from toccf_cli.data.tasks import Task
from toccf_cli.evaluation.metrics import METRICS, TopK
from toccf_cli.report import drawing
from toccf_cli.store.opening import open_folder
from toccf_cli.store.saved_models import current_models

TEST = MONDAY + 11 * WEEK, MONDAY + 12 * WEEK
TUNE = "tune -m icf-cosine --values neighbors=2,20 --periods 1 --workers 1"


@pytest.fixture
def shop(toccf, monkeypatch):
    monkeypatch.setattr(drawing, "save", lambda *_: b"")
    orders(13).to_csv("orders.csv", index=False)
    toccf(f"{SHOP} {MONEY} --test-until {pd.Timestamp(TEST[1], unit='s'):%F}")
    return toccf


def saved(toccf, name):
    return pd.read_csv(toccf.workdir / "shop" / "results" / name, dtype={"user": str, "item": str})


def assert_as_recomputed(rows, expected, k=5):
    rows = pd.DataFrame(rows).query(f"metric == 'value' and k == {k}").set_index("group")
    segments = rows[rows.index.str.contains("=")].sort_index()
    assert list(segments.index) == list(expected.index)
    assert list(segments.users) == list(expected["size"])
    np.testing.assert_allclose(segments.value, expected["mean"], rtol=1e-12)
    assert rows.value["all"] == pytest.approx(
        np.average(expected["mean"], weights=expected["size"])
    )
    assert rows.value["all"] > 0 and rows.low["all"] < rows.value["all"] < rows.high["all"]


def test_value_sums_the_worth_of_the_hits_in_a_task_and_in_a_part_of_it():
    plain = task(random_interactions(0), [{1, 4}, {2}, {0, 31}], [0, 1, -1], True)
    valued = Task(**vars(plain) | {"target_values": np.array([1.0, 10, 100, 1000, 10_000])})
    lists = np.array([[4, 2, 1], [1, -1, -1], [5, 0, -1]], np.int32)
    value = METRICS["value"].compute
    assert value(TopK(lists, valued, [1, 3])).tolist() == [[10, 0, 0], [11, 0, 1000]]
    assert value(TopK(lists[::-2], valued.only(np.array([2, 0])), [3])).tolist() == [[1000, 11]]


def test_evaluate_shows_and_tests_it_by_segment(shop):
    text = shop("evaluate -m pop -m trending --group segment -k 5 --save-lists").stdout
    expected = recomputed(orders(13), saved(shop, "lists/pop.csv"), *TEST, 5)
    assert_as_recomputed(saved(shop, "metrics.csv").query("model == 'pop'"), expected)
    assert f"{expected['size']['Country=UK']} users with Country=UK" in text
    assert "Value@5" in text
    assert "not sales that the lists caused" in " ".join(text.split())
    tests = saved(shop, "significance.csv").query("metric == 'value'")
    assert {"all", *expected.index} <= set(tests.group)
    rows = shop.rows("evaluate -m pop --group segment --format csv")
    assert {row["group"] for row in rows} == set(expected.index)
    latex = shop("evaluate -m pop --group segment --format latex").stdout
    assert r"50\% \& \$x\_1" in latex


def test_a_backtest_pools_it_though_a_segment_is_absent_from_a_period(shop):
    log = orders(13)
    log.loc[log.time == log.time[log.time < TEST[0]].max(), "user"] = "once"
    log.loc[log.user == "once", "Country"] = "Peru"
    log.to_csv("orders.csv", index=False)
    shop(f"{SHOP} {MONEY} --test-until {pd.Timestamp(TEST[1], unit='s'):%F}")
    text = shop("backtest -m pop --folds 2 --stale 1 -k 5 --group segment --save-lists").stdout
    assert "1 list for 1 user (Country=Peru)" in text
    periods = []
    for cut, lists in saved(shop, "backtest-lists/pop.csv").groupby("cut"):
        start = pd.Timestamp(cut).timestamp()
        periods.append(recomputed(log, lists, start, start + WEEK, 5))
        assert_as_recomputed(saved(shop, "backtest.csv").query("cut == @cut"), periods[-1])
    both = pd.concat(periods).assign(total=lambda rows: rows["size"] * rows["mean"])
    both = both.groupby(level=0).sum().assign(mean=lambda rows: rows.total / rows["size"])
    assert_as_recomputed(saved(shop, "backtest-summary.csv").query("age == 0"), both)


def test_a_segment_is_the_latest_before_the_cut_or_else_the_first():
    ids = np.array(["a", "b", "c", "d"], object)
    users, times = np.array([0, 0, 0, 0, 1, 1, 2, 2, 3]), np.array([2, 1, 3, 7, 9, 8, 1, 7, 1])
    columns = {"segment": np.array([1, 2, 0, 2, 1, 2, 0, 1, 1])}
    labels = {"segment": np.array(["", "new", "old"], object)}
    events = Events(users, users, times, users, ids, ids, columns=columns, labels=labels)
    found = user_segments(events, np.arange(3), times < 5, "tier")
    assert found.tolist() == ["tier=new", "tier=old", "tier="]


def test_the_refresh_record_has_it(shop):
    shop("train --final -m pop")
    log = orders(14)
    cut = orders(13).time.max() + 1
    items = [row["item"] for row in shop.rows("recommend -m pop -k 5 --cold")]
    lists = pd.DataFrame({"item": items, "rank": 1}).merge(log.user.drop_duplicates(), how="cross")
    log.to_csv("orders.csv", index=False)
    assert "Value@5" in shop("refresh -k 5").stdout
    rows = saved(shop, "refresh.csv").query("model == 'pop'")
    assert_as_recomputed(rows, recomputed(log, lists, cut, np.inf, 5))
    assert toccf_cli.refresh()["status"] == "unchanged"
    log.eval("Price = 2 * Price").to_csv("orders.csv", index=False)
    assert toccf_cli.refresh()["status"] == "refreshed"


def test_other_values_keep_the_fits_and_none_of_the_scores_in_money(toccf):
    def tuned():
        toccf(f"{TUNE} --metric value@5")
        return saved(toccf, "tuning.csv").value.to_numpy()

    orders().to_csv("orders.csv", index=False)
    toccf(SHOP)
    for line in ("evaluate --metric value", "backtest --group segment", f"{TUNE} --metric value@5"):
        assert "`toccf prepare` again with --" in toccf(line, code=2).stderr
    toccf(TUNE)
    toccf(f"{SHOP} {MONEY}")
    assert "icf-cosine" in current_models(open_folder("shop", toccf.workdir / "shop"))
    assert "Reused 2 finished trials, and ran 0" in toccf(TUNE).stderr
    before = tuned()
    (scored,) = toccf.rows(
        "evaluate -m icf-cosine --on valid --metric value -k 5 --group all --format csv"
    )
    assert float(scored["value"]) == pytest.approx(before.max())
    assert json.loads(scored["params"])["neighbors"] == [2, 20][before.argmax()]

    orders().eval("Price = 2 * Price").to_csv("orders.csv", index=False)
    toccf(f"{SHOP} {MONEY}")
    assert not current_models(open_folder("shop", toccf.workdir / "shop"))
    toccf("evaluate -m pop -k 5")
    assert set(saved(toccf, "metrics.csv").model) == {"pop"}
    np.testing.assert_allclose(tuned(), 2 * before)


def test_value_by_country_on_online_retail_equals_a_recomputation(toccf, real_data):
    path = real_data / "online-retail" / "orders.csv.gz"
    money = {"value": "Quantity*UnitPrice", "segment": "Country"}
    toccf_cli.prepare("shop", path, horizon="14d", test_until="2011-12-05", **money)
    rows = toccf_cli.evaluate("buy-again", k=10, save_lists=True)

    names = {"CustomerID": "user", "StockCode": "item", "UnitPrice": "Price"}
    log = pd.read_csv(path, dtype={"CustomerID": str}).rename(columns=names)
    log = log[log.user.notna() & (log.Quantity > 0)]
    log = log.assign(time=pd.to_datetime(log.InvoiceDate))
    period = pd.to_datetime(["2011-11-21", "2011-12-05"])
    expected = recomputed(log, saved(toccf, "lists/buy-again.csv"), *period, 10)
    assert len(expected) > 15
    assert_as_recomputed(rows, expected, k=10)


@pytest.mark.parametrize("price", ["free", "2*3", "£"])
def test_a_signal_is_kept_whatever_its_price_says(toccf, price):
    bought = orders(13).assign(event="buy")
    viewed = bought.assign(event="view", Price=price)
    pd.concat([bought, viewed]).to_csv("orders.csv", index=False)
    toccf(f"{SHOP} {MONEY} --target event=buy")
    kinds = open_folder("shop", toccf.workdir / "shop").manifest.kinds
    assert {kind.name: kind.signals for kind in kinds} == {"buy": 0, "view": len(viewed)}
