"""The table of items as a part of a data set."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from items import boutique

import toccf_cli
from toccf_cli.data.read.item_features import column_use, read_numbers, read_vectors
from toccf_cli.data.words import numbered_terms, words_of
from toccf_cli.errors import ToccfError
from toccf_cli.store.opening import open_folder


def stored(toccf):
    return open_folder("shop", toccf.workdir / "shop")


def test_the_audit_shows_each_columns_use_and_the_share_of_the_logs_items(toccf, shop):
    rows = boutique.products()[10:]
    assert "Columns of the table of items" in shop("--added launched", rows).stdout
    summary = stored(toccf).manifest.catalog
    assert (summary.items, summary.log_items - summary.matched) == (190, 10)
    assert {name: use.split(":")[0] for name, use in summary.columns.items()} == {
        **{"item": "item IDs", "title": "words", "brand": "categories"},
        **{"price": "not a feature", "stock": "not a feature", "launched": "launch times"},
    }
    table = stored(toccf).catalog()
    assert table.added[table.rows_of(["p61"])] == (boutique.START + boutique.DAY) * 10**6


@pytest.mark.parametrize(
    ("name", "cells", "by_default", "if_named"),
    [
        ("name", ["Mug | Red", "Mug | Red"], "words", "words"),
        ("genres", ["Action|Short", "Short", "Short|Action"], "categories", "categories"),
        ("blurb", ["红色茶杯", "蓝色花瓶"], "words", "words"),
        ("rank", ["1", "2,500", "$3.50"], None, "numbers"),
        ("price", ["2 413,70", "12 500", "1 250 000"], None, "numbers"),
        ("colour", ["12 40 255", "128 255 100", "0 0 0"], None, "vectors"),
        ("brand_id", ["1", "2", "3"], None, "categories"),
        ("embedding", ["[0.1, 2e-3]", "[-1, 3]"], None, "vectors"),
        ("status", ["live", "live", "ended", "live"], None, "categories"),
        ("image", ["https://a.example/1", "https://a.example/2"], None, "words"),
    ],
)
def test_what_could_tell_the_future_is_used_only_if_named(name, cells, by_default, if_named):
    assert [column_use(name, cells, named)[0] for named in (False, True)] == [by_default, if_named]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("Red T-LIGHT_holder, 50ml", ["red", "light", "holder", "50ml"]),
        ("Große Tasse ЧАЙ", ["grosse", "tasse", "чай"]),
        ("हिन्दी किताब", ["हिन्दी", "किताब"]),
        ("USB红茶杯", ["usb", "红茶", "茶杯", "红", "茶", "杯"]),
        ("カップ", ["カッ", "ップ"]),
    ],
)
def test_text_in_any_script_has_words(text, words):
    assert words_of(text) == words


def test_terms_are_numbered_alphabetically():
    terms = numbered_terms([["c", "b", "c"], [], ["a", "c"]])
    assert (terms.starts.tolist(), terms.codes.tolist()) == ([0, 2, 2, 4], [1, 2, 0, 2])


def test_numbers_and_vectors_are_read_as_people_write_them():
    ids = np.array(["a", "b", "c"], object)
    for cells in (["$1,234.50", "", "2"], ["1.234,50 €", "", "2"]):
        np.testing.assert_equal(read_numbers(np.array(cells), ids, "x"), [[1234.5], [np.nan], [2]])
    vectors = read_vectors(np.array(["[1, 2]", "", "3 4"]), ids, "x")
    np.testing.assert_equal(vectors, [[1, 2], [np.nan] * 2, [3, 4]])
    with pytest.raises(ToccfError, match="unequal length: the item 'a' has 2 numbers, and 'c' has"):
        read_vectors(np.array(["[1, 2]", "", "[3, 4, 5]"]), ids, "x")


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1,5", "2.5", "-3"], [1.5, 2.5, -3]),
        (["1,5", "1.250", "1,250"], [1.5, 1250, 1.25]),
        (["2.5", "1.250", "1,250"], [2.5, 1.25, 1250]),
        (["1,250", ".5", "-2.5e-1"], [1250, 0.5, -0.25]),
        (["2 413,75", "-12\u202f500", "1'250.5"], [2413.75, -12500, 1250.5]),
        (["0,125", "12 %", "n/a"], [0.125, 12, np.nan]),
    ],
)
def test_each_number_keeps_its_own_decimal_mark(cells, expected):
    numbers = read_numbers(np.array(cells, object), np.array(["a", "b", "c"]), "x")
    np.testing.assert_equal(numbers[:, 0], expected)


@pytest.mark.parametrize(
    ("cell", "cause"),
    [("1,250", "read in two ways"), ("1,2,3", "write a number"), ("1e99", "write a number")],
)
def test_a_cell_that_is_not_one_number_is_refused(cell, cause):
    with pytest.raises(ToccfError, match=cause):
        read_numbers(np.array(["1,5", "2.5", cell], object), np.array(["a", "b", "c"], object), "x")


def test_launch_times_with_the_year_last_may_have_a_time_of_day(toccf, shop):
    rows = [(row[0], "31/01/2024 18:00") for row in boutique.products()]
    shop("--added launched", rows, ("item", "launched"))
    assert stored(toccf).catalog().added[0] == pd.Timestamp("2024-01-31 18:00").value // 1000
    rows[0] = rows[0][0], "TBD"
    assert "has 'TBD'" in shop("--added launched", rows, ("item", "launched"), code=1).stderr


@pytest.mark.parametrize("label", ["Total", "Grand Total:"])
def test_a_row_of_totals_is_no_item(toccf, shop, label):
    rows = [(row[0], row[1], 2) for row in boutique.products()]
    shop("", [*rows, (label, "", 2 * len(rows))], ("item", "title", "price"))
    assert sorted(stored(toccf).catalog().item_ids) == sorted(row[0] for row in rows)


def test_bad_tables_and_flags_get_clear_errors(toccf, shop):
    others = [(f"x{n}", "Mug") for n in range(9)]
    assert "its IDs read like 'x0'" in shop("", others, ("item", "title"), code=1).stderr
    assert "'brand' is nearest" in shop("--features brnd", code=1).stderr
    assert "write its times as 2024-01-31" in shop("--added brand", code=1).stderr
    assert "add --catalog" in toccf("prepare shop --from orders.csv --added x", code=2).stderr


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_a_table_in_another_encoding_gets_no_advice_that_would_garble_the_log(
    toccf, shop, tmp_path, encoding
):
    line = "prepare shop --from orders.csv --catalog cafe.csv"
    (tmp_path / "cafe.csv").write_text("item,title\np1,Café mug\n", encoding)
    assert toccf(line, code=1).stderr.endswith("cafe.csv is not UTF-8 text; save it as UTF-8.\n")
    (tmp_path / "cafe.csv").write_text("item,title\np1,Café mug\n", "utf-8")
    for flags in ("", "--encoding cp1252"):
        toccf(f"{line} {flags}")
        assert stored(toccf).catalog().by_item("title") == {"p1": "Café mug"}


def test_a_backtest_says_when_no_target_was_unseen(toccf):
    toccf("prepare demo --events 3000 --items 20 --horizon 2%")
    table = toccf("backtest -m pop --folds 2 --metric ndcg,unseen-recall").stdout
    assert "No list has a value for unseen-recall" in table


def test_the_log_may_be_its_own_table_and_its_users_are_not_kept(toccf, tmp_path):
    rows = [
        (user, item, time, "damaged" if n == 7 else f"Thing {item}", n % 11 + 1)
        for n, (user, item, time) in enumerate(boutique.orders(20))
    ]
    boutique.write(tmp_path / "log.csv", rows, ("user", "item", "time", "description", "lot"))
    toccf("prepare shop --from log.csv --catalog log.csv")
    table = stored(toccf).catalog()
    assert list(table.cells) == ["description"]
    assert table.by_item("description")[rows[7][1]] == f"Thing {rows[7][1]}"


def test_a_table_may_be_a_frame(toccf, shop):
    frame = pd.DataFrame({"item": ["p1", "p2"], "vector": [[1.0, 2.0], [3.0, 4.5]]})
    toccf_cli.prepare("shop", "orders.csv", catalog=frame, features="vector", workdir=toccf.workdir)
    table = stored(toccf).catalog()
    assert table.numbers["vector"][table.rows_of(["p2"])].tolist() == [[3, 4.5]]


def test_rules_and_titles_use_it_even_without_the_work_directory(toccf, shop, tmp_path):
    shop()
    toccf("train --final -m pop")
    (tmp_path / "products.csv").unlink()
    line = "recommend --user u1 -k 7 --only stock=yes --cap brand=1"
    rows = toccf.rows(line)
    products = {row[0]: row for row in boutique.products()}
    assert [row["title"] for row in rows] == [products[row["item"]][1] for row in rows]
    assert len({products[row["item"]][2] for row in rows}) == 7
    assert {products[row["item"]][4] for row in rows} == {"yes"}
    shutil.copytree(toccf.workdir / "shop/final/pop", tmp_path / "saved")
    shutil.rmtree(toccf.workdir)
    assert toccf.rows(f"{line} -m ./saved") == rows


def test_refresh_reads_the_table_again_and_refuses_a_broken_one(toccf, shop, tmp_path):
    shop()
    toccf("train --final -m pop")
    rows, path = boutique.products(), tmp_path / "products.csv"
    assert json.loads(toccf("refresh --format json").stdout)["status"] == "unchanged"
    for broken, cause in [
        (rows[:120], "has lost 80 of 200 items"),
        (rows[:130] + rows[160:], "recent events"),
        ([(row[0], "", *row[2:]) for row in rows], "have lost their 'title'"),
    ]:
        boutique.write(path, broken)
        assert cause in toccf("refresh", code=1).stderr
    boutique.write(path, [(row[0], f"New {row[1]}", *row[2:]) for row in rows[2:]])
    assert json.loads(toccf("refresh --format json").stdout)["status"] == "refreshed"
    assert any(row["title"].startswith("New ") for row in toccf.rows("recommend --user u1"))
    path.rename(tmp_path / "moved.csv")
    assert "name it with --catalog" in toccf("refresh", code=1).stderr
    toccf("refresh --catalog moved.csv")
    toccf("refresh")
