"""The same rules in `recommend`, `evaluate`, `backtest`, the config and Python."""

import json
import re
import shutil
from collections import Counter

import pandas as pd
import pytest
from commands import csv_rows
from workflows.weekly import contents, deliver, week, write, write_catalog

import toccf_cli

RULES = "--max-repeats 2 --catalog items.csv --only stock=yes --cap aisle=2 --constant stock"
NAMED = "max-repeats 2, only stock=yes, cap aisle=2"
CONFIG = """rules:
  {max_repeats: 2, catalog: items.csv, only: stock=yes, cap: {aisle: 2}, constant: stock}"""


@pytest.fixture
def shop(toccf, tmp_path):
    deliver(tmp_path / "orders", *range(12))
    write_catalog(tmp_path / "items.csv")
    toccf("prepare shop --from orders --horizon 7d --test-until 2023-03-27 --repeats keep")
    toccf("train -m buy-again -m ease")
    return toccf


def by_user(rows):
    lists = {}
    for row in rows:
        lists.setdefault(row["user"], []).append(row["item"])
    return lists


def assert_kept(lists, weeks, length):
    bought = {(user, item) for number in range(weeks) for user, item, _ in week(number)}
    for user, items in lists.items():
        numbers = [int(item[1:]) for item in items]
        assert len(set(items)) == length
        assert sum((user, item) in bought for item in items) <= 2
        assert all(number % 5 for number in numbers)
        assert max(Counter(number % 4 for number in numbers).values()) <= 2


@pytest.mark.parametrize("model", ["buy-again", "ease"])
def test_the_lists_that_are_measured_are_those_that_are_sent(shop, model):
    shop(f"evaluate -m {model} -k 6 --save-lists {RULES}")
    (path,) = shop.workdir.glob(f"shop/results/rules/*/lists/{model}.csv")
    measured = by_user(csv_rows(path.read_text()))
    sent = by_user(shop.rows(f"recommend --evaluated -m {model} -k 6 {RULES}"))
    assert_kept(sent, 11, 6)
    assert len(warm := measured.keys() & sent.keys()) > 30
    assert all(measured[user] == sent[user] for user in warm)
    assert sent != by_user(shop.rows(f"recommend --evaluated -m {model} -k 6"))


def test_results_under_rules_are_kept_apart_and_named(shop):
    plain = shop.rows("evaluate -m buy-again --format csv")
    before = contents(shop.workdir / "shop" / "results")
    ruled = shop.rows(f"evaluate -m buy-again --format csv {RULES}")
    assert before.items() < contents(shop.workdir / "shop" / "results").items()
    assert "rules" not in plain[0]
    assert {row["rules"] for row in ruled} == {NAMED}
    assert [row["value"] for row in ruled] != [row["value"] for row in plain]
    for form in ("table", "markdown", "json"):
        assert NAMED in " ".join(shop(f"evaluate --format {form} {RULES}").stdout.split())


def test_paired_tests_name_their_rules(shop, tmp_path):
    (tmp_path / "rules.yaml").write_text(CONFIG)
    rows = toccf_cli.paired_tests(config="rules.yaml", workdir=shop.workdir)
    (path,) = shop.workdir.glob("shop/results/rules/*/significance.csv")
    stored = csv_rows(path.read_text("utf-8"))
    assert {row["rules"] for row in rows} == {row["rules"] for row in stored} == {NAMED}
    assert list(rows[0]) == list(stored[0])


@pytest.mark.parametrize("cuts", ["--cuts 2023-03-13,2023-03-20", "--folds 2"])
def test_a_backtest_keeps_to_the_rules(shop, cuts):
    ask = f"backtest -m buy-again {cuts} -k 6"
    plain = json.loads(shop(f"{ask} --format json").stdout)
    stored = shop.results("backtest.csv", "shop")
    ruled = json.loads(shop(f"{ask} --format json {RULES}").stdout)
    assert shop.results("backtest.csv", "shop") == stored
    assert {row["rules"] for row in ruled} == {NAMED}
    assert [row["value"] for row in ruled] != [row["value"] for row in plain]
    assert NAMED in " ".join(shop(f"{ask} {RULES}").stdout.split())


def test_a_backtest_lists_what_would_have_been_sent_at_its_cut(shop, tmp_path):
    ask = "backtest -m pop --folds 2 -k 6 --save-lists"
    shop(ask)
    shop(f"{ask} {RULES}")
    (path,) = shop.workdir.glob("shop/results/rules/*/backtest-lists/pop.csv")
    rows = [row for row in csv_rows(path.read_text()) if row["cut"].startswith("2023-03-20")]
    measured = by_user(rows)
    shop("train -m pop")
    sent = by_user(shop.rows(f"recommend --evaluated -m pop -k 6 {RULES}"))
    assert_kept(measured, 11, 6)
    assert len(warm := measured.keys() & sent.keys()) > 30
    assert all(measured[user] == sent[user] for user in warm)


def test_another_tools_lists_lose_the_items_that_break_a_rule(shop, tmp_path):
    items = ["i5", "i1", "i9", "i13", "i2"]  # out of stock, then three of one aisle
    write(tmp_path / "other.csv", [(week(11)[0][0], item) for item in items], ("user", "item"))
    rules = RULES.removeprefix("--max-repeats 2")
    shop(f"evaluate --lists other=other.csv --save-lists {rules}")
    shop("evaluate --save-lists")
    (path,) = shop.workdir.glob("shop/results/rules/*/lists/other.csv")
    assert [row["item"] for row in csv_rows(path.read_text())] == ["i1", "i9", "i2"]
    assert [row["item"] for row in shop.results("lists/other.csv", "shop")] == items


def test_the_config_and_python_give_the_lists_of_the_flags(shop, tmp_path, monkeypatch):
    expected = by_user(shop.rows(f"recommend -m ease -k 6 {RULES}"))
    measured = json.loads(shop(f"evaluate -m ease --format json {RULES}").stdout)
    (config := tmp_path / "shop.yaml").write_text(CONFIG)
    monkeypatch.chdir(tmp_path / "orders")
    assert by_user(shop.rows("recommend -m ease -k 6 -c", config)) == expected
    where = {"workdir": shop.workdir}
    assert by_user(toccf_cli.recommend("ease", k=6, config=config, **where)) == expected
    frame = pd.read_csv(tmp_path / "items.csv").assign(stock=lambda items: items.stock == "yes")
    rules = {"max_repeats": 2, "catalog": frame, "only": {"stock": True}, "cap": {"aisle": 2}}
    rules["constant"] = "stock"
    assert by_user(toccf_cli.recommend("ease", k=6, **rules, **where)) == expected
    scored = toccf_cli.evaluate("ease", **rules, **where)
    assert [row["value"] for row in scored] == [row["value"] for row in measured]


def test_titles_and_similar_items_come_from_the_catalogue_too(shop):
    ask = "similar i1 -m ease --catalog items.csv --title-column name --cap aisle=1"
    rows = shop.rows(ask)
    assert sorted(int(row["similar"][1:]) % 4 for row in rows) == [0, 1, 2, 3]
    assert all(row["title"] == f"Thing {row['similar'][1:]}" for row in rows)


def test_items_that_the_catalogue_lacks_are_counted_and_have_a_rule(shop, tmp_path):
    write(tmp_path / "few.csv", [("i1", "a"), ("i2", "a"), ("i3", "b")], ("item", "aisle"))
    capped = shop("recommend --evaluated -m ease --cold --catalog few.csv --cap aisle=1")
    assert "37 of 40 items are not in the catalogue" in capped.stderr
    assert "room for only 3 items" in capped.stderr
    assert len(csv_rows(capped.stdout)) == 3
    only = shop.rows("recommend -m ease --cold --catalog few.csv --only aisle=a --only aisle=b")
    assert sorted(row["item"] for row in only) == ["i1", "i2", "i3"]


@pytest.mark.parametrize("command", ["recommend -m ease", "evaluate -m ease"])
def test_bad_rules_say_what_to_do(shop, tmp_path, command):
    write(tmp_path / "other.csv", [("x", "a")], ("item", "aisle"))
    for rules, code, words in [
        ("--cap aisle=2", 2, "add --catalog"),
        ("--catalog items.csv --cap aisle=0", 2, "whole number, from 1"),
        ("--catalog items.csv --only stock", 2, "COLUMN=VALUE"),
        ("--max-repeats -1", 2, "max_repeats"),
        ("--catalog items.csv --cap isle=2", 1, "'aisle'"),
        (
            "--catalog items.csv --only stock=Yes --constant stock",
            1,
            "give --only one of 'yes', 'no'",
        ),
        ("--catalog other.csv --cap aisle=1", 1, "none of the log's items"),
    ]:
        result = shop(f"{command} {rules}", code=code)
        assert words in result.stderr
        assert result.stdout == ""


def test_only_lists_the_items_that_meet_its_conditions(shop, tmp_path):
    rows = [(f"i{n}", n % 3, ["Tea|Home", "Home", '["Toys", "Tea"]', ""][n % 4]) for n in range(40)]
    write(tmp_path / "stock.csv", rows, ("item", "stock", "genre"))

    def listed(*only):
        found = toccf_cli.recommend("pop", k=40, cold=True, catalog="stock.csv", only=only)
        return {int(row["item"][1:]) for row in found}

    assert listed("stock!=0") == listed("stock>=1") == {n for n in range(40) if n % 3}
    assert listed("genre=Tea", "stock<1") == set(range(0, 40, 6))
    assert listed("genre!=Tea") == set(range(1, 40, 2))
    capped = shop.rows("recommend -m pop --cold -k 40 --catalog stock.csv --cap genre=2")
    cells = Counter(int(row["item"][1:]) % 4 for row in capped)
    assert cells[0] + cells[1] == cells[3] == 2 >= cells[0] + cells[2]


def test_a_value_that_the_catalogue_spells_in_two_ways_is_settled_first(shop, tmp_path):
    write(tmp_path / "few.csv", [("i1", "yes"), ("i2", "no"), ("i3", "No")], ("item", "stock"))
    ask = "recommend -m pop --cold --catalog few.csv"
    refusal = shop(f"{ask} --only stock!=no", code=1).stderr
    both, exact = re.findall(r"--only '[^']*'", refusal)[1:]
    assert {row["item"] for row in shop.rows(f"{ask} --only stock!=no {both}")} == {"i1"}
    assert {row["item"] for row in shop.rows(f"{ask} {exact}")} == {"i1", "i3"}


@pytest.mark.parametrize("ask", ["evaluate -m pop", "backtest -m pop --folds 2"])
def test_the_past_is_scored_without_conditions_on_columns_that_change(shop, ask):
    def values(rules):
        return [row["value"] for row in json.loads(shop(f"{ask} --format json {rules}").stdout)]

    rules = "--catalog items.csv --only stock=yes"
    assert values(rules) == values("") != values(f"{rules} --constant stock")
    aisle = "--only aisle!=aisle1 --constant Aisle"
    assert values(f"{rules} {aisle}") == values(f"--catalog items.csv {aisle}") != values("")
    table = shop(f"{ask} {rules}")
    assert "scored without --only stock=yes" in " ".join(table.stdout.split())
    assert "--constant stock" in table.stderr


def test_in_the_past_a_cap_spares_the_items_that_left_the_catalogue(shop, tmp_path):
    write(tmp_path / "few.csv", [("i1", "a"), ("i2", "b")], ("item", "aisle"))
    plain, capped = (
        [row["value"] for row in shop.rows(f"evaluate -m pop --format csv {rules}")]
        for rules in ("", "--catalog few.csv --cap aisle=1")
    )
    assert capped == plain


def test_a_catalogue_in_another_encoding_takes_the_flag_that_the_error_names(shop, tmp_path):
    (tmp_path / "few.csv").write_text("item,aisle\ni1,thé\ni2,café\n", "cp1252")
    ask = "evaluate -m pop --catalog few.csv --only aisle=thé --constant aisle --save-lists"
    assert "--encoding" in shop(ask, code=1).stderr
    shop(f"{ask} --encoding cp1252")
    (path,) = shop.workdir.glob("shop/results/rules/*/lists/pop.csv")
    assert {row["item"] for row in csv_rows(path.read_text())} == {"i1"}


IN_STOCK = "--catalog today.csv --only stock=yes"


def stock_up(folder, sold_out):
    """Of every four items, one is sold out."""
    rows = [(f"i{n}", "no" if n % 4 == sold_out else "yes") for n in range(70)]
    write(folder / "today.csv", rows, ("item", "stock"))


def recorded(shop, rules=IN_STOCK):
    """The rules and the precision that a refresh records for ease."""
    scores = json.loads(shop(f"refresh --format json -k 5 {rules}").stdout)["scores"]
    wanted = ("ease", "warm", "precision")
    (row,) = (row for row in scores if (row["model"], row["group"], row["metric"]) == wanted)
    return row["rules"], pytest.approx(row["value"])


def precision(lists, number):
    """That of the lists in a week, among the users who have a list."""
    bought = by_user({"user": user, "item": item} for user, item, _ in week(number))
    users = bought.keys() & lists.keys()
    return sum(len(set(lists[user]) & set(bought[user])) for user in users) / (5 * len(users))


def test_the_refresh_record_uses_the_catalogue_that_the_lists_were_made_with(shop, tmp_path):
    shop("train --final -m ease")
    stock_up(tmp_path, 0)
    sent = by_user(shop.rows(f"recommend -m ease -k 5 {IN_STOCK}"))
    stock_up(tmp_path, 1)
    too_late = by_user(shop.rows(f"recommend -m ease -k 5 {IN_STOCK}"))
    deliver(tmp_path / "orders", 12)
    assert precision(sent, 12) != precision(too_late, 12)
    assert recorded(shop) == ("only stock=yes", precision(sent, 12))
    shop("refresh --rollback")
    assert recorded(shop) == ("only stock=yes", precision(sent, 12))

    # Lists that are made after a refresh count, not the catalogue that it saw.
    stock_up(tmp_path, 2)
    sent = by_user(shop.rows(f"recommend -m ease -k 5 {IN_STOCK}"))
    stock_up(tmp_path, 3)
    deliver(tmp_path / "orders", 13)
    assert recorded(shop) == ("only stock=yes", precision(sent, 13))


def test_without_lists_the_record_uses_the_catalogue_of_the_refresh_before(shop, tmp_path):
    shop("train --final -m ease")
    unruled = by_user(shop.rows("recommend -m ease -k 5"))
    stock_up(tmp_path, 0)
    deliver(tmp_path / "orders", 12)
    assert recorded(shop) == ("none (scored without --only stock=yes)", precision(unruled, 12))
    shutil.copytree(shop.workdir / "shop/final/ease", tmp_path / "copy")
    sent = by_user(shop.rows(f"recommend -m ./copy -k 5 {IN_STOCK}"))
    stock_up(tmp_path, 1)
    deliver(tmp_path / "orders", 13)
    assert recorded(shop) == ("only stock=yes", precision(sent, 13))

    # A rule that the kept catalogue cannot meet does not stop the job.
    write(tmp_path / "today.csv", [("i1", "many")], ("item", "stock"))
    deliver(tmp_path / "orders", 14)
    assert "scored without" in recorded(shop, "--catalog today.csv --only stock=many")[0]


def test_the_record_takes_no_reserved_column_from_todays_catalogue(shop, tmp_path):
    shop("train --final -m ease")
    rows = [(f"i{n}", "yes", "yes" if n % 9 == 0 else "no") for n in range(70)]
    write(tmp_path / "today.csv", rows, ("item", "stock", "offer"))
    sent = by_user(shop.rows(f"recommend -m ease -k 5 {IN_STOCK}"))
    deliver(tmp_path / "orders", 12)
    rules, value = recorded(shop, f"{IN_STOCK} --at-least offer=yes:3")
    assert "scored without" in rules
    assert value == precision(sent, 12)
