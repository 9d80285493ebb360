"""Commands and configs that name more than one data set."""

import json
from pathlib import Path

import pytest
from commands import SMALL_DEMO


@pytest.mark.parametrize("command", ["tune", "train", "backtest --folds 2", "run"])
def test_every_data_set_that_is_named_is_worked_on(toccf, command):
    for name in "ab":
        toccf(SMALL_DEMO, "--as", name)
    toccf(f"{command} -d a -d b -m pop")
    made = "results/backtest.csv" if "backtest" in command else "models/pop"
    assert all((toccf.workdir / name / made).exists() for name in "ab")


def test_a_command_for_one_data_set_refuses_two(toccf):
    assert "one data set" in toccf("recommend -d a -d b", code=2).stderr


def test_a_config_can_hold_several_data_sets(toccf):
    sized = {"name": "demo", "events": 2000}
    data = [sized | {"as": "a"}, sized | {"as": "b", "split": "last-out"}]
    Path("c.yaml").write_text(json.dumps({"data": data, "models": {"pop": {}}}))
    toccf("prepare -c c.yaml -d b")
    assert [path.name for path in toccf.workdir.glob("[!.]*")] == ["b"]
    assert {row["dataset"] for row in toccf.rows("run c.yaml --format csv")} == {"a", "b"}
    assert [row["split"] for row in toccf.rows("datasets --format csv")] == ["paper", "last-out"]
    assert "of its own" in toccf("prepare -c c.yaml --as one", code=2).stderr
