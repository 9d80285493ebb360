"""`toccf backtest` without a horizon, and its place in the report."""

import html
import re
import shlex
import shutil
import subprocess
from collections import defaultdict
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

import pytest
from evaluation.logs import START, events, prepare_shop, write_log

from toccf_cli.errors import ToccfError
from toccf_cli.report import drawing
from toccf_cli.report import html as page
from toccf_cli.workflows import backtest as backtests

BACKTEST = "backtest -m tsl --values T=1,3 -k 5 --workers 1"


@pytest.fixture(autouse=True)
def no_drawing(monkeypatch):
    """Drawing takes most of the time, and has its own tests."""
    for module in (drawing, page):
        monkeypatch.setattr(module, "save", lambda *_: b"")


def hour(number):
    return datetime.fromtimestamp(START + 3600 * number, UTC).isoformat()


def result_files(toccf):
    root = toccf.workdir / "shop"
    files = [*root.rglob("*.csv"), *root.glob("backtest/lists/*"), *root.rglob("backtest.json")]
    return {file.relative_to(root): file.read_bytes() for file in files}


@pytest.mark.parametrize("flags", ["--repeats keep", "--repeats drop --k-core 2"])
def test_the_folds_tile_the_later_half_and_each_equals_an_experiment_of_its_own(toccf, flags):
    prepare_shop(toccf, flags)
    models = "-m trending -m bpr"
    rows = toccf.rows(f"backtest {models} --values T=1,3 --folds 3 -k 5 --format csv")
    assert rows == toccf.results("backtest.csv", "shop")
    assert sorted({row["cut"] for row in rows}) == [hour(450), hour(600), hour(750)]
    for cut in (450, 600, 750):
        dates = f"--valid-from {hour(cut * 4 // 5)} --test-from {hour(cut)}"
        dates += f" --test-until {hour(cut + 150)}"
        toccf(f"prepare shop --from shop.csv {flags} --split chronological {dates}")
        toccf("tune -m bpr --values T=1,3")
        alone = toccf.rows(f"evaluate {models} -k 5 --format csv")
        in_fold = [{key: row[key] for key in alone[0]} for row in rows if row["cut"] == hour(cut)]
        assert in_fold == alone


def test_events_after_a_cut_change_nothing_that_its_fold_chose_or_listed(toccf):
    def folds(rows):
        prepare_shop(toccf, "--k-core 3", rows)
        toccf(f"{BACKTEST} --cuts {hour(500)},{hour(700)} --save-lists")
        scores, lists = toccf.results("backtest.csv", "shop"), defaultdict(list)
        for row in toccf.results("backtest-lists/tsl.csv", "shop"):
            lists[row["cut"], row["user"]].append(row["item"])
        shutil.rmtree(toccf.workdir)
        return [[row for row in scores if row["cut"] == hour(n)] for n in (500, 700)], lists

    (first, second), lists = folds(events())
    (same_first, other_second), other_lists = folds(events()[:700] + events(seed=1)[700:])
    assert same_first == first
    assert other_second[0]["params"] == second[0]["params"]
    assert other_second != second
    shared = lists.keys() & other_lists.keys()
    assert sum(cut == hour(700) for cut, _ in shared) > 30
    assert all(lists[key] == other_lists[key] for key in shared)


def test_it_resumes_and_gives_the_same_files_for_any_number_of_workers(toccf, monkeypatch):
    prepare_shop(toccf)
    toccf(f"{BACKTEST} --folds 2 --values alpha=0.01,0.1")
    whole = result_files(toccf)
    assert len(whole) == 4
    shutil.rmtree(toccf.workdir)
    choose_winners = backtests.choose_winners

    def first_fold_only(*arguments):
        if list(toccf.workdir.glob("shop/backtest/lists/*")):
            raise ToccfError("Stopped.")
        return choose_winners(*arguments)

    prepare_shop(toccf)
    parallel = f"{BACKTEST} --folds 2 --values alpha=0.01,0.1 --workers 2"
    with monkeypatch.context() as patch:
        patch.setattr(backtests, "choose_winners", first_fold_only)
        toccf(parallel, code=1)
    notes = toccf(parallel).stderr
    assert re.findall(r"Reused .* ran (\d+)", notes)[0] == "0"
    assert "Reused the lists of 1 cuts" in notes
    assert result_files(toccf) == whole


def test_an_earlier_backtests_models_stay_out_and_the_baseline_is_tuned_too(toccf):
    prepare_shop(toccf, "--repeats drop")
    toccf(f"{BACKTEST} --folds 2")
    Path("c.yaml").write_text("models: {pop: {}}")
    text = toccf("backtest -c c.yaml --folds 2 --baseline bpr --values T=1,2 -k 3,5").stdout
    assert {row["model"] for row in toccf.results("backtest.csv", "shop")} == {"pop", "bpr"}
    assert re.findall(r"NDCG@(\d) by test period", text) == ["3", "5"]


@pytest.mark.parametrize(
    ("flags", "code", "words"),
    [
        ("--cuts 1999-01-01", 2, "within the log"),
        ("--cuts soon", 2, "--cuts 'soon' is not a date"),
        (f"--cuts {hour(1)}", 1, "later --cuts"),
        (f"--folds 2 --cuts {hour(500)}", 2, "keep one"),
        ("--baseline tls", 2, "'tsl'"),
    ],
)
def test_bad_requests_name_the_remedy_before_any_work(toccf, flags, code, words):
    prepare_shop(toccf)
    assert words in toccf(f"backtest -m pop {flags}", code=code).stderr
    assert not (toccf.workdir / "shop" / "backtest").exists()


def test_a_split_of_ones_own_is_refused_with_advice_that_works(toccf):
    files = write_log("a.csv", events()[::2]), write_log("b.csv", events()[1::2])
    toccf("prepare given --train {} --test {}".format(*files))
    for flags in ("", "--horizon 10%"):
        assert "would merge its parts" in toccf(f"backtest -m pop {flags}", code=2).stderr
    toccf("prepare whole --from {} --from {}".format(*files))
    toccf("backtest -m pop")


def test_the_table_shows_the_groups_that_are_asked_for(toccf):
    prepare_shop(toccf)
    text = toccf("backtest -m pop -m trending --folds 2 --group warm,cold").stdout
    warm = next(
        row
        for row in toccf.results("backtest.csv", "shop")
        if (row["group"], row["metric"]) == ("warm", "ndcg")
    )
    assert f"{float(warm['value']):.4f}" in text.partition("(warm) by")[2].partition("(cold) by")[0]


def test_files_that_only_an_earlier_backtest_had_do_not_stay(toccf):
    results = prepare_shop(toccf)
    toccf("backtest -m pop --folds 2 --horizon 10%")
    toccf("backtest -m pop --folds 2")
    assert [path.name for path in results.glob("backtest*.csv")] == ["backtest.csv"]


def test_the_report_needs_none_of_a_backtests_fits_or_lists(toccf):
    results = prepare_shop(toccf)
    toccf("backtest -m pop --folds 2")
    shutil.rmtree(toccf.workdir / "shop" / "backtest")
    toccf("report -m pop")
    assert "NDCG@5 by test period" in (results / "report.html").read_text("utf-8")


@pytest.mark.skipif(not shutil.which("sh"), reason="needs a POSIX shell")
def test_the_reports_commands_reproduce_it_in_an_empty_work_directory(toccf):
    results = prepare_shop(toccf, "--split chronological --k-core 2")
    Path("c.yaml").write_text(
        "seeds: 2\nmodels: {icf-cosine: {neighbors: 3}, a $x: {kind: tsl, d: 4, grid: {T: [1, 3]}}}"
    )
    toccf("tune -c c.yaml -m 'a $x'")
    toccf("train -m bpr --set T=2 --seed 3")
    toccf("backtest -c c.yaml --folds 2 -k 4")
    toccf("report -c c.yaml -k 4")
    files = ("metrics.csv", "tuning.csv")
    before = [(results / file).read_text("utf-8") for file in files]
    text = (results / "report.html").read_text("utf-8")

    again = replace(toccf, workdir=toccf.workdir.with_name("again"))
    for marked_up in re.findall(r"<pre>(.*)</pre>", text):
        command = html.unescape(re.sub(r"<[^>]*>", "", marked_up))
        if shlex.split(command)[0] == "toccf":
            again(command.removeprefix("toccf "))
        else:
            subprocess.run(["sh", "-c", command], check=True)
    results = again.workdir / "shop" / "results"
    assert [(results / file).read_text("utf-8") for file in files] == before
    backtest = re.compile(r'<h2 id="backtest-1">.*<h2 id="protocol', re.DOTALL)
    assert (
        backtest.search((results / "report.html").read_text("utf-8"))[0] == backtest.search(text)[0]
    )
