"""A metric is one row of one table, and that is all that any command needs."""

import json
import math
from pathlib import Path

import numpy as np
import pytest
from commands import SMALL_DEMO

from toccf_cli.evaluation.metrics import METRICS, Metric
from toccf_cli.report import drawing
from toccf_cli.report import html as page

NOTE = "Audience is the number of training users of a warm user's listed items."
SEARCH = "-m icf-cosine --values neighbors=2,10,50"


def audience(lists):
    users = np.append(lists.task.train.item_users, 0)[lists.items]
    return np.array([users[:, :k].mean(axis=1) for k in lists.ks])


@pytest.fixture
def demo(toccf, monkeypatch):
    """Unlike any built-in metric, this one is unbounded, lacks cold users, and is best low."""
    metric = Metric(
        "audience",
        "Mean audience",
        audience,
        has_value=lambda task: task.history_lengths > 0,
        direction=-1,
        bounds=(0, math.inf),
        decimals=1,
        note=NOTE,
    )
    monkeypatch.setitem(METRICS, metric.name, metric)
    for module in (drawing, page):
        monkeypatch.setattr(module, "save", lambda *_: b"")
    toccf(f"{SMALL_DEMO} --horizon 10%")
    return toccf


def test_evaluate_gives_it_values_intervals_tests_and_its_note(demo):
    text = demo("evaluate -m trending -m icf-cosine --metric audience -k 5").stdout
    rows = [row for row in demo.results("metrics.csv") if row["metric"] == "audience"]
    by_group = {row["group"]: row for row in rows if row["model"] == "icf-cosine"}
    found = by_group["all"]
    assert "cold" not in by_group
    assert found["users"] == by_group["warm"]["users"]
    assert 1 < float(found["low"]) < float(found["value"]) < float(found["high"])
    assert f" {float(found['value']):.1f}*-" in text
    assert "Mean audience@5" in text
    assert NOTE in text
    assert "audience" in {row["metric"] for row in demo.results("significance.csv")}


@pytest.mark.parametrize("search", ["", "--search tpe --trials 4"])
def test_tuning_finds_its_best_value(demo, search):
    demo(f"tune {SEARCH} --periods 1")  # these trials were not scored on it
    demo(f"tune {SEARCH} --periods 1 --metric audience@5 {search}")
    rows = demo.results("tuning.csv")
    values = sorted({float(row["value"]) for row in rows})
    (best,) = (row for row in rows if row["best"] == "true")
    assert float(best["value"]) == values[0] < values[-1]
    scored = demo.rows("evaluate -m icf-cosine --on valid --metric audience -k 5 --format csv")
    assert json.loads(scored[0]["params"]) == json.loads(best["params"])
    assert float(scored[0]["value"]) == pytest.approx(values[0])


def test_a_backtest_pools_it_and_the_report_is_about_it(demo):
    flags = "--metric audience,audience@5 --folds 2 --stale 1 -k 5"
    text = " ".join(demo(f"backtest {SEARCH} -m pop {flags}").stdout.split())
    assert "has the lowest Mean audience@5, and wins 2 of 2 periods" in text
    assert "Refitted for every period, icf-cosine" in text
    for name in ("backtest.csv", "backtest-summary.csv", "backtest-significance.csv"):
        assert "audience" in {row["metric"] for row in demo.results(name)}
    report = Path(demo("report -m pop -m icf-cosine --metric audience -k 5").stdout.strip())
    headline = report.read_text("utf-8").partition("<nav>")[0]
    assert headline.count("has the lowest Mean audience@5") == 2


def test_tuning_for_a_metric_that_no_user_has_is_refused(toccf):
    toccf(f"{SMALL_DEMO} --repeats drop")
    assert "another --metric" in toccf("tune -m trending --metric repeat-recall@5", code=1).stderr
