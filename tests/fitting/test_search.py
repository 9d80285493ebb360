"""Grids, objectives, seeds and divergence."""

import json
import re
import statistics
from dataclasses import replace

import pytest
from commands import SMALL_DEMO
from fitting.observing import manifest, products, tried

from toccf_cli.evaluation.metrics import with_standard
from toccf_cli.fitting import runner, workers

EVERY_FAMILY = "-m trending -m icf-cosine -m bpr -m tsl -m ease -m ials -m rp3beta"


def test_any_number_of_workers_gives_the_same_files(demo, twin, tmp_path, monkeypatch):
    (tmp_path / "c.yaml").write_text(
        "tune: {grid: {T: [2, 5], gamma: [0.01, 0.02, 0.05], neighbors: [5, 20]}}"
    )
    twin(f"tune -c c.yaml {EVERY_FAMILY} --seeds 2 --workers 1")
    twin("evaluate --workers 1")
    monkeypatch.setattr(runner, "SEGMENT_SECONDS", 0)  # other groups of lanes, too
    for count in (2, 5):
        demo(f"tune -c c.yaml {EVERY_FAMILY} --seeds 2 --workers {count} --force")
        demo(f"evaluate --workers {count}")
        assert products(demo) == products(twin)


def test_the_winner_is_the_model_that_train_fits(demo, twin):
    demo("tune -m tsl --values alpha=0.001,0.01,0.1 --values T=3,9")
    params = manifest(demo, "tsl")["params"]
    twin(f"train -m tsl --set alpha={params['alpha']} --set T={params['T']}")
    assert products(twin).items() < products(demo).items()


def test_seeds_repeat_only_the_chosen_setting_and_give_mean_and_spread(demo, twin, work):
    demo("tune -m bpr --values alpha=0.01,0.1 --set T=30 --set gamma=0.1 --seed 4 --seeds 3")
    fit = manifest(demo, "bpr")
    assert fit["seeds"] == [4, 5, 6]
    assert {entry["params"]["alpha"] for entry in work if entry["seed"] != 4} == {
        fit["params"]["alpha"]
    }

    def ndcg(toccf):
        rows = toccf.rows("evaluate -m bpr -k 5 --format csv")
        return next(row for row in rows if (row["metric"], row["group"]) == ("ndcg", "all"))

    alone = []
    for seed in fit["seeds"]:
        fixed = f"--set alpha={fit['params']['alpha']} --set T=30 --set gamma=0.1"
        twin(f"train -m bpr {fixed} --seed {seed}")
        alone.append(float(ndcg(twin)["value"]))
    assert len(set(alone)) == 3
    assert float(ndcg(demo)["value"]) == pytest.approx(statistics.mean(alone))
    assert float(ndcg(demo)["spread"]) == pytest.approx(statistics.stdev(alone))


@pytest.mark.parametrize(
    ("axis", "values"),
    [
        ("d", [4, 8]),
        ("rho", [1, 2]),
        ("decay", ["none", "window"]),
        ("negatives", ["uniform", "per-user"]),
        ("history_half_life", [None, 7.0]),
    ],
)
def test_any_parameter_can_be_an_axis(demo, axis, values):
    written = ",".join(str(value).lower() for value in values)
    demo(f"tune -m fism --values {axis}={written} --set T=60 --set gamma=0.1")
    assert tried(demo, axis) == [(value,) for value in values]
    assert len({row["value"] for row in demo.results("tuning.csv")}) == 2


@pytest.mark.parametrize("metric", with_standard(["tail-recall", "tail-share", "head-ndcg"]))
def test_any_metric_and_k_can_be_the_objective(demo, metric):
    demo(f"tune -m icf-cosine --values neighbors=2,10,50 --metric {metric}@7")
    rows = demo.results("tuning.csv")
    (best,) = (row for row in rows if row["best"] == "true")
    assert (best["metric"], best["k"]) == (metric, "7")
    assert float(best["value"]) == max(float(row["value"]) for row in rows)
    scored = demo.rows(f"evaluate -m icf-cosine --on valid -k 7 --metric {metric} --format csv")
    (same,) = (row for row in scored if (row["metric"], row["group"]) == (metric, "all"))
    assert float(same["value"]) == pytest.approx(float(best["value"]), rel=1e-12)


@pytest.mark.parametrize(
    ("flags", "entry", "shared", "alphas"),
    [
        ("--values alpha=0.2", "grid: {alpha: [0.3]}", "alpha: [0.4]", [0.2]),
        ("", "grid: {alpha: [0.3]}", "alpha: [0.4]", [0.3]),
        ("--grid alpha", "", "alpha: [0.4]", [0.4]),
        ("", "", "", [0.001, 0.01, 0.1]),
        ("", "alpha: 0.6", "", [0.6]),
        ("--set alpha=0.5", "grid: {alpha: [0.3]}", "alpha: [0.4]", [0.5]),
    ],
)
def test_precedence_of_grids(demo, tmp_path, flags, entry, shared, alphas):
    config = f"models: {{bpr: {{T: 2, {entry}}}}}\ntune: {{grid: {{{shared}}}}}"
    (tmp_path / "c.yaml").write_text(config)
    demo(f"tune -c c.yaml {flags}")
    assert tried(demo, "alpha", "T") == [(alpha, 2) for alpha in alphas]


def test_divergence_fails_train_and_names_the_epoch(demo):
    error = demo("train -m tsl --set gamma=50", code=1).stderr
    assert re.search(r"tsl diverged in epoch \d+; lower gamma", error)
    assert not list(demo.workdir.glob("demo/models/*"))


@pytest.mark.parametrize("model", ["bpr", "fism", "tsl"])
def test_divergence_is_recorded_and_the_search_goes_on(demo, twin, work, model):
    search = f"tune -m {model} --values gamma=50,0.01 --values T=30,40"
    assert "diverged in 2 of 4 trials" in demo(search).stderr
    rows = demo.results("tuning.csv")
    assert [row["status"] for row in rows] == ["diverged", "diverged", "ok", "ok"]
    assert [(row["value"], row["best"]) for row in rows[:2]] == [("", "false")] * 2
    twin(f"tune -m {model} --values gamma=0.01 --values T=30,40")
    assert rows[2:] == twin.results("tuning.csv")
    work.clear()
    demo(search)
    assert work == []


def test_a_model_that_always_diverges_fails_but_the_others_are_kept(demo, tmp_path):
    (tmp_path / "c.yaml").write_text("models: {tsl: {gamma: 50, T: 30}, bpr: {T: 2}}")
    assert "Every trial of tsl diverged" in demo("tune -c c.yaml", code=1).stderr
    statuses = [row["status"] for row in demo.results("tuning.csv") if row["model"] == "tsl"]
    assert statuses == ["diverged", "diverged", "invalid"]  # gamma * alpha is 5 in the last
    assert [path.name for path in demo.workdir.glob("demo/models/*")] == ["bpr"]


def test_train_keeps_the_models_that_do_not_diverge(demo, tmp_path):
    (tmp_path / "c.yaml").write_text("models: {tsl: {gamma: 50, T: 30}, bpr: {T: 2}}")
    assert "tsl diverged in epoch" in demo("train -c c.yaml", code=1).stderr
    assert [path.name for path in demo.workdir.glob("demo/models/*")] == ["bpr"]


@pytest.mark.parametrize(
    ("split", "seeds", "named"),
    [("paper", 2, "tsl (seed 1)"), ("chronological", 1, "tsl (refitted on train + valid)")],
)
def test_a_winner_that_diverges_later_costs_no_other_result(
    toccf, monkeypatch, split, seeds, named
):
    advance = workers.advance

    def too_steep_after_the_search(segment, data, stop):
        if segment.kind == "tsl" and not segment.output:
            steep = tuple(each.model_copy(update={"gamma": 50}) for each in segment.settings)
            segment = replace(segment, settings=steep)
        return advance(segment, data, stop)

    monkeypatch.setattr(workers, "advance", too_steep_after_the_search)
    toccf(f"{SMALL_DEMO} --split {split}")
    error = toccf(f"tune -m tsl -m bpr --values T=30,40 --seeds {seeds}", code=1).stderr
    assert f"{named} diverged in epoch" in error
    assert [row["model"] for row in toccf.results("tuning.csv")] == ["bpr", "bpr", "tsl", "tsl"]
    assert [path.name for path in toccf.workdir.glob("demo/models/*")] == ["bpr"]


@pytest.mark.parametrize("values", ["alpha=0.01,-1", "alpha=0.01,high", "alpha=1,2 --set gamma=2"])
def test_a_bad_value_or_a_grid_with_no_valid_point_is_bad_usage(demo, work, values):
    assert "alpha" in demo(f"tune -m bpr --values {values}", code=2).stderr
    assert work == []


def test_thirty_equal_scores_all_run_and_the_first_wins(demo, work):
    sizes = range(1029, 999, -1)  # all beyond the catalogue
    for count in (1, 3):
        work.clear()
        values = ",".join(map(str, sizes))
        demo(f"tune -m icf-cosine --values neighbors={values} --workers {count} --force")
        rows = demo.results("tuning.csv")
        assert sorted(e["params"]["neighbors"] for e in work if e["scored"]) == sorted(sizes)
        assert len({row["value"] for row in rows}) == 1
        assert [row["best"] for row in rows] == ["true"] + ["false"] * 29
        assert manifest(demo, "icf-cosine")["params"]["neighbors"] == 1029


def test_only_a_winner_on_the_edge_is_warned_of(demo):
    demo("tune -m icf-cosine --values neighbors=1,2,3,5,10,20,50,100")
    ranked = sorted(demo.results("tuning.csv"), key=lambda row: -float(row["value"]))
    best = json.loads(ranked[0]["params"])["neighbors"]
    assert 1 < best < 100
    for values, edge in ((f"1,{best}", "highest"), (f"{best},100", "lowest")):
        notes = demo(f"tune -m icf-cosine --values neighbors={values}").stderr
        assert f"neighbors={best} is the {edge}" in notes
    assert "edge" not in demo(f"tune -m icf-cosine --values neighbors=1,{best},100").stderr


@pytest.mark.parametrize("split", ["paper", "chronological"])
@pytest.mark.parametrize("method", ["", "--search tpe --trials 3"])
def test_the_tuner_never_reads_test(toccf, twin, split, method):
    # Without repeats, the paper's split gives a pair to one part, so `test` defines `valid`.
    prepare = f"{SMALL_DEMO} --split {split}" + " --repeats keep" * (split == "paper")
    tune = f"tune -m trending -m tsl --set T=3 --seeds 2 {method}"
    toccf(prepare)
    twin(prepare)
    twin(tune)
    toccf.delete_test_part()
    toccf(tune)
    assert products(toccf) == products(twin)
