"""Search by TPE."""

import json
import signal
import sys

import pytest
from commands import SMALL_DEMO
from fitting.observing import epochs, finish, logged, manifest, products, tried

CONFIG = """
models: {tsl: {T: 8}}
tune:
  search: tpe
  workers: 1
  ranges: {gamma: {low: 0.003, high: 0.2, log: true}, d: {low: 2, high: 12}}
"""


@pytest.fixture(autouse=True)
def config(tmp_path):
    (tmp_path / "c.yaml").write_text(CONFIG)


def test_it_repeats_with_one_worker_and_keeps_to_its_ranges(demo, twin):
    for toccf in (demo, twin):
        toccf("tune -c c.yaml --trials 8")
    assert products(demo) == products(twin)
    points = tried(demo, "gamma", "d")
    assert len(set(points)) == 8
    assert all(0.003 <= gamma <= 0.2 and d in range(2, 13) for gamma, d in points)
    twin("tune -c c.yaml --trials 8 --seed 1")
    assert not set(tried(twin, "gamma", "d")) & set(points)


@pytest.mark.parametrize("stops", ["--set T=40", "--grid gamma,d --values T=10,20,40"])
def test_pruned_trials_stop_early_and_never_win(demo, work, stops):
    demo(f"tune -c c.yaml --trials 20 {stops}")
    rows = demo.results("tuning.csv")
    assert len(rows) == 20
    assert {row["status"] for row in rows} == {"ok", "pruned"}
    for row in rows:
        gamma = json.loads(row["params"])["gamma"]
        done = epochs(entry for entry in work if entry["params"]["gamma"] == gamma)
        assert done in ((10, 20) if row["status"] == "pruned" else (40,))
    finished = [row for row in rows if row["status"] == "ok"]
    best = max(finished, key=lambda row: float(row["value"]))
    assert [row for row in rows if row["best"] == "true"] == [best]
    assert manifest(demo, "tsl")["params"] == json.loads(best["params"])
    assert "--set" not in stops or all('"T": 40' in row["params"] for row in finished)


def test_more_trials_extend_the_search_whatever_the_workers(demo, work):
    demo("tune -c c.yaml --trials 7 --workers 3")
    first = tried(demo, "gamma")
    work.clear()
    demo("tune -c c.yaml --trials 10 --workers 2")
    assert tried(demo, "gamma")[:7] == first
    assert {(entry["params"]["gamma"],) for entry in work} == set(tried(demo, "gamma")[7:])


def test_it_resumes_after_a_kill(demo, start, work, tmp_path):
    log = tmp_path / "log"
    assert finish(start("tune -c c.yaml --trials 8", log, fatal_rename=50))[0] == -signal.SIGKILL
    before = logged(log)
    assert 8 < epochs(before) < 48
    demo("tune -c c.yaml --trials 8")
    assert len(demo.results("tuning.csv")) == 8
    assert work[0]["params"]["gamma"] not in {e["params"]["gamma"] for e in before[:-8]}
    for (gamma,) in tried(demo, "gamma"):
        assert epochs(e for e in before + work if e["params"]["gamma"] == gamma) <= 8 + 1


def test_diverging_and_invalid_points_do_not_end_it(demo):
    demo("tune -m tsl --search tpe --trials 25 --values gamma=0.01,90 --set alpha=0.1 --set T=20")
    statuses = [row["status"] for row in demo.results("tuning.csv")]
    assert len(statuses) == 25
    assert {"ok", "diverged", "invalid"} <= set(statuses)


def test_a_models_own_grid_comes_before_the_shared_ranges(demo, tmp_path):
    (tmp_path / "c.yaml").write_text(CONFIG.replace("T: 8", "T: 2, grid: {gamma: [0.3, 0.4]}"))
    demo("tune -c c.yaml --trials 3")
    assert all(0.3 <= gamma <= 0.4 for (gamma,) in tried(demo, "gamma"))


def test_closed_forms_and_choices_are_searched_and_reported(demo):
    search = "--values neighbors=2,50 --values decay=none,inverse --search tpe --trials 6"
    demo(f"run demo -m icf-cosine {search}")
    assert {decay for (decay,) in tried(demo, "decay")} == {"none", "inverse"}


def test_a_missing_extra_is_named(demo, monkeypatch):
    monkeypatch.setitem(sys.modules, "optuna", None)
    monkeypatch.delitem(sys.modules, "toccf_cli.tuning.tpe", raising=False)
    assert "needs the optuna extra" in demo("tune -c c.yaml", code=1).stderr


def test_tpe_does_not_leave_its_sampling_to_optunas_defaults(toccf, monkeypatch):
    optuna = pytest.importorskip("optuna")
    given, sampler = [], optuna.samplers.TPESampler
    monkeypatch.setattr(optuna.samplers, "TPESampler", lambda **k: given.append(k) or sampler(**k))
    toccf(SMALL_DEMO)
    toccf("tune -m trending --search tpe --trials 1")
    assert given[-1].items() >= {"constant_liar": True, "multivariate": True}.items()
