"""What a release stored opens whole. Each folder here was made by `make`, and never changes."""

import json
import shutil
from pathlib import Path

import pytest
from commands import csv_rows

FOLDERS = sorted(Path(__file__).parent.glob("format-*"))


@pytest.fixture(params=FOLDERS, ids=lambda folder: folder.name)
def stored(request, toccf):
    shutil.copytree(request.param, Path.cwd(), dirs_exist_ok=True)
    return request.param


def assert_same(rows, earlier, number):
    """Columns and parameters may have been added since, and another CPU may round otherwise."""
    assert earlier
    for row, old in zip(rows, earlier, strict=True):
        assert float(row[number]) == pytest.approx(float(old[number]), abs=1e-5)
        assert (
            json.loads(row.get("params", "{}")).items()
            >= json.loads(old.get("params", "{}")).items()
        )
        exact = old.keys() - {number, "params", "spread", "low", "high"}
        assert {key: row[key] for key in exact} == {key: old[key] for key in exact}


def backtest_section(toccf, dataset):
    page = (toccf.workdir / dataset / "results" / "report.html").read_text("utf-8")
    return page.partition('<h2 id="backtest-1">')[2].partition("<h2")[0]


def ndcg_texts(rows):
    shown = (row for row in rows if (row["group"], row["metric"], row["k"]) == ("all", "ndcg", "5"))
    return [f"{float(row['value']):.4f}" for row in shown]


def test_the_first_format_is_among_them():
    assert FOLDERS[0].name == "format-1"


def test_its_models_and_lists_score_as_they_did(toccf, stored):
    earlier = toccf.results("metrics.csv")
    assert_same(toccf.rows("evaluate -k 5 --format csv"), earlier, "value")
    assert toccf.rows("evaluate --on valid --format csv")


@pytest.mark.parametrize("model", ["tsl", "blend", "bpr"])
def test_its_models_recommend_as_they_did(toccf, stored, model):
    earlier = csv_rows((stored / f"recommend-{model}.csv").read_text())
    flag = "--evaluated" * (model == "bpr")  # which has no final fit
    assert_same(toccf.rows(f"recommend -m {model} -k 2 {flag}"), earlier, "score")


def test_nothing_is_stale_and_its_trials_are_reused(toccf, stored):
    assert "stale" not in toccf("status -d demo").stdout.lower()
    earlier = toccf.results("tuning.csv")
    assert "and ran 0" in toccf("tune -c config.yaml -m bpr -m tsl -m ials").stderr
    tpe = "tune -m fism --search tpe --trials 2 --grid alpha --set d=4 --set T=4 --workers 1"
    assert "and ran 0" in toccf(tpe).stderr
    assert_same(toccf.results("tuning.csv"), earlier, "value")


def test_its_data_trains_and_its_backtest_is_reported(toccf, stored):
    toccf("train -m rp3beta --final")
    toccf("report -m trending")
    assert (toccf.workdir / "demo" / "results" / "figures" / "demo-backtest.png").exists()
    section = backtest_section(toccf, "demo")
    assert len(values := ndcg_texts(toccf.results("backtest.csv"))) == 4
    assert all(value in section for value in values)
    assert "above and below trending" in section


@pytest.fixture(params=FOLDERS[1:], ids=lambda folder: folder.name)
def weekly(request, toccf):
    """From format 2 on, there is a weekly job too."""
    shutil.copytree(request.param, Path.cwd(), dirs_exist_ok=True)
    return request.param


@pytest.mark.parametrize("model", ["markov", "tale", "sasrec", "ranker", "own"])
def test_its_refreshed_models_recommend_as_they_did(toccf, weekly, model):
    earlier = csv_rows((weekly / f"weekly-{model}.csv").read_text())
    rows = toccf.rows(f"recommend -d weekly -c weekly.yaml -m {model} -k 2")
    assert_same(rows, earlier, "score")


def test_its_rolling_backtest_is_reported(toccf, weekly):
    toccf("report -d weekly -m trending")
    section = backtest_section(toccf, "weekly")
    assert len(values := ndcg_texts(toccf.results("backtest-summary.csv", "weekly"))) == 6
    assert all(value in section for value in values)
    assert (
        "markov (" in section.partition("Refitted for every period")[2].partition("wins 2 of 2")[0]
    )


def test_its_rolling_backtest_is_reused(toccf, weekly):
    earlier = toccf.results("backtest-summary.csv", "weekly")
    notes = toccf("backtest -d weekly -m trending -m markov --folds 2 --stale 1 -k 5").stderr
    assert "and ran 0" in notes
    assert "made those of 0" in notes
    assert_same(toccf.results("backtest-summary.csv", "weekly"), earlier, "value")


def test_its_weekly_job_goes_on(toccf, weekly):
    record = toccf.results("refresh.csv", "weekly")
    shutil.move("3.csv", "orders")
    toccf("refresh -d weekly -c weekly.yaml")
    longer = toccf.results("refresh.csv", "weekly")
    assert 0 < len(record) < len(longer)
    assert longer[: len(record)] == record


def test_its_last_refresh_can_be_undone(toccf, weekly):
    toccf("refresh -d weekly --rollback")
    assert "up to 2023-11-25" in toccf("recommend -d weekly -m ranker").stderr
