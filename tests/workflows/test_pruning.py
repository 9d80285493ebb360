"""What `status` tells a script, and what `--prune` clears."""

import json

import pytest
from workflows.weekly import deliver, week, write

PREPARE = "prepare shop --from orders --horizon 7d"


@pytest.fixture
def shop(toccf, tmp_path):
    deliver(tmp_path / "orders", *range(10))
    toccf(PREPARE)
    return toccf


def below(toccf, pattern):
    folder = toccf.workdir / "shop"
    return sorted(path.relative_to(folder).as_posix() for path in folder.glob(pattern))


def test_prepare_and_status_print_json(shop):
    manifest = json.loads(shop(f"{PREPARE} --format json").stdout)
    shop("train --final -m pop")
    (state,) = json.loads(shop("status --format json").stdout)
    assert state["dataset"] == manifest["dataset"] == "shop"
    assert state["pairs"] == {name: part["pairs"] for name, part in manifest["parts"].items()}
    assert [(model["name"], model["final"]) for model in state["models"]] == [("pop", "yes")]
    assert json.loads(shop("status --format json --workdir nowhere").stdout) == []


def test_exported_lists_go_once_their_data_or_their_fit_has_changed(shop, tmp_path):
    shop("train -m ease")
    shop("evaluate -m ease -m pop --save-lists --trec")
    shop("evaluate -m pop --max-repeats 0")
    before = below(shop, "results/**/*")
    shop("status --prune")
    assert below(shop, "results/**/*") == before

    shop("train -m ease --set regularization=3")
    shop("evaluate -m ease")
    shop("status --prune")
    assert below(shop, "results/lists/*") == ["results/lists/pop.csv"]
    assert below(shop, "results/trec/*") == ["results/trec/pop.run", "results/trec/qrels.txt"]

    deliver(tmp_path / "orders", 10)
    shop(PREPARE)
    shop("evaluate -m pop")
    shop("status --prune")
    assert not below(shop, "results/lists") + below(shop, "results/trec")
    assert not below(shop, "results/rules/*")
    assert below(shop, "results/users/*") == ["results/users/pop.parquet"]


def test_only_the_lists_of_the_latest_backtest_stay(shop):
    shop("backtest -m pop --folds 2 --save-lists")
    shop("status --prune")
    assert below(shop, "backtest/lists/*") and below(shop, "results/backtest-lists/*")
    shop("backtest -m pop --cuts 2023-02-20")
    earlier = below(shop, "backtest/lists/*")
    shop("backtest -m pop --cuts 2023-02-27")
    (latest,) = set(below(shop, "backtest/lists/*")) - set(earlier)
    shop("status --prune")
    assert below(shop, "backtest/lists/*") == [latest]
    assert not below(shop, "results/backtest-lists/*")
    assert shop.results("backtest.csv", "shop")


def test_another_tools_lists_are_dropped_only_by_name(shop, tmp_path):
    write(tmp_path / "other.csv", [(user, "i1") for user, _, _ in week(8)], ("user", "item"))
    shop("evaluate --lists other=other.csv")
    shop("status --prune")
    assert "other" in {row["model"] for row in shop.rows("evaluate --format csv")}
    assert "choose from other" in shop("status --drop-lists pop", code=2).stderr
    shop("status --prune --drop-lists other")
    assert "other" not in {row["model"] for row in shop.results("metrics.csv", "shop")}
    assert "other" not in {row["model"] for row in shop.rows("evaluate --format csv")}
    assert not below(shop, "**/other.*")
