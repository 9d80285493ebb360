"""`toccf backtest`, and its place in the report."""

import html
import re
import shlex
import shutil
import subprocess
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

import duckdb
import pytest
from evaluation.logs import START, events, prepare_shop

from toccf_cli.errors import ToccfError
from toccf_cli.report import fold_tables as views
from toccf_cli.report import html as page
from toccf_cli.workflows import fold_backtest as backtests
from toccf_cli.workflows.tune import tune

BACKTEST = "backtest -m tsl --values T=1,3 -k 5 --workers 1"


@pytest.fixture(autouse=True)
def no_drawing(monkeypatch):
    """Drawing takes most of the time, and has its own tests."""
    for module in (views, page):
        monkeypatch.setattr(module, "save", lambda *_: b"")


def hour(number):
    return datetime.fromtimestamp(START + 3600 * number, UTC).isoformat()


def fold_folders(toccf):
    return sorted((toccf.workdir / "shop" / "backtest").iterdir())


def result_files(toccf):
    root = toccf.workdir / "shop"
    files = [*root.rglob("*.csv"), *root.rglob("seed-*.npz"), *root.rglob("backtest.json")]
    return {file.relative_to(root): file.read_bytes() for file in files}


def test_the_folds_tile_the_later_half_and_each_parts_times_follow_the_last(toccf):
    prepare_shop(toccf, "--repeats keep")
    rows = toccf.rows("backtest -m pop --folds 3 -k 5 --format csv")
    assert rows == toccf.results("backtest.csv", "shop")
    assert sorted({row["cut"] for row in rows}) == [hour(450), hour(600), hour(750)]
    for folder, cut in zip(fold_folders(toccf), (450, 600, 750), strict=True):
        spans = "min(epoch(time)), max(epoch(time)), sum(count)"
        train, valid, test = (
            duckdb.read_parquet(str(folder / "data" / f"{part}.parquet"))
            .aggregate(spans)
            .fetchall()[0]
            for part in ("train", "valid", "test")
        )
        assert train[1] < valid[0] <= valid[1] < START + 3600 * cut <= test[0]
        assert (train[2], valid[2], test[2]) == (cut * 4 // 5, cut // 5, 150)


def test_events_after_a_cut_change_nothing_that_its_fold_chose_or_learnt(toccf):
    def folds(rows):
        prepare_shop(toccf, "--k-core 3", rows)
        toccf(f"{BACKTEST} --cuts {hour(500)},{hour(700)}")
        files = "results/tuning.csv", "models/tsl/seed-0.npz", "results/metrics.csv"
        found = [[(fold / file).read_bytes() for file in files] for fold in fold_folders(toccf)]
        shutil.rmtree(toccf.workdir)
        return found

    first, second = folds(events())
    same_first, other_second = folds(events()[:700] + events(seed=1)[700:])
    assert same_first == first
    assert other_second[:2] == second[:2]
    assert other_second[2] != second[2]


def test_it_resumes_and_gives_the_same_files_for_any_number_of_workers(toccf, monkeypatch):
    prepare_shop(toccf)
    toccf(f"{BACKTEST} --folds 2 --values alpha=0.01,0.1")
    whole = result_files(toccf)
    assert len(whole) >= 10
    shutil.rmtree(toccf.workdir)

    def first_fold_only(*arguments):
        if len(fold_folders(toccf)) > 1:
            raise ToccfError("Stopped.")
        return tune(*arguments)

    prepare_shop(toccf)
    parallel = f"{BACKTEST} --folds 2 --values alpha=0.01,0.1 --workers 2"
    with monkeypatch.context() as patch:
        patch.setattr(backtests, "tune", first_fold_only)
        toccf(parallel, code=1)
    assert re.findall(r"Reused .* ran (\d+)", toccf(parallel).stderr) == ["0"]
    assert result_files(toccf) == whole


def test_an_earlier_backtests_models_stay_out_and_the_baseline_is_tuned_too(toccf):
    prepare_shop(toccf)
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


def test_the_report_leaves_out_a_backtest_whose_fits_are_gone(toccf):
    results = prepare_shop(toccf)
    toccf("backtest -m pop --folds 2")
    shutil.rmtree(fold_folders(toccf)[0])
    assert "backtest is left out" in toccf("report -m pop").stderr
    assert "Backtest" not in (results / "report.html").read_text("utf-8")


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
