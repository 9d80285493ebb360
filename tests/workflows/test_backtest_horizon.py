"""`--horizon`: the split, pooled tuning, and the backtest."""

import json
import re
import shutil
from collections import defaultdict
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path
from statistics import fmean

import numpy as np
import pytest
from commands import csv_rows
from evaluation.logs import prepare_shop, write_log

import toccf_cli
from toccf_cli.fitting import workers
from toccf_cli.report import drawing
from toccf_cli.report import html as page

START = datetime(2024, 1, 1, tzinfo=UTC)
WEEKLY = "--horizon 7d --repeats keep"
MODELS = "-m trending -m rp3beta -m bpr --set T=2 --set alpha=0.01 --set beta=0.3 -k 5"


@pytest.fixture(autouse=True)
def no_drawing(monkeypatch):
    for module in (drawing, page):
        monkeypatch.setattr(module, "save", lambda *_: b"")


def day(number):
    return (START + timedelta(days=number)).isoformat()


def log(seed=0, days=70.5):
    """Twenty events a day, whose favourite items drift. A longer log starts with the same ones."""
    rng = np.random.default_rng(seed)
    return [
        (f"u{rng.integers(50)}", f"i{n // 60 + int(25 * rng.random() ** 2)}", time_of(n / 20))
        for n in range(int(days * 20))
    ]


def time_of(days):
    return int(START.timestamp() + days * 86_400)


def ndcg(rows, **wanted):
    wanted = {"group": "all", "metric": "ndcg", "k": "5"} | wanted
    return [row for row in rows if row.items() >= wanted.items()]


def test_periods_are_whole_days_counted_back_and_a_final_fit_has_the_unfinished_one(toccf):
    rows = [*log(), ("late", "newest", time_of(70.6))]
    said = toccf(f"prepare shop {WEEKLY} --from", write_log("shop.csv", rows)).stderr
    assert "11 events from 2024-03-11 on" in said
    parts = json.loads((toccf.workdir / "shop/data/manifest.json").read_text())["parts"]
    assert [part["events"] for part in parts.values()] == [56 * 20, 140, 140]
    assert parts["test"]["first"] == "2024-03-04T00:00:00Z"
    toccf("train -m pop --final")
    assert "newest" in {row["item"] for row in toccf.rows("recommend --user late -k 99")}


def test_a_log_needs_no_horizon_for_tuning_to_stay_before_the_test_period(toccf):
    prepare_shop(toccf, "", log())
    parts = json.loads((toccf.workdir / "shop/data/manifest.json").read_text())["parts"]
    assert parts["train"]["last"] < parts["valid"]["first"]
    assert parts["valid"]["last"] < parts["test"]["first"]


def test_tuning_pools_its_periods_by_their_users(toccf):
    prepare_shop(toccf, WEEKLY, log())
    toccf("tune -m trending --values half_life=3,30 --periods 3")
    tuned = [float(row["value"]) for row in toccf.results("tuning.csv", "shop")]
    prepare_shop(toccf, f"{WEEKLY} --test-until {day(63)}", log())
    for half_life, value in zip((3, 30), tuned, strict=True):
        toccf(f"backtest -m trending --set half_life={half_life} --folds 3")
        (pooled,) = ndcg(toccf.results("backtest-summary.csv", "shop"))
        assert value == pytest.approx(float(pooled["value"]), abs=1e-12)


@pytest.mark.parametrize(
    "flags", ["--repeats keep", "--window 30 --k-core 2", "--split next-item --ties file"]
)
def test_each_period_equals_a_separate_prepare_with_that_cut(toccf, flags):
    prepare_shop(toccf, flags, log())
    rows = toccf.rows(f"backtest --horizon 7d --folds 2 {MODELS} --format csv")
    assert sorted({row["cut"] for row in rows}) == [day(56), day(63)]
    split = "" if "--split" in flags else "--split chronological"
    for cut in (56, 63):
        of_period = [row for row in rows if row["cut"] == day(cut)]
        models = {row["model"]: json.loads(row["params"]) for row in of_period}
        Path("c.yaml").write_text(json.dumps({"models": models}))
        dates = f"--test-from {day(cut)} --test-until {day(cut + 7)}"
        toccf(f"prepare alone --from shop.csv {flags} {split} {dates}")
        toccf("train -c c.yaml")
        asked = ",".join({row["metric"] for row in of_period})
        names = " ".join(f"-m {name}" for name in models)
        alone = toccf.rows(f"evaluate {names} -k 5 --metric {asked} --format csv")

        def figures(rows):
            return {(r["model"], r["group"], r["metric"]): (r["users"], r["value"]) for r in rows}

        assert figures(of_period) == figures(alone)


@pytest.mark.parametrize("seed", range(2))
def test_no_event_after_a_cut_changes_a_list_made_at_it(toccf, seed):
    def lists(rows):
        shutil.rmtree(toccf.workdir, ignore_errors=True)
        results = prepare_shop(toccf, "--window 40", rows)
        toccf(
            f"backtest --horizon 7d --folds 3 {MODELS} -m blend --set components=pop --save-lists"
        )
        found = defaultdict(list)
        for path in results.glob("backtest-lists/*.csv"):
            for row in csv_rows(path.read_text()):
                found[path.stem, row["cut"], row["user"]].append(row["item"])
        return found

    first, changed = lists(log()), lists(log()[: 56 * 20] + log(seed + 1)[56 * 20 :])
    shared = first.keys() & changed.keys()
    at_the_cut = [key for key in shared if key[1] <= day(56)]
    assert len({key[:2] for key in at_the_cut}) == 4 * 2
    assert all(first[key] == changed[key] for key in at_the_cut)
    assert any(first[key] != changed[key] for key in shared)


def test_old_fits_serve_the_same_users_and_the_report_gives_the_cost(toccf):
    results = prepare_shop(toccf, WEEKLY, log())
    text = toccf("backtest -m trending -m buy-again --set half_life=9 --folds 3 --stale 2").stdout
    summary = ndcg(toccf.results("backtest-summary.csv", "shop"))
    assert len({row["users"] for row in summary}) == 1
    value = {(r["model"], int(r["age"]), r["history"]): float(r["value"]) for r in summary}
    assert len(value) == 2 * 5
    assert value["trending", 2, "as-fitted"] == value["trending", 2, "fresh"]
    assert value["trending", 2, "fresh"] < value["trending", 0, "fresh"]
    assert value["buy-again", 2, "as-fitted"] != value["buy-again", 2, "fresh"]

    periods = ndcg(toccf.results("backtest.csv", "shop"), model="trending")
    mean = fmean([float(r["value"]) for r in periods], [int(r["users"]) for r in periods])
    assert value["trending", 0, "fresh"] == pytest.approx(mean, abs=1e-12)
    loss = round(100 * (1 - (mean + value["trending", 1, "fresh"]) / 2 / mean))
    sentence = f"For trending, refitting every 2 weeks loses {loss}% of its NDCG@5, or {loss}% with"
    assert sentence in " ".join(text.split())
    assert "Repeat share@5" in text
    toccf("report -m trending")
    assert sentence in (results / "report.html").read_text("utf-8")


def test_an_old_fit_as_fitted_is_what_a_model_of_that_age_recommended(toccf):
    prepare_shop(toccf, WEEKLY, log())
    toccf("backtest -m rp3beta --set beta=0.3 --set scale=9 --folds 1 --stale 1")
    summary = toccf.results("backtest-summary.csv", "shop")
    for role, history in (("unused", "as-fitted"), ("history", "fresh")):
        prepare_shop(toccf, f"{WEEKLY} --valid-as {role}", log())
        toccf("train -m rp3beta --set scale=9")
        (alone,) = ndcg(toccf.rows("evaluate -m rp3beta --format csv"))
        (aged,) = ndcg(summary, age="1", history=history)
        assert float(aged["value"]) == pytest.approx(float(alone["value"]), abs=1e-6)


def test_after_one_more_week_only_the_new_period_is_computed(toccf, monkeypatch):
    fitted, advance = [], workers.advance
    monkeypatch.setattr(workers, "advance", lambda *a: fitted.append(a[1].view.now) or advance(*a))
    command = f"backtest {MODELS} --folds 3"
    results = prepare_shop(toccf, WEEKLY, log())
    toccf(command, "--workers", 2)
    whole = (results / "backtest.csv").read_bytes()
    assert not list(toccf.workdir.glob("shop/backtest/**/events.npz"))

    fitted.clear()
    toccf("status --prune")
    toccf(command)
    assert not fitted
    next(toccf.workdir.glob("shop/backtest/lists/*")).unlink()
    toccf(command, "--workers", 1)
    assert len(fitted) == 1
    assert (results / "backtest.csv").read_bytes() == whole

    fitted.clear()
    prepare_shop(toccf, WEEKLY, log(days=77.5))
    assert "As in the last backtest" in toccf(command).stderr
    assert fitted == [time_of(69.95) * 10**6] * 3

    toccf("report -m trending")
    text = re.sub(r"<[^>]*>", "", (results / "report.html").read_text("utf-8"))
    again = replace(toccf, workdir=toccf.workdir.with_name("again"))
    for line in re.findall(r"^toccf ((?:prepare|backtest) .*)", text, re.MULTILINE):
        again(line)
    assert again.results("backtest.csv", "shop") == toccf.results("backtest.csv", "shop")


def test_an_earlier_runs_end_of_tuning_does_not_change_a_backtest_of_the_same_log(toccf):
    command = "backtest -m trending --folds 2 --periods 1"
    prepare_shop(toccf, WEEKLY, log())
    first = toccf(command).stdout
    assert toccf(command, "--tune-until", day(21)).stdout != first
    assert toccf(command).stdout == first


def test_groups_metrics_seeds_and_an_empty_period_leave_no_nan(toccf):
    gap = [row for row in log() if not time_of(49) <= row[2] < time_of(56)]
    results = prepare_shop(toccf, WEEKLY, gap)
    shown = "--group warm,history --metric map,new-recall,gini,recall@3 --seeds 2 --stale 1"
    result = toccf(f"backtest {MODELS} --folds 4 {shown}")
    assert "1 of the 4 periods have no event" in result.stderr
    assert all(
        words in result.stdout for words in ("(warm)", "MAP@5", "Gini@5", "Too few to trust")
    )
    texts = [result.stdout, *(path.read_text() for path in results.glob("backtest*.csv"))]
    assert len(texts) == 4
    assert not any(re.search(r"\b(nan|inf)\b", text, re.IGNORECASE) for text in texts)


@pytest.mark.parametrize(
    ("line", "code", "words"),
    [
        ("prepare x --from shop.csv --horizon 6w", 1, "too short for --horizon"),
        ("prepare x --from shop.csv --horizon soon", 2, "such as 12h"),
        ("prepare x --from shop.csv --horizon 7d --split paper", 2, "leave out --split"),
        (f"prepare x --from shop.csv --horizon 7d --test-until {day(90)}", 1, "has no events"),
        ("backtest -m pop --horizon 7d --folds 30", 1, "lower --folds to 9"),
        ("backtest -m pop --horizon 90d", 1, "shorter --horizon"),
        ("backtest -m trending --horizon 7d --folds 9", 1, "to choose parameters on"),
        ("backtest -m pop --stale 2", 2, "needs a --horizon"),
        (f"backtest -m pop --tune-until {day(9)}", 2, "needs a --horizon"),
        (f"backtest -m trending --horizon 7d --tune-until {day(1)}", 1, "later --tune-until"),
        (f"backtest -m pop --horizon 7d --cuts {day(9)}", 2, "keep one"),
    ],
)
def test_what_the_log_cannot_give_is_explained(toccf, line, code, words):
    prepare_shop(toccf, "", log())
    assert words in toccf(line, code=code).stderr


def test_python_gets_the_same_rows_the_tests_and_the_report(toccf):
    prepare_shop(toccf, "--horizon 10%", log())
    with pytest.raises(toccf_cli.UsageError, match="trials applies only"):
        toccf_cli.backtest("trending", trials=5)
    tables = toccf_cli.backtest(["pop", "trending"], folds=3, k=5)
    stored = toccf.results("backtest-summary.csv", "shop")
    assert [row["value"] for row in tables["summary"]] == [float(row["value"]) for row in stored]
    assert len({row["cut"] for row in tables["periods"]}) == 3
    (test,) = ndcg(tables["tests"], k=5)
    pop, trending = (row["value"] for row in ndcg(tables["summary"], k=5))
    assert test["low"] < test["difference"] == pytest.approx(pop - trending)

    tests = toccf_cli.paired_tests(["pop", "trending"], k=5)
    stored = toccf.results("significance.csv", "shop")
    assert [row["difference"] for row in tests] == [float(row["difference"]) for row in stored]
    assert "Refitted for every period" in toccf_cli.report("pop").read_text("utf-8")


@pytest.mark.parametrize("form", ["table", "markdown", "latex"])
def test_the_verdict_is_plain_text_in_every_format(toccf, form):
    # With fewer than 100 users, the verdict would have no p-value.
    rows = [(f"{user}-{n % 4}", item, time) for n, (user, item, time) in enumerate(log())]
    prepare_shop(toccf, WEEKLY, rows)
    text = toccf(f"backtest -m pop -m trending --folds 3 -k 5 --format {form}").stdout
    assert re.search(r"\(p[\xa0~]", text)


def test_a_limit_that_every_cut_meets_is_warned_of_once(toccf):
    prepare_shop(toccf, WEEKLY, log())
    notes = toccf("backtest -m ease --set max_items=10 --folds 3 -k 5").stderr
    assert notes.count("EASE models the 10 most active") == 1


def test_the_report_has_the_backtest_under_each_set_of_rules_and_names_them(toccf):
    results = prepare_shop(toccf, WEEKLY, log())
    command = "backtest -m trending -m buy-again --folds 2 -k 5"
    texts = [toccf(f"{command} {rules}").stdout for rules in ("", "--max-repeats 0")]
    plain, ruled = (re.search(r"Refitted for every period, \S+ \S+", text)[0] for text in texts)
    assert plain != ruled
    toccf("report -m trending")
    page = re.sub(r"<[^>]*>", "", (results / "report.html").read_text("utf-8"))
    assert f"Backtest (no list rules): {plain}" in page
    assert f"Backtest (list rules: max-repeats 0): {ruled}" in page
    commands = re.findall(r"^toccf backtest .*", page, re.MULTILINE)
    assert ["--max-repeats 0" in line for line in commands] == [False, True]


def test_python_takes_the_end_of_tuning_and_further_metrics(toccf):
    prepare_shop(toccf, WEEKLY, log())
    tables = toccf_cli.backtest("trending", folds=2, k=5, tune_until=day(21), metrics="gini")
    printed = toccf.rows(
        f"backtest -m trending --folds 2 -k 5 --tune-until {day(21)} --metric gini --format csv"
    )
    gini = [row["value"] for row in tables["periods"] if row["metric"] == "gini"]
    assert gini == [float(row["value"]) for row in printed] != []
    with pytest.raises(toccf_cli.ToccfError, match="later --tune-until"):
        toccf_cli.backtest("trending", tune_until=day(1))


@pytest.mark.parametrize("flags", ["--folds 2", f"--cuts {day(40)},{day(60)}"])
def test_a_final_fit_takes_the_parameters_that_were_last_backtested(toccf, flags):
    prepare_shop(toccf, WEEKLY, log())
    toccf("tune -m ease --values regularization=7")
    rows = toccf.rows(f"backtest -m ease --values regularization=3,30 {flags} --format csv")
    assert "from `toccf backtest`" in toccf("train --final -m ease").stderr
    assert toccf_cli.load_model("ease").params == json.loads(rows[-1]["params"])
