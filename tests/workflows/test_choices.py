"""A result depends on what was asked, and a choice of parameters holds until the next one."""

import json
import random
import re
import shlex
from pathlib import Path

import pytest
from commands import SMALL_DEMO, Toccf

PAPER = """
seeds: 2
models:
  trending: {}
  ease: {grid: {regularization: [10, 300]}}
  bpr: {d: 4, grid: {T: [2, 4]}}
"""
ABLATION = """
models:
  ease: {regularization: 1, grid: {}}
  bpr: {d: 2, T: 2, grid: {}}
  small: {kind: ease, max_items: 20, grid: {}}
"""
TABLE = "evaluate -c paper.yaml -k 5 --group all --metric ndcg --format csv"


@pytest.fixture
def demo(toccf):
    Path("paper.yaml").write_text(PAPER)
    Path("ablation.yaml").write_text(ABLATION)
    toccf(SMALL_DEMO)
    return toccf


def final_params(toccf, model="ease"):
    path = toccf.workdir / "demo" / "final" / model / "manifest.json"
    return json.loads(path.read_text())["params"]


def test_a_final_fit_takes_the_parameters_that_were_backtested(demo):
    demo("tune -m ease --values regularization=50")
    demo("backtest -m ease --horizon 10% --folds 1 --periods 1 --values regularization=7,8")
    notes = demo("train --final -m ease").stderr
    assert final_params(demo)["regularization"] in (7, 8)
    assert "ease takes its parameters from `toccf backtest`" in notes


def test_a_backtest_does_not_change_which_model_recommends(demo):
    demo("tune -m ease -m pop")
    assert "Using ease" in demo("recommend --cold").stderr
    demo("backtest -m ease -m pop --horizon 2% --folds 1 --periods 1 --values regularization=7")
    notes = demo("recommend --cold").stderr
    assert "Using ease" in notes
    assert "regularization=7" in notes
    demo("tune -m pop --metric map@5")
    demo("tune -m ease --metric map@5")
    demo("backtest -m ease --horizon 2% --folds 1 --periods 1 --values regularization=7")
    demo("train --final -m ease -m pop")
    assert "ease has the best map@5 on valid, among ease, pop" in demo("recommend --cold").stderr


def test_a_config_gives_final_fits_to_its_own_models_alone(demo):
    demo("train -c ablation.yaml -m small")
    Path("one.yaml").write_text("models: {pop: {}}")
    demo("train --final -c one.yaml")
    assert [path.name for path in (demo.workdir / "demo" / "final").glob("[!.]*")] == ["pop"]


@pytest.mark.parametrize("choosing", ["train --final -m ease", "train -m ease"])
def test_a_value_that_was_set_holds_until_the_next_choice(demo, choosing):
    demo(f"{choosing} --set regularization=3")
    demo("train -m ease")  # which takes the defaults, and so chooses nothing
    demo("train --final -m ease")
    assert final_params(demo)["regularization"] == 3
    demo("tune -m ease --values regularization=40")
    demo("train --final -m ease")
    assert final_params(demo)["regularization"] == 40


def test_a_choice_outlives_the_data_and_the_pruned_fits(demo):
    demo("tune -m ease --values regularization=40")
    demo(SMALL_DEMO, "--seed", 1)
    demo("status --prune")
    assert "on an earlier version of the data" in demo("train --final -m ease").stderr
    assert final_params(demo)["regularization"] == 40


def test_a_final_fit_takes_its_own_configs_choice_and_any_edit_of_it(demo):
    demo("train -c ablation.yaml -m ease")
    demo("tune -c paper.yaml -m ease")
    demo("train --final -c ablation.yaml -m ease")
    assert final_params(demo)["regularization"] == 1
    Path("ablation.yaml").write_text(ABLATION.replace("regularization: 1", "regularization: 2"))
    demo("train --final -c ablation.yaml -m ease")
    assert final_params(demo)["regularization"] == 2


def test_a_worse_winner_is_announced_with_a_way_to_search_around_the_better(demo):
    assert "worse on valid" not in demo("tune -m ease --values regularization=0.01").stderr
    assert "worse on valid" not in demo("tune -m ease --values regularization=100").stderr
    worse = "tune -m ease --values max_items=2,3"
    notes = demo(worse).stderr
    assert "ease's new choice is worse on valid" in notes
    demo(worse, *shlex.split(re.search("adding `(.*?)`", notes)[1]))
    demo("train --final -m ease")
    assert final_params(demo)["regularization"] == 100


def test_a_configs_table_holds_its_own_models(demo):
    demo("tune -c paper.yaml")
    before = demo(TABLE).stdout
    demo("tune -c ablation.yaml")
    assert demo(TABLE).stdout == before
    assert {row["model"] for row in demo.rows(TABLE)} == {"trending", "ease", "bpr"}
    assert "small" in {row["model"] for row in demo.rows("evaluate -k 5 --format csv")}


@pytest.mark.parametrize(
    ("old", "new"), [("d: 4", "d: 3"), ("d: 4, ", ""), ("seeds: 2", "seeds: 3"), ("[2, 4]", "[1]")]
)
def test_an_edited_config_never_gives_the_old_figures(demo, old, new):
    demo("tune -c paper.yaml")
    before = demo(TABLE).stdout
    Path("paper.yaml").write_text(PAPER.replace(old, new))
    error = demo(TABLE, code=1).stderr
    demo(re.search("run `toccf (.*?)`", error)[1])
    assert demo(TABLE).stdout != before


@pytest.mark.parametrize("flag", ["", "--evaluated"])
def test_the_advice_on_an_unfitted_variant_names_its_config(demo, flag):
    command = f"recommend -c ablation.yaml -m small --cold {flag}"
    demo(re.search("run `toccf (.*?)`", demo(command, code=1).stderr)[1])
    assert "Using small" in demo(command).stderr


def test_flags_that_were_given_with_a_config_are_no_edit_of_it(demo):
    demo("tune -c paper.yaml --seeds 3 --set d=2")
    (row,) = (row for row in demo.rows(TABLE) if row["model"] == "bpr")
    assert (row["seeds"], json.loads(row["params"])["d"]) == ("3", 2)


def test_a_fit_without_a_config_serves_one_that_allows_it(demo):
    Path("table.yaml").write_text("models: {ease: {regularization: 9}}")
    demo("train -m ease --set regularization=9")
    assert demo.rows("evaluate -c table.yaml -k 5 --format csv")
    demo("train -m ease --set regularization=8")
    assert "other settings than the config" in demo("evaluate -c table.yaml", code=1).stderr


OTHERS = [
    "tune -c ablation.yaml",
    "train -m ease --set regularization=2",
    "train -m trending --set half_life=1",
    "tune -m bpr --values T=1 --seeds 3",
    "train --final -m ease --set regularization=5",
    "train -m rp3beta",
    "evaluate -m pop -k 3",
    "recommend -m pop --cold",
    "status --prune",
]


@pytest.mark.parametrize("seed", range(4))
def test_a_configs_table_is_that_of_a_new_work_directory_in_any_order(demo, tmp_path, seed):
    new = Toccf(tmp_path / "new")
    new(SMALL_DEMO)
    new("tune -c paper.yaml")
    rng = random.Random(seed)
    commands = [*rng.sample(OTHERS, 5), "tune -c paper.yaml"]
    rng.shuffle(commands)
    for command in commands:
        demo(command)
    assert demo(TABLE).stdout == new(TABLE).stdout
