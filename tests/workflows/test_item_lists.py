"""Items to allow and deny in every command, baskets, and the rules of a loaded model."""

import pandas as pd
import pytest
from commands import csv_rows
from workflows.test_list_rules import by_user, precision, recorded
from workflows.weekly import deliver, week, write, write_catalog

import toccf_cli
from toccf_cli.evaluation.rules import ListRules
from toccf_cli.workflows import recommend

ODD = [f"i{n}" for n in range(1, 40, 2)]


@pytest.fixture
def shop(toccf, tmp_path):
    deliver(tmp_path / "orders", *range(12))
    write_catalog(tmp_path / "items.csv")
    (tmp_path / "odd.txt").write_text("\n".join(ODD))
    toccf("prepare shop --from orders --horizon 7d --test-until 2023-03-27 --repeats keep")
    toccf("train --final -m ease")
    return toccf


@pytest.mark.parametrize("flag", ["allow", "deny"])
def test_the_past_is_scored_with_the_lists_that_would_have_been_sent(shop, tmp_path, flag):
    shop("train -m ease")
    rule = f"-m ease -k 6 --{flag} odd.txt"
    sent = by_user(shop.rows(f"recommend --evaluated {rule}"))
    rows = shop.rows(f"evaluate {rule} --save-lists --format csv")
    assert {row["rules"] for row in rows} == {f"today's {flag} list"}
    shop(f"backtest {rule} --folds 1 --save-lists")
    for folder in ("lists", "backtest-lists"):
        (path,) = shop.workdir.glob(f"shop/results/rules/*/{folder}/ease.csv")
        measured = by_user(csv_rows(path.read_text()))
        assert {item in ODD for items in measured.values() for item in items} == {flag == "allow"}
    (path,) = shop.workdir.glob("shop/results/rules/*/lists/ease.csv")
    measured = by_user(csv_rows(path.read_text()))
    assert len(warm := measured.keys() & sent.keys()) > 30
    assert all(measured[user] == sent[user] for user in warm)

    (tmp_path / "shop.yaml").write_text(f"rules: {{{flag}: odd.txt}}")
    for given in ({"config": "shop.yaml"}, {flag: ODD}):
        scored = toccf_cli.evaluate("ease", k=6, workdir=shop.workdir, **given)
        values = [row["value"] for row in scored if row["model"] == "ease"]
        assert values == pytest.approx([float(r["value"]) for r in rows if r["model"] == "ease"])


def test_the_refresh_record_denies_what_was_denied_when_the_lists_were_made(shop, tmp_path):
    first = shop.rows("recommend -m ease -k 5")
    pairs = [(row["user"], row["item"]) for row in first]
    write(tmp_path / "last.csv", [*pairs, ("stranger", "i1")], ("user", "item"))
    shop("recommend -m ease --cold --deny odd.txt")
    sent = shop("recommend -m ease -k 5 --deny last.csv").stdout
    assert "stranger" not in (shop.workdir / "shop/final/ease/item-lists.json").read_text()
    (tmp_path / "last.csv").write_text(sent)
    deliver(tmp_path / "orders", 12)
    expected = precision(by_user(csv_rows(sent)), 12)
    assert recorded(shop, "--deny last.csv") == ("deny list", expected)
    deliver(tmp_path / "orders", 13)
    assert recorded(shop, "--deny odd.txt")[0] == "today's deny list"


def test_a_basket_is_a_history_whose_items_are_never_listed(shop, tmp_path):
    known = week(0)[0][0]
    baskets = {known: ["i1", "i2"], "new": ["i2", "i3", "unheard of"]}
    rows = [(user, item) for user, items in baskets.items() for item in items]
    write(tmp_path / "carts.csv", rows, ("user", "item"))
    whole = by_user(shop.rows("recommend -k 99 --history carts.csv"))
    expected = {user: [i for i in whole[user] if i not in baskets[user]] for user in baskets}
    assert expected != whole
    assert by_user(shop.rows("recommend -k 99 --basket carts.csv")) == expected
    model = toccf_cli.load_model(workdir=shop.workdir)
    assert by_user(model.recommend(basket=["i2", "i3"], k=99)) == {"(basket)": expected["new"]}
    denied = by_user(model.recommend(basket=baskets, k=99, deny={known: ["i5"]}))
    assert denied == {**expected, known: [item for item in expected[known] if item != "i5"]}
    assert "either" in shop("recommend --basket carts.csv --history carts.csv", code=2).stderr


def test_a_loaded_model_prepares_its_rules_once_and_sees_them_change(shop, tmp_path, monkeypatch):
    calls = []

    def counted(owner, name):
        real = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *given: calls.append(name) or real(*given))

    for name in ("read_rules", "given_items", "given_titles", "remember_catalog"):
        counted(recommend, name)
    counted(ListRules, "quotas")
    model = toccf_cli.load_model(workdir=shop.workdir)

    def listed(**rules):
        return {row["item"] for row in model.recommend(basket=["i0"], k=40, **rules)}

    rules = {"catalog": "items.csv", "only": "stock=yes", "deny": "odd.txt", "title_column": "name"}
    first = listed(**rules)
    assert len(calls) == 5
    assert listed(**rules) == first == {f"i{n}" for n in range(2, 40, 2) if n % 5}
    assert len(calls) == 5
    (tmp_path / "odd.txt").write_text("\n".join([*ODD, "i2"]))
    assert listed(**rules) == first - {"i2"}
    assert calls.count("read_rules") == 1

    frame, denied = pd.read_csv(tmp_path / "items.csv"), list(ODD)
    rules = {"catalog": frame, "only": "stock=yes", "deny": denied}
    assert listed(**rules) == listed(**rules) == first
    assert calls.count("read_rules") == 2
    frame.loc[frame.iloc[:, 0] == "i4", "stock"] = "no"
    denied.append("i6")
    assert listed(**rules) == first - {"i4", "i6"}
    assert listed(**rules | {"deny": iter(ODD)}) == first - {"i4"}
